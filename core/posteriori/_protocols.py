"""What targets and methods must offer.

Methods see only free points: arrays `(n, dim)` on the whole real line, with the Jacobian inside
the density. An optional method that is absent or None is not offered.
"""

from typing import Protocol, runtime_checkable

import numpy as np

from posteriori._types import Array
lazy from posteriori._approximation import Approximation
lazy from posteriori._mode import Mode
lazy from posteriori._posterior import Posterior
lazy from posteriori._results import Draws
lazy from posteriori._space import Space
lazy from posteriori._stop import Stop


@runtime_checkable
class Target(Protocol):
    """An unnormalised density. It may also have a `start`, one free point."""

    @property
    def space(self) -> Space:
        """The parameters' names and supports."""

    def log_density(self, points: Array) -> Array:
        """`(n, dim)` to `(n,)`, with -inf for zero density."""


@runtime_checkable
class HasGradient(Protocol):
    """A target with an exact gradient."""

    def gradient(self, points: Array) -> Array:
        """The gradient of `log_density`, `(n, dim)`."""


@runtime_checkable
class HasHessian(Protocol):
    """A target with an exact Hessian."""

    def hessian(self, points: Array) -> Array:
        """The Hessian of `log_density`, `(n, dim, dim)`."""


@runtime_checkable
class HasPrior(Protocol):
    """A target that splits into prior and likelihood."""

    def log_prior(self, points: Array) -> Array:
        """The prior's part of `log_density`, Jacobian included. It costs no evaluation."""


@runtime_checkable
class HasUnitCube(Protocol):
    """A distribution, or a target's prior, that can be drawn from by mapping uniform points."""

    def from_unit_cube(self, uniform: Array) -> Array:
        """Points `(n, dim)` strictly inside the unit cube, as free points."""


@runtime_checkable
class Distribution(Protocol):
    """A normalised distribution of free points."""

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Independent draws, `(n, dim)`."""

    def log_density(self, points: Array) -> Array:
        """`(n, dim)` to `(n,)`."""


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
