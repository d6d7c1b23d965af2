"""Lattices round a mode, which in one or two dimensions can be fine enough to miss little."""

import itertools
from collections.abc import Sequence

import numpy as np

import posteriori as po
from posteriori.toolkit import EvaluatedPoints

# The reach and the mesh of each lattice, in the mode's sds. The wide one is for far modes as narrow
# as this one, and the fine one for spikes that stand on it.
WIDE = {1: (32.0, 0.5), 2: (32.0, 2.0)}
FINE = {1: (3.5, 0.06), 2: (2.5, 0.25)}
# A node marks a spike if its log density is this far above the mean of its neighbours', beyond what
# the mode's curvature explains.
SPIKE = 0.15
# Within this many sds, a highest node of the wide lattice is the mode itself.
SAME_MODE = 3.0


def _lattice(space: po.Space, gaussian: po.Gaussian, reach: float, mesh: float) -> po.Array:
    """Evenly spaced natural values, as free points `(..., dim)`: NaN outside the supports."""
    ticks = np.arange(-reach, reach + mesh / 2, mesh)
    offsets = np.stack(np.meshgrid(*[ticks] * space.dim, indexing="ij"), axis=-1)
    if mesh >= 1:  # The wide lattice is round.
        offsets[np.linalg.norm(offsets, axis=-1) > reach] = np.nan
    if space.layout.size > space.dim or space.linear.all():
        return np.asarray(gaussian.mean + offsets @ gaussian.root.T)
    rows = space.natural(np.vstack([gaussian.mean, gaussian.mean + 0.01 * gaussian.root.T]))
    return space.unconstrain(rows[0] + offsets @ (100 * (rows[1:] - rows[0])))


def _neighbours(heights: po.Array) -> po.Array:
    """Each node's neighbours along a new first axis, with -inf past the edges."""
    padded = np.pad(heights, 1, constant_values=-np.inf)
    shifts = [s for s in itertools.product(range(3), repeat=heights.ndim) if set(s) != {1}]
    return np.array([
        padded[tuple(slice(at, at + size) for at, size in zip(shift, heights.shape, strict=True))]
        for shift in shifts
    ])  # fmt: skip


def scan_round(
    target: po.Target, modes: Sequence[po.LocalMode], centre: po.LocalMode
) -> EvaluatedPoints:
    """The nodes round one mode that may belong to none of the known ones, highest first."""
    space, dim = target.space, target.space.dim
    wide, fine = (_lattice(space, centre.gaussian, *sizes[dim]) for sizes in (WIDE, FINE))
    points = np.concatenate([wide.reshape(-1, dim), fine.reshape(-1, dim)])
    values = target.log_density(points)
    far, near = (
        values[: wide.size // dim].reshape(wide.shape[:-1]),
        values[wide.size // dim :].reshape(fine.shape[:-1]),
    )
    highest = (far > _neighbours(far).max(0)).ravel()
    distances = [mode.gaussian.distances(wide.reshape(-1, dim)[highest]) for mode in modes]
    highest[highest] = np.min(distances, axis=0) > SAME_MODE
    # A bump stands above all of its neighbours in curvature, which a smooth skew does not.
    excess = np.nan_to_num(near - _neighbours(near).mean(0), nan=np.inf, posinf=np.inf)
    around = _neighbours(excess)
    spikes = (
        (excess < np.inf) & (excess > around.max(0)) & (excess > np.median(around, axis=0) + SPIKE)
    )
    rows = np.flatnonzero(np.append(highest, spikes.ravel()))
    rows = rows[np.argsort(-values[rows])]
    return EvaluatedPoints(points[rows], values[rows])


SCAN_COST = {
    dim: sum(round(2 * reach / mesh + 1) ** dim for reach, mesh in (WIDE[dim], FINE[dim]))
    for dim in WIDE
}
