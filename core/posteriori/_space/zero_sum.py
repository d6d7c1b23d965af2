"""Arrays that sum to zero."""

import math

import attrs
import numpy as np

from posteriori._base.types import Array
from posteriori._space.matrices import SLACK


@attrs.frozen
class ZeroSum:
    """Arrays that sum to zero along each of their last `axes`, with NumPyro's and PyMC's map.

    The map is a reflection, so it keeps lengths and volumes, and its inverse is its transpose.
    """

    shape: tuple[int, ...]
    axes: int
    linear = True

    @property
    def _free_shape(self) -> tuple[int, ...]:
        return (*self.shape[: -self.axes], *(length - 1 for length in self.shape[-self.axes :]))

    @property
    def dim(self) -> int:
        return math.prod(self._free_shape)

    def constrain(self, free: Array) -> Array:
        values = free.reshape(len(free), *self._free_shape)
        for axis in range(-self.axes, 0):
            total, root = values.sum(axis, keepdims=True), math.sqrt(self.shape[axis])
            parts = [values - total / (root + root**2), -total / root]
            values = free.__array_namespace__().concat(parts, axis=axis)  # JAX traces this too.
        return values

    def transposed(self, values: Array) -> Array:
        """The transpose of `constrain`, from `(n, *shape)` to `(n, dim)`."""
        for axis in range(-self.axes, 0):
            (rest, last), root = np.split(values, [-1], axis), math.sqrt(self.shape[axis])
            values = rest - (rest.sum(axis, keepdims=True) / (root + root**2) + last / root)
        return values.reshape(len(values), self.dim)

    def unconstrain(self, values: Array) -> Array:
        free, entries = self.transposed(values), tuple(range(1, values.ndim))
        gap = np.abs(self.constrain(free) - values).max(entries)
        return np.where((gap <= SLACK * np.abs(values).max(entries))[:, None], free, np.nan)

    def log_jacobian(self, free: Array) -> Array:
        return np.zeros(len(free))

    def pull_back(self, free: Array, natural: Array) -> Array:
        return self.transposed(natural.reshape(len(free), *self.shape))
