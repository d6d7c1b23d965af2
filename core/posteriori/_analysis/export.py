"""A Posterior in ArviZ's container."""

from typing import Any

import numpy as np

from posteriori._analysis.arviz_names import SAMPLE_AXES, ArvizNames
from posteriori._analysis.recomputed import Recomputed
from posteriori._analysis.summary import DROPPED_CONSTANTS, verdict
from posteriori._base.errors import import_extra
from posteriori._base.types import Array, Values
from posteriori._estimation.chains import Chained
from posteriori._estimation.designs import Enumerated
from posteriori._estimation.solution import Solution
from posteriori._estimation.weighted_sample import WeightedSample

FEW_POINTS = 500
# ArviZ computes nothing from shorter chains.
FEWEST_STEPS = 4


def to_arviz(
    solution: Solution,
    n: int,
    rng: np.random.Generator,
    log_likelihood: bool | None,
    deterministics: bool | None,
) -> Any:
    """A DataTree of about `n` draws."""
    arviz, annotations = import_extra("arviz", "arviz"), solution.annotations
    samples = (
        solution.interpolation.for_draws(n, rng) if solution.interpolation else solution.samples
    )
    indices = as_chains(samples.weighted, n, rng)
    recomputed = Recomputed(solution, samples.table, indices)
    draws = solution.names.layout.split(samples.table.T[indices])
    groups = {
        "posterior": draws | recomputed.deterministics(deterministics),
        "log_likelihood": recomputed.log_likelihood(log_likelihood),
        "observed_data": {name: np.array(data) for name, data in annotations.observed.items()},
    }
    names = ArvizNames((name for arrays in groups.values() for name in arrays), annotations)
    data = arviz.from_dict({})
    for group, arrays in groups.items():
        if arrays:
            data[group] = _dataset(arviz, arrays, names, is_drawn=group != "observed_data")
    data.posterior.attrs.update(_attributes(solution))
    return data


def _dataset(arviz: Any, arrays: Values, names: ArvizNames, *, is_drawn: bool) -> Any:
    sample_axes, renamed = SAMPLE_AXES if is_drawn else (), names.variables
    dims = {renamed[k]: names.axes(k, v.shape[len(sample_axes) :]) for k, v in arrays.items()}
    dataset = arviz.dict_to_dataset(
        {renamed[name]: values for name, values in arrays.items()},
        dims=dims,
        coords=names.coords,
        sample_dims=sample_axes,
        check_conventions=False,  # Many short chains look to ArviZ like swapped axes.
    )
    for name in arrays:
        if renamed[name] != name:
            dataset[renamed[name]].attrs["long_name"] = name
    return dataset


def as_chains(weighted: WeightedSample, n: int, rng: np.random.Generator) -> Array:
    """Indices `(chains, draws)`, in an order whose autocorrelation shows how much they are worth.

    ArviZ ignores weights and sees dependence only between neighbours, so repeats stay adjacent.
    Real chains stay apart, for R-hat, and are thinned evenly.
    """
    design = weighted.design
    if isinstance(design, Chained):
        length = int(np.clip(n // design.chains, FEWEST_STEPS, design.steps))
        # After a change of priors the states have weights, by which each chain is resampled.
        totals = np.cumsum(weighted.weights.reshape(design.steps, design.chains), axis=0).T
        marks = (np.arange(length) + 0.5) / length
        steps = np.array([np.searchsorted(own, marks * own[-1]) for own in totals])
        indices = steps * design.chains + np.arange(design.chains)[:, None]
        return np.asarray(indices[totals[:, -1] > 0])
    if isinstance(design, Enumerated):
        # Exact draws repeat a state without depending on each other.
        return np.asarray(rng.permutation(weighted.resample(n, rng))[None])
    distinct = _distinct_draws(weighted, n)
    picks = weighted.resample(distinct, rng)[np.arange(n) * distinct // n]
    # The stored order has patterns of its own, such as a Sobol sequence's alternation.
    return np.asarray(
        picks[np.argsort(rng.random(len(weighted.weights))[picks], kind="stable")][None]
    )


def _distinct_draws(weighted: WeightedSample, n: int) -> int:
    """`n`, or for a poor sample what it is worth, so that no order can make it look better."""
    _, error, sd, _ = weighted.own_moments
    varied = np.ptp(weighted.table, axis=1) > 0
    # Particles of one replicate can depend on each other in ways that only their errors show.
    measured = np.median(np.square(sd[varied] / error[varied])) if varied.any() else 1
    if measured < min(n, weighted.kish_ess) / 2 or weighted.kish_ess < FEW_POINTS:
        return max(1, int(min(measured, weighted.kish_ess, n)))
    return n


def _attributes(solution: Solution) -> dict[str, str | float]:
    """Facts about the run, as the text and numbers that netCDF can hold."""
    facts: dict[str, str | float] = {
        "inference_library": "posteriori",
        "verdict": "\n".join(verdict(solution)),
        "converged": int(solution.converged),
        "evaluations": solution.evaluations,
        "ess": solution.ess,
    }
    if evidence := solution.log_evidence:
        facts |= {"log_evidence": evidence.value, "log_evidence_error": evidence.error}
        facts |= {} if solution.normalised else {"log_evidence_note": DROPPED_CONSTANTS}
    return facts
