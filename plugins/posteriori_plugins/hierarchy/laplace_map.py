"""A map that follows a hierarchy's scale: normal given that one coordinate, whatever its value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy.interpolate import CubicSpline, PchipInterpolator

import posteriori as po
from posteriori_plugins.hierarchy.conditional import ConditionalLaplace

# Rows of the table of normal scores: between two knots, and in each tail.
TABLE_STEPS, TAIL_STEPS = 8, 24
# The marginal goes on past the last knots, with its log falling by amounts in this range.
TAIL_DEPTHS = (0.2, 60.0)
# Log masses are raised to within this of the highest, since a spline through a cliff would ring.
DEEPEST = 40.0
# Scores rise by at least this over the table, since a stretch with no mass would make the map jump.
LEAST_RISE = 1e-4
# The covariance is extrapolated for this many segments, beyond which it could overflow.
FARTHEST_SEGMENTS = 30.0


class _Segment(NamedTuple):
    """A share s of the way along it, the root is `left @ diag(exp(s growth)) @ turn.T`."""

    left: po.Array
    left_inverse: po.Array
    growth: po.Array
    turn: po.Array
    log_det: float


class NestedLaplaceMap:
    """The Transform from normal points y to free ones in the nested Laplace approximation.

    y[0] gives the hyperparameter through its marginal distribution. Next in y are the held
    coordinates themselves. The rest are normal about a mean and with a covariance that are
    interpolated between knots, the covariance geometrically, which is exact in a funnel's neck.

    References
    ----------
    Rue, Martino and Chopin (2009), JRSS B 71(2), 319-392.
    """

    def __init__(self, hyperparameter: int, held: Sequence[int], knots: ConditionalLaplace) -> None:
        self.hyperparameter, self.held = hyperparameter, list(held)
        self.rest = np.setdiff1d(np.arange(knots.points.shape[1]), [hyperparameter, *held])
        self._knots = knots.points[:, hyperparameter]
        self._mean = PchipInterpolator(self._knots, knots.points[:, self.rest])
        self._scores, self._values = _normal_scores(self._knots, knots.log_masses)
        self._log_slopes = np.log(np.diff(self._scores) / np.diff(self._values))
        self._segments = []
        root, *later_roots = knots.axes[..., self.rest].mT
        for later in later_roots:
            turn, sizes, _ = np.linalg.svd(np.linalg.solve(root, later))
            left, growth, log_det = root @ turn, np.log(sizes)[:, None], np.linalg.slogdet(root)[1]
            self._segments.append(_Segment(left, np.linalg.inv(left), growth, turn, log_det))
            root = left * sizes @ turn.T

    def _carry(
        self, values: po.Array, rows: po.Array, *, forward: bool
    ) -> tuple[po.Array, po.Array]:
        """The other coordinates to or from normal ones, and the log of |dy / dx| for them all."""
        knots, means = self._knots, self._mean(np.clip(values, *self._knots[[0, -1]])).T
        cell = np.clip(np.searchsorted(self._values, values) - 1, 0, len(self._log_slopes) - 1)
        segment = np.clip(np.searchsorted(knots, values) - 1, 0, len(knots) - 2)
        shares = (values - knots[segment]) / np.diff(knots)[segment]
        shares = np.clip(shares, -FARTHEST_SEGMENTS, FARTHEST_SEGMENTS)
        rows, log_slopes = rows if forward else rows - means, self._log_slopes[cell]
        carried = np.empty(rows.shape)
        for k, (left, left_inverse, growth, turn, log_det) in enumerate(self._segments):
            at = np.flatnonzero(segment == k)
            sizes = np.exp(growth * shares[at])
            if forward:
                carried[:, at] = left @ (sizes * (turn.T @ rows[:, at]))
            else:
                carried[:, at] = turn @ (left_inverse @ rows[:, at] / sizes)
            log_slopes[at] -= log_det + growth.sum() * shares[at]
        return carried + means if forward else carried, log_slopes

    def forward(self, y: po.Array) -> tuple[po.Array, po.Array]:
        """Points `(n, dim)` from normal to free coordinates, and the log of |dy / dx|."""
        points, first = np.empty(y.shape[::-1]), 1 + len(self.held)
        points[self.hyperparameter] = values = np.interp(y[:, 0], self._scores, self._values)
        points[self.held] = y.T[1:first]
        points[self.rest], log_slopes = self._carry(values, y.T[first:], forward=True)
        return points.T, log_slopes

    def inverse(self, points: po.Array) -> tuple[po.Array, po.Array]:
        """Points `(n, dim)` from free to normal coordinates, and the log of |dy / dx|."""
        values = points[:, self.hyperparameter]
        rest, log_slopes = self._carry(values, points.T[self.rest], forward=False)
        scores = np.interp(values, self._values, self._scores)
        return np.vstack([scores, points.T[self.held], rest]).T, log_slopes


def _normal_scores(knots: po.Array, log_masses: po.Array) -> tuple[po.Array, po.Array]:
    """A table of the hyperparameter's normal scores, and its values there."""
    values, logs = _log_marginal(knots, log_masses)
    cells = (logs[1:] + logs[:-1]) / 2 + np.log(np.diff(values))
    cells -= np.logaddexp.reduce(cells)
    below = np.logaddexp.accumulate(cells)[:-1]
    above = np.flip(np.logaddexp.accumulate(np.flip(cells)))[1:]
    scores = np.where(below < above, 1, -1) * special.ndtri_exp(np.minimum(below, above))
    scores += LEAST_RISE * np.linspace(-1, 1, len(scores))
    return _continued(scores), _continued(values[1:-1])


def _log_marginal(knots: po.Array, log_masses: po.Array) -> tuple[po.Array, po.Array]:
    """Values and their log densities: a spline between the knots, and exponential tails beyond."""
    steps = np.linspace(0, len(knots) - 1, TABLE_STEPS * (len(knots) - 1) + 1)
    inner = np.interp(steps, np.arange(len(knots)), knots)
    logs = np.maximum(log_masses - log_masses.max(), -DEEPEST)
    slopes, least_rate = np.diff(logs) / np.diff(knots), 1 / np.ptp(knots)
    left_rate, right_rate = max(slopes[0], least_rate), max(-slopes[-1], least_rate)
    depths = np.geomspace(*TAIL_DEPTHS, TAIL_STEPS)
    values = [knots[0] - depths[::-1] / left_rate, inner, knots[-1] + depths / right_rate]
    parts = [logs[0] - depths[::-1], CubicSpline(knots, logs)(inner), logs[-1] - depths]
    return np.concatenate(values), np.concatenate(parts)


def _continued(table: po.Array) -> po.Array:
    """The table with its two end steps drawn out, so that interpolation goes on in a line."""
    return np.insert(table[[0, -1]] + 1e6 * (table[[0, -1]] - table[[1, -2]]), 1, table)
