"""The parameters' means from every state of the chains, with the gradients as control variates.

The gradient of a smooth log density has mean zero, and is nearly minus the latent point. Taking a
multiple of it from each state removes most of a mean's noise. The errors come from the spread
between the chains, which are independent.

References
----------
Mira, Solgi and Imparato (2013), Statistics and Computing 23(5), 653-662.
"""

import numpy as np
from scipy import special

import posteriori as po
from posteriori_plugins.hamiltonian.dynamics import Chains
from posteriori_plugins.pathfinder.normal import LowRankGaussian

# The controls are not believed if the mean of one is further from zero than chance would put any
# once in so many runs, as under a jump in the density that its gradient knows nothing of.
FALSE_ALARMS = 1e-3
# What the controls leave comes from rare states, which few chains show. So an error keeps this
# share of what it would be without them.
LEAST_SHARE = 0.15


class RunningMeans:
    """Sums for each chain and natural entry, so that no state need be kept."""

    def __init__(self, space: po.Space, metric: LowRankGaussian, chains: Chains) -> None:
        self._space, self._metric, self._count = space, metric, 0
        self._origin = space.natural(chains.points).mean(0)
        # The free coordinate that each natural entry chiefly follows.
        self._axes = np.concatenate([
            np.minimum(np.arange(rows.stop - rows.start) + free.start, free.stop - 1)
            for rows, free in ((space.layout.columns[k], space.columns[k]) for k in space.columns)
        ])  # fmt: skip
        self._sds = metric.sds
        self._sums = np.zeros((3, len(chains.values), space.layout.size))
        self._products = np.zeros((3, 3, space.layout.size))

    def add(self, chains: Chains) -> None:
        # By Stein's identity these have mean zero. They stand for a coordinate and for its square.
        linear, offsets = (
            self._metric.offsets(rows) / self._sds for rows in (chains.forces, chains.latent)
        )
        entries = self._space.natural(chains.points) - self._origin
        terms = np.stack([entries, linear[:, self._axes], (1 + offsets * linear)[:, self._axes]])
        self._sums += terms
        self._products += np.einsum("icd,jcd->ijd", terms, terms)
        self._count += 1

    def between_chains(self) -> po.Array:
        """For each entry, the share of its variance that lies between whole chains."""
        means = self._sums[0] / self._count
        variances = self._products[0, 0] / (self._count * len(means)) - np.square(means.mean(0))
        return np.asarray(np.where(variances > 0, means.var(0) / variances, 0))

    def estimate(self, *, controlled: bool) -> po.Estimate:
        """The means of the flattened parameters."""
        means = self._sums / self._count
        count = means.shape[1]
        overall, errors = means.mean(1), means.std(1, ddof=1) / count**0.5
        limit = special.stdtrit(count - 1, 1 - FALSE_ALARMS / (2 * overall[1:].size))
        values = means[0]
        if controlled and (np.abs(overall[1:]) <= limit * errors[1:]).all():
            covariances = self._products / (self._count * count) - overall * overall[:, None]
            among = covariances[1:, 1:].T + 1e-9 * np.eye(2)
            slopes = np.linalg.solve(among, covariances[0, 1:].T[..., None])[..., 0].T
            values = values - (slopes[:, None] * means[1:]).sum(0)
        spreads = np.hypot(values.std(0, ddof=1), LEAST_SHARE * means[0].std(0, ddof=1))
        widening = special.stdtrit(count - 1, 0.975) / 1.96
        return po.Estimate(self._origin + values.mean(0), widening * spreads / count**0.5)
