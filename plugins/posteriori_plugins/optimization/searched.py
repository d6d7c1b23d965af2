"""Starts for an optimizer, from a search for modes."""

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import budgeted, remaining, report_modes
from posteriori_plugins.optimization.starts import FIRST_LOOK, initial_points

# A rough climb ends a fraction of an sd from its mode, and dropping the Jacobian moves it, so any
# mode within this much, plus as much for each ten dimensions, may turn out to be the highest.
CONTENDING = 2.0
MOST_CONTENDERS = 6


@attrs.frozen(kw_only=True)
class HighestModeSearch:
    """`MultiStart` with a laxer goal where modes are several, as an optimizer wants only one.

    Parameters
    ----------
    unseen_if_several
        As for `MultiStart`, whose default would list the equal points of a ridge at length.
    """

    unseen_if_several: float = 0.004

    def find_modes(self, target: po.Target, *, rng: np.random.Generator) -> po.Modes:
        finder = po.resolve("multi_start", "mode_finder")
        finder = attrs.evolve(finder, unseen_if_several=self.unseen_if_several)
        found: po.Modes = finder.find_modes(target, rng=rng)
        return found


def searched_starts(
    target: po.Target, finder: po.ModeFinder | str | None, rng: np.random.Generator
) -> tuple[list[tuple[po.Array, po.Array]], list[po.Diagnostic]]:
    """For each climb that is worth making, its points and their values; and the search's doubts."""
    if finder is None:
        return [], []
    # Without its Jacobian a density has no mode near a bound, but only a slope that never ends.
    density = target.target if isinstance(target, po.WithoutJacobian) else target
    if earlier := getattr(density, "searches", None):
        found: po.Modes = earlier[-1]
    else:
        try:
            found = report_modes(density, _search(density, finder, rng))
        except po.BudgetExhausted:
            return [], []
    modes = [*found, *found.endpoints]
    smooth = np.array([mode.point for mode in modes if mode.is_quadratic]).reshape(
        -1, target.space.dim
    )
    smooth = np.unique(smooth, axis=0)
    values = target.log_density(smooth)
    starts = []
    for row in np.argsort(-values)[:MOST_CONTENDERS]:
        if values[row] > values.max() - CONTENDING * (1 + target.space.dim / 10):
            starts.append((smooth[row, None], values[row, None]))
    if not found[0].is_quadratic:
        # It may have run off to infinity, and the optimizer's own path tells better why.
        starts.append(initial_points(target, rng))
        if len(modes) > 2 and (value := target.log_density(found[0].point[None]))[0] > -np.inf:
            starts.append((found[0].point[None], value))
    return starts, [doubt for doubt in found.diagnostics if doubt.code == "unfinished_search"]


def _search(density: po.Target, finder: po.ModeFinder | str, rng: np.random.Generator) -> po.Modes:
    """Search with half of the budget, less a first look to fall back on."""
    if hasattr(density, "remaining"):
        share = max(0, remaining(density) - FIRST_LOOK) // 2
        density, _ = budgeted(density, po.Stop(budget=share))
    found: po.Modes = po.resolve(finder, "mode_finder").find_modes(density, rng=rng)
    return found
