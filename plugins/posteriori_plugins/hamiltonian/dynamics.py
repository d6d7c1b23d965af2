"""One Hamiltonian transition of many chains, which take their steps in the same batches.

References
----------
Blanes, Casas and Sanz-Serna (2014), SIAM Journal on Scientific Computing 36(4), for the integrator.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import value_and_gradient
from posteriori_plugins.hamiltonian.coordinates import Coordinates

# The three-stage splitting. In many dimensions its energy error is far below three leapfrogs'.
_OUTER_KICK, _OUTER_DRIFT = 0.11888010966548, 0.29619504261126
KICKS = (_OUTER_KICK, 0.5 - _OUTER_KICK, 0.5 - _OUTER_KICK, _OUTER_KICK)
DRIFTS = (_OUTER_DRIFT, 1 - 2 * _OUTER_DRIFT, _OUTER_DRIFT)
STAGES = len(DRIFTS)
# Each chain draws its own step: at these ranks, these multiples of the common one. So none can keep
# returning a normal to where it began, and a few are short enough to leave the stiffest places.
STEP_RANKS, STEP_FACTORS = np.array([0, 0.12, 1]), np.array([0.12, 0.6, 1.5])
# A trajectory has diverged if its energy has grown by this much.
DIVERGENCE = 100.0


class Chains(NamedTuple):
    """Each chain's state. `values` and `forces` are `latent`'s log density and gradient."""

    latent: po.Array
    points: po.Array
    values: po.Array
    forces: po.Array
    gradients: po.Array


class Transition(NamedTuple):
    """For each chain: its chance of moving, its step's rank from 0 to 1, and how it failed."""

    chances: po.Array
    step_ranks: po.Array
    diverged: po.Array
    met_a_wall: po.Array


@attrs.frozen(eq=False)
class Dynamics:
    """A target with a gradient, in some coordinates."""

    target: Any
    coordinates: Coordinates

    def at(self, latent: po.Array) -> Chains:
        points, log_jacobian, frame = self.coordinates.forward(latent)
        values, gradients = value_and_gradient(self.target, points)
        forces = self.coordinates.pull(gradients, frame)
        return Chains(latent, points, values + log_jacobian, forces, gradients)

    def _forces(self, latent: po.Array) -> po.Array:
        points, _, frame = self.coordinates.forward(latent)
        return self.coordinates.pull(self.target.gradient(points), frame)

    def transition(
        self,
        chains: Chains,
        step: float,
        count: int,
        rng: np.random.Generator,
        watch: Callable[[po.Array, po.Array], None] | None = None,
    ) -> tuple[Chains, Transition]:
        """After `count` steps. `watch` gets the points and their chances after each."""
        ranks = rng.random(len(chains.values))
        steps = step * np.exp(np.interp(ranks, STEP_RANKS, np.log(STEP_FACTORS)))[:, None]
        kicks, drifts = ([share * steps for share in shares] for shares in (KICKS, DRIFTS))
        momenta = rng.standard_normal(chains.latent.shape)
        before = np.vecdot(momenta, momenta) / 2 - chains.values
        latent, forces = chains.latent, chains.forces
        for left in reversed(range(count)):
            is_measured = left == 0 or watch is not None
            for stage in range(STAGES):
                momenta += kicks[stage] * forces
                latent = latent + drifts[stage] * momenta
                if is_measured and stage == STAGES - 1:
                    forces = (reached := self.at(latent)).forces
                else:
                    forces = self._forces(latent)
            momenta += kicks[-1] * forces
            if is_measured:
                rise = np.vecdot(momenta, momenta) / 2 - reached.values - before
                chances = np.exp(-np.maximum(np.where(np.isfinite(rise), rise, np.inf), 0))
                if watch:
                    watch(reached.points, chances)
        # A trajectory that ends on zero density at an ordinary place has met a wall.
        is_ordinary = ~(np.nanmax(np.abs(latent - chains.latent), 1, initial=0) > DIVERGENCE * step)
        met_a_wall = (reached.values == -np.inf) & is_ordinary & np.isfinite(latent).all(1)
        stays = ~(rng.random(len(chances)) < chances)
        moved = Chains(*map(np.array, reached))
        for new, old in zip(moved, chains, strict=True):
            new[stays] = old[stays]
        return moved, Transition(chances, ranks, ~(rise < DIVERGENCE) & ~met_a_wall, met_a_wall)
