"""A target with two modes, and exact answers."""

import math
from collections.abc import Mapping

import attrs
import numpy as np
from attrs.validators import ge, gt, lt
from scipy import special

from posteriori._base.types import Array
from posteriori._space.supports import Support, real
from posteriori.testing._cases import Case

# From this distance on, each component's mean is a mode to within 1e-10.
LEAST_DISTANCE = 8.0
BISECTIONS = 60


@attrs.frozen(slots=False, kw_only=True)
class TwoModes(Case):
    """A vector `x` from two unit normals, `distance` apart along the first axis, about the origin.

    The one on the positive side has `share` of the mass.
    """

    dim: int = attrs.field(default=1, validator=ge(1))
    distance: float = attrs.field(default=LEAST_DISTANCE, validator=ge(LEAST_DISTANCE))
    share: float = attrs.field(default=0.3, validator=[gt(0), lt(1)])

    @property
    def supports(self) -> Mapping[str, Support]:
        return {"x": real(shape=self.dim)}

    @property
    def centres(self) -> Array:
        """The two modes, one to a row."""
        return np.outer([-0.5, 0.5], self.distance * np.eye(self.dim)[0])

    @property
    def _weights(self) -> Array:
        return np.array([1 - self.share, self.share])

    def _terms(self, rows: Array) -> Array:
        squares = np.square(rows[:, None] - self.centres).sum(-1)
        return np.asarray(np.log(self._weights) - squares / 2)

    def log_kernel(self, rows: Array) -> Array:
        return np.asarray(np.logaddexp(*self._terms(rows).T))

    def kernel_gradient(self, rows: Array) -> Array:
        return np.asarray(special.softmax(self._terms(rows), axis=1) @ self.centres - rows)

    @property
    def log_normalizer(self) -> float:
        return self.dim / 2 * math.log(2 * math.pi)

    @property
    def means(self) -> Array:
        return np.asarray(self._weights @ self.centres)

    @property
    def covariance(self) -> Array:
        offsets = self.centres - self.means
        return np.asarray(np.eye(self.dim) + (offsets.T * self._weights) @ offsets)

    def peak(self, jacobian: bool = False) -> Array:
        return np.asarray(self.centres[self._weights.argmax()])

    def cdf(self, rows: Array) -> Array:
        return np.asarray(self._weights @ special.ndtr(rows[:, None] - self.centres))

    def inverse_cdf(self, levels: Array) -> Array:
        low, high = special.ndtri(levels) + self.centres[:, None]
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            below = self.cdf(middle) < levels
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return np.asarray(high)

    def to_uniform(self, rows: Array) -> Array:
        return self.cdf(rows)  # The entries are independent.

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        centres = rng.choice(self.centres, n, p=self._weights)
        return np.asarray(centres + rng.standard_normal((n, self.dim)))

    @property
    def skew(self) -> float:
        return 1.0
