"""Particles, and the tempered densities on which they move."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

import posteriori as po

# A start whose density underflows has still been drawn from, or stepped to.
LOWEST_LOG_START = -1e200


class Particles(NamedTuple):
    """Points, with their log densities under the target and under the start of the path."""

    points: po.Array
    log_target: po.Array
    log_start: po.Array

    @property
    def log_ratio(self) -> po.Array:
        with np.errstate(invalid="ignore"):
            return np.where(self.log_target > -np.inf, self.log_target - self.log_start, -np.inf)

    def log_weights(self, rise: float) -> po.Array:
        """For a rise in temperature. Points without density get none, however small it is."""
        return np.asarray(max(rise, 1e-305) * self.log_ratio)

    def take(self, rows: Any) -> Particles:
        return Particles(*(field[rows] for field in self))

    @classmethod
    def by_chain(cls, states: Sequence[Particles]) -> Particles:
        """Several states of the same chains, with each chain's adjacent."""
        stacks = (np.stack(field, axis=1) for field in zip(*states, strict=True))
        return cls(*(stack.reshape(-1, *stack.shape[2:]) for stack in stacks))


@attrs.frozen(eq=False)
class GeometricPath:
    """The density `start ** (1 - temperature) * target ** temperature`."""

    target: po.Target
    start: po.Distribution
    temperature: float = 1.0

    def log_start(self, points: po.Array) -> po.Array:
        return np.asarray(np.fmax(self.start.log_density(points), LOWEST_LOG_START))

    def at(self, points: po.Array) -> Particles:
        """Particles at these points, for one evaluation each."""
        return Particles(points, self.target.log_density(points), self.log_start(points))

    def draw(self, n: int, rng: np.random.Generator) -> Particles:
        """Particles drawn from the start."""
        return self.at(self.start.sample(n, rng))

    @np.errstate(all="ignore")
    def accept(
        self,
        current: Particles,
        proposed: Particles,
        rng: np.random.Generator,
        log_correction: po.Array | float = 0.0,
    ) -> Particles:
        """The Metropolis-Hastings choice between each particle and its proposal.

        `log_correction` is the log of the odds of proposing the way back over the way there.
        """
        log_odds = self.temperature * (proposed.log_target - current.log_target) + log_correction
        log_odds += (1 - self.temperature) * (proposed.log_start - current.log_start)
        taken = -rng.standard_exponential(len(log_odds)) < log_odds
        return Particles(
            np.where(taken[:, None], proposed.points, current.points),
            np.where(taken, proposed.log_target, current.log_target),
            np.where(taken, proposed.log_start, current.log_start),
        )
