"""Checks on random weights, which can disagree with their own error bars."""

import numpy as np

from posteriori._base.diagnostic import Diagnostic, infinite_moment
from posteriori._base.types import Array
from posteriori._estimation.chains import Chained
from posteriori._estimation.designs import Deterministic
from posteriori._estimation.weighted_sample import WeightedSample
from posteriori._numerics.weights import pareto_shape

FEWEST_POINTS = 20


def _hidden_share(terms: Array, limit: float) -> float | None:
    """The tail's shape, if what it implies beyond the largest term exceeds `limit`."""
    largest = terms.max()
    if 4 * (largest - terms.mean()) < limit:
        return None
    shape = pareto_shape(terms)
    bounded = min(shape, 0.8)
    return shape if shape > 0.7 and largest * bounded / (1 - bounded) > limit else None


def check_weights(weighted: WeightedSample, labels: list[str], tol: float) -> list[Diagnostic]:
    """Doubts about the weights, and about the weights times the first `len(labels)` rows."""
    if isinstance(weighted.design, Deterministic):
        return []
    if isinstance(weighted.design, Chained):
        return weighted.design.diagnostics(weighted.effective)
    weights, remedy = weighted.weights, 'Use a wider or better placed proposal, or method="auto".'
    if weighted.kish_ess < FEWEST_POINTS:
        cause = f"The answer rests on about {weighted.kish_ess:.0f} points, too few to measure its error."
        return [Diagnostic(cause, remedy, code="few_points")]
    if (shape := _hidden_share(weights, 1.2 * tol)) is not None:
        cause = (
            "The posterior has mass where the proposal seldom goes: a few points carry outsized "
            f"weights (Pareto k = {shape:.2f}), and larger ones are probably unseen."
        )
        return [Diagnostic(cause, remedy, code="heavy_weights")]
    mean, _, sd, sd_error = (moment[: len(labels)] for moment in weighted.own_moments)
    found = []
    # A tail that hides part of a mean shakes the sd first, so a steady sd needs no fit.
    for i in np.flatnonzero((sd_error > 2 * min(tol, 0.02) * sd) & (sd > 1e-14 * np.abs(mean))):
        distance = np.abs(weighted.table[i] - mean[i]) / sd[i]
        first, second = weights * distance, weights * distance**2
        farthest = second.argmax()
        if weights[farthest] > 3 / weighted.kish_ess:
            if (shape := _hidden_share(first, 2 * tol)) is not None:
                cause = (
                    f"The tail of {labels[i]} reaches further than the proposal does: its mean "
                    f"leans on a few far points with large weights (Pareto k = {shape:.2f})."
                )
                found.append(Diagnostic(cause, remedy, code="heavy_weights"))
        elif second[farthest] > 0.1 and weighted.kish_ess > 1000:
            # Uneven weights make a light tail look heavy, so equally weighted points must agree.
            even = distance[weighted.resample(int(weighted.kish_ess), np.random.default_rng(0))]
            if (k := pareto_shape(second)) > 0.9 and pareto_shape(even**2) > 0.8:
                found.append(infinite_moment(labels[i], 1 if k > 1.7 else 2))
    return found[:3]
