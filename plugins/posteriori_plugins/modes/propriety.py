"""Whether there is a posterior at all, and whether it has means and variances."""

from collections.abc import Sequence

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import remaining
from posteriori_plugins.modes.degeneracy import check_degenerate
from posteriori_plugins.modes.profiles import check_neck, check_ridge
from posteriori_plugins.modes.rays import check_tails

# The checks take about this many evaluations for each dimension, and are skipped without them.
COST_PER_DIM = 20


@attrs.frozen
class ProprietyCheck:
    """Test that the mass, the means and the variances are finite, as far out as floats allow.

    It looks for a direction without curvature, follows straight rays from the heaviest mode, and
    follows bent ridges and necks by their profiles. An improper posterior keeps only that mode.
    """

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        if state.modes is None:
            raise po.UnsupportedTarget("ProprietyCheck starts from modes. Put a ModeFinder first.")
        endpoints = state.modes.endpoints or state.modes
        state = state.with_doubts(check_propriety(target, endpoints))
        if not state.improper:
            return state
        # An endless ridge has endless maxima, so the search's own doubts are only symptoms.
        causes = [doubt for doubt in state.diagnostics if doubt.improper or doubt.fault == "model"]
        return attrs.evolve(state, modes=po.Modes(endpoints[:1]), diagnostics=causes)


@np.errstate(all="ignore")
def check_propriety(target: po.Target, modes: Sequence[po.LocalMode]) -> list[po.Diagnostic]:
    """What diverges, as seen from these modes, the heaviest first."""
    if remaining(target) < COST_PER_DIM * target.space.dim:
        return []
    doubts = check_degenerate(target, modes[0]) or check_tails(target, modes[0])
    if not all(doubt.about_moments for doubt in doubts):
        return doubts
    return check_ridge(target, modes) or check_neck(target, modes[0]) or doubts


def probe_from(target: po.Target, gaussian: po.Gaussian) -> list[po.Diagnostic]:
    """The same, as seen from a normal approximation that was made without a search for modes."""
    return check_propriety(
        target, [po.LocalMode(gaussian, target.log_density(gaussian.mean[None])[0])]
    )
