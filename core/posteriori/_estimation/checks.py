"""Checks on random weights, which can disagree with their own error bars."""

import numpy as np

from posteriori._base.diagnostic import Diagnostic, infinite_moment
from posteriori._base.types import Array
from posteriori._estimation.chains import Chained
from posteriori._estimation.designs import Deterministic
from posteriori._estimation.moments import NO_VARIANCE, UNSTEADY, is_unsteady
from posteriori._estimation.weighted_sample import WeightedSample
from posteriori._numerics.weights import pareto_shape

FEWEST_POINTS = 20
# Past this Pareto shape an average cannot be trusted (Vehtari et al. 2024, JMLR 25(72)). A fitted
# tail is extrapolated with no more than the second, since its mean diverges at 1.
HEAVY_SHAPE, MOST_SHAPE = 0.7, 0.8
# The hidden part of the mass, and of a mean in sds, that matters, in units of tol.
HIDDEN_MASS, HIDDEN_MEAN = 1.2, 2
# A weight is outsized at this many times a typical one.
OUTSIZED = 3
# A moment is suspect if one point gives this share of the variance, though there are so many.
DOMINANT_SHARE, MANY_POINTS = 0.1, 1000
# Pareto shapes of the squares: one that equally weighted points must reach, and one of no mean.
CONFIRMING_SHAPE, NO_MEAN_SHAPE = 0.8, 1.7
MOST_NAMED = 3
BETTER_PROPOSAL = 'Use a wider or better placed proposal, or method="auto".'


def _hidden_share(terms: Array, limit: float) -> float | None:
    """The tail's shape, if what it implies beyond the largest term exceeds `limit`."""
    largest = terms.max()
    if (largest - terms.mean()) * MOST_SHAPE / (1 - MOST_SHAPE) < limit:
        return None
    shape = pareto_shape(terms)
    bounded = min(shape, MOST_SHAPE)
    return shape if shape > HEAVY_SHAPE and largest * bounded / (1 - bounded) > limit else None


def check_weights(weighted: WeightedSample, labels: list[str], tol: float) -> list[Diagnostic]:
    """Diagnostics of the weights, and of the weights times the first `len(labels)` rows."""
    if isinstance(weighted.design, Deterministic):
        return []
    if isinstance(weighted.design, Chained):
        return weighted.design.diagnostics(weighted.effective)
    if (ess := weighted.kish_ess) < FEWEST_POINTS:
        cause = f"The answer rests on about {ess:.0f} points, too few to measure its error."
        return [Diagnostic(cause, BETTER_PROPOSAL, code="few_points")]
    if (shape := _hidden_share(weighted.weights, HIDDEN_MASS * tol)) is not None:
        cause = (
            "The posterior has mass where the proposal seldom goes: a few points carry outsized "
            f"weights (Pareto k = {shape:.2f}), and larger ones are probably unseen."
        )
        return [Diagnostic(cause, BETTER_PROPOSAL, code="heavy_weights")]
    if not labels:
        return []
    mean, _, sd, _ = own = np.array(weighted.own_moments)[:, : len(labels)]
    found = []
    for i in np.flatnonzero(is_unsteady(own, 2 * min(tol, UNSTEADY))):
        found += _check_tail(weighted, np.abs(weighted.table[i] - mean[i]) / sd[i], labels[i], tol)
    return found[:MOST_NAMED]


def _check_tail(
    weighted: WeightedSample, distances: Array, label: str, tol: float
) -> list[Diagnostic]:
    """Whether one entry's tail, at these distances in sds, is ill covered or has no moment."""
    weights, ess = weighted.weights, weighted.kish_ess
    squares = weights * distances**2
    if weights[squares.argmax()] > OUTSIZED / ess:
        if (shape := _hidden_share(weights * distances, HIDDEN_MEAN * tol)) is not None:
            cause = (
                f"The tail of {label} reaches further than the proposal does: its mean "
                f"leans on a few far points with large weights (Pareto k = {shape:.2f})."
            )
            return [Diagnostic(cause, BETTER_PROPOSAL, code="heavy_weights")]
    elif squares.max() > DOMINANT_SHARE and ess > MANY_POINTS:
        # Uneven weights make a light tail look heavy, so equally weighted points must agree.
        even = distances[weighted.resample(int(ess), np.random.default_rng(0))]
        shape = pareto_shape(squares)
        if shape > NO_VARIANCE and pareto_shape(even**2) > CONFIRMING_SHAPE:
            return [infinite_moment(label, 1 if shape > NO_MEAN_SHAPE else 2)]
    return []
