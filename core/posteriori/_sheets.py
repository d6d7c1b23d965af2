"""A cloud together with everything that is known at its points."""

import functools
from collections.abc import Callable

import attrs
import numpy as np

from posteriori._cloud import Cloud, weigh
from posteriori._types import Array

FILLED_POINTS = 6144
# A few heavy points in the tails may be drawn twice. Avoiding that takes several times the points.
REPEATS = 0.004
MOST_POINTS_PER_DRAW = 8
# These place a mean to 0.001 sd, and more would cost gigabytes, so further draws repeat.
MOST_FRESH_POINTS = 2**20


@attrs.frozen(eq=False, slots=False)
class Sheet:
    """Weighted points and their values.

    Parameters
    ----------
    points
        The free points, `(n, dim)`.
    derived
        One row for each entry of the derived quantities.
    log_priors
        One row for each parameter's term of the log prior, once they have been recorded.
    """

    cloud: Cloud
    points: Array
    derived: Array | None = None
    log_priors: Array | None = None

    @functools.cached_property
    def table(self) -> Array:
        """The natural values, then the derived quantities."""
        own = self.cloud.table
        return own if self.derived is None else np.concatenate([own, self.derived])

    def reweighted(self, log_factors: Array) -> tuple[Sheet, Array | slice, float]:
        """The sheet with its weights multiplied, the points kept, and the log mean factor."""
        cloud = self.cloud
        with np.errstate(divide="ignore"):
            log_weights = np.log(cloud.weights) + log_factors
            log_rivals = None if cloud.rivals is None else np.log(cloud.rivals) + log_factors
        weights, rivals, kept, design, log_mean = weigh(log_weights, cloud.design, log_rivals)
        table = np.ascontiguousarray(cloud.table[:, kept])
        derived, log_priors = (
            None if rows is None else np.ascontiguousarray(rows[:, kept])
            for rows in (self.derived, self.log_priors)
        )
        cloud = attrs.evolve(cloud, table=table, weights=weights, design=design, rivals=rivals)
        return Sheet(cloud, self.points[kept], derived, log_priors), kept, log_mean


SheetMaker = Callable[[int, np.random.Generator], Sheet]


class Filling:
    """Random points from between a quadrature rule's nodes.

    Parameters
    ----------
    make
        Gives a sheet of about `n` fresh points. A filling that was stored has none.
    sheet
        The sheet that answers questions, if it is not to be made when first needed.
    seed
        For that sheet. It differs between rules, so that they do not all share one draw's luck.
    """

    def __init__(self, make: SheetMaker | None, sheet: Sheet | None = None, seed: int = 0) -> None:
        self.make, self._sheet, self._seed = make, sheet, seed

    def __reduce__(self) -> tuple[type[Filling], tuple[None, Sheet]]:
        return Filling, (None, self.sheet)

    @property
    def sheet(self) -> Sheet:
        if self._sheet is None:
            assert self.make is not None
            self._sheet = self.make(FILLED_POINTS, np.random.default_rng(self._seed))
        return self._sheet

    def for_draws(self, n: int, rng: np.random.Generator) -> Sheet:
        """A sheet from which `n` draws can be taken with hardly a repeat, if one can be had."""
        weights = self.sheet.cloud.weights
        if self.make is None or np.maximum(weights - 1 / n, 0).sum() <= REPEATS:
            return self.sheet
        ranked = np.sort(weights)[::-1]
        excess = np.cumsum(ranked) - ranked * np.arange(1, len(ranked) + 1)
        heavy = ranked[np.searchsorted(excess, REPEATS / 2) - 1]
        per_draw = min(1.1 * heavy * FILLED_POINTS, MOST_POINTS_PER_DRAW)
        return self.make(int(min(per_draw * n, MOST_FRESH_POINTS)), rng)

    def enlarged(self, factor: int) -> Filling:
        """A filling with that many times the points."""
        make = self.make
        assert make is not None
        return Filling(
            lambda n, rng: make(min(factor * n, MOST_FRESH_POINTS), rng), seed=self._seed
        )

    def mapped(self, step: Callable[[Sheet], Sheet], sheet: Sheet | None = None) -> Filling:
        """The filling whose sheets go through `step`, given the present one's result if known."""
        make = self.make
        return Filling(make and (lambda n, rng: step(make(n, rng))), sheet or step(self.sheet))
