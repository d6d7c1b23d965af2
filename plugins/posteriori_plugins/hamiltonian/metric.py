"""A diagonal plus low-rank metric, from draws and their gradients.

It minimises the Fisher divergence from a standard normal, which for a normal target is exact with
as few draws as dimensions.

References
----------
Seyboldt, Carlson and Carpenter (2026), Preconditioning Hamiltonian Monte Carlo by minimizing Fisher
divergence.
"""

import attrs
import numpy as np

import posteriori as po

# Directions are sought among this many principal ones of the draws, and as many of the gradients.
# Up to twice that many dimensions, all are.
PRINCIPAL, POWER_STEPS = 64, 1
# A direction is rescaled if its variance is off by more than this factor.
CUTOFF = 1.5
# Both covariances are shrunk by this times the dimensions for each draw.
SHRINKAGE = 0.5


@attrs.frozen(eq=False)
class Metric:
    """The map `mean + sds * (z + z @ directions * stretches @ directions.T)`."""

    mean: po.Array
    sds: po.Array
    directions: po.Array
    stretches: po.Array

    @classmethod
    def diagonal(cls, points: po.Array, gradients: po.Array) -> Metric:
        """Each scale is the geometric mean of the marginal one and the conditional one."""
        spread = points.std(0)
        sds = np.sqrt(spread / gradients.std(0))
        sds = np.where((sds > 0) & (sds < np.inf), sds, np.where(spread > 0, spread, 1))
        return cls(points.mean(0), sds, np.empty((len(sds), 0)), np.empty(0))

    @classmethod
    def low_rank(cls, points: po.Array, gradients: po.Array, rng: np.random.Generator) -> Metric:
        plain = cls.diagonal(points, gradients)
        sides = (points - plain.mean) / plain.sds, (gradients - gradients.mean(0)) * plain.sds
        basis = _principal(sides, rng)
        ridge = (SHRINKAGE * basis.shape[1] / len(points) + 1e-3) * np.eye(basis.shape[1])
        spread, steepness = (
            (part.T @ part) / len(points) + ridge for part in (side @ basis for side in sides)
        )
        # The geometric mean of the one covariance and the inverse of the other.
        root = np.linalg.cholesky(steepness)
        values, vectors = np.linalg.eigh(root.T @ spread @ root)
        half = np.linalg.solve(root.T, vectors) * np.abs(values) ** 0.25
        variances, vectors = np.linalg.eigh(half @ half.T)
        kept = np.abs(np.log(variances)) > np.log(CUTOFF)
        return cls(plain.mean, plain.sds, basis @ vectors[:, kept], np.sqrt(variances[kept]) - 1)

    @property
    def log_det(self) -> float:
        return float(np.log(self.sds).sum() + np.log1p(self.stretches).sum())

    def _stretched(self, rows: po.Array, stretches: po.Array) -> po.Array:
        if not len(stretches):
            return rows
        return np.asarray(rows + (rows @ self.directions * stretches) @ self.directions.T)

    def push(self, latent: po.Array) -> po.Array:
        """A step in z as a step in the points."""
        return np.asarray(self.sds * self._stretched(latent, self.stretches))

    def pull(self, gradients: po.Array) -> po.Array:
        """A gradient by the points as one by z."""
        return self._stretched(gradients * self.sds, self.stretches)

    def inverse(self, points: po.Array) -> po.Array:
        return self._stretched((points - self.mean) / self.sds, 1 / (1 + self.stretches) - 1)


def _principal(sides: tuple[po.Array, po.Array], rng: np.random.Generator) -> po.Array:
    """Orthonormal columns that span the leading directions of both, by a randomised range finder."""
    count, dim = sides[0].shape
    if dim <= 2 * PRINCIPAL:
        return np.eye(dim)
    found = []
    for side in sides:
        columns = side.T @ rng.standard_normal((count, min(PRINCIPAL, count // 4)))
        for _ in range(POWER_STEPS):
            columns = side.T @ np.linalg.qr(side @ columns)[0]
        found.append(columns)
    return np.asarray(np.linalg.qr(np.hstack(found))[0])
