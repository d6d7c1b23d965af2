"""The default method."""

from typing import Any

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import as_stage, budgeted
from posteriori_plugins.approximation.laplace_mixture import LaplaceMixture
from posteriori_plugins.auto.routing import (
    When,
    chains_are_untried,
    grid_is_cheap,
    modes_are_many,
    sampling_can_help,
    tempering_is_affordable,
)
from posteriori_plugins.auto.wide import ChainsIfWide
from posteriori_plugins.hamiltonian.integrator import Hamiltonian
from posteriori_plugins.importance.adaptive import AdaptiveImportance
from posteriori_plugins.importance.self_normalised import Importance
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.modes.propriety import ProprietyCheck
from posteriori_plugins.quadrature.grid import Grid
from posteriori_plugins.smc.tempering import Tempering

# No work makes a doubtful target converge, so it gets only what a sketch or its quantiles need.
EVALUATIONS_IF_IMPROPER, EVALUATIONS_IF_IN_DOUBT = 1000, 60_000
# Noise distorts the quantiles too, so it gets less.
EVALUATIONS_IF_NOISY = 10_000

STAGES = (
    MultiStart(),
    ProprietyCheck(),
    When(Grid(), grid_is_cheap),
    When(Importance(proposal=LaplaceMixture()), modes_are_many),
    When(AdaptiveImportance(), sampling_can_help),
    When(Hamiltonian(), chains_are_untried),
    When(Tempering(), tempering_is_affordable),
)


@attrs.frozen(kw_only=True)
class Auto:
    """Find the modes, then use the cheapest method that meets `tol` and passes its checks.

    Parameters
    ----------
    stages
        Stages, ModeFinders, Approximators and Integrators, or their names. They run in order until
        one gives a final answer. One that raises `UnsupportedTarget` is skipped.
    shortcut
        A Stage that is tried before them, or None. With the default `stages` it is `ChainsIfWide`,
        and with any others there is none.
    """

    stages: tuple[Any, ...] = attrs.field(converter=tuple, default=STAGES)
    shortcut: Any = attrs.field()

    @shortcut.default
    def _for_the_default_stages(self) -> ChainsIfWide | None:
        return ChainsIfWide() if self.stages is STAGES else None

    def integrate(
        self, target: po.Target, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.Posterior:
        target, stop = budgeted(target, stop)
        state, failure = po.State(), None
        for stage in [*map(as_stage, (*filter(None, [self.shortcut]), *self.stages))]:
            try:
                state = _run(stage, target, state, rng, stop)
            except (po.UnsupportedTarget, po.BudgetExhausted) as error:
                failure = error if not isinstance(failure, po.BudgetExhausted) else failure
            if state.is_final(stop):
                break
        if state.posterior is None and failure:
            raise failure
        return state.result()


def _allowance(state: po.State) -> int:
    """The evaluations that a stage may spend on a target that is already in doubt."""
    if state.improper:
        return EVALUATIONS_IF_IMPROPER
    if any(doubt.code == "noisy" for doubt in state.diagnostics):
        return EVALUATIONS_IF_NOISY
    return EVALUATIONS_IF_IN_DOUBT


def _run(
    stage: po.Stage, target: po.Target, state: po.State, rng: np.random.Generator, stop: po.Stop
) -> po.State:
    if state.diagnostics:
        target, stop = budgeted(target, stop.within(_allowance(state)))
    found = stage.run(target, state, rng=rng, stop=stop)
    if not isinstance(found, po.State):
        raise TypeError(f"{stage!r} must return a State, not {found!r:.80}.")
    return found
