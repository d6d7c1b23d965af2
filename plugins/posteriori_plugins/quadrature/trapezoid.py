"""A trapezoid grid that finds its own limits, by flooding outwards from each mode."""

import functools
import math

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import infinite_moment, mass_error, refuse_as_empty
from posteriori_plugins.distributions.ordering import in_order
from posteriori_plugins.modes.climbers import is_endless
from posteriori_plugins.modes.degeneracy import improper
from posteriori_plugins.quadrature.lattice import (
    MOST_NODES,
    Lattice,
    Rule,
    alternations,
    spread_by_one,
    walls,
)

# Nodes lie at STRETCH * sinh(t / STRETCH) sds for evenly spaced t, which reaches any tail.
STRETCH = 3.0
FIRST_STEP = 0.5
FIRST_REACH = 5.2
FARTHEST = STRETCH * math.log(1e14)
MOST_PATCHES = 16


class _Spent(Exception):
    """The next batch would pass the budget, or the limit on nodes."""


def _place(frame: po.Gaussian, step: float, corner: po.Array, positions: po.Array) -> po.Array:
    sds = STRETCH * np.sinh((positions + corner) * (step / STRETCH))
    return np.asarray(frame.mean + sds @ frame.root.T)


def _upright(space: po.Space, mode: po.LocalMode) -> po.LocalMode:
    """The mode in a frame led by its scales, so that going far along a location leaves them be."""
    if is_endless(mode.gaussian.root):
        return mode
    ordered = in_order(space, mode.gaussian, np.where(space.linear, 1e-9, 1))
    sds = np.linalg.norm(ordered.root, axis=1, keepdims=True)
    root = np.where(np.abs(ordered.root) > 1e-14 * sds, ordered.root, 0)
    return attrs.evolve(mode, gaussian=po.Gaussian(ordered.mean, root))


class _ModeGrid:
    """One mode's lattice, which integrates that mode's share of the density.

    `heights` holds the log mass for each unit of t, or NaN where nothing is known, and `stakes`
    adds the most that a node's distance multiplies it by in a variance.
    """

    def __init__(self, mode: po.LocalMode) -> None:
        self.mode, self.step = mode, FIRST_STEP
        dim, half = len(mode.point), int(FIRST_REACH / FIRST_STEP) + 4
        self.corner = np.full(dim, -half)
        self.heights = np.full((2 * half + 1,) * dim, np.nan)
        self.stakes = self.heights.copy()
        self.wanted = np.square(np.indices(self.heights.shape) - half).sum(0) < (half - 3) ** 2

    def place(self, nodes: po.Array) -> po.Array:
        return _place(self.mode.gaussian, self.step, self.corner, nodes)

    def ticks(self, nodes: po.Array) -> po.Array:
        return np.asarray((nodes + self.corner) * self.step)

    def log_volumes(self, nodes: po.Array) -> po.Array:
        log_unit = self.mode.gaussian.log_volume - nodes.shape[1] * math.log(2 * math.pi) / 2
        return np.asarray(np.log(np.cosh(self.ticks(nodes) / STRETCH)).sum(1) + log_unit)

    def cover(self, low: po.Array, high: po.Array) -> None:
        """Grow the box to hold these positions, as far as FARTHEST."""
        limit, shape = int(FARTHEST / self.step), np.array(self.heights.shape)
        before = np.clip(-low, 0, limit + self.corner)
        after = np.clip(high + 1 - shape, 0, limit + 1 - shape - self.corner)
        if before.any() or after.any():
            self._rebuild(
                shape + before + after, tuple(map(slice, before, before + shape, strict=True))
            )
            self.corner = self.corner - before

    def _rebuild(self, shape: po.Array, old: tuple[slice, ...]) -> None:
        if np.prod(shape, dtype=float) > MOST_NODES:
            raise _Spent
        heights, stakes = np.full((2, *shape), np.nan)
        wanted = np.zeros(shape, dtype=bool)
        heights[old], stakes[old], wanted[old] = self.heights, self.stakes, self.wanted
        self.heights, self.stakes, self.wanted = heights, stakes, wanted

    def refine(self) -> None:
        shape = np.array(self.heights.shape)
        self._rebuild(2 * shape - 1, (slice(None, None, 2),) * len(shape))
        self.step, self.corner = self.step / 2, 2 * self.corner

    def seed(self, points: po.Array) -> None:
        """Ask for the nodes nearest to some free points."""
        sds = (points - self.mode.point) @ self.mode.gaussian.whitener
        ticks = np.clip(STRETCH * np.arcsinh(sds / STRETCH), 1 - FARTHEST, FARTHEST - 1)
        indices = np.rint(ticks / self.step).astype(int)
        self.cover(indices.min(0) - self.corner, indices.max(0) - self.corner)
        self.wanted[tuple((indices - self.corner).T)] = True

    def frontier(self, floor: float, stride: int) -> po.Array:
        """Nodes to evaluate next: none once every node that matters has known neighbours."""
        if len(matter := np.argwhere(self.stakes > floor)):
            self.cover(matter.min(0) - stride, matter.max(0) + stride)
            unknown = np.isnan(self.heights)
            shore = (self.stakes > floor) & spread_by_one(unknown, np.logical_or)
            if shore.any():
                self.wanted |= spread_by_one(shore, np.logical_or, stride)
        return np.argwhere(self.wanted & np.isnan(self.heights))

    def lattice(self, floor: float) -> Lattice:
        known = self.heights > -np.inf
        nodes = np.argwhere(known)
        # The shell that was too light to flood from stands for all that lies beyond it.
        ticks = self.ticks(nodes)
        shell = (self.stakes[known] <= floor) | (np.abs(ticks).max(1) > FARTHEST - 1)
        contrasts = np.concatenate([alternations(nodes), [shell * (4 / self.step)]])
        if (empty := self.heights == -np.inf).any():
            contrasts = np.concatenate([contrasts, walls(nodes, empty)])
        logs = np.where(known, self.heights + known.ndim * math.log(self.step), -np.inf)
        place = functools.partial(_place, self.mode.gaussian, self.step, self.corner)
        return Lattice(logs, place, nodes, contrasts)


