"""Regular lattices of weights as a Posterior: their errors, and the density between nodes."""

import functools
import itertools
from collections.abc import Callable, Sequence

import attrs
import numpy as np
lazy from scipy import ndimage

import posteriori as po

MOST_NODES = 2**24
# Irrational strides that spread successive points over a cell.
STRIDES = np.sqrt([5.0, 2, 3, 7]) % 1
# The null rules' frequencies along and across an axis, as shares of the lattice's highest. They
# are arbitrary but unrelated, so that no one spacing of jumps cancels under all of them.
OBLIQUE_WAVES, AXIAL_WAVE = ((0.89, 0.13), (0.957, -0.31)), 0.933
# Limits on the ratio of a spline to its node, since a spline rings beside a jump.
SPLINE_RATIOS = 1e-9, 50
# A cell's envelope is this much above the density half way to its highest neighbour, which counts
# as at most so many nats higher.
ENVELOPE_MARGIN, MOST_RISE = 1.15, 12
# The most mass that is taken to lie on the wrong side of a cut.
MOST_TILT = 0.4
MOST_PROPOSALS = 2**16


def null_rules(nodes: po.Array) -> po.Array:
    """Null rules `(m, n)`: patterns that sum to nearly nothing over a well resolved integrand.

    They are waves at and near the lattice's highest frequency. Jumps can cancel under any one of
    them, as symmetric ones often do, but hardly under all.
    """
    dim = nodes.shape[1]
    along, across = np.eye(dim), 1 - np.eye(dim)
    pairs = [a + b for a, b in itertools.combinations(along, 2)]
    near = [a * along + b * across for a, b in OBLIQUE_WAVES]
    if dim > 1:  # A jump along an axis cancels under any wave that also runs along it.
        near.append(AXIAL_WAVE * along)
    exact, angles = np.array([*along, *pairs]) @ nodes.T, np.pi * np.concatenate(near) @ nodes.T
    return np.concatenate([1 - 2 * (exact % 2), np.cos(angles), np.sin(angles)])


def boundary_null_rules(nodes: po.Array, empty: po.Array) -> po.Array:
    """Null rules `(2 * dim, n)` on the nodes beside empty ones, one for each side of each axis.

    A support boundary that runs along the lattice misplaces up to half of every such node, all in
    one direction. The alternating sign lets an oblique one's errors cancel, as they really do.
    """
    padded, rules = np.pad(empty, 1), []
    for along, step in zip(nodes.T, np.eye(empty.ndim, dtype=int), strict=True):
        rules += [padded[tuple((nodes + 1 + to).T)] * (along % 2 - 0.5) for to in (step, -step)]
    return np.array(rules)


@attrs.frozen(eq=False, slots=False)
class Lattice:
    """Weights on a box of nodes.

    Parameters
    ----------
    log_weights
        One for every node of the box, -inf where there is no mass.
    place
        Takes positions `(n, dim)`, in units of nodes, to free points.
    nodes
        The positions of the nodes with mass.
    contrasts
        `(m, len(nodes))`: the relative changes that turn the rule into each embedded rule.
    """

    log_weights: po.Array
    place: Callable[[po.Array], po.Array]
    nodes: po.Array
    contrasts: po.Array

    @functools.cached_property
    def node_logs(self) -> po.Array:
        return np.asarray(self.log_weights[tuple(self.nodes.T)])

    @functools.cached_property
    def log_error(self) -> float:
        """The log of the most mass that any embedded rule moves."""
        top = self.node_logs.max()
        moved = np.abs(self.contrasts @ np.exp(self.node_logs - top)).max()
        return float(top + np.log(moved + 1e-300))

    @functools.cached_property
    def _relative(self) -> po.Array:
        return np.asarray(np.exp(self.log_weights - self.node_logs.max()))

    @functools.cached_property
    def _splines(self) -> list[po.Array]:
        """Of the density's fourth root, which is broad and fades to zero, and of the density."""
        return [ndimage.spline_filter(self._relative**p, mode="mirror") for p in (1 / 4, 1)]

    @functools.cached_property
    def _interior(self) -> po.Array:
        """Which cubes between nodes have density at every corner."""
        interior = np.pad(self.log_weights > -np.inf, 1, mode="edge")
        for axis in range(interior.ndim):
            interior = np.delete(interior, 0, axis) & np.delete(interior, -1, axis)
        return interior

    @functools.cached_property
    def envelope(self) -> po.Array:
        """For each node, about the most that the density in its cell exceeds its own."""
        highest = ndimage.maximum_filter(self.log_weights, size=3)[tuple(self.nodes.T)]
        rise = np.minimum(highest - self.node_logs, MOST_RISE)
        return np.asarray(ENVELOPE_MARGIN * ((1 + np.exp(rise / 4)) / 2) ** 4)

    def scatter(self, chosen: po.Array, offsets: po.Array) -> tuple[po.Array, po.Array]:
        """Positions in the cells of chosen nodes, and each spline's density over the node's own.

        No position lies beside a node without density, where the support could end.
        """
        nodes = self.nodes[chosen]
        clear = self._interior[tuple((nodes + (offsets >= 0)).T)]
        mirrored = self._interior[tuple((nodes + (offsets < 0)).T)]
        positions = nodes + offsets * np.where(clear, 1.0, np.where(mirrored, -1.0, 0.0))[:, None]
        root, plain = (
            ndimage.map_coordinates(spline, positions.T, mode="mirror", prefilter=False)
            for spline in self._splines
        )
        ratios = np.stack([np.square(np.square(root)), plain]) / self._relative[tuple(nodes.T)]
        return positions, np.where(clear, np.clip(ratios, *SPLINE_RATIOS), 1.0)


