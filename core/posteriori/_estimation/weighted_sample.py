"""Weighted points, and the estimates that they give."""

import functools
from collections.abc import Callable, Iterator

import attrs
import numpy as np

from posteriori._base.types import Array
from posteriori._estimation.chains import Chained
from posteriori._estimation.designs import Deterministic, Enumerated, Independent, Replicated
from posteriori._numerics.weights import resample

NEGLIGIBLE = 1e-30
BLOCK = 2**17
EPSILON = 2.0**-52
# The spacing of a few points is noise, so a quantile's slope is taken over at least so many.
SLOPE_POINTS = 12
# A quantile's error is at least its change over four errors of the level, divided by this.
FAR_GAP = 6

Pair = tuple[Array, Array]
Design = Independent | Replicated | Chained | Deterministic


def _blocks(table: Array) -> Iterator[Array]:
    """Runs of rows that are small enough to stay in cache."""
    rows = max(1, BLOCK // table.shape[1])
    return (table[at : at + rows] for at in range(0, len(table), rows))


def _by_block(estimate: Callable[[Array], tuple[Array, ...]], table: Array) -> tuple[Array, ...]:
    with np.errstate(all="ignore"):
        parts = [estimate(block) for block in _blocks(table)]
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))


@attrs.frozen(eq=False)
class WeightedSample:
    """Points with mass, and what is known of their errors.

    A table has one row for each quantity and one column for each point.

    Parameters
    ----------
    table
        The natural values.
    weights
        They sum to one.
    embedded
        Other weights for the same points, one row each and on the same scale, from cruder rules.
        The largest disagreement with them is part of every error.
    noise
        A relative error that no design can see, such as the density's rounding.
    """

    table: Array
    weights: Array
    design: Design
    embedded: Array | None = None
    noise: float = 0.0

    @functools.cached_property
    def kish_ess(self) -> float:
        """Kish's effective sample size of the weights."""
        return float(1 / (self.weights @ self.weights))

    def _error(self, influence: Array) -> Array:
        error = self.design.error(self.weights, influence)
        if self.embedded is not None:
            error = np.hypot(error, np.abs(influence @ (self.embedded - self.weights).T).max(1))
        return error

    def evidence_error(self) -> float:
        """The relative error of the weights' total."""
        error = self.design.evidence_error(self.weights)
        if self.embedded is not None:
            error = float(np.hypot(error, np.abs(self.embedded.sum(1) - 1).max()))
        return error

    def _standardised(self, table: Array) -> tuple[Array, Array, Array]:
        # Two passes, and a scale taken before squaring, keep far and huge values exact.
        rough = table @ self.weights
        centred = table - rough[:, None]
        shift = centred @ self.weights
        centred -= shift[:, None]
        scale = np.abs(centred) @ self.weights
        centred *= np.where(scale > 1e-300, 1 / scale, 0)[:, None]
        return rough + shift, scale, centred

    def moments(self, table: Array) -> tuple[Array, ...]:
        """Each row's mean, its error, its sd and the sd's error."""

        def estimate(block: Array) -> tuple[Array, ...]:
            mean, scale, centred = self._standardised(block)
            squares = np.square(centred)
            variance = squares @ self.weights
            unit = np.sqrt(variance)
            squares -= variance[:, None]
            sd = scale * unit
            floor = (self.noise + 4 * EPSILON) * sd + EPSILON * np.abs(mean)
            sd_error = np.where(unit > 0, self._error(squares) / (2 * unit), 0)
            return mean, scale * self._error(centred) + floor, sd, scale * sd_error + floor

        return _by_block(estimate, table)

    @functools.cached_property
    def own_moments(self) -> tuple[Array, ...]:
        """The `moments` of `table`."""
        return self.moments(self.table)

    def covariance(self, table: Array) -> Pair:
        """The rows' covariance matrix and its errors."""
        _, scale, centred = self._standardised(table)
        value = (centred * self.weights) @ centred.T
        error = np.zeros_like(value)
        for i, row in enumerate(centred):
            products = centred[: i + 1] * row - value[i, : i + 1, None]
            error[i, : i + 1] = error[: i + 1, i] = self._error(products)
        size = np.sqrt(np.diag(value))
        error += (self.noise + 4 * EPSILON) * np.outer(size, size)
        return value * np.outer(scale, scale), error * np.outer(scale, scale)

    def probabilities(self, events: Array) -> Pair:
        """The probability of each row of booleans, and its error."""
        value, error = _by_block(self._probabilities, events)
        return value, error

    def _probabilities(self, events: Array) -> Pair:
        indicator = events.astype(float)
        value = np.clip(indicator @ self.weights, 0, 1)
        error = self._error(indicator - value[:, None])
        if isinstance(self.design, Enumerated):
            return value, error + (self.noise + 4 * EPSILON) * np.sqrt(
                value * (1 - value)
            ) + EPSILON
        # The rarer side may rest on few points, or none. One more point would have moved it by a
        # typical weight there, which a few points tell poorly, so the largest of all stands in.
        rarer = np.where(value[:, None] > 0.5, 1 - indicator, indicator)
        mass, power = rarer @ self.weights, rarer @ np.square(self.weights)
        hits = np.where(power > 0, mass**2 / power, 0)
        one_more = np.where(power > 0, power / mass, 0)
        if isinstance(self.design, Deterministic):
            one_more *= np.sqrt(1 + hits)
        elif isinstance(self.design, Replicated):
            # Evenly spread replicates can all agree by chance, each with one point undecided.
            one_more *= np.sqrt(np.clip(hits, 4, len(self.design.edges) + 3)) / 2
        one_more += 1.5 * np.exp(-hits / 2) * max(1 / self.effective, self.weights.max())
        return value, np.hypot(error, one_more) + self.noise * np.sqrt(value * (1 - value))

    @functools.cached_property
    def effective(self) -> float:
        """How many independent draws the points are worth, on the view of their weights."""
        if not isinstance(self.design, Chained):
            return self.kish_ess
        _, error, sd, _ = self.own_moments
        # A constant entry, as on a correlation matrix's diagonal, says nothing of mixing.
        varying = np.ptp(self.table, axis=1) > 0
        worth = np.square(sd[varying] / error[varying])
        return float(np.clip(worth.min() if varying.any() else 1, 1, self.kish_ess))

    def quantiles(self, table: Array, levels: Array) -> Pair:
        """Quantiles `(rows, levels)`, with errors by Woodruff's inversion (1952, JASA 47(260))."""

        def estimate(block: Array) -> Pair:
            ecdfs = [self.ecdf(row) for row in block]
            value = np.array([np.interp(levels, *ecdf) for ecdf in ecdfs])
            level_errors = [self._probabilities(block <= cut[:, None])[1] for cut in value.T]
            wanted, room = 2 * np.array(level_errors).T, np.minimum(levels, 1 - levels)
            reach = np.maximum(wanted, np.minimum(SLOPE_POINTS / self.kish_ess, room / 2))
            lowest, low, high, highest = (
                np.array([
                    np.interp(levels + times * step, *ecdf)
                    for ecdf, step in zip(ecdfs, reach, strict=True)
                ])
                for times in (-2, -1, 1, 2)
            )  # fmt: skip
            # In a gap between modes all of the error lies to one side.
            error = np.maximum((high - low) / 4, np.maximum(high - value, value - low) / 2.4)
            # A gap just past two errors still makes one miss in twenty a huge one.
            beyond = np.maximum(highest - value, value - lowest) / FAR_GAP
            error = np.maximum(error, np.where(2 * reach < room / 2, beyond, 0))
            error = error * np.nan_to_num(wanted / reach) + EPSILON * np.abs(value)
            return value, np.where(wanted >= room, np.inf, error)

        value, error = _by_block(estimate, table)
        return value, error

    def ecdf(self, row: Array) -> Pair:
        """The distribution function at each point's middle, and the sorted values."""
        order = np.argsort(row)
        weights = self.weights[order]
        ends = np.cumsum(weights)
        if isinstance(self.design, Enumerated):  # Each state is a step, with nothing in between.
            return np.repeat(np.append(0, ends), 2)[1:-1], np.repeat(row[order], 2)
        return ends - weights / 2, row[order]

    def resample(self, n: int, rng: np.random.Generator) -> Array:
        """Indices of `n` equally weighted points, in stored order, with the fewest repeats."""
        # Shuffling first keeps the stride from beating against a pattern in the design.
        order = rng.permutation(len(self.weights))
        return np.sort(order[resample(self.weights[order], n, rng)])


def weigh(
    log_weights: Array, design: Design, log_embedded: Array | None = None
) -> tuple[Array, Array | None, Array | slice, Design, float]:
    """Normalise weights and drop the points without mass.

    Returns the weights, the embedded ones, which points were kept, their design and the log total.
    """
    top = log_weights.max()
    weights = np.exp(log_weights - top)
    total = weights.sum()
    weights /= total
    embedded = None if log_embedded is None else np.exp(np.minimum(log_embedded - top, 600)) / total
    massive = weights > NEGLIGIBLE if embedded is None else weights + embedded.max(0) > NEGLIGIBLE
    kept: Array | slice = slice(None)
    if not isinstance(design, Chained) and not massive.all():
        kept = np.flatnonzero(massive)
        weights, embedded = weights[kept], None if embedded is None else embedded[:, kept]
        if isinstance(design, Replicated):
            design = Replicated(np.searchsorted(kept, design.edges))
    return weights, embedded, kept, design, float(top + np.log(total))