class AdaptiveTrapezoid:
    """Lattices round each mode, which share the density out by a smooth partition of unity."""

    def __init__(self, target: po.Target, found: po.Modes, stop: po.Stop) -> None:
        self.target, self.stop, self.diagnostics = target, stop, found.diagnostics
        self.modes = [
            mode for mode, share in zip(found.modes, found.shares, strict=True)
            if share > 1e-6 * min(stop.tol, 1) or not mode.is_quadratic
        ]  # fmt: skip
        self.patches = [
            _ModeGrid(_upright(target.space, mode)) for mode in self.modes[:MOST_PATCHES]
        ]
        frame = self.modes[0].gaussian
        around = frame.mean + np.concatenate([0 * frame.root[:1], frame.root.T])
        rows = target.space.natural(around)
        self._centre, self._spread = rows[0], np.abs(rows - rows[0]).max(0) + 1e-300
        self._power = 0 if self.diagnostics else 2
        self._floor, self._endless = -np.inf, found.improper

    def _log_shares(self, points: po.Array) -> po.Array:
        # Tails as light as tol needs keep a narrow mode out of a coarse lattice, yet join smoothly.
        degrees, dim = 4 - 1.5 * math.log(min(self.stop.tol, 0.01)), points.shape[1]
        logs = np.array([
            mode.log_density - (degrees + dim) / 2 * np.log1p(mode.gaussian.distances(points) ** 2 / degrees)
            for mode in self.modes[:MOST_PATCHES]
        ])  # fmt: skip
        logs -= logs.max(0)
        return np.asarray(logs - np.log(np.exp(logs).sum(0)))

    def _distances(self, points: po.Array) -> po.Array:
        offsets = np.abs(self.target.space.natural(points) - self._centre)
        return np.asarray(np.log1p(np.minimum(offsets / self._spread, 1e300)))

    def _flood(self) -> None:
        for call in range(1000):
            stride = min(1 + call, 8) if self.target.space.dim < 3 else 1 + (call > 2)
            stride *= 4 if self.target.space.dim == 1 else 1
            nodes = [patch.frontier(self._floor, stride) for patch in self.patches]
            points = [patch.place(at) for patch, at in zip(self.patches, nodes, strict=True)]
            if not (count := sum(map(len, points))) or (call and self._endless):
                return
            if count > self.stop.remaining:
                raise _Spent
            values = self.target.log_density(np.concatenate(points))
            parts = np.split(values, np.cumsum([len(part) for part in points[:-1]], dtype=int))
            seeds = [self._store(k, nodes[k], points[k], parts[k]) for k in range(len(points))]
            self._raise_floor()
            for handed in filter(None, seeds):
                where, stakes = handed
                for patch, stake in zip(self.patches, stakes, strict=True):
                    if (matter := stake > self._floor).any():
                        patch.seed(where[matter])
        raise _Spent

    def _store(
        self, k: int, nodes: po.Array, points: po.Array, values: po.Array
    ) -> tuple[po.Array, po.Array] | None:
        """Trace one patch's new nodes. Returns what each other patch has at stake there."""
        patch, index = self.patches[k], tuple(nodes.T)
        if not len(nodes):
            return None
        heights = values + patch.log_volumes(nodes)
        stakes = heights + self._power * self._distances(points).max(1)
        if len(self.patches) == 1:
            patch.heights[index], patch.stakes[index] = heights, stakes
            return None
        shares = self._log_shares(points)
        patch.heights[index], patch.stakes[index] = heights + shares[k], stakes + shares[k]
        return points, np.where(shares == shares.max(0), stakes, -np.inf)

    def _raise_floor(self) -> None:
        top = max(np.fmax.reduce(patch.heights, axis=None) for patch in self.patches)
        self._floor = top + math.log(min(self.stop.tol, 0.01)) - 6

    def _divergence(self) -> list[po.Diagnostic]:
        """Name what is still adding up at the farthest nodes."""
        space = self.target.space
        for patch in self.patches:
            if (
                np.abs(patch.ticks(np.array([[0], [-1]]) % patch.heights.shape)).max()
                < FARTHEST / 2
            ):
                continue
            nodes = np.argwhere(patch.heights > -np.inf)
            reach, heights = np.abs(patch.ticks(nodes)), patch.heights[tuple(nodes.T)]
            outer = reach.max(1) > 0.8 * reach.max()
            distances = self._distances(patch.place(nodes))
            for order in range(3):
                terms = heights[:, None] + order * distances
                terms = np.exp(terms - terms.max(0))
                if (shares := terms[outer].sum(0) / terms.sum(0)).max() > 0.05:
                    if order:
                        return [infinite_moment(space.layout.labels[shares.argmax()], order)]
                    far = (terms[outer] * distances[outer]).sum(0)
                    labels = np.array(space.layout.labels)[far > 0.2 * far.max()]
                    return [improper(list(labels), flat=False)]
        return []

    def run(self) -> tuple[Rule, po.Posterior]:
        """Refine until `stop` is met or the budget is spent."""
        result = None
        with np.errstate(all="ignore"):
            for patch in self.patches[MOST_PATCHES - 1 :]:
                patch.seed(np.array([mode.point for mode in self.modes]))
            try:
                while True:
                    self._flood()
                    rule, posterior = result = self._result()
                    if self._good_enough(posterior):
                        break
                    worst = max(lattice.log_doubt for lattice in rule.lattices)
                    for patch, lattice in zip(self._filled(), rule.lattices, strict=True):
                        if lattice.log_doubt > worst - 2:
                            patch.refine()
            except _Spent:
                if result is None:
                    if not self._filled():
                        raise po.BudgetExhausted(
                            "max_evaluations leaves no room for a grid."
                        ) from None
                    rule, posterior = self._result()
                    result = rule, posterior.annotated(diagnostics=[_UNFINISHED])
        return result

    def _good_enough(self, posterior: po.Posterior) -> bool:
        if not posterior.diagnostics:
            return self.stop.met_by(posterior)
        if any(d.improper for d in posterior.diagnostics):
            return True
        # Without a mean, the evidence shows when the quantiles are resolved.
        evidence = mass_error(posterior)
        return evidence < self.stop.tol / 2 or any(patch.step < 0.1 for patch in self.patches)

    def _filled(self) -> list[_ModeGrid]:
        return [patch for patch in self.patches if (patch.heights > -np.inf).any()]

    def _result(self) -> tuple[Rule, po.Posterior]:
        if not (filled := self._filled()):
            refuse_as_empty(self.target)
        rule = Rule(self.target, [patch.lattice(self._floor) for patch in filled])
        return rule, rule.posterior().annotated(diagnostics=self.diagnostics or self._divergence())


_UNFINISHED = po.Diagnostic(
    "The grid had not reached the edge of the posterior's mass when its budget ran out.",
    "Raise max_evaluations.",
    code="unfinished",
)
