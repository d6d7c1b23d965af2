"""Where a proper prior lets a point matter, so that the likelihood need not be called elsewhere."""

import numpy as np

from posteriori._base.types import Array
from posteriori._model.model import Model

PRIOR_DRAWS = 16
# The bound begins this many nats, and one for each dimension, below the log prior of a low draw.
# That is about nine sds of a normal, which leave out less than double precision can show.
FIRST_DEPTH = 40.0
# It stays this share of that depth beyond every point tried.
STEP = 0.1
# A value is ordinary within this many times the distance of the farthest draw, or of a best point.
ORDINARY = 2.0


class PriorBound:
    """A least log prior, which recedes as the data or a method press against it.

    Data can overwhelm a prior, so the bound is always twice as deep as the log prior at which the
    highest likelihood seen would match the best density seen. It also gives way, a step at a time,
    to a climb towards a mode that is not yet the best.

    A point of ordinary values is never excluded, however unlikely they are together, as beside a
    funnel's neck. The likelihood can take them, and a climb needs the slope there.

    Attributes
    ----------
    typical
        The lower quartile of the log prior of the prior's draws, in free coordinates.
    sds
        A robust spread of those draws.
    """

    def __init__(self, model: Model, draws: Array) -> None:
        rows, log_prior = model.base(draws)
        self.typical = float(np.sort(log_prior)[len(draws) // 4])
        self._middle, self.sds = _centre_and_spread(draws)
        self._ordinary = ORDINARY * np.abs(draws - self._middle).max(0)
        self._centre, self._spread = _centre_and_spread(rows)
        self._depth = FIRST_DEPTH + model.space.dim
        self._least = self.typical - self._depth
        if model.start is not None:
            self.include(float(model.base(model.start[None])[1][0]))

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: Model | None) -> PriorBound | None:
        """The bound of a model whose prior can be drawn from."""
        if model is None or model.from_unit_cube is None:
            return None
        uniform = np.random.default_rng(0).random((PRIOR_DRAWS, model.space.dim))
        draws = model.from_unit_cube(uniform)
        draws = draws[np.isfinite(draws).all(1) & np.isfinite(model.base(draws)[1])]
        return cls(model, draws) if len(draws) else None

    def include(self, log_prior: float) -> None:
        """Allow twice as far below the typical as this."""
        if log_prior > -np.inf:
            self._least = min(self._least, 2 * log_prior - self.typical - self._depth)

    def note_best(self, point: Array) -> None:
        """Take this free point's values as ordinary."""
        self._ordinary = np.maximum(self._ordinary, ORDINARY * np.abs(point - self._middle))

    def excluded(self, points: Array, rows: Array, log_prior: Array) -> Array | None:
        """Which free points, with these natural rows, lie beyond the bound. None if none does."""
        step = STEP * self._depth
        if log_prior.min() > self._least + step:
            return None
        low = np.flatnonzero(log_prior <= self._least + step)
        low = low[(np.abs(points[low] - self._middle) > self._ordinary).any(1)]
        weights = log_prior[low] + self._log_leverage(rows[low])
        beyond = weights < self._least
        self._least = min(self._least, weights[~beyond].min(initial=np.inf) - step)
        if not beyond.any():
            return None
        excluded = np.zeros(len(rows), dtype=bool)
        excluded[low[beyond]] = True
        return excluded

    def _log_leverage(self, rows: Array) -> Array:
        """What distance adds to a point's part in a variance: its square, and the room out there.

        So a heavy-tailed prior rules nothing out.
        """
        with np.errstate(all="ignore"):
            distances = np.log1p(np.abs(rows - self._centre) / self._spread)
        return np.asarray(2 * distances.max(1) + distances.sum(1))


def _centre_and_spread(rows: Array) -> tuple[Array, Array]:
    """The median, and the median distance from it, which is taken as 1 for a constant."""
    middle = len(rows) // 2
    centre = np.sort(rows, axis=0)[middle]
    spread = np.sort(np.abs(rows - centre), axis=0)[middle]
    return centre, np.where(spread > 0, spread, 1)
