"""Laplace's approximation at each of many modes."""

import math
from collections.abc import Sequence

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import StudentT, log_sum_exp
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.modes.relevance import log_relevance

# One draw in ten has the heavy tails of the last of these degrees of freedom. The rest have the
# first plus the second for each dimension, which costs a tenth of the draws on a normal target.
DF, DF_PER_DIM, HEAVY_DF, HEAVY_SHARE = 20.0, 4.0, 3.0, 0.1
# Laplace's masses are only a guess, so light modes get more than their share, by this power.
FLATTENING = 0.8
BLOCK_NUMBERS = 2**20


class StudentMixture:
    """Student's t at each of many normals, whose densities are computed all at once."""

    def __init__(self, gaussians: Sequence[po.Gaussian], weights: po.Array) -> None:
        self._gaussians, self._weights, dim = (
            gaussians,
            weights / weights.sum(),
            len(gaussians[0].mean),
        )
        self._light, self._heavy = StudentT(dim, DF + DF_PER_DIM * dim), StudentT(dim, HEAVY_DF)
        self._centre = gaussians[0].mean
        self._whiteners = np.concatenate([gaussian.whitener for gaussian in gaussians], axis=1)
        self._offsets = np.concatenate([(g.mean - self._centre) @ g.whitener for g in gaussians])
        log_dets = np.array([g.log_volume for g in gaussians]) - dim * math.log(2 * math.pi) / 2
        self._log_factors = np.log(self._weights) - log_dets

    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        heavy = rng.random((n, 1)) < HEAVY_SHARE
        points = np.where(heavy, self._heavy.sample(n, rng), self._light.sample(n, rng))
        ends = np.cumsum(rng.multinomial(n, self._weights))
        for gaussian, own in zip(self._gaussians, np.split(points, ends[:-1]), strict=True):
            own[:] = gaussian.mean + own @ gaussian.root.T
        return rng.permutation(points)

    def log_density(self, points: po.Array) -> po.Array:
        found = []
        for block in np.array_split(points, 1 + len(points) * len(self._offsets) // BLOCK_NUMBERS):
            z = (block - self._centre) @ self._whiteners - self._offsets
            z = z.reshape(len(block), len(self._weights), -1)
            squares = np.einsum("nkd,nkd->kn", z, z)
            light, heavy = (
                log_sum_exp(student.at_squared_radii(squares) + self._log_factors[:, None])
                for student in (self._light, self._heavy)
            )
            found.append(
                np.logaddexp(light + math.log1p(-HEAVY_SHARE), heavy + math.log(HEAVY_SHARE))
            )
        return np.concatenate(found)


@attrs.frozen(kw_only=True)
class LaplaceMixture:
    """Student's t at every mode, with Laplace's shape and mass. Nothing is fitted.

    It serves hundreds of nearly normal modes, as under spike-and-slab priors.

    Parameters
    ----------
    modes
        The ModeFinder, or its name, for when no earlier stage has found them.

    References
    ----------
    Gelman et al. (2013), Bayesian Data Analysis, third edition, section 13.3.
    """

    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)

    def approximate(self, target: po.Target, *, rng: np.random.Generator) -> po.Approximation:
        return self._fit(target, po.State(), rng)

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        return state.with_approximation(self._fit(target, state, rng))

    def _fit(
        self, target: po.Target, state: po.State, rng: np.random.Generator
    ) -> po.Approximation:
        found = known_modes(self.modes, target, state, rng)
        weights = np.maximum(np.exp(FLATTENING * log_relevance(target.space, found)), 1e-300)
        return po.Approximation(
            distribution=StudentMixture([mode.gaussian for mode in found], weights),
            log_evidence=float(special.logsumexp([mode.log_mass for mode in found])),
            diagnostics=found.diagnostics,
        )
