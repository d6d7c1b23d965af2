"""The default sampler."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.exact.inverse_cdf import InverseCDF
from posteriori_plugins.exact.rejection import Rejection


@attrs.frozen
class Exact:
    """Exact draws by `InverseCDF` in one dimension, and by `Rejection` above it."""

    def sample(self, target: po.Target, n: int, *, rng: np.random.Generator) -> po.Draws:
        sampler = InverseCDF() if target.space.dim == 1 else Rejection()
        return sampler.sample(target, n, rng=rng)
