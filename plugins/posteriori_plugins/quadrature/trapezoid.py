"""The adaptive trapezoid rule, which finds its own limits by growing outwards from each mode."""

import itertools
import math

import numpy as np

import posteriori as po
from posteriori.toolkit import StudentT, infinite_moment, log_sum_exp, mass_error, refuse_as_empty
from posteriori_plugins.distributions.ordering import in_order
from posteriori_plugins.modes.climbers import is_endless
from posteriori_plugins.modes.degeneracy import improper
from posteriori_plugins.quadrature.lattice import Rule
from posteriori_plugins.quadrature.mode_grid import FARTHEST, ModeGrid, NoRoom

# Lighter modes are left to the grids of the heavier ones.
MOST_GRIDS = 16
MOST_BATCHES = 1000
# A looser tol still gets the limits of this one.
LOOSEST_TOL = 0.01
# A smooth mode with less than this times tol of the mass is ignored.
NEGLIGIBLE_MODE = 1e-6
# The grid grows from nodes down to tol times the highest, and this many nats further.
CUTOFF_MARGIN = 6
# A grid is refined if its error is within this many nats of the worst.
REFINE_WITHIN = 2
# Where there is no mean to converge, refinement ends below this step.
FINEST_STEP_WITHOUT_MEAN = 0.1
# A moment diverges if the nodes past OUTER of the grid's reach add this share of it.
OUTER, DIVERGENT_SHARE = 0.8, 0.05
# Mass that diverges is blamed on each parameter that goes this share as far as the farthest.
NAMED_SHARE = 0.2
# The nodes by which the frontier advances in successive batches, by dimension. Long strides save
# calls, and waste more evaluations the more dimensions there are.
STRIDES = {1: range(4, 33, 4), 2: range(1, 9), 3: (1, 1, 1, 2), 4: (1, 1, 1, 2)}
# Entries of a root below this share of their row are rounding, which a far node would magnify.
ROOT_ROUNDING = 1e-14

_UNFINISHED = po.Diagnostic(
    "The grid had not reached the edge of the posterior's mass when its budget ran out.",
    "Raise max_evaluations.",
    code="unfinished",
)


def _scales_first(space: po.Space, gaussian: po.Gaussian) -> po.Gaussian:
    """The same normal with a triangular root, so that going far along a location moves no scale."""
    if is_endless(gaussian.root):
        return gaussian
    ordered = in_order(space, gaussian, np.where(space.linear, 1e-9, 1))
    significant = np.abs(ordered.root) > ROOT_ROUNDING * ordered.sds[:, None]
    return po.Gaussian(ordered.mean, np.where(significant, ordered.root, 0))


