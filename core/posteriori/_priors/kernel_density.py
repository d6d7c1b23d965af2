"""A `scipy.stats.gaussian_kde` as a prior."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._priors.multivariate import Joint
from posteriori._priors.univariate import Entrywise, Prior
from posteriori._space.supports import real

# Pairs of a point and a kernel that are held at once, which keeps them in cache.
BLOCK = 2**16


def from_kde(kde: Any) -> Prior:
    """A scalar's prior from a one-dimensional estimate, and a vector's from any other."""
    kernels = Kernels(kde)
    return kernels if kde.d > 1 else LineKernels(kernels)


def _chosen(weights: Array, uniform: Array) -> tuple[Array, Array]:
    """The kernel that each uniform number picks, and where it lies within that kernel's share."""
    ends = np.cumsum(weights)
    index = np.minimum(np.searchsorted(ends, uniform * ends[-1]), len(ends) - 1)
    level = 1 - (ends[index] - uniform * ends[-1]) / weights[index]
    return index, np.clip(level, 2.0**-53, 1 - 2.0**-53)


class Kernels(Joint):
    """Normals of one covariance, at weighted centres."""

    def __init__(self, kde: Any) -> None:
        super().__init__(real(kde.d))
        self.centres, self.weights = np.array(kde.dataset.T, dtype=float), np.array(kde.weights)
        self.root = np.linalg.cholesky(kde.covariance)
        self._middle, self._whiten = self.centres.mean(0), np.linalg.inv(self.root).T
        self._whitened = (self.centres - self._middle) @ self._whiten
        log_volume = np.log(np.diag(self.root)).sum() + kde.d * math.log(2 * math.pi) / 2
        self._offsets = np.log(self.weights) - np.square(self._whitened).sum(1) / 2 - log_volume

    def log_density(self, values: Array) -> Array:
        z, found = (values - self._middle) @ self._whiten, []
        for block in np.array_split(z, 1 + len(z) * len(self.weights) // BLOCK):
            terms = block @ self._whitened.T + self._offsets
            top = terms.max(1, keepdims=True, initial=-np.inf)
            found.append(np.log(np.exp(terms - top, out=terms).sum(1)) + top[:, 0])
        return np.asarray(np.concatenate(found) - np.square(z).sum(1) / 2)

    def from_unit_cube(self, uniform: Array) -> Array:
        index, level = _chosen(self.weights, uniform[:, 0])
        z = special.ndtri(np.column_stack([level, uniform[:, 1:]]))
        return np.asarray(self.centres[index] + z @ self.root.T)


class LineKernels(Entrywise):
    """Kernels on a line, which can be truncated, mixed and repeated."""

    lower, upper, shape = np.array(-np.inf), np.array(np.inf), ()

    def __init__(self, kernels: Kernels) -> None:
        self.kernels, self._centres, self._sd = kernels, kernels.centres[:, 0], kernels.root[0, 0]

    def __repr__(self) -> str:
        return f"gaussian_kde({len(self._centres):,} points)"

    def log_densities(self, values: Array) -> Array:
        return self.kernels.log_density(values.reshape(-1, 1)).reshape(values.shape)

    def _levels(self, ends: Sequence[Array]) -> tuple[Array, Array]:
        """Each kernel's distribution function at the two ends."""
        if any(np.size(end) > 1 for end in ends):
            raise TargetError("A gaussian_kde takes one pair of bounds for all of its entries.")
        low, high = (special.ndtr((np.ravel(end) - self._centres) / self._sd) for end in ends)
        return low, np.maximum(low, high)

    def mass(self, lower: Array, upper: Array) -> Array:
        low, high = self._levels((lower, upper))
        return np.asarray(self.kernels.weights @ (high - low))

    def draw(self, uniform: Array, ends: Sequence[Array] | None = None) -> Array:
        low, high = self._levels(ends or (self.lower, self.upper))
        index, level = _chosen(self.kernels.weights * (high - low), uniform)
        z = special.ndtri(low[index] + level * (high - low)[index])
        return np.asarray(self._centres[index] + self._sd * z)
