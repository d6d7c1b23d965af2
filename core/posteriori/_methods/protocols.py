"""What each kind of method must offer."""

from typing import Protocol, runtime_checkable

import numpy as np

from posteriori._base.types import Array
from posteriori._model.protocols import Target
from posteriori._results.approximation import Approximation
from posteriori._results.draws import Draws
from posteriori._results.mode import Mode
from posteriori._results.modes import Modes
from posteriori._results.posterior import Posterior
from posteriori._results.state import State
from posteriori._results.stop import Stop


@runtime_checkable
class Optimizer(Protocol):
    """Finds a mode."""

    def maximize(
        self, target: Target, *, rng: np.random.Generator, start: Array | None = None
    ) -> Mode:
        """Climb from `start`, a free point, or from a start of the method's own choice."""


@runtime_checkable
class Approximator(Protocol):
    """Fits a tractable distribution to a target."""

    def approximate(self, target: Target, *, rng: np.random.Generator) -> Approximation:
        """The fitted distribution, and what else was learnt."""


@runtime_checkable
class Integrator(Protocol):
    """Computes a posterior to a stated accuracy."""

    def integrate(self, target: Target, *, rng: np.random.Generator, stop: Stop) -> Posterior:
        """Work until `stop.met_by` the result, or until `stop.remaining` runs low."""


@runtime_checkable
class Sampler(Protocol):
    """Gives exact independent draws."""

    def sample(self, target: Target, n: int, *, rng: np.random.Generator) -> Draws:
        """`n` free points from the target."""


@runtime_checkable
class ModeFinder(Protocol):
    """Finds every place where a target has mass."""

    def find_modes(self, target: Target, *, rng: np.random.Generator) -> Modes:
        """The modes of the free coordinates' density, each with a normal that covers it."""


@runtime_checkable
class Stage(Protocol):
    """One step of a pipeline, which builds on what earlier ones have learnt."""

    def run(self, target: Target, state: State, *, rng: np.random.Generator, stop: Stop) -> State:
        """Add to the state, or raise UnsupportedTarget to be skipped."""
