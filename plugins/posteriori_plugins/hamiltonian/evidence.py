"""The evidence, by a bridge between the chains and the standard normal of their coordinates."""

import math

import numpy as np

import posteriori as po
from posteriori_plugins.hamiltonian.sampling import Sampling
from posteriori_plugins.smc.bridge import bridge

# With a larger sd of the log ratio, the two hardly overlap, and a bridge's own error is not known.
MOST_SPREAD = 3.0
BATCH = 256


class Evidence:
    """It keeps the normal's draws, so that each is paid for once."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling, self._proposed = sampling, np.empty(0)

    @property
    def is_hopeless(self) -> bool:
        return not np.std(self._sampling.log_ratios) < MOST_SPREAD

    def estimate(self, rng: np.random.Generator, stop: po.Stop) -> po.Estimate | None:
        """With as many of the normal's draws as the chains have states, if the budget allows."""
        dynamics, sampled = self._sampling.tuned.dynamics, np.array(self._sampling.log_ratios).T
        dim, coordinates = dynamics.target.space.dim, dynamics.coordinates
        while (
            not self.is_hopeless and len(self._proposed) < sampled.size and stop.remaining >= BATCH
        ):
            latent = rng.standard_normal((BATCH, dim))
            points, log_jacobian, _ = coordinates.forward(latent)
            values = dynamics.target.log_density(points) + log_jacobian
            self._proposed = np.append(self._proposed, values + np.vecdot(latent, latent) / 2)
        if self.is_hopeless or not np.isfinite(self._proposed).any():
            return None
        found = bridge(self._proposed, sampled.ravel(), np.zeros(len(sampled)))[0]
        constant = coordinates.metric.log_volume
        return po.Estimate(found.value + constant, found.error + math.ulp(1.0) * abs(found.value))
