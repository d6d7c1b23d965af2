"""A proposal from Laplace's approximation on a lattice of two parameters' values.

It serves a hierarchy with two scales, or a latent Gaussian process with two hyperparameters.

References
----------
Rue, Martino and Chopin (2009), JRSS B 71(2), 319-392.
"""

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import StudentT
from posteriori_plugins.distributions.transforms import Affine, squared_norms
from posteriori_plugins.hierarchy.slices import (
    Slices,
    central_slice,
    driven_by,
    joined,
    slices,
)

MOST_DIM = 60
MOST_CELLS = 1200
# Cells lie within this many steps of the centre, and end where the log marginal has fallen so far.
REACH, DEPTH = 48, 9.0
NEIGHBOURS = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
BLOCK_NUMBERS = 2**20


@attrs.frozen(eq=False)
class HyperparameterGrid:
    """The drivers are uniform within each cell, and the rest have that cell's t distribution.

    Parameters
    ----------
    frame
        Its first two coordinates are the drivers, in units of a cell.
    lookup
        Each lattice place's cell, or -1, with a border of -1.
    tilts
        How each cell's mode moves with each driver, `(cells, 2, dim - 2)`.
    """

    frame: Affine
    lookup: po.Array
    cells: Slices
    tilts: po.Array
    whiteners: po.Array
    log_dets: po.Array
    shares: po.Array

    @property
    def df(self) -> float:
        return float(4 + 2 * self.tilts.shape[2])

    def _modes(self, cell: po.Array, drivers: po.Array) -> po.Array:
        centres = self.cells.points[cell]
        return np.asarray(centres[:, 2:] + _each_times(drivers - centres[:, :2], self.tilts, cell))

    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        cell = rng.choice(len(self.shares), n, p=self.shares)
        drivers = self.cells.points[cell, :2] + rng.uniform(-0.5, 0.5, (n, 2))
        latent = rng.standard_normal((n, self.tilts.shape[2]))
        latent *= np.sqrt(self.df / rng.chisquare(self.df, (n, 1)))
        rest = self._modes(cell, drivers) + _each_times(latent, self.cells.roots, cell)
        return self.frame.inverse(np.column_stack([drivers, rest]))[0]

    def log_density(self, points: po.Array) -> po.Array:
        with np.errstate(all="ignore"):
            turned = self.frame.forward(points)[0]
            places = np.clip(np.nan_to_num(np.round(turned[:, :2])), -REACH - 1, REACH + 1)
            cell = self.lookup[tuple(places.astype(int).T)]
            offsets = turned[:, 2:] - self._modes(cell, turned[:, :2])
            squares = squared_norms(_each_times(offsets, self.whiteners, cell))
            found = (
                StudentT(offsets.shape[1], self.df).at_squared_radii(squares) + self.frame.log_det
            )
            found += (np.log(self.shares) + self.log_dets)[cell]
        return np.where((cell >= 0) & (found > -np.inf), found, -np.inf)


def _each_times(rows: po.Array, matrices: po.Array, cell: po.Array) -> po.Array:
    """Each row times its own cell's matrix, in blocks that bound the memory."""
    size = BLOCK_NUMBERS // matrices[0].size
    blocks = (slice(at, at + size) for at in range(0, len(rows), size))
    return np.concatenate([(rows[at, None] @ matrices[cell[at]])[:, 0] for at in blocks])


def _tilts(cells: Slices, lookup: po.Array) -> po.Array:
    """Differences of the mode between neighbours, one-sided at an edge."""
    places, own = cells.points[:, :2].astype(int), np.arange(len(cells.points))[:, None]
    near = lookup[tuple(np.moveaxis(places[:, None] + NEIGHBOURS, -1, 0))]
    ends = cells.points[np.where(near >= 0, near, own), 2:]
    spans = np.maximum((near >= 0).reshape(-1, 2, 2).sum(2), 1)
    return np.asarray((ends[:, ::2] - ends[:, 1::2]) / spans[..., None])


def sheet(
    target: po.Target, frame: Affine, axes: po.Array, stop: po.Stop
) -> HyperparameterGrid | None:
    """The proposal driven by these two free coordinates, if its slices are near to normal."""
    if not 2 < (dim := len(frame.centre)) <= MOST_DIM:
        return None
    # A cell is narrow in sds, and in a log, since a scale must change little across it.
    sds, widths = np.linalg.norm(frame.colour[:, axes], axis=0), np.ones(dim)
    widths[:2] = np.where(target.space.linear[axes], 0.6, np.minimum(0.7, 0.5 / sds))
    frame = driven_by(frame, axes).then(Affine.along(np.zeros(dim), np.eye(dim), widths))
    # Negative places wrap round to the far end of each axis.
    lookup, tried = np.full((2 * REACH + 3,) * 2, -1), {(0, 0)}
    with np.errstate(all="ignore"):
        fresh = central_slice(target, frame, 2, stop)
        cells = fresh.take(slice(0))
        while len((fresh := fresh.take(fresh.log_masses > -np.inf)).points):
            first, cells = len(cells.points), joined([cells, fresh])
            lookup[tuple(fresh.points[:, :2].astype(int).T)] = np.arange(first, len(cells.points))
            parents, guesses, tilts = [], [], _tilts(cells, lookup)
            for row in first + np.flatnonzero(fresh.log_masses > cells.log_masses.max() - DEPTH):
                for step in NEIGHBOURS:
                    place = tuple(cells.points[row, :2].astype(int) + step)
                    if place not in tried and max(map(abs, place)) <= REACH:
                        tried.add(place)
                        parents.append(row)
                        guesses.append(cells.points[row] + np.append(step, step @ tilts[row]))
            if not parents or len(tried) > MOST_CELLS:
                break
            fresh = slices(target, frame, np.array(guesses), cells.roots[parents], stop)
    if len(cells.points) < 9:
        return None
    log_dets = -np.linalg.slogdet(cells.roots)[1]
    shares = special.softmax(
        0.85 * np.maximum(cells.log_masses - cells.log_masses.max(), -2 * DEPTH)
    )
    return HyperparameterGrid(
        frame, lookup, cells, _tilts(cells, lookup), np.linalg.inv(cells.roots), log_dets, shares
    )
