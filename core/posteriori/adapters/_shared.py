"""What the adapters of modelling libraries share."""

import math
from typing import NoReturn

import attrs
import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array, Function
from posteriori._space.supports import Integer, Interval

# From this many coordinates most calls are for gradients, a few points at a time, and not for
# densities by the thousand.
WIDE = 48


@attrs.frozen(eq=False)
class Transformed:
    """A support that only the other library has, through its own transform.

    The functions take batches, of shape `(n, *free_shape)` or `(n, *shape)`. `pull` takes a pair
    of them, and is the library's derivative for `pull_back`.
    """

    name: str
    shape: tuple[int, ...]
    free_shape: tuple[int, ...]
    forward: Function
    inverse: Function
    log_volume: Function
    pull: Function

    def __repr__(self) -> str:
        return f"{self.name}(shape={self.shape})"

    @property
    def dim(self) -> int:
        return math.prod(self.free_shape)

    def constrain(self, free: Array) -> Array:
        return np.asarray(self.forward(free.reshape(-1, *self.free_shape)))

    def unconstrain(self, values: Array) -> Array:
        free = np.asarray(self.inverse(values)).reshape(-1, self.dim)
        # An inverse ignores the entries that the others determine.
        entries = tuple(range(1, values.ndim))
        size = np.abs(values).max(entries, keepdims=True)
        inside = (np.abs(self.constrain(free) - values) <= 1e-6 * size).all(entries)
        return np.where(inside[:, None], free, np.nan)

    def log_jacobian(self, free: Array) -> Array:
        found = np.asarray(self.log_volume(free.reshape(-1, *self.free_shape)))
        return np.where(np.isnan(found), -np.inf, found)

    def pull_back(self, free: Array, natural: Array) -> Array:
        pair = free.reshape(-1, *self.free_shape), natural.reshape(-1, *self.shape)
        return np.asarray(self.pull(pair)).reshape(free.shape)


def open_ended(
    lower: Array, upper: Array, shape: tuple[int, ...], *, discrete: bool = False
) -> Interval | Integer:
    """A range with no bound where an end is NaN, which marks one that moves.

    The model's density is zero past the true bound.
    """
    lower, upper = (
        np.where(np.isnan(lower), -np.inf, lower),
        np.where(np.isnan(upper), np.inf, upper),
    )
    if discrete:
        return Integer(np.ceil(lower), np.floor(upper), shape)
    return Interval(lower, upper, shape)


def refuse_atom(name: str, kind: str) -> NoReturn:
    """Say that a latent variable has a point mass, which no density over the line can hold."""
    raise TargetError(
        f"The latent variable {name} has a point mass (from {kind}), and a parameter must be "
        "continuous or whole. If it stands for missing rows, leave those rows out. Otherwise "
        "make the continuous part the parameter, and sum the likelihood over it and the point."
    )
