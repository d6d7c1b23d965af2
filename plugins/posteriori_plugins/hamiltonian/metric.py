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
from posteriori_plugins.pathfinder.normal import LowRankGaussian, balanced, from_covariance

# Directions are sought among this many principal ones of the draws, and as many of the gradients.
# Up to twice that many dimensions, all are.
PRINCIPAL, POWER_STEPS = 64, 1
# A direction is rescaled if its variance is off by more than this factor.
CUTOFF = 1.5
# Both covariances are shrunk by this times the dimensions for each draw.
SHRINKAGE = 0.5


def diagonal_metric(points: po.Array, gradients: po.Array) -> LowRankGaussian:
    """Each scale is the geometric mean of the marginal one and the conditional one."""
    spread = points.std(0)
    scales = np.sqrt(spread / gradients.std(0))
    scales = np.where((scales > 0) & (scales < np.inf), scales, np.where(spread > 0, spread, 1))
    return LowRankGaussian(points.mean(0), scales, np.empty((0, len(scales))), np.empty(0))


def low_rank_metric(
    points: po.Array, gradients: po.Array, rng: np.random.Generator
) -> LowRankGaussian:
    """The same, stretched along the directions in which that is well off."""
    plain = diagonal_metric(points, gradients)
    sides = plain.whiten(points), plain.whiten_gradients(gradients - gradients.mean(0))
    basis = _principal(sides, rng)
    ridge = (SHRINKAGE * basis.shape[1] / len(points) + 1e-3) * np.eye(basis.shape[1])
    products = ((part.T @ part) / len(points) + ridge for part in (side @ basis for side in sides))
    full = from_covariance(plain.mean, plain.scales, basis.T, balanced(*products))
    kept = 2 * np.abs(np.log(full.stretches)) > np.log(CUTOFF)
    return attrs.evolve(full, axes=full.axes[kept], stretches=full.stretches[kept])


def _principal(sides: tuple[po.Array, po.Array], rng: np.random.Generator) -> po.Array:
    """Orthonormal columns that span both's leading directions, by a randomised range finder."""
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
