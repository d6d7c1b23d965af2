"""Choosing early between weights and chains, for a target of many dimensions."""

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import MOST_DENSE_DIM, remaining
from posteriori_plugins.hamiltonian.integrator import Hamiltonian
from posteriori_plugins.hamiltonian.separable import is_separable_hierarchy
from posteriori_plugins.pathfinder.paths import search

# In fewer dimensions the search for modes and a fitted proposal cost little, and see much more.
WIDE = 48
# Chains take about this many evaluations for each independent draw that `tol` stands for.
COST_OF_A_DRAW = 10
# The search for modes takes about this many for each dimension. It is worth a pilot only if that is
# within the share of a run that a wrong choice may waste.
SEARCH_COST_PER_DIM, WASTED_SHARE = 20, 0.2
# Weights serve if their logs vary less than this over so many of Laplace's draws.
PILOT_DRAWS, MOST_LOG_VARIANCE = 128, 2.0


@attrs.frozen(kw_only=True)
class ChainsIfWide:
    """Run chains on a wide target with a gradient, unless a pilot shows it to be nearly normal.

    A hierarchy in which each term of the likelihood has one coordinate needs no gradient. For any
    other target it raises `UnsupportedTarget`, and `Auto` goes on to its stages.

    Parameters
    ----------
    chains
        The Stage that then starts from Pathfinder's approximation.
    """

    chains: po.Stage = attrs.field(default=Hamiltonian())

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        is_wide, has_gradient = target.space.dim >= WIDE, getattr(target, "gradient", None)
        # Without a gradient the search for modes alone would cost more than these chains.
        if is_wide and not has_gradient and is_separable_hierarchy(target, rng):
            return self.chains.run(target, state, rng=rng, stop=stop)
        if not (is_wide and has_gradient):
            raise po.UnsupportedTarget("Chains come first only on a wide target with a gradient.")
        stop.announce("pathfinder")
        found = search(target, rng)
        if _can_afford_a_pilot(target, stop) and _is_nearly_normal(target, found.ends[0], rng):
            raise po.UnsupportedTarget("Weights serve a nearly normal target better than chains.")
        return self.chains.run(
            target, attrs.evolve(state, proposal=found.mixture), rng=rng, stop=stop
        )


def _can_afford_a_pilot(target: po.Target, stop: po.Stop) -> bool:
    allowed = WASTED_SHARE * min(COST_OF_A_DRAW / stop.tol**2, remaining(target))
    return target.space.dim <= min(allowed / SEARCH_COST_PER_DIM, MOST_DENSE_DIM)


@np.errstate(all="ignore")
def _is_nearly_normal(target: po.Target, point: po.Array, rng: np.random.Generator) -> bool:
    mode = po.LocalMode.at(target, point)
    if not mode.is_quadratic:
        return False
    draws = mode.gaussian.sample(PILOT_DRAWS, rng)
    log_weights = target.log_density(draws) - mode.gaussian.log_density(draws)
    return bool(log_weights.var() < MOST_LOG_VARIANCE)
