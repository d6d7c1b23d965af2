"""A one-dimensional distribution function as polynomials on panels, and its inverse."""

import functools
from collections.abc import Callable

import attrs
import numpy as np
from numpy.polynomial import chebyshev, polynomial

import posteriori as po
from posteriori.toolkit import LOWEST_LOG

DEGREE = 16
# Both ends are nodes, so that no jump can hide between a panel's last node and its end.
NODES = -np.cos(np.pi * np.arange(DEGREE + 1) / DEGREE)
# The share of the mass that one panel may misplace.
PANEL_ERROR = 3e-11
CELLS, CELL_DEGREE = 1024, 5
CELL_ERROR = 5e-11
CHUNK = 2**14
# Bisection alone would reach the resolution of floats within these steps.
MOST_NEWTON_STEPS, NEWTON_ERROR = 60, 1e-13
# A panel is split at most so many times, the first few in halves and then in quarters.
MOST_SPLITS, HALVINGS = 63, 3
# A panel is not split once the spacing of floats is this share of its width.
COARSEST_GRAIN = 0.01

LogDensity = Callable[[po.Array], po.Array]


@functools.cache
def _matrices() -> tuple[po.Array, po.Array]:
    """From values at the nodes to a Chebyshev series, and from that to its integral's powers."""
    to_powers = np.zeros((DEGREE + 1, DEGREE + 2))
    for k, unit in enumerate(np.eye(DEGREE + 1)):
        to_powers[k, : k + 2] = chebyshev.cheb2poly(chebyshev.chebint(unit[: k + 1], lbnd=-1))
    return np.linalg.inv(chebyshev.chebvander(NODES, DEGREE)).T, to_powers


@attrs.frozen(eq=False)
class Panels:
    """A distribution function.

    Parameters
    ----------
    edges, below
        The panels' ends, in order, and the share of the mass below each.
    powers
        One column for each panel: the share from its start to t in [-1, 1], as a polynomial.
    log_mass, error
        The log of the density's integral, and the share of it that may be misplaced.
    """

    edges: po.Array
    below: po.Array
    powers: po.Array
    log_mass: float
    error: float

    def cdf(self, values: po.Array) -> po.Array:
        panel = np.searchsorted(self.edges[1:-1], values)
        low, high = self.edges[panel], self.edges[panel + 1]
        t = 2 * (np.clip(values, low, high) - low) / (high - low) - 1
        return np.asarray(self.below[panel] + _horner(self.powers[:, panel], t))

    def _solved(self, levels: po.Array) -> po.Array:
        """Quantiles by Newton's method, which bisects whenever it would leave its bracket."""
        panel = np.searchsorted(self.below[1:-1], levels, "right")
        slopes = polynomial.polyder(self.powers)
        marks = np.maximum.accumulate(
            (self.below[:-1, None] + polynomial.polyval(NODES, self.powers)).ravel()
        )
        places = (2 * np.arange(len(self.edges) - 1)[:, None] + NODES).ravel()
        t = np.clip(np.interp(levels, marks, places) - 2 * panel, -1, 1)
        goal, low, high = levels - self.below[panel], np.full_like(t, -1), np.ones_like(t)
        rows = np.arange(len(t))
        for _ in range(MOST_NEWTON_STEPS):
            miss = _horner(self.powers[:, panel[rows]], t[rows]) - goal[rows]
            far = np.abs(miss) > NEWTON_ERROR
            rows, miss = rows[far], miss[far]
            if not len(rows):
                break
            high[rows[miss > 0]], low[rows[miss < 0]] = t[rows[miss > 0]], t[rows[miss < 0]]
            with np.errstate(all="ignore"):
                newton = t[rows] - miss / _horner(slopes[:, panel[rows]], t[rows])
            inside = (low[rows] < newton) & (newton < high[rows])
            t[rows] = np.where(inside, newton, (low[rows] + high[rows]) / 2)
        return np.asarray(self.edges[panel] + (t + 1) / 2 * np.diff(self.edges)[panel])

    def _cells(self) -> po.Array:
        """The quantile function as a polynomial in each equal cell, or NaN where none fits."""
        shares = (1 - np.cos(np.pi * (np.arange(CELL_DEGREE + 1) + 0.5) / (CELL_DEGREE + 1))) / 2
        starts = np.arange(CELLS)
        values = self._solved(((starts + shares[:, None]) / CELLS).ravel()).reshape(-1, CELLS)
        cells = np.linalg.solve(polynomial.polyvander(shares, CELL_DEGREE), values - values[0])
        cells[0] += values[0]
        # Such a polynomial errs most at the cell's ends and between its nodes.
        for share in (0.0, 0.5, 1.0):
            found = self.cdf(np.nan_to_num(_horner(cells, np.full(CELLS, share))))
            cells[:, ~(np.abs(found - (starts + share) / CELLS) < CELL_ERROR + self.error)] = np.nan
        return np.asarray(cells)

    def quantiles(self, levels: po.Array) -> po.Array:
        """The inverse of `cdf`, at levels in [0, 1)."""
        if len(levels) <= 2 * CELLS * CELL_DEGREE:
            return self._solved(levels)
        with np.errstate(all="ignore"):
            cells, values = self._cells(), np.empty(len(levels))
        for at in range(0, len(levels), CHUNK):
            share, total = levels[at : at + CHUNK] * CELLS, values[at : at + CHUNK]
            cell = share.astype(np.intp)
            share -= cell
            cells[-1].take(cell, out=total, mode="clip")
            for row in cells[-2::-1]:
                total *= share
                total += row.take(cell, mode="clip")
        hard = np.flatnonzero(np.isnan(values))
        for at in range(0, len(hard), CHUNK):
            values[hard[at : at + CHUNK]] = self._solved(levels[hard[at : at + CHUNK]])
        return values


