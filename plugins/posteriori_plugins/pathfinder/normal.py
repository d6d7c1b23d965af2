"""Normal distributions whose covariance is a diagonal and a correction of low rank."""

import math

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.optimization.limited_memory import Ascent

# Below this share of the largest, an eigenvalue is rounding.
LEAST_EIGENVALUE = 1e-15
# Directions that no offset or gradient reaches keep their scale, by a ridge of this relative size.
RIDGE = 1e-5


@attrs.frozen(eq=False)
class LowRankGaussian:
    """A normal with sds `scales`, but for a stretch by `stretches` along the rows of `axes`.

    The axes are orthonormal in units of the scales.
    """

    mean: po.Array
    scales: po.Array
    axes: po.Array
    stretches: po.Array

    @property
    def log_volume(self) -> float:
        """Minus the log density at the mean."""
        log_determinant = np.log(self.scales).sum() + np.log(self.stretches).sum()
        return float(log_determinant + len(self.mean) * math.log(2 * math.pi) / 2)

    @property
    def sds(self) -> po.Array:
        """Each coordinate's marginal standard deviation."""
        return np.asarray(self.scales * np.sqrt(1 + (self.stretches**2 - 1) @ np.square(self.axes)))

    def _stretched(self, rows: po.Array, factors: po.Array) -> po.Array:
        if not len(factors):
            return rows
        return np.asarray(rows + (rows @ self.axes.T * (factors - 1)) @ self.axes)

    def offsets(self, z: po.Array) -> po.Array:
        """From the mean, for rows of standard normals."""
        return np.asarray(self.scales * self._stretched(z, self.stretches))

    def whiten(self, points: po.Array) -> po.Array:
        """The `z` of each point."""
        return self._stretched((points - self.mean) / self.scales, 1 / self.stretches)

    def whiten_gradients(self, gradients: po.Array) -> po.Array:
        """Gradients with respect to `z`."""
        return self._stretched(gradients * self.scales, self.stretches)

    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        return np.asarray(self.mean + self.offsets(rng.standard_normal((n, len(self.mean)))))

    def log_density(self, points: po.Array) -> po.Array:
        z = self.whiten(points)
        return np.asarray(-0.5 * np.vecdot(z, z) - self.log_volume)


def from_covariance(
    mean: po.Array, scales: po.Array, basis: po.Array, covariance: po.Array
) -> LowRankGaussian:
    """The normal with this covariance along the rows of `basis`, in units of the scales."""
    variances, rotation = np.linalg.eigh(covariance)
    variances = np.maximum(variances, LEAST_EIGENVALUE * variances.max(initial=0))
    return LowRankGaussian(mean, scales, rotation.T @ basis, np.sqrt(variances))


def on_path(ascent: Ascent, path: int) -> LowRankGaussian:
    """The normal at a path's point, whose covariance is the path's inverse Hessian."""
    scales = np.sqrt(ascent.diagonal[path])
    pairs = [pair for pair in ascent.secants if pair.reciprocals[path, 0] > 0]
    rows = [pair.steps[path] / scales for pair in pairs]
    rows += [pair.falls[path] * scales for pair in pairs]
    basis, projected = np.linalg.qr(np.reshape(rows, (-1, len(scales))).T)
    identity = covariance = np.eye(len(projected))
    for pair, step, fall in zip(pairs, *np.split(projected.T, 2), strict=True):
        weighted = pair.reciprocals[path] * step
        transfer = identity - np.outer(weighted, fall)
        covariance = transfer @ covariance @ transfer.T + np.outer(weighted, step)
    return from_covariance(ascent.points[path].copy(), scales, basis.T, covariance)


def _power(matrix: po.Array, exponent: float) -> po.Array:
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values, LEAST_EIGENVALUE * values.max())
    return np.asarray(vectors * values**exponent @ vectors.T)


def from_scores(mean: po.Array, offsets: po.Array, falls: po.Array) -> LowRankGaussian:
    """The normal whose gradient best matches the `falls` in the target's over these `offsets`.

    It minimises the Fisher divergence (Seyboldt, Carlson and Carpenter 2026), and is exact for a
    normal target once the offsets span the space.
    """
    scales = np.sqrt(np.linalg.norm(offsets, axis=0) / np.linalg.norm(falls, axis=0))
    basis, projected = np.linalg.qr(np.concatenate([offsets / scales, falls * scales]).T)
    ridge = np.zeros((len(projected), len(projected)))
    if len(offsets) <= len(mean):
        np.fill_diagonal(ridge, RIDGE * np.square(projected).mean() * len(offsets))
    spread, information = (part @ part.T + ridge for part in np.split(projected, 2, axis=1))
    return from_covariance(mean, scales, basis.T, balanced(spread, information))


def balanced(spread: po.Array, information: po.Array) -> po.Array:
    """The geometric mean of the offsets' covariance and the inverse of the gradients'."""
    root, inverse_root = _power(information, 0.5), _power(information, -0.5)
    return np.asarray(inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root)