class AdaptiveTrapezoid:
    """Grids round each mode, which share the density out by a smooth partition of unity."""

    def __init__(self, target: po.Target, found: po.Modes, stop: po.Stop) -> None:
        self.target, self.found, self.stop = target, found, stop
        space, least_share = target.space, NEGLIGIBLE_MODE * min(stop.tol, 1)
        self.modes = [
            mode
            for mode, share in zip(found, found.shares, strict=True)
            if share > least_share or not mode.is_quadratic
        ]
        self.grids = [ModeGrid(_scales_first(space, m.gaussian)) for m in self.modes[:MOST_GRIDS]]
        heaviest = self.modes[0].gaussian
        rows = space.natural(np.vstack([heaviest.mean, heaviest.mean + heaviest.root.T]))
        self._centre, self._spread = rows[0], np.abs(rows - rows[0]).max(0) + 1e-300
        # The highest moment that the limits must serve. One that is in doubt may have no limits.
        self._moment = 0 if found.diagnostics else 2
        self._log_tol, self._cutoff = math.log(min(stop.tol, LOOSEST_TOL)), -np.inf
        # Tails as light as tol needs keep a narrow mode out of a coarse grid, yet join smoothly.
        self._partition = StudentT(space.dim, df=4 - 1.5 * self._log_tol)

    @np.errstate(all="ignore")
    def run(self) -> tuple[Rule, po.Posterior]:
        """Refine until `stop` is met or the budget is spent."""
        if len(self.grids) == MOST_GRIDS:
            self.grids[-1].seed(np.array([mode.point for mode in self.modes]))
        result = None
        try:
            while True:
                self._grow()
                rule, posterior = result = self._result()
                if self._is_final(posterior):
                    return result
                worst = max(lattice.log_error for lattice in rule.lattices)
                for grid, lattice in zip(self._with_mass(), rule.lattices, strict=True):
                    if lattice.log_error > worst - REFINE_WITHIN:
                        grid.refine()
        except NoRoom:
            if result:
                return result
        if not self._with_mass():
            raise po.BudgetExhausted("max_evaluations leaves no room for a grid.")
        rule, posterior = self._result()
        return rule, posterior.annotated(diagnostics=[_UNFINISHED])

    def _grow(self) -> None:
        """Evaluate batches of nodes until no grid has a frontier."""
        strides = STRIDES[self.target.space.dim]
        for batch in range(MOST_BATCHES):
            stride = strides[min(batch, len(strides) - 1)]
            nodes = [grid.next_nodes(self._cutoff, stride) for grid in self.grids]
            counts = [len(own) for own in nodes]
            if not any(counts) or (batch and self.found.improper):
                return
            if sum(counts) > self.stop.remaining:
                raise NoRoom
            points = [grid.place(own) for grid, own in zip(self.grids, nodes, strict=True)]
            values = np.split(self.target.log_density(np.concatenate(points)), np.cumsum(counts))
            busy = [k for k, count in enumerate(counts) if count]
            claims = [self._store(k, nodes[k], points[k], values[k]) for k in busy]
            top = max(np.fmax.reduce(grid.log_densities, axis=None) for grid in self.grids)
            self._cutoff = top + self._log_tol - CUTOFF_MARGIN
            for k, priorities in zip(busy, claims, strict=True):
                for grid, own in zip(self.grids, priorities, strict=False):
                    if (needed := own > self._cutoff).any():
                        grid.seed(points[k][needed])
        raise NoRoom

    def _store(self, k: int, nodes: po.Array, points: po.Array, values: po.Array) -> po.Array:
        """Record grid k's new nodes.

        Returns a row for each of several grids: the points' priorities where that grid has the
        largest share, so that mass found by one grid is not missed by the grid that owns it.
        """
        grid, index = self.grids[k], tuple(nodes.T)
        logs = values + grid.stretch.log_jacobian(grid.z(nodes))
        priorities = logs + self._moment * self._log_distances(points).max(1)
        if len(self.grids) == 1:
            grid.log_densities[index], grid.priorities[index] = logs, priorities
            return np.empty((0, len(nodes)))
        shares = self._log_shares(points)
        grid.log_densities[index], grid.priorities[index] = logs + shares[k], priorities + shares[k]
        return np.where(shares == shares.max(0), priorities, -np.inf)

    def _log_shares(self, points: po.Array) -> po.Array:
        """The partition of unity, one row for each grid."""
        kernel, modes = self._partition.log_density, self.modes[:MOST_GRIDS]
        logs = np.array([mode.log_density + kernel(mode.gaussian.whiten(points)) for mode in modes])
        logs -= logs.max(0)
        return np.asarray(logs - log_sum_exp(logs))

    def _log_distances(self, points: po.Array) -> po.Array:
        """For each natural value, the log of one plus its rough distance in sds."""
        offsets = np.abs(self.target.space.natural(points) - self._centre)
        return np.asarray(np.log1p(np.minimum(offsets / self._spread, 1e300)))

    def _divergence(self) -> list[po.Diagnostic]:
        """Name the mass or moment that is still adding up at the farthest nodes.

        The grid follows a curved tail, as of a normal with unknown precision, where rays do not.
        """
        labels = self.target.space.layout.labels
        for grid in self.grids:
            if grid.reach < FARTHEST / 2:
                continue
            nodes = np.argwhere(grid.log_densities > -np.inf)
            reach, logs = np.abs(grid.z(nodes)).max(1), grid.log_densities[tuple(nodes.T)]
            outer, distances = reach > OUTER * reach.max(), self._log_distances(grid.place(nodes))
            for order in range(3):
                terms = logs[:, None] + order * distances
                terms = np.exp(terms - terms.max(0))
                shares = terms[outer].sum(0) / terms.sum(0)
                if not shares.max() > DIVERGENT_SHARE:
                    continue
                if order:
                    return [infinite_moment(labels[shares.argmax()], order)]
                far = (terms[outer] * distances[outer]).sum(0)
                named = itertools.compress(labels, far > NAMED_SHARE * far.max())
                return [improper([*named], flat=False)]
        return []

    def _is_final(self, posterior: po.Posterior) -> bool:
        if not posterior.diagnostics:
            return self.stop.met_by(posterior)
        # Without a mean, the evidence shows when the quantiles are resolved.
        return (
            any(diagnostic.improper for diagnostic in posterior.diagnostics)
            or mass_error(posterior) < self.stop.tol / 2
            or any(grid.step < FINEST_STEP_WITHOUT_MEAN for grid in self.grids)
        )

    def _with_mass(self) -> list[ModeGrid]:
        return [grid for grid in self.grids if (grid.log_densities > -np.inf).any()]

    def _result(self) -> tuple[Rule, po.Posterior]:
        if not (grids := self._with_mass()):
            refuse_as_empty(self.target)
        rule = Rule(self.target, [grid.lattice(self._cutoff) for grid in grids])
        diagnostics = self.found.diagnostics or self._divergence()
        return rule, rule.posterior().annotated(diagnostics=diagnostics)