class Rule:
    """Lattices whose weights add up to one target."""

    def __init__(self, target: po.Target, lattices: Sequence[Lattice]) -> None:
        self.target, self.lattices = target, lattices
        self._logs = np.concatenate([lattice.node_logs for lattice in lattices])
        self._edges = np.cumsum([0] + [len(lattice.nodes) for lattice in lattices])
        self._points = np.concatenate([lattice.place(lattice.nodes) for lattice in lattices])
        self._weights = np.exp(self._logs - self._logs.max())
        log_total = self._logs.max() + np.log(self._weights.sum())
        error = sum(np.exp(lattice.log_error - log_total) for lattice in lattices)
        self._tilt = min(error, MOST_TILT)
        self._weights /= self._weights.sum()
        self._totals, self._centre = np.cumsum(self._weights), self._weights @ self._points

    def posterior(self) -> po.Posterior:
        # Only a lattice that meets a support boundary has rules for it. The others are padded.
        count = max(len(lattice.contrasts) for lattice in self.lattices)
        contrasts = np.zeros((count, len(self._logs)))
        for lattice, start, end in zip(self.lattices, self._edges, self._edges[1:], strict=False):
            contrasts[: len(lattice.contrasts), start:end] = lattice.contrasts
        with np.errstate(divide="ignore"):
            embedded = self._logs + np.log1p(contrasts)
        return po.Posterior.from_rule(
            self.target, self._points, self._logs, embedded, fill=self.fill
        )

    def _scatter(self, chosen: po.Array, offsets: po.Array) -> tuple[po.Array, po.Array]:
        if len(self.lattices) == 1:
            positions, ratios = self.lattices[0].scatter(chosen, offsets)
            return self.lattices[0].place(positions), ratios
        points, ratios = np.empty(offsets.shape), np.empty((2, len(chosen)))
        for lattice, start, end in zip(self.lattices, self._edges, self._edges[1:], strict=False):
            if (own := (chosen >= start) & (chosen < end)).any():
                positions, ratios[:, own] = lattice.scatter(chosen[own] - start, offsets[own])
                points[own] = lattice.place(positions)
        return points, ratios

    def fill(self, r: int, n: int, rng: np.random.Generator) -> tuple[po.Array, po.Array, po.Array]:
        """Evenly spread points from between the nodes, as `Posterior.from_rule` takes them."""
        dim, count = self.target.space.dim, np.arange(n)
        marks = (count + rng.random((r, 1))).ravel() * (self._totals[-1] / n)
        chosen = np.minimum(np.searchsorted(self._totals, marks), len(self._totals) - 1)
        offsets = (count[:, None] * STRIDES[:dim] + rng.random((r, 1, dim))).reshape(-1, dim)
        offsets -= np.floor(offsets) + 0.5
        # Nodes are stored along the last axis, so the marks themselves stratify it.
        offsets[:, -1] = 0.5 - np.clip((self._totals[chosen] - marks) / self._weights[chosen], 0, 1)
        points, ratios = self._scatter(chosen, offsets)
        logs = np.log(ratios)
        # What the rule itself cannot place, as at a jump, may lie on either side of any cut.
        tilted = logs[0] + self._tilt * np.sign(points - self._centre).T
        return points, logs[0], np.concatenate([logs[1:], tilted])

    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        """Independent draws from the interpolated density, by rejection within each cell."""
        envelope = np.concatenate([lattice.envelope for lattice in self.lattices])
        totals = np.cumsum(self._weights * envelope)
        kept, count = [], 0
        while count < n:
            expected = totals[-1] * (n - count)
            size = min(int(1.1 * expected) + 16, MOST_PROPOSALS)  # Spares avoid a second round.
            chosen = np.searchsorted(totals, rng.random(size) * totals[-1])
            points, ratios = self._scatter(chosen, rng.random((size, self.target.space.dim)) - 0.5)
            kept.append(points[rng.random(size) * envelope[chosen] < ratios[0]])
            count += len(kept[-1])
        return np.concatenate(kept)[:n]
