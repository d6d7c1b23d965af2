"""Quadrature on a grid."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import StagedIntegrator, mass_error, remaining
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.quadrature.lattice import MOST_NODES, Rule
from posteriori_plugins.quadrature.midpoint import box_rule
from posteriori_plugins.quadrature.trapezoid import AdaptiveTrapezoid

MOST_DIM = 4


@attrs.frozen(kw_only=True)
class Grid(StagedIntegrator):
    """Quadrature on a grid, for up to four dimensions.

    By default it is the trapezoid rule on whitened, tail-stretched coordinates round each mode. It
    finds its own limits and halves its step until `tol` is met, and on a smooth density its error
    falls exponentially. Quantiles, probabilities and draws come from a spline through the nodes.

    Giving `limits` or `size` makes it the textbook grid: equal weights at the midpoints of a box.

    Parameters
    ----------
    limits
        `(low, high)` in natural values, by name; or one pair, for every parameter. Those left out
        are found. Mass outside them counts as error.
    size
        The nodes along every axis, or along each. If left out, it doubles until `tol` is met.
    modes
        The ModeFinder, or its name, for when no earlier stage has found them.

    References
    ----------
    Trefethen and Weideman (2014), SIAM Review 56(3), 385-458.
    """

    limits: Mapping[str, Any] | Sequence[Any] | None = None
    size: int | Sequence[int] | None = None
    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        return state.with_posterior(self._solve(target, state, rng, stop)[1], stop)

    def sample(self, target: po.Target, n: int, *, rng: np.random.Generator) -> po.Draws:
        # The grid's error must be far below what n draws could show.
        tol = 0.01 if self.size else float(np.clip(0.3 / math.sqrt(n), 1e-3, 0.01))
        budget = remaining(target)
        stop = po.Stop(tol, budget, lambda: budget - remaining(target))
        rule, posterior = self._solve(target, po.State(), rng, stop)
        # Draws are exact without a mean.
        doubts = [d for d in posterior.diagnostics if not d.about_moments]
        if (error := mass_error(posterior)) > 3 * tol:
            cause = f"The grid misplaces about {error:.2g} of the mass, so the draws are inexact."
            doubts.append(po.Diagnostic(cause, "Use more nodes, wider limits or a larger budget."))
        return po.Draws(rule.sample(n, rng), posterior.log_evidence, doubts)

    def _solve(
        self, target: po.Target, state: po.State, rng: np.random.Generator, stop: po.Stop
    ) -> tuple[Rule, po.Posterior]:
        space = target.space
        if space.dim > MOST_DIM:
            raise po.UnsupportedTarget(
                f"A grid serves up to {MOST_DIM} dimensions, and this target has {space.dim}. "
                'Use method="auto" or "importance".'
            )
        if self.limits is None and self.size is None:
            found = known_modes(self.modes, target, state, rng)
            stop.announce("grid")
            return AdaptiveTrapezoid(target, found, stop).run()
        sizes, (low, high) = self._sizes(space, stop), self._limits(space)
        found = known_modes(self.modes, target, state, rng)
        stop.announce("grid")
        if np.isnan(low).any():
            rough = AdaptiveTrapezoid(target, found, attrs.evolve(stop, tol=0.01)).run()[1]
            rows = space.natural(rough.points[rough.weights > 1e-8])
            low, high = np.where(np.isnan(low), [rows.min(0), rows.max(0)], [low, high])
        doubts = [*found.diagnostics, *_left_out(space, found, low, high, stop.tol)]
        while True:
            rule = box_rule(target, low, high, sizes)
            posterior = rule.posterior().annotated(diagnostics=doubts)
            sizes = 2 * sizes
            room = min(stop.remaining, MOST_NODES // 16)
            if self.size or doubts or stop.met_by(posterior) or sizes.prod() > room:
                return rule, posterior

    def _sizes(self, space: po.Space, stop: po.Stop) -> po.Array:
        if space.layout.size != space.dim:
            raise po.UnsupportedTarget(
                "A box of natural values cannot cover a simplex or a matrix. Use Grid()."
            )
        sizes = np.ravel(round(4096 ** (1 / space.dim)) if self.size is None else self.size)
        if sizes.dtype.kind not in "iu" or len(sizes) not in {1, space.dim} or sizes.min() < 4:
            raise po.TargetError(
                f"size is a whole number of at least 4, or one for each of {space.dim} axes, "
                f"but got {self.size!r}."
            )
        sizes = np.resize(sizes, space.dim)
        if (nodes := sizes.prod(dtype=float)) > min(MOST_NODES, stop.remaining):
            raise po.UnsupportedTarget(
                f"A grid of {nodes:,.0f} nodes is past the limit of {MOST_NODES:,} or past "
                'max_evaluations. Use a smaller size, or method="auto".'
            )
        return sizes

    def _limits(self, space: po.Space) -> po.Array:
        """The box's two corners, with NaN where the user left a limit out."""
        corners = np.full((2, space.dim), np.nan)
        given = self.limits if self.limits is not None else {}
        by_name = given if isinstance(given, Mapping) else dict.fromkeys(space.supports, given)
        for name, pair in by_name.items():
            if name not in space.columns:
                raise po.TargetError(f"limits names {name!r}; the model has {[*space.supports]}.")
            ends = corners[:, space.columns[name]]
            try:
                ends[0], ends[1] = (np.ravel(end) for end in pair)
            except TypeError, ValueError:
                ends[:] = np.nan
            if not (np.isfinite(ends).all() and (ends[0] < ends[1]).all()):
                raise po.TargetError(f"The limits of {name} must be finite (low, high): {pair!r}.")
        return corners


def _left_out(
    space: po.Space, found: po.Modes, low: po.Array, high: po.Array, tol: float
) -> list[po.Diagnostic]:
    """A doubt for the heaviest mode, if any, that lies outside the box."""
    for mode, share in zip(found.modes, found.shares, strict=True):
        row = space.natural(mode.point[None])[0]
        if share > tol / 100 and ((row < low) | (row > high)).any():
            cause = f"A mode at {space.describe(mode.point)} is outside the grid's limits."
            return [po.Diagnostic(cause, "Widen the limits, or leave them out.", code="limits")]
    return []
