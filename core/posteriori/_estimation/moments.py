"""Estimates for quantities that may be infinite, have no mean, or jump between a rule's nodes."""

from collections.abc import Sequence

import numpy as np

from posteriori._base.estimate import Estimate
from posteriori._base.types import Array
from posteriori._estimation.designs import Deterministic
from posteriori._estimation.weighted_sample import Pair, WeightedSample
from posteriori._numerics.weights import pareto_shape

# Stands for infinity where values are only sorted and interpolated.
HUGE = 1e300
# Pareto shapes of the squared deviations. Past 1 there is no variance, and past 2 no mean; a mean
# cannot be estimated well before that (Vehtari et al. 2024, JMLR 25(72)).
NO_VARIANCE, NO_MEAN = 0.9, 1.4
# Squares overstate a lognormal's tail, so the deviations themselves must also be clearly past
# the shape 0.5, at which the central limit theorem fails.
NO_MEAN_ERROR = 0.65
# A tail is fitted if there are so many terms, and the largest is this share of their sum.
FEWEST_TERMS, DOMINANT_TERM = 200, 0.05
# An sd is unsteady above this relative error, and is mere rounding below this share of the mean.
UNSTEADY, ROUNDING = 0.02, 1e-14
# Interpolated points see a function whole if less than this share of its variance is beyond them.
UNSEEN_VARIANCE = 0.01
# Nodes settle a mean if its error is below this share of the mean absolute deviation. Of a mean
# that diverges, the outermost nodes alone leave more in doubt.
SETTLED_MEAN = 0.1


def shaped(parts: Sequence[Array] | Array, shape: tuple[int, ...]) -> Estimate:
    """Flat values and errors as an Estimate of some shape."""
    return Estimate(parts[0].reshape(shape), parts[1].reshape(shape))


def is_indicator(table: Array) -> bool:
    """Whether every value is true or false."""
    return bool(((table == 0) | (table == 1)).all())


def moments(weighted: WeightedSample, table: Array) -> Array:
    """Each row's mean, its error, its sd and the sd's error, `(4, rows)`.

    The error is infinite for a moment that, as far as the points show, does not exist.
    """
    bounded = np.asarray(np.isfinite(table).all(1))
    finite = table if bounded.all() else np.where(bounded[:, None], table, 0)
    found = np.array(weighted.moments(finite))
    for i in np.flatnonzero(~bounded):
        above, below = (table[i] == np.inf).any(), (table[i] == -np.inf).any()
        found[:, i] = np.inf
        if not above or below:
            found[0, i] = np.nan if above else -np.inf
    found[1::2] = np.where(np.isnan(found[1::2]), np.inf, found[1::2])
    if not isinstance(weighted.design, Deterministic):
        for i in np.flatnonzero(bounded & is_unsteady(found)):
            of_mean, of_variance = _tail_shapes(weighted, table[i])
            if of_variance > NO_MEAN and of_mean > NO_MEAN_ERROR:
                found[1, i] = np.inf
            if of_variance > NO_VARIANCE:
                # What lies past the largest term of such a tail is about as much again.
                found[1, i] += (weighted.weights * np.abs(table[i] - found[0, i])).max()
                found[3, i] = np.inf
    if (events := ((table == 0) | (table == 1)).all(1)).any():
        value, error = weighted.probabilities(table[events])
        sd = np.sqrt(value * (1 - value))
        found[:, events] = value, error, sd, (np.sqrt(sd**2 + 2 * error) - sd) / 2
    return found


def is_unsteady(found: Array, limit: float = UNSTEADY) -> Array:
    """Which rows' `moments` may hide a heavy tail. Such a tail shakes the sd first."""
    mean, _, sd, sd_error = found
    return np.asarray((sd_error > limit * sd) & (sd > ROUNDING * np.abs(mean)))


def _tail_shapes(weighted: WeightedSample, row: Array) -> tuple[float, float]:
    """The Pareto shapes of the terms of a row's mean and variance, or 0 if no few dominate."""
    distance = np.abs(row - np.interp(0.5, *weighted.ecdf(row)))
    distance /= distance.max()
    terms = weighted.weights * distance
    squares = terms * distance
    kept = squares > 0
    if kept.sum() > FEWEST_TERMS and squares.max() > DOMINANT_TERM * squares.sum():
        return pareto_shape(terms[kept]), pareto_shape(squares[kept])
    return 0.0, 0.0


def interpolated_moments(
    nodes: WeightedSample, table: Array, between: WeightedSample, interpolated: Array
) -> Array:
    """The `moments` from a rule's nodes, unless the points between them know better.

    Nodes are far more accurate for a smooth function, but can step over a jump or a pole unawares.
    """
    ours, theirs = moments(nodes, table), moments(between, interpolated)
    (value, error), (other, other_error) = (ours[::2], ours[1::2]), (theirs[::2], theirs[1::2])
    lowest, highest = interpolated.min(1, keepdims=True), interpolated.max(1, keepdims=True)
    with np.errstate(all="ignore"):
        # Nodes reach further into a tail, and random points are blind to what lies there.
        beyond = np.square(table - np.clip(table, lowest, highest)) @ nodes.weights
        sighted = beyond <= UNSEEN_VARIANCE * ours[2] ** 2
        contradicted = np.abs(value - other) > 4 * other_error + 2 * error
        better = sighted & (contradicted | (error > 2 * other_error))
    # A heavy but integrable tail defeats random points too, but leaves the nodes in agreement.
    heavy = (other_error == np.inf) & is_unsteady(ours)
    with np.errstate(all="ignore"):
        # Where the nodes reach further, they may settle a mean though they cannot settle the sd.
        distances = np.abs(table - value[0, :, None])
        further = distances.max(1) > np.abs(interpolated - value[0, :, None]).max(1)
        heavy[0] &= ~(further & (error[0] < SETTLED_MEAN * (distances @ nodes.weights)))
    better |= heavy
    return np.where(np.repeat(better, 2, axis=0), theirs, ours)


def quantiles(weighted: WeightedSample, table: Array, levels: Array) -> Pair:
    """As `WeightedSample.quantiles`, for rows that may hold infinities."""
    if np.isfinite(table).all():
        return weighted.quantiles(table, levels)
    return unclipped(*weighted.quantiles(np.clip(table, -HUGE, HUGE), levels))


def unclipped(value: Array, error: Array) -> Pair:
    """Estimates with every trace of `HUGE` turned back into infinity."""
    large = HUGE * 1e-20
    value = np.where(np.abs(value) > large, np.copysign(np.inf, value), value)
    return value, np.where((error < large) & np.isfinite(value), error, np.inf)
