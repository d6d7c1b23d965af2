"""Fitting a mixture of normal distributions to weighted points."""

import numpy as np

import posteriori as po
from posteriori.toolkit import MixtureDistribution, log_sum_exp, match_moments

# A component is refitted only if it has this many effective points for each dimension.
POINTS_PER_DIM = 2
# No component's share falls below this, so that it can recover.
LEAST_SHARE = 1e-6


def fit_gaussian_mixture(
    points: po.Array,
    weights: po.Array,
    components: list[po.Gaussian],
    shares: po.Array,
    iterations: int = 15,
) -> tuple[list[po.Gaussian], po.Array]:
    """Improve components and their shares by expectation-maximisation. `weights` sum to one.

    A component with too few points of its own keeps its shape, so that no mode is lost.
    """
    fewest = POINTS_PER_DIM * points.shape[1]
    for _ in range(iterations):
        terms = MixtureDistribution(components, shares).terms(points)
        owned = np.exp(terms - log_sum_exp(terms)) * weights
        masses = owned.sum(1)
        components = [
            match_moments(old, points, own / mass) if mass**2 > fewest * (own @ own) > 0 else old
            for old, own, mass in zip(components, owned, masses, strict=True)
        ]
        shares = np.maximum(masses, LEAST_SHARE)
    return components, shares / shares.sum()
