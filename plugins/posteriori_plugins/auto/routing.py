"""Which stages are worth running, and on how much of the budget."""

import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import as_stage, budgeted
from posteriori_plugins.auto.wide import WIDE
from posteriori_plugins.modes.relevance import log_relevance

# A grid's nodes multiply with each dimension, so in three it beats sampling only below this `tol`.
TIGHT_TOL = 2e-3
# Down to this `tol`, a grid that has not finished in so many evaluations is the wrong tool.
ORDINARY_TOL, GRID_EVALUATIONS = 1e-3, 80_000
# Below this `tol` nothing that samples could take over from a grid.
SAMPLING_TOL = 1e-4
# With fewer evaluations than these, a sampler could not improve on an earlier answer.
FEWEST_TO_SAMPLE, FEWEST_TO_TEMPER = 10_000, 50_000
# More modes than this, each with more than that share, are too many to fit one by one.
MANY_MODES, LEAST_SHARE = 12, 1e-7
# They get this many evaluations for each independent draw that `tol` stands for: if most are
# smooth, and if most are rough and so may well be parts of one ridge.
COST_OF_SMOOTH_MODES, COST_OF_ROUGH_MODES = 90, 30
# Markov moves take at least this many evaluations for each independent draw.
COST_OF_A_DRAW = 4


@attrs.frozen
class When:
    """A stage that runs only if a rule allows it some evaluations, and then on no more than those.

    Parameters
    ----------
    stage
        Anything that can be a stage.
    allowance
        `allowance(target, state, stop)` gives the evaluations: 0 or False to skip the stage, and
        infinity or True for all that are left.
    """

    stage: Any
    allowance: Callable[[po.Target, po.State, po.Stop], float]

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        if not (allowed := self.allowance(target, state, stop)):
            raise po.UnsupportedTarget(f"{type(self.stage).__name__} was not worth running.")
        if not isinstance(allowed, bool | np.bool):
            target, stop = budgeted(target, stop.within(allowed))
        return as_stage(self.stage).run(target, state, rng=rng, stop=stop)


def grid_is_cheap(target: po.Target, state: po.State, stop: po.Stop) -> float:
    """In one or two dimensions, or in three at a tight `tol`."""
    most_dim = 3 if stop.tol < TIGHT_TOL else 2
    if state.improper or target.space.dim > most_dim:
        return 0
    if stop.tol > ORDINARY_TOL:
        return GRID_EVALUATIONS
    return math.inf if stop.tol < SAMPLING_TOL else 0.8 * stop.remaining


def modes_are_many(target: po.Target, state: po.State, stop: po.Stop) -> float:
    """Where fitting a map to each mode would cost more than sampling from them as they are."""
    if state.modes is None or len(state.modes) <= MANY_MODES:
        return 0
    if (log_relevance(target.space, state.modes) > math.log(LEAST_SHARE)).sum() <= MANY_MODES:
        return 0
    are_smooth = 2 * sum(mode.is_quadratic for mode in state.modes) > len(state.modes)
    cost = COST_OF_SMOOTH_MODES if are_smooth else COST_OF_ROUGH_MODES
    return min(cost / stop.tol**2, stop.remaining / 2)


def sampling_can_help(target: po.Target, state: po.State, stop: po.Stop) -> bool:
    """Unless there is an answer already, and too little budget or too tight a `tol` to beat it."""
    if state.posterior is None:
        return True
    return stop.remaining >= FEWEST_TO_SAMPLE and stop.tol >= SAMPLING_TOL


def chains_are_untried(target: po.Target, state: po.State, stop: po.Stop) -> bool:
    """On a wide target that weights did not serve, where tempering would be slow."""
    is_untried = "hamiltonian" not in stop.status.route and not state.diagnostics
    return target.space.dim >= WIDE and is_untried and tempering_is_affordable(target, state, stop)


def tempering_is_affordable(target: po.Target, state: po.State, stop: po.Stop) -> bool:
    """Unless there is an answer already, and too little budget for Markov moves to meet `tol`."""
    needed = max(FEWEST_TO_TEMPER, COST_OF_A_DRAW / stop.tol**2)
    return state.posterior is None or stop.remaining >= needed
