"""A mixture of many Student's t distributions."""

import math
from collections.abc import Sequence

import numpy as np

import posteriori as po
from posteriori.toolkit import StudentT, log_sum_exp

# One draw in ten has the heavy tails of the last of these degrees of freedom. The rest have the
# first plus the second for each dimension, which costs a tenth of the draws on a normal target.
DF, DF_PER_DIM, HEAVY_DF, HEAVY_SHARE = 20.0, 4.0, 3.0, 0.1
BLOCK_NUMBERS = 2**20


class StudentMixture:
    """Student's t at each of many normals, whose densities are computed all at once."""

    def __init__(self, gaussians: Sequence[po.Gaussian], weights: po.Array) -> None:
        self.gaussians, self.weights, dim = (
            gaussians,
            weights / weights.sum(),
            len(gaussians[0].mean),
        )
        self._light, self._heavy = StudentT(dim, DF + DF_PER_DIM * dim), StudentT(dim, HEAVY_DF)
        self._centre = gaussians[0].mean
        self._whiteners = np.concatenate([gaussian.whitener for gaussian in gaussians], axis=1)
        self._offsets = np.concatenate([(g.mean - self._centre) @ g.whitener for g in gaussians])
        log_dets = np.array([g.log_volume for g in gaussians]) - dim * math.log(2 * math.pi) / 2
        self._log_factors = (np.log(self.weights) - log_dets)[:, None]

    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        heavy = rng.random((n, 1)) < HEAVY_SHARE
        points = np.where(heavy, self._heavy.sample(n, rng), self._light.sample(n, rng))
        ends = np.cumsum(rng.multinomial(n, self.weights))
        for gaussian, own in zip(self.gaussians, np.split(points, ends[:-1]), strict=True):
            own[:] = gaussian.mean + own @ gaussian.root.T
        return rng.permutation(points)

    def squared_distances(self, points: po.Array) -> po.Array:
        """From each component, `(components, n)`."""
        z = (points - self._centre) @ self._whiteners - self._offsets
        z = z.reshape(len(points), len(self.weights), -1)
        return np.asarray(np.einsum("nkd,nkd->kn", z, z))

    def terms(self, points: po.Array) -> po.Array:
        """The log of each component's weight times its density without the heavy tails."""
        logs = self._light.at_squared_radii(self.squared_distances(points))
        return np.asarray(logs + self._log_factors)

    def log_density(self, points: po.Array) -> po.Array:
        found = []
        for block in np.array_split(points, 1 + len(points) * len(self._offsets) // BLOCK_NUMBERS):
            squares = self.squared_distances(block)
            light, heavy = (
                log_sum_exp(student.at_squared_radii(squares) + self._log_factors)
                for student in (self._light, self._heavy)
            )
            found.append(
                np.logaddexp(light + math.log1p(-HEAVY_SHARE), heavy + math.log(HEAVY_SHARE))
            )
        return np.concatenate(found)
