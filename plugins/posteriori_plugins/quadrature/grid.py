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
# A box starts with about this many nodes in all, and doubles no further than the second.
FIRST_BOX_NODES, MOST_BOX_NODES = 4096, MOST_NODES // 16
# The error at each end of an axis is read from two nodes.
FEWEST_NODES = 4
# Limits that were left out hold every node of this weight, on an adaptive grid at this tol.
LEAST_WEIGHT, ROUGH_TOL = 1e-8, 0.01
# A mode outside the limits is named if it has this times tol of the mass.
NOTABLE_MODE = 0.01
# For draws, tol is this share of their standard error, but no finer than the second.
DRAWS_TOL_SHARE, FINEST_DRAWS_TOL = 0.3, 1e-3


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
        tol = ROUGH_TOL
        if not self.size:
            tol = float(np.clip(DRAWS_TOL_SHARE / math.sqrt(n), FINEST_DRAWS_TOL, ROUGH_TOL))
        budget = remaining(target)
        stop = po.Stop(tol, budget, lambda: budget - remaining(target))
        rule, posterior = self._solve(target, po.State(), rng, stop)
        # Draws are exact without a mean.
        diagnostics = [d for d in posterior.diagnostics if not d.about_moments]
        if (error := mass_error(posterior)) > 3 * tol:
            cause = f"The grid misplaces about {error:.2g} of the mass, so the draws are inexact."
            diagnostics.append(
                po.Diagnostic(cause, "Use more nodes, wider limits or a larger budget.")
            )
        return po.Draws(rule.sample(n, rng), posterior.log_evidence, diagnostics)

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
            rough = AdaptiveTrapezoid(target, found, attrs.evolve(stop, tol=ROUGH_TOL)).run()[1]
            rows = space.natural(rough.points[rough.weights > LEAST_WEIGHT])
            low, high = np.where(np.isnan(low), [rows.min(0), rows.max(0)], [low, high])
        diagnostics = [*found.diagnostics, *_left_out(space, found, low, high, stop.tol)]
        while True:
            rule = box_rule(target, low, high, sizes)
            posterior = rule.posterior().annotated(diagnostics=diagnostics)
            sizes = 2 * sizes
            room = min(stop.remaining, MOST_BOX_NODES)
            if self.size or diagnostics or stop.met_by(posterior) or sizes.prod() > room:
                return rule, posterior

    def _sizes(self, space: po.Space, stop: po.Stop) -> po.Array:
        if space.layout.size != space.dim:
            raise po.UnsupportedTarget(
                "A box of natural values cannot cover a simplex or a matrix. Use Grid()."
            )
        default = round(FIRST_BOX_NODES ** (1 / space.dim))
        sizes = np.ravel(default if self.size is None else self.size)
        well_formed = sizes.dtype.kind in "iu" and len(sizes) in {1, space.dim}
        if not well_formed or sizes.min() < FEWEST_NODES:
            raise po.TargetError(
                f"size is a whole number of at least {FEWEST_NODES}, or one for each of "
                f"{space.dim} axes, but got {self.size!r}."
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
    """A diagnostic for the heaviest mode, if any, that lies outside the box."""
    for mode, share in zip(found.modes, found.shares, strict=True):
        row = space.natural(mode.point[None])[0]
        if share > NOTABLE_MODE * tol and ((row < low) | (row > high)).any():
            cause = f"A mode at {space.describe(mode.point)} is outside the grid's limits."
            return [po.Diagnostic(cause, "Widen the limits, or leave them out.", code="limits")]
    return []
