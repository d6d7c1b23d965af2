"""A proposal from Laplace's approximation on a grid of two hyperparameters' values.

It serves a hierarchy with two scales, or a latent Gaussian process with two hyperparameters.

References
----------
Rue, Martino and Chopin (2009), JRSS B 71(2), 319-392.
"""

import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import StudentT
from posteriori_plugins.hierarchy.conditional import (
    LINEAR_STEP,
    ConditionalLaplace,
    conditional_axes,
    conditional_modes,
)

# Each cell costs a Hessian, and fewer cells than three by three are no grid.
MOST_DIM, FEWEST_CELLS, MOST_CELLS = 60, 9, 1200
# Cells lie within this many steps of the centre, and end where the log marginal has fallen so far.
REACH, DEPTH = 48, 9.0
# Cells are drawn by this power of their mass, which makes the tails heavier than the target's.
FLATTENING = 0.85
NEIGHBOURS = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
BLOCK_NUMBERS = 2**20


class HyperparameterGrid:
    """The hyperparameters are uniform within each cell, and the rest have its t distribution.

    Parameters
    ----------
    cells
        The first is at the origin of the grid.
    steps
        From a cell to its neighbour in each hyperparameter, `(2, dim)`.
    """

    def __init__(self, cells: ConditionalLaplace, steps: po.Array) -> None:
        self._points, self._held = cells.points, np.abs(steps).argmax(1)
        self._rest, self._widths = np.flatnonzero(~steps.any(0)), steps.sum(1)
        # Each place's cell, or -1. Negative places wrap round, and there is an empty border.
        self._lookup = np.full((2 * REACH + 3,) * 2, -1)
        self._cell_places = self._places(cells.points)
        self._lookup[*self._cell_places.T] = np.arange(len(self._cell_places))
        self._slopes = self._mode_slopes()
        self._roots = cells.axes[..., self._rest]
        self._whiteners = np.linalg.inv(self._roots)
        falls = np.maximum(cells.log_masses - cells.log_masses.max(), -2 * DEPTH)
        self._shares = special.softmax(FLATTENING * falls)
        log_volumes = np.linalg.slogdet(self._roots)[1] + np.log(np.abs(self._widths)).sum()
        self._log_heights = np.log(self._shares) - log_volumes
        self._base = StudentT(len(self._rest), df=2.0 * steps.shape[1])

    def _places(self, points: po.Array) -> po.Array:
        places = np.round((points - self._points[0])[:, self._held] / self._widths)
        return np.asarray(np.clip(np.nan_to_num(places), -REACH - 1, REACH + 1), dtype=int)

    def _mode_slopes(self) -> po.Array:
        """The mode's change for a step in each hyperparameter, one-sided at an edge."""
        near = self._lookup[*np.moveaxis(self._cell_places[:, None] + NEIGHBOURS, -1, 0)]
        own = np.arange(len(near))[:, None]
        ends = self._points[np.where(near >= 0, near, own)][..., self._rest]
        spans = np.count_nonzero(near.reshape(-1, 2, 2) >= 0, axis=2)
        return np.asarray((ends[:, ::2] - ends[:, 1::2]) / np.maximum(spans, 1)[..., None])

    def _modes(self, cell: po.Array, offsets: po.Array) -> po.Array:
        """Of the rest, at these offsets in steps from the cells' centres."""
        return np.asarray(self._points[cell][:, self._rest] + _times(offsets, self._slopes, cell))

    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        cell = rng.choice(len(self._shares), n, p=self._shares)
        points, offsets = self._points[cell], rng.uniform(-0.5, 0.5, (n, 2))
        points[:, self._held] += offsets * self._widths
        noise = _times(self._base.sample(n, rng), self._roots, cell)
        points[:, self._rest] = self._modes(cell, offsets) + noise
        return points

    @np.errstate(all="ignore")
    def log_density(self, points: po.Array) -> po.Array:
        cell = self._lookup[*self._places(points).T]
        offsets = (points - self._points[cell])[:, self._held] / self._widths
        latent = _times(points[:, self._rest] - self._modes(cell, offsets), self._whiteners, cell)
        found = self._base.log_density(latent) + self._log_heights[cell]
        return np.where((cell >= 0) & (found > -np.inf), found, -np.inf)


def _times(rows: po.Array, matrices: po.Array, cell: po.Array) -> po.Array:
    """Each row times its own cell's matrix, in blocks that bound the memory."""
    size = BLOCK_NUMBERS // matrices[0].size
    blocks = (slice(at, at + size) for at in range(0, len(rows), size))
    return np.concatenate([(rows[at, None] @ matrices[cell[at]])[:, 0] for at in blocks])


def fit_hyperparameter_grid(
    target: po.Target, start: po.Gaussian, steps: po.Array
) -> HyperparameterGrid | None:
    """The grid in the coordinates of two `steps`, if the rest are near to normal given those."""
    if not (len(steps) == 2 < target.space.dim <= MOST_DIM and steps.any(1).all()):
        return None
    # The hyperparameters are uniform within a cell, so it must be narrow in their sds too.
    steps = np.minimum(np.abs(steps), LINEAR_STEP * start.sds)
    parts, tried = [], {(0, 0)}
    places, top = np.zeros((1, 2), dtype=int), -np.inf
    points, axes = start.mean[None], conditional_axes(target.space, start, steps)[None]
    while len(places) and len(tried) <= MOST_CELLS:
        fresh = conditional_modes(target, points, axes)
        parts.append(fresh.take(fresh.log_masses > -np.inf))
        top = max(top, fresh.log_masses.max())
        parents, moves = [], []
        for row in np.flatnonzero(fresh.log_masses > top - DEPTH):
            for move in NEIGHBOURS:
                place = tuple(places[row] + move)
                if place not in tried and np.abs(place).max() <= REACH:
                    tried.add(place)
                    parents.append(row)
                    moves.append(move)
        shifts = np.reshape(moves, (-1, 2)).astype(int)
        places, axes = places[parents] + shifts, fresh.axes[parents]
        points = fresh.points[parents] + shifts @ steps
    cells = ConditionalLaplace.concatenate(parts)
    return HyperparameterGrid(cells, steps) if len(cells.points) >= FEWEST_CELLS else None
