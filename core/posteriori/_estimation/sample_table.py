"""A weighted sample together with everything that is known at its points."""

import functools
from collections.abc import Callable

import attrs
import numpy as np

from posteriori._base.types import Array
from posteriori._estimation.weighted_sample import WeightedSample, weigh

FILLED_POINTS = 6144
# A few heavy points in the tails may be drawn twice. Avoiding that takes several times the points.
REPEATS = 0.004
MOST_POINTS_PER_DRAW = 8
# These place a mean to 0.001 sd, and more would cost gigabytes, so further draws repeat.
MOST_FRESH_POINTS = 2**20


@attrs.frozen(eq=False, slots=False)
class SampleTable:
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

    weighted: WeightedSample
    points: Array
    derived: Array | None = None
    log_priors: Array | None = None

    @functools.cached_property
    def table(self) -> Array:
        """The natural values, then the derived quantities."""
        own = self.weighted.table
        return own if self.derived is None else np.concatenate([own, self.derived])

    def reweighted(self, log_factors: Array) -> tuple[SampleTable, Array | slice, float]:
        """The table with its weights multiplied, the points kept, and the log mean factor."""
        weighted = self.weighted
        with np.errstate(divide="ignore"):
            log_weights = np.log(weighted.weights) + log_factors
            log_embedded = None
            if weighted.embedded is not None:
                log_embedded = np.log(weighted.embedded) + log_factors
        weights, embedded, kept, design, log_mean = weigh(
            log_weights, weighted.design, log_embedded
        )
        table = np.ascontiguousarray(weighted.table[:, kept])
        derived, log_priors = (
            None if rows is None else np.ascontiguousarray(rows[:, kept])
            for rows in (self.derived, self.log_priors)
        )
        weighted = attrs.evolve(
            weighted, table=table, weights=weights, design=design, embedded=embedded
        )
        return SampleTable(weighted, self.points[kept], derived, log_priors), kept, log_mean


TableMaker = Callable[[int, np.random.Generator], SampleTable]


class InterpolatedSample:
    """Random points from between a quadrature rule's nodes.

    Parameters
    ----------
    make
        Gives a table of about `n` fresh points. An interpolation that was stored has none.
    samples
        The table that answers questions, if it is not to be made when first needed.
    seed
        For that table. It differs between rules, so that they do not all share one draw's luck.
    """

    def __init__(
        self, make: TableMaker | None, samples: SampleTable | None = None, seed: int = 0
    ) -> None:
        self.make, self._sample_table, self._seed = make, samples, seed

    def __reduce__(self) -> tuple[type[InterpolatedSample], tuple[None, SampleTable]]:
        return InterpolatedSample, (None, self.samples)

    @property
    def samples(self) -> SampleTable:
        if self._sample_table is None:
            assert self.make is not None
            self._sample_table = self.make(FILLED_POINTS, np.random.default_rng(self._seed))
        return self._sample_table

    def for_draws(self, n: int, rng: np.random.Generator) -> SampleTable:
        """A table from which `n` draws can be taken with hardly a repeat, if one can be had."""
        weights = self.samples.weighted.weights
        if self.make is None or np.maximum(weights - 1 / n, 0).sum() <= REPEATS:
            return self.samples
        ranked = np.sort(weights)[::-1]
        excess = np.cumsum(ranked) - ranked * np.arange(1, len(ranked) + 1)
        heavy = ranked[np.searchsorted(excess, REPEATS / 2) - 1]
        per_draw = min(1.1 * heavy * FILLED_POINTS, MOST_POINTS_PER_DRAW)
        return self.make(int(min(per_draw * n, MOST_FRESH_POINTS)), rng)

    def enlarged(self, factor: int) -> InterpolatedSample:
        """An interpolation with that many times the points."""
        make = self.make
        assert make is not None
        return InterpolatedSample(
            lambda n, rng: make(min(factor * n, MOST_FRESH_POINTS), rng), seed=self._seed
        )

    def mapped(
        self, step: Callable[[SampleTable], SampleTable], samples: SampleTable | None = None
    ) -> InterpolatedSample:
        """The same with its tables put through `step`, given the present one's result if known."""
        make = self.make
        return InterpolatedSample(
            make and (lambda n, rng: step(make(n, rng))), samples or step(self.samples)
        )
