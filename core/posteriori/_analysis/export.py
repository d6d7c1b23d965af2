"""A Posterior in ArviZ's container."""

import warnings
from typing import Any

import numpy as np

from posteriori._analysis.summary import DROPPED_CONSTANTS, verdict
from posteriori._base.errors import TargetError, import_extra
from posteriori._base.types import Array
from posteriori._estimation.chains import Chained
from posteriori._estimation.solution import Solution
from posteriori._estimation.weighted_sample import WeightedSample

FEW_POINTS = 500
# ArviZ computes nothing from shorter chains.
FEWEST_STEPS = 4


def to_arviz(solution: Solution, n: int, rng: np.random.Generator) -> Any:
    """A DataTree of about `n` draws."""
    arviz, layout = import_extra("arviz", "arviz"), solution.names.layout
    if taken := {"chain", "draw"} & layout.shapes.keys():
        raise TargetError(f"ArviZ keeps the name {taken.pop()!r} for an axis. Choose another.")
    samples = (
        solution.interpolation.for_draws(n, rng) if solution.interpolation else solution.samples
    )
    draws = layout.split(samples.table.T[as_chains(samples.weighted, n, rng)])
    used, variables, dims = set(layout.shapes), {}, {}
    for name, shape in layout.shapes.items():
        # A slash would part the groups of a DataTree.
        variables[name] = _unused(name.replace("/", "_"), used) if "/" in name else name
        axes = range(len(shape))
        dims[variables[name]] = [_unused(f"{variables[name]}_dim_{i}", used) for i in axes]
    renamed = {variables[name]: values for name, values in draws.items()}
    with warnings.catch_warnings():
        # Many short chains look to ArviZ like swapped axes.
        warnings.filterwarnings("ignore", "Found chain dimension to be longer")
        data = arviz.from_dict({"posterior": renamed}, dims=dims)
    for name, variable in variables.items():
        if variable != name:
            data.posterior[variable].attrs["long_name"] = name
    data.posterior.attrs.update(_attributes(solution))
    return data


def _unused(name: str, used: set[str]) -> str:
    """The name, with underscores added until it is new. It joins those that are `used`."""
    while name in used:
        name += "_"
    used.add(name)
    return name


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
