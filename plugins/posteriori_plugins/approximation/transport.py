"""A fitted nonlinear map of a normal distribution."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.approximation.adaptation import learn


@attrs.frozen
class Transport:
    """ConditionalAffine Laplace's approximation at each mode to the posterior, by a fitted triangular map.

    Each coordinate is shifted and scaled by functions of those before it, and given its own skew
    and tails. That serves skewed, curved, heavy-tailed and narrowing posteriors. One draw in nine
    comes from a heavy-tailed copy, so that it is safe as a proposal.

    References
    ----------
    Parno and Marzouk (2018), SIAM/ASA J. Uncertainty Quantification 6(2), 645-682.
    Jones and Pewsey (2009), Biometrika 96(4), 761-780.
    """

    def approximate(self, target: po.Target, *, rng: np.random.Generator) -> po.Approximation:
        return learn(target, rng, warps=True, splits=False)
