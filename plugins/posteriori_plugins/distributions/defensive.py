"""A mixture of transported normals, each with defensive components that have heavier tails.

References
----------
Hesterberg (1995), Technometrics 37(2), 185-194.
"""

import math

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import log_sum_exp
from posteriori_plugins.distributions.features import LEADING
from posteriori_plugins.distributions.triangular import TriangularMap, log_product

# Each of the two heavy-tailed copies has a sixteenth of the normal's weight. Without them a map
# could not learn of the tails that it misses.
COPIES, NORMAL_PER_COPY = 2, 16
LOG_ROOT_2PI = math.log(2 * math.pi) / 2
# Points whose density is found at once, which bounds the working memory.
BLOCK = 8192


def _copies(dim: int) -> list[tuple[int, float, float]]:
    """For each copy, how many leading coordinates it turns into `a * sinh(c z) / c`, then c and a.

    The first sends about one coordinate of each point far out. The second explores the
    hyperparameters, which the others follow as usual, as they must down the neck of a funnel.
    """
    everywhere = dim, min(1.0, 1.25 * dim**-0.25), 1 + 0.6 / math.sqrt(dim)
    return [everywhere, (min(dim, LEADING), 0.55, 2.3)]


def widened(z: po.Array, copy: int) -> po.Array:
    """Standard normal points `(dim, n)`, changed in place to points of a heavy-tailed copy."""
    count, c, a = _copies(len(z))[copy]
    z[:count] = np.sinh(c * z[:count]) * (a / c)
    return z


def latent_log_densities(latent: po.Array) -> tuple[po.Array, po.Array]:
    """The log density of latent points under the normal, and under it mixed with its copies."""
    z = latent.T
    squares = np.square(z)
    plain = squares.sum(0) / -2 - len(z) * LOG_ROOT_2PI
    logs = [plain]
    for count, c, a in _copies(len(z)):
        # Without AVX-512, NumPy's arcsinh and log1p are several times slower than its log.
        sinh_squared = squares[:count] * (c / a) ** 2
        cosh = np.sqrt(1 + sinh_squared)
        terms = np.square(np.log(cosh + np.sqrt(sinh_squared))).sum(0) / c**2 + 2 * log_product(
            cosh
        )
        constant = len(z) * LOG_ROOT_2PI + count * math.log(a) + math.log(NORMAL_PER_COPY)
        logs.append((terms + squares[count:].sum(0)) / -2 - constant)
    return plain, log_sum_exp(logs) - math.log1p(COPIES / NORMAL_PER_COPY)


def _normalised(shares: po.Array) -> po.Array:
    return np.asarray(shares / shares.sum())


@attrs.frozen(eq=False)
class DefensiveMixture:
    """A `Distribution`: maps of a normal and its heavy-tailed copies, mixed in these shares."""

    maps: tuple[TriangularMap, ...]
    shares: po.Array = attrs.field(factory=lambda: np.ones(1), converter=_normalised)

    def terms(self, points: po.Array, *, defensive: bool = True) -> po.Array:
        """The log of each map's share times its density, one row for each."""
        logs = []
        with np.errstate(all="ignore"):
            for transform in self.maps:
                latent, log_det = transform.inverse(points)
                plain, mixed = latent_log_densities(latent)
                logs.append((mixed if defensive else plain) + log_det)
            return np.asarray(np.fmax(logs + np.log(self.shares)[:, None], -np.inf))

    def log_density(self, points: po.Array, *, defensive: bool = True) -> po.Array:
        """If not `defensive`, it is the best guess at the target, with no heavy-tailed copy."""
        blocks = np.array_split(points, 1 + len(points) // BLOCK)
        return np.concatenate([log_sum_exp(self.terms(b, defensive=defensive)) for b in blocks])

    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        z = rng.standard_normal((self.maps[0].dim, n))
        kinds = rng.integers(NORMAL_PER_COPY + COPIES, size=n)
        for copy in range(COPIES):
            z[:, kinds == copy] = widened(z[:, kinds == copy], copy)
        owners, points = rng.choice(len(self.maps), n, p=self.shares), np.empty(z.T.shape)
        with np.errstate(all="ignore"):
            for k, transform in enumerate(self.maps):
                points[owners == k] = transform.forward(z[:, owners == k].T)[0]
        return points
