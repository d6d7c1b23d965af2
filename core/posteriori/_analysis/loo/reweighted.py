"""Each observation's predictive density without it, from the points of the fit with it.

It is the harmonic mean of the observation's likelihood (Gelfand, Dey and Chang 1992). The sums are
streamed over the points, so that no matrix of points by observations is ever held.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._base.validation import DEFAULT_TOL
from posteriori._estimation.designs import Deterministic, Replicated, widening
from posteriori._estimation.groups import in_groups
from posteriori._estimation.sample_table import SampleTable
from posteriori._estimation.solution import Solution
from posteriori._evaluation.journal import spans

# From a table of the parameters and derived quantities to the terms `(points, observations)`.
type Terms = Callable[[Array], Array]

# Terms in one block, which keeps them in cache.
BLOCK = 2**17
# Points are thinned to give this many terms, since each of many observations moves the posterior
# little. The two limits are on the points, which a smaller `tol` raises.
MOST_TERMS, FEWEST_POINTS, MOST_POINTS = 10**8, 1024, 32_768
# A ratio's log is cut here, so that its square cannot overflow.
LARGEST_LOG = 300.0


class Reweighted(NamedTuple):
    """For each observation.

    Parameters
    ----------
    elpd
        The log predictive density without it.
    deviations
        One row for each group or rival rule: how far that would move `elpd`.
    fitted
        The log predictive density with it.
    variance
        The relative variance of the weights that leave it out.
    outsized
        The most that one point adds to their mean. Few groups may all lack another such point.
    """

    elpd: Array
    deviations: Array
    fitted: Array
    variance: Array
    outsized: Array
    is_rule: bool

    def error(self, deviations: Array) -> Array:
        """The error that goes with some columns of `deviations`, or with their sum."""
        if self.is_rule:
            return np.asarray(np.abs(deviations).max(0, initial=0))
        count = len(deviations)
        return np.asarray(np.sqrt(count * deviations.var(0, ddof=1)) * widening(count - 1))


@np.errstate(all="ignore")
def reweighted(solution: Solution, terms: Terms) -> Reweighted:
    """By one pass over the posterior's points."""
    at_best = terms(solution.samples.table[:, [solution.weights.argmax()]])[0]
    if not np.isfinite(at_best).all():
        at = int(np.argmin(np.isfinite(at_best)))
        raise TargetError(
            f"The log likelihood of observation {at} is {at_best[at]} where there is mass. "
            "Leave out the observations that are missing."
        )
    samples = _affordable(solution, len(at_best))
    weights, parts = samples.weighted.weights, _parts(samples)
    totals = np.zeros((len(parts), len(at_best)))
    squares, inverses, largest = np.zeros((3, len(at_best)))
    for block in spans(len(weights), max(1, BLOCK // len(at_best))):
        logs = terms(samples.table[:, block])
        if logs.shape[1] != len(at_best):
            raise TargetError("The likelihood must give the same number of terms at every point.")
        ratios = np.fmin(at_best - logs, LARGEST_LOG)
        np.exp(np.maximum(ratios, -LARGEST_LOG, out=ratios), out=ratios)
        active = np.flatnonzero(parts[:, block].any(1))
        for part, found in zip(active, parts[active, block] @ ratios, strict=True):
            totals[part] += found
        inverses += weights[block] @ (1 / ratios)
        squares += weights[block] @ np.square(ratios)
        np.maximum(
            largest, np.multiply(ratios, weights[block, None], out=ratios).max(0), out=largest
        )
    is_rule = isinstance(samples.weighted.design, Deterministic)
    mean = totals[0].copy() if is_rule else totals.sum(0)
    totals /= mean
    totals -= parts.sum(1)[:, None]
    outsized = np.maximum(largest / mean - weights.max(), 0) * (not is_rule)
    elpd, fitted = at_best - np.log(mean), at_best + np.log(inverses)
    return Reweighted(elpd, totals, fitted, squares / mean**2 - 1, outsized, is_rule)


def _affordable(solution: Solution, observations: int) -> SampleTable:
    most = np.clip(MOST_TERMS // observations, FEWEST_POINTS, MOST_POINTS)
    most = int(most * max(1, DEFAULT_TOL / (solution.tol or DEFAULT_TOL)) ** 2)
    if isinstance(solution.weighted.design, Deterministic) and len(solution.points) <= 2 * most:
        return solution.samples
    return in_groups(solution.interpolated, most)


def _parts(samples: SampleTable) -> Array:
    """Rows of weights: those of each group alone, or the rule's and then its rivals'."""
    weighted = samples.weighted
    if isinstance(design := weighted.design, Replicated):
        owners = np.repeat(np.arange(len(design.edges) - 1), np.diff(design.edges))
        return np.asarray((owners == np.arange(len(design.edges) - 1)[:, None]) * weighted.weights)
    return np.vstack([weighted.weights, *([] if weighted.embedded is None else weighted.embedded)])
