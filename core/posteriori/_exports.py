"""A Posterior in ArviZ's container."""

from typing import Any

import numpy as np

from posteriori._chains import Chained
from posteriori._cloud import Cloud
from posteriori._errors import TargetError, import_extra
from posteriori._summary import DROPPED_CONSTANTS, verdict
from posteriori._types import Array
lazy from posteriori._posterior import Posterior

FEW_POINTS = 500


def to_arviz(posterior: Posterior, n: int, rng: np.random.Generator) -> Any:
    """InferenceData in ArviZ 0.23, and a DataTree from 1.0 on."""
    arviz = import_extra("arviz", "arviz")
    if taken := {"chain", "draw"} & posterior.names.layout.shapes.keys():
        raise TargetError(f"ArviZ keeps the name {taken.pop()!r} for an axis. Choose another.")
    sheet = posterior.fill.for_draws(n, rng) if posterior.fill else posterior.sheet
    draws = posterior.names.layout.split(sheet.table[:, as_chain(sheet.cloud, n, rng)].T[None])
    if arviz.__version__.startswith("0."):
        data = arviz.from_dict(posterior=draws)
    else:
        data = arviz.from_dict({"posterior": draws})
    data.posterior.attrs.update(_attributes(posterior))
    return data


def as_chain(cloud: Cloud, n: int, rng: np.random.Generator) -> Array:
    """Indices of `n` draws, in an order whose autocorrelation shows how much they are worth.

    ArviZ ignores weights and sees dependence only between neighbours, so repeats stay adjacent.
    """
    design = cloud.design
    if isinstance(design, Chained):
        picks = cloud.resample(n, rng)
        return np.asarray(picks[np.argsort(picks % design.chains, kind="stable")])
    distinct = _distinct_draws(cloud, n)
    picks = cloud.resample(distinct, rng)[np.arange(n) * distinct // n]
    # The stored order has patterns of its own, such as a Sobol sequence's alternation.
    return np.asarray(picks[np.argsort(rng.random(len(cloud.weights))[picks], kind="stable")])


def _distinct_draws(cloud: Cloud, n: int) -> int:
    """`n`, or for a poor cloud what it is worth, so that no order can make it look better."""
    _, error, sd, _ = cloud.own_moments
    varied = np.ptp(cloud.table, axis=1) > 0
    # Particles of one replicate can depend on each other in ways that only their errors show.
    measured = np.median(np.square(sd[varied] / error[varied])) if varied.any() else 1
    if measured < min(n, cloud.kish) / 2 or cloud.kish < FEW_POINTS:
        return max(1, int(min(measured, cloud.kish, n)))
    return n


def _attributes(posterior: Posterior) -> dict[str, str | float]:
    """Facts about the run, as the text and numbers that netCDF can hold."""
    facts: dict[str, str | float] = {
        "inference_library": "posteriori",
        "verdict": "\n".join(verdict(posterior)),
        "converged": int(posterior.converged),
        "evaluations": posterior.evaluations,
        "ess": posterior.ess,
    }
    if evidence := posterior.log_evidence:
        facts |= {"log_evidence": evidence.value, "log_evidence_error": evidence.error}
        facts |= {} if posterior.normalised else {"log_evidence_note": DROPPED_CONSTANTS}
    return facts
