"""The proposal family: a mixture of warped normals, each with heavy-tailed copies of itself."""

import math

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import log_sum_exp
from posteriori_plugins.distributions.triangular import TriangularMap

# Each copy has a sixteenth of the normal's weight. Without them a map could not learn of the
# tails that it misses.
COPIES, WIDE_PART = 2, 16
LEADING = 3
LOG_ROOT_2PI = math.log(2 * math.pi) / 2


def _copies(dim: int) -> list[tuple[int, float, float]]:
    """For each copy, how many leading coordinates it turns into `a * sinh(c z) / c`, then c and a.

    The first sends about one coordinate of each point far out. The second explores the coordinates
    that drive the others, which follow them as usual, as they must down the neck of a funnel.
    """
    everywhere = dim, min(1.0, 1.25 * dim**-0.25), 1 + 0.6 / math.sqrt(dim)
    return [everywhere, (min(dim, LEADING), 0.55, 2.3)]


def widened(z: po.Array, copy: int) -> po.Array:
    """Standard normal points `(dim, n)`, changed in place to points of a heavy-tailed copy."""
    count, c, a = _copies(len(z))[copy]
    z[:count] = np.sinh(c * z[:count]) * (a / c)
    return z


def latent_log_densities(z: po.Array) -> tuple[po.Array, po.Array]:
    """The log density of z `(dim, n)` under the normal, and under it mixed with its copies."""
    squares = np.square(z)
    plain = squares.sum(0) / -2 - len(z) * LOG_ROOT_2PI
    logs = [plain]
    for count, c, a in _copies(len(z)):
        sinh = z[:count] * (c / a)
        terms = np.square(np.arcsinh(sinh) / c) + np.log1p(np.square(sinh))
        constant = len(z) * LOG_ROOT_2PI + count * math.log(a) + math.log(WIDE_PART)
        logs.append((terms.sum(0) + squares[count:].sum(0)) / -2 - constant)
    return plain, log_sum_exp(logs) - math.log1p(COPIES / WIDE_PART)


@attrs.frozen(eq=False)
class DefensiveMixture:
    """A `Distribution`: warps of a heavy-tailed base, mixed in these shares."""

    warps: tuple[TriangularMap, ...]
    shares: po.Array

    def parts(self, points: po.Array, *, defended: bool = True) -> po.Array:
        """Each component's share times its density, as logs `(components, n)`."""
        with np.errstate(all="ignore"):
            inverses = (warp.inverse(points) for warp in self.warps)
            logs = [latent_log_densities(z)[defended] + slopes for z, slopes in inverses]
            return np.asarray(np.fmax(logs + np.log(self.shares)[:, None], -np.inf))

    def log_density(self, points: po.Array, *, defended: bool = True) -> po.Array:
        """If not `defended`, it is the best guess at the target, with no heavy-tailed copy."""
        blocks = np.array_split(points, 1 + len(points) // 8192)
        return np.concatenate(
            [log_sum_exp(self.parts(block, defended=defended)) for block in blocks]
        )

    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        z = rng.standard_normal((len(self.warps[0].frame.mean), n))
        kinds = rng.integers(WIDE_PART + COPIES, size=n)
        for copy in range(COPIES):
            z[:, kinds == copy] = widened(z[:, kinds == copy], copy)
        owners, points = rng.choice(len(self.warps), n, p=self.shares), np.empty(z.T.shape)
        with np.errstate(all="ignore"):
            for k, warp in enumerate(self.warps):
                points[owners == k] = warp.forward(z[:, owners == k])[0]
        return points
