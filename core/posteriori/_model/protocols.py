"""What targets and distributions must offer.

Methods see only free points: arrays `(n, dim)` on the whole real line, with the Jacobian inside
the density. An optional method that is absent or None is not offered.
"""

from typing import Protocol, runtime_checkable

import numpy as np

from posteriori._base.types import Array
from posteriori._space.space import Space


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
class HasValueAndGradient(Protocol):
    """A target with a gradient, which can also give it with the density for one evaluation."""

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        """`log_density` and `gradient`."""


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
class HasPriorGradient(Protocol):
    """A target whose prior can be differentiated, whether or not its likelihood can."""

    def log_prior_gradient(self, points: Array) -> Array:
        """The gradient of `log_prior`, `(n, dim)`. It costs no evaluation."""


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
