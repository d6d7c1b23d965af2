"""A map that follows a hierarchy's scale: normal given that one coordinate, whatever its value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy.interpolate import CubicSpline, PchipInterpolator

import posteriori as po

TABLE_STEPS = 8
# The hyperparameter's marginal goes on past the last stations, with its log falling this much more.
TAIL_DEPTH = 60.0
FARTHEST_SEGMENTS = 30.0


class Station(NamedTuple):
    """At one value of the hyperparameter: the others' mode and whitening axes, and Laplace's log mass."""

    point: po.Array
    axes: po.Array
    log_mass: float


class NestedLaplaceMap:
    """Free points from normal ones y, as in the nested Laplace approximation.

    y[0] gives the hyperparameter through its marginal distribution. The next rows of y are the held
    coordinates themselves. The rest are normal about a mean and with a covariance that are
    interpolated between stations, the covariance geometrically, which is exact in a funnel's neck.

    References
    ----------
    Rue, Martino and Chopin (2009), JRSS B 71(2), 319-392.
    """

    def __init__(
        self, hyperparameter: int, held: Sequence[int], stations: Sequence[Station]
    ) -> None:
        points = np.array([station.point for station in stations])
        self.hyperparameter, self.held = hyperparameter, list(held)
        self.rest = np.setdiff1d(np.arange(points.shape[1]), [hyperparameter, *held])
        self._knots = points[:, hyperparameter]
        self._mean = PchipInterpolator(self._knots, points[:, self.rest])
        self._scores, self._values = _marginal(self._knots, [s.log_mass for s in stations])
        self._log_slopes = np.log(np.diff(self._scores) / np.diff(self._values))
        # Each segment's root is `turned @ diag(exp(share * growth)) @ turn.T`.
        self._segments = []
        root = stations[0].axes[:, self.rest].T
        for station in stations[1:]:
            turn, sizes, _ = np.linalg.svd(np.linalg.solve(root, station.axes[:, self.rest].T))
            turned, growth = root @ turn, np.log(sizes)[:, None]
            log_volume = np.linalg.slogdet(root)[1]
            self._segments.append((turned, np.linalg.inv(turned), growth, turn, log_volume))
            root = turned * sizes @ turn.T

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
        for k, (turned, unturned, growth, turn, log_volume) in enumerate(self._segments):
            at = np.flatnonzero(segment == k)
            sizes = np.exp(growth * shares[at])
            if forward:
                carried[:, at] = turned @ (sizes * (turn.T @ rows[:, at]))
            else:
                carried[:, at] = turn @ (unturned @ rows[:, at] / sizes)
            log_slopes[at] -= log_volume + growth.sum() * shares[at]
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


def _marginal(knots: po.Array, log_masses: Sequence[float]) -> tuple[po.Array, po.Array]:
    """A table of the hyperparameter's normal scores and values."""
    steps = np.linspace(0, len(knots) - 1, TABLE_STEPS * (len(knots) - 1) + 1)
    values = np.interp(steps, np.arange(len(knots)), knots)
    # A spline through a cliff would ring.
    heights = np.maximum(np.array(log_masses) - max(log_masses), -40)
    logs, depths = CubicSpline(knots, heights)(values), np.geomspace(0.2, TAIL_DEPTH, 24)
    least_rate = 1 / np.ptp(knots)
    left, right = np.maximum(
        np.diff(heights)[[0, -1]] / np.diff(knots)[[0, -1]] * [1, -1], least_rate
    )
    values = np.concatenate([knots[0] - depths[::-1] / left, values, knots[-1] + depths / right])
    logs = np.concatenate([heights[0] - depths[::-1], logs, heights[-1] - depths])
    cells = (logs[1:] + logs[:-1]) / 2 + np.log(np.diff(values))
    cells -= np.logaddexp.reduce(cells)
    below, above = np.logaddexp.accumulate(cells)[:-1], np.logaddexp.accumulate(cells[::-1])[-2::-1]
    scores = np.where(below < above, 1, -1) * special.ndtri_exp(np.minimum(below, above))
    # A stretch with no mass would make the map jump.
    scores, values = scores + 1e-4 * np.linspace(-1, 1, len(scores)), values[1:-1]
    return _continued(scores), _continued(values)


def _continued(table: po.Array) -> po.Array:
    """The table with its two end steps drawn out, so that interpolation goes on in a line."""
    return np.insert(table[[0, -1]] + 1e6 * (table[[0, -1]] - table[[1, -2]]), 1, table)