def _horner(powers: po.Array, t: po.Array) -> po.Array:
    """Each column's polynomial at its own `t`."""
    return np.asarray(polynomial.polyval(t, powers, tensor=False))


def integrate(log_density: LogDensity, edges: po.Array, precision: float, budget: int) -> Panels:
    """Split the panels, all in one batch, until each is a polynomial or the budget is spent."""
    to_series, to_powers = _matrices()
    ends, logs = np.empty((0, 2)), np.empty((0, DEGREE + 1))
    fresh = np.column_stack([edges[:-1], edges[1:]])
    for depth in range(MOST_SPLITS + 1):
        nodes = fresh[:, :1] + (NODES + 1) / 2 * np.diff(fresh)
        ends = np.concatenate([ends, fresh])
        logs = np.concatenate([logs, log_density(nodes.ravel()).reshape(nodes.shape)])
        budget -= nodes.size
        widths = np.diff(ends)
        scaled = logs + np.log(widths / 2)
        top = max(scaled.max(), LOWEST_LOG)
        series = np.exp(scaled - top) @ to_series
        masses = np.maximum(series @ to_powers.sum(1), 0)
        errors = np.abs(series[:, -3:]).sum(1) / 2
        # Splitting cannot mend the rounding of the density's values, or of its argument.
        grain = 2.0**-52 * np.abs(ends).max(1) / widths[:, 0]
        noise = np.abs(series).sum(1) * (precision * max(abs(logs.max()), 1) + 2 * grain)
        allowed = PANEL_ERROR * masses.sum() + noise
        rough = np.flatnonzero((errors > allowed) & (grain < COARSEST_GRAIN))
        # Whatever halving has not yet smoothed is a jump or a kink, which quarters isolate sooner.
        pieces = 2 if depth < HALVINGS else 4
        rough = rough[np.argsort(-errors[rough])[: max(0, budget) // (pieces * len(NODES))]]
        if not len(rough) or depth == MOST_SPLITS:
            break
        cuts = ends[rough, :1] + widths[rough] * np.linspace(0, 1, pieces + 1)
        cuts[:, -1] = ends[rough, 1]
        fresh = np.column_stack([cuts[:, :-1].ravel(), cuts[:, 1:].ravel()])
        ends, logs = np.delete(ends, rough, axis=0), np.delete(logs, rough, axis=0)
    order, total = np.argsort(ends[:, 0]), max(masses.sum(), 1e-300)
    return Panels(
        edges=np.append(ends[order, 0], ends[order[-1], 1]),
        below=np.append(0, np.cumsum(masses[order])) / total,
        powers=np.ascontiguousarray((series[order] @ to_powers).T / total),
        log_mass=float(top + np.log(total)),
        error=float((errors + grain * np.abs(series[:, 1])).sum() / total),
    )
