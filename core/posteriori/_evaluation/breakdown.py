"""Disbelieving a likelihood that breaks down far out in the prior.

A difference of log gammas, as in SciPy's `betabinom` and `nbinom`, is rounding noise past 1e15, and
further out may settle on a smooth and very high value. So a surprising value is judged by the place
where the likelihood begins to rise towards it.
"""

from collections.abc import Callable

import numpy as np

from posteriori._base.types import Array
from posteriori._evaluation.noise import NOISE_POINTS, noise_along
from posteriori._evaluation.prior_bound import PriorBound

# A point is remote if its log prior is this far below both the typical and the best point's. It is
# surprising if its likelihood is so much higher that it makes up all but the second number.
REMOTE, NEGLIGIBLE = 15.0, 10.0
BISECTIONS = 10
INQUIRY_COST = BISECTIONS + NOISE_POINTS
# The likelihood has broken down where its noise exceeds this, over steps of this share of the way.
BROKEN, NOISE_STEP = 0.1, 1e-8
# Noise grows gradually, so it is believed only for this share of the way there.
BELIEVED_SHARE = 0.75

# Gives the log likelihood and the log prior at free points.
Parts = Callable[[Array], tuple[Array, Array]]


class Breakdowns:
    """The best point that is believed, and the limits past which remote points are not.

    Attributes
    ----------
    limits
        For each breakdown: a coordinate, the sign of the way out, and the last believed position.
    """

    def __init__(self, bound: PriorBound) -> None:
        self._bound = bound
        self.limits: list[tuple[int, float, float]] = []
        self._point = np.zeros(len(bound.sds))
        self._value, self._log_prior = -np.inf, np.inf

    @property
    def _remote(self) -> float:
        return min(self._bound.typical, self._log_prior) - REMOTE

    def beyond(self, points: Array, log_prior: Array) -> Array:
        """Which points lie past a known breakdown."""
        past = np.zeros(len(points), dtype=bool)
        for axis, sign, position in self.limits:
            past |= sign * (points[:, axis] - position) > 0
        return np.asarray(past & (log_prior < self._remote))

    def screen(self, points: Array, found: Array, log_prior: Array, parts: Parts | None) -> None:
        """Set the log likelihoods `found` to -inf past any breakdown that they reveal.

        Without `parts` there is no budget to inquire, and all are believed.
        """
        remote = log_prior < self._remote
        total = np.fmax(found + log_prior, -np.inf)
        if parts and remote.any():
            self._note_best(points, np.where(remote, -np.inf, total), log_prior)
            at = np.where(remote, total, -np.inf).argmax()
            surprising = remote[at] and total[at] > self._value - NEGLIGIBLE > -np.inf
            if surprising and self._finds_breakdown(points[at], parts):
                past = self.beyond(points, log_prior)
                found[past] = total[past] = -np.inf
        self._note_best(points, total, log_prior)

    def _note_best(self, points: Array, total: Array, log_prior: Array) -> None:
        if total[at := total.argmax()] > self._value:
            self._point, self._value, self._log_prior = points[at].copy(), total[at], log_prior[at]

    def _finds_breakdown(self, surprise: Array, parts: Parts) -> bool:
        """Bisect for where the likelihood rises, and set a limit if that is remote and noisy."""
        way = surprise - self._point
        raised = self._value - self._log_prior + REMOTE - NEGLIGIBLE
        inner, outer = 0.0, 1.0
        for _ in range(BISECTIONS):
            middle = (inner + outer) / 2
            (found,), (log_prior,) = parts((self._point + middle * way)[None])
            if -np.inf < found <= raised:
                inner = middle
            elif log_prior < self._remote:
                outer = middle
            else:
                return False
        edge = self._point + inner * way
        if noise_along(lambda points: parts(points)[0], edge, -NOISE_STEP * way) < BROKEN:
            return False
        axis = int((np.abs(way) / self._bound.sds).argmax())
        position = self._point[axis] + BELIEVED_SHARE * inner * way[axis]
        self.limits.append((axis, np.sign(way[axis]), position))
        return True
