"""One mode's trapezoid grid, which grows at its frontier and can halve its step."""

import functools
import math

import numpy as np

import posteriori as po
from posteriori_plugins.quadrature.lattice import (
    MOST_NODES,
    Lattice,
    boundary_null_rules,
    null_rules,
)
from posteriori_plugins.quadrature.stretch import SinhStretch

# Steps and radii are in z, which is about the distance in sds up to this scale.
STRETCH_SCALE = 3.0
FIRST_STEP = 0.5
# In nodes: the ball that is evaluated first, and the box that holds it with room to grow.
FIRST_RADIUS, FIRST_HALF_WIDTH = 11, 14
# About 1e14 sds, past which floats no longer resolve one sd.
FARTHEST = STRETCH_SCALE * math.log(1e14)
# The mass beyond the outermost shell is taken to be that of a shell this thick, in z.
TAIL_THICKNESS = 4


class NoRoom(Exception):
    """The next batch would pass the budget, or the limit on nodes."""


def _dilated(mask: po.Array, radius: int) -> po.Array:
    """The mask grown by `radius` nodes, diagonals included.

    This runs over the whole box for every batch, and ndimage's filters would go through floats.
    """
    for axis in range(mask.ndim):
        head = (slice(None),) * axis
        left, right = (*head, slice(None, -1)), (*head, slice(1, None))
        for _ in range(radius):
            source, mask = mask, mask.copy()
            mask[left] |= source[right]
            mask[right] |= source[left]
    return mask


def _place(stretch: SinhStretch, step: float, corner: po.Array, nodes: po.Array) -> po.Array:
    return stretch.points((nodes + corner) * step)


class ModeGrid:
    """A box of nodes, evenly spaced in z, that integrates one mode's share of the density.

    Attributes
    ----------
    log_densities
        Of z, or NaN where a node has not been evaluated.
    priorities
        The log of the most that each node adds to the mass or to a variance.
    wanted
        The nodes that have been asked for.
    """

    def __init__(self, gaussian: po.Gaussian) -> None:
        self.stretch, self.step = SinhStretch(gaussian, STRETCH_SCALE), FIRST_STEP
        shape = (2 * FIRST_HALF_WIDTH + 1,) * len(gaussian.mean)
        self.corner = np.full(len(shape), -FIRST_HALF_WIDTH)
        self.log_densities, self.priorities = np.full((2, *shape), np.nan)
        self.wanted = np.square(np.indices(shape) - FIRST_HALF_WIDTH).sum(0) < FIRST_RADIUS**2

    def z(self, nodes: po.Array) -> po.Array:
        return np.asarray((nodes + self.corner) * self.step)

    def place(self, nodes: po.Array) -> po.Array:
        return _place(self.stretch, self.step, self.corner, nodes)

    @property
    def reach(self) -> float:
        """The box's largest z."""
        last = np.array(self.wanted.shape) - 1
        return float(np.abs(self.z(np.stack([np.zeros_like(last), last]))).max())

    def _cover(self, low: po.Array, high: po.Array) -> None:
        """Grow the box to hold these positions, as far as FARTHEST."""
        limit, shape = int(FARTHEST / self.step), np.array(self.wanted.shape)
        before = np.clip(-low, 0, limit + self.corner)
        after = np.clip(high + 1 - shape, 0, limit + 1 - shape - self.corner)
        if before.any() or after.any():
            old = tuple(map(slice, before, before + shape, strict=True))
            self._rebuild(shape + before + after, old)
            self.corner = self.corner - before

    def _rebuild(self, shape: po.Array, old: tuple[slice, ...]) -> None:
        if np.prod(shape, dtype=float) > MOST_NODES:
            raise NoRoom
        logs, priorities = np.full((2, *shape), np.nan)
        wanted = np.zeros(shape, dtype=bool)
        logs[old], priorities[old], wanted[old] = self.log_densities, self.priorities, self.wanted
        self.log_densities, self.priorities, self.wanted = logs, priorities, wanted

    def refine(self) -> None:
        """Halve the step, and keep what is known."""
        shape = np.array(self.wanted.shape)
        self._rebuild(2 * shape - 1, (slice(None, None, 2),) * len(shape))
        self.step, self.corner = self.step / 2, 2 * self.corner

    def seed(self, points: po.Array) -> None:
        """Ask for the nodes nearest to some free points."""
        z = np.clip(self.stretch.inverse(points), 1 - FARTHEST, FARTHEST - 1)
        indices = np.rint(z / self.step).astype(int)
        self._cover(indices.min(0) - self.corner, indices.max(0) - self.corner)
        self.wanted[tuple((indices - self.corner).T)] = True

    def next_nodes(self, cutoff: float, stride: int) -> po.Array:
        """Those within `stride` of the frontier: the nodes above the cutoff beside unknown ones."""
        if len(needed := np.argwhere(self.priorities > cutoff)):
            self._cover(needed.min(0) - stride, needed.max(0) + stride)
            frontier = (self.priorities > cutoff) & _dilated(np.isnan(self.log_densities), 1)
            if frontier.any():
                self.wanted |= _dilated(frontier, stride)
        return np.argwhere(self.wanted & np.isnan(self.log_densities))

    def lattice(self, cutoff: float) -> Lattice:
        known = self.log_densities > -np.inf
        nodes = np.argwhere(known)
        # The shell from which the grid did not grow stands for all that lies beyond it.
        shell = (self.priorities[known] <= cutoff) | (np.abs(self.z(nodes)).max(1) > FARTHEST - 1)
        contrasts = [null_rules(nodes), np.where(shell, TAIL_THICKNESS / self.step, 0)[None]]
        if (empty := self.log_densities == -np.inf).any():
            contrasts.append(boundary_null_rules(nodes, empty))
        logs = np.where(known, self.log_densities + known.ndim * math.log(self.step), -np.inf)
        place = functools.partial(_place, self.stretch, self.step, self.corner)
        return Lattice(logs, place, nodes, np.concatenate(contrasts))
