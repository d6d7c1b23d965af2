"""A fitted mixture of heavy-tailed components."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.approximation.adaptation import learn


@attrs.frozen
class Mixture:
    """A mixture with a component at every mode, and more wherever held-back points ask for them.

    It is fitted by expectation-maximisation on importance samples, and serves several modes, rings
    and walls in a few dimensions. Each component is normal, with a heavy-tailed copy.

    References
    ----------
    Cappé, Douc, Guillin, Marin and Robert (2008), Statistics and Computing 18(4), 447-459.
    """

    def approximate(self, target: po.Target, *, rng: np.random.Generator) -> po.Approximation:
        return learn(target, rng, warps=False, splits=True)
