"""The proposal family: a mixture of warped normals, each with a heavy-tailed copy of itself."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins._survey import Survey
from posteriori_plugins._warp import Warp

# One point in nine comes from the copy. A map cannot learn of the tails that it misses without it.
WIDE_PART = 8
LOG_ROOT_2PI = math.log(2 * math.pi) / 2


def log_sum(logs: Sequence[po.Array] | po.Array) -> po.Array:
    """The log of the sum of the rows' exponentials."""
    stack = np.asarray(logs)
    if len(stack) == 1:
        return np.asarray(stack[0])
    top = np.maximum(stack.max(0), -1e300)
    return np.asarray(top + np.log(np.exp(stack - top).sum(0) + 1e-300))


def _heaviness(dim: int) -> float:
    """The copy draws sinh(c z) / c. This c sends about one coordinate of each point far out."""
    return float(min(1.0, 1.25 * dim**-0.25))


def widened(z: po.Array) -> po.Array:
    """Standard normal points `(dim, n)` as points of the heavy-tailed copy."""
    c = _heaviness(len(z))
    return np.asarray(np.sinh(c * z) * ((1 + 0.6 / math.sqrt(len(z))) / c))


def latent_log_densities(z: po.Array) -> tuple[po.Array, po.Array]:
    """The log density of z `(dim, n)` under the normal, and under it mixed with its copy."""
    dim = len(z)
    c, inflation = _heaviness(dim), 1 + 0.6 / math.sqrt(dim)
    sinh = z * (c / inflation)
    inner = np.arcsinh(sinh)
    plain = np.einsum("in,in->n", z, z) / -2 - dim * LOG_ROOT_2PI
    wide = np.einsum("in,in->n", inner, inner) / (-2 * c * c)
    wide -= np.log1p(np.square(sinh, out=sinh), out=sinh).sum(0) / 2
    wide -= dim * (LOG_ROOT_2PI + math.log(inflation)) + math.log(WIDE_PART)
    return plain, log_sum([plain, wide]) - math.log1p(1 / WIDE_PART)


@attrs.frozen(eq=False)
class Blend:
    """A `Distribution`: warps of a heavy-tailed base, mixed in these shares."""

    warps: tuple[Warp, ...]
    shares: po.Array

    @classmethod
    def at_peaks(cls, survey: Survey) -> Blend:
        """Laplace's approximation at each peak that could matter."""
        kept = [
            (Warp(peak.gaussian), max(share, 0.0 if peak.regular else 0.1))
            for peak, share in zip(survey.peaks, survey.shares, strict=True)
            if share > 1e-7 or not peak.regular
        ]
        warps, shares = zip(*kept, strict=True)
        return cls(warps, np.array(shares) / sum(shares))

    def parts(self, points: po.Array, *, defended: bool = True) -> po.Array:
        """Each component's share times its density, as logs `(components, n)`."""
        with np.errstate(all="ignore"):
            inverses = (warp.inverse(points) for warp in self.warps)
            logs = [latent_log_densities(z)[defended] + slopes for z, slopes in inverses]
            return np.asarray(np.fmax(logs + np.log(self.shares)[:, None], -np.inf))

    def log_density(self, points: po.Array, *, defended: bool = True) -> po.Array:
        """If not `defended`, it is the best guess at the target, without the heavy-tailed copies."""
        blocks = np.array_split(points, 1 + len(points) // 8192)
        return np.concatenate([log_sum(self.parts(block, defended=defended)) for block in blocks])

    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        z = rng.standard_normal((len(self.warps[0].frame.mean), n))
        wide = rng.random(n) * (WIDE_PART + 1) < 1
        z[:, wide] = widened(z[:, wide])
        owners, points = rng.choice(len(self.warps), n, p=self.shares), np.empty(z.T.shape)
        with np.errstate(all="ignore"):
            for k, warp in enumerate(self.warps):
                points[owners == k] = warp.forward(z[:, owners == k])[0]
        return points
