"""Neal's funnel as a case of the kit, for methods that serve only hierarchies."""

import attrs
import numpy as np
from scipy import special
from scipy.optimize import elementwise

import posteriori as po
from posteriori import testing

NODES, WEIGHTS = special.roots_hermitenorm(200)


@attrs.frozen(slots=False, kw_only=True)
class Funnel(testing.Case):
    """v ~ Normal(0, 1), and each entry of x ~ Normal(0, exp(v))."""

    size: int = 8
    # It is normal given v, so such a method gets little leeway.
    skew = 0.15

    @property
    def supports(self):
        return {"v": po.real(), "x": po.real(shape=self.size)}

    def log_kernel(self, rows):
        v, x = rows[:, 0], rows[:, 1:]
        return -(v**2 + self.size * v + (x**2).sum(1) * np.exp(-v)) / 2

    @property
    def log_normalizer(self):
        return (self.size + 1) / 2 * np.log(2 * np.pi)

    @property
    def means(self):
        return np.zeros(self.size + 1)

    @property
    def covariance(self):
        return np.diag([1, *[np.exp(0.5)] * self.size])

    def peak(self, jacobian=False):
        return np.array([-self.size / 2, *[0] * self.size])

    def _x_cdf(self, x):
        return special.ndtr(x[..., None] * np.exp(-NODES / 2)) @ WEIGHTS / WEIGHTS.sum()

    def cdf(self, rows):
        return np.column_stack([special.ndtr(rows[:, 0]), self._x_cdf(rows[:, 1:])])

    def inverse_cdf(self, levels):
        x = elementwise.find_root(lambda x, p: self._x_cdf(x) - p, (-99, 99), args=(levels,)).x
        return np.hstack([special.ndtri(levels), *[x] * self.size])

    def to_uniform(self, rows):
        v, x = rows[:, :1], rows[:, 1:]
        return special.ndtr(np.hstack([v, x * np.exp(-v / 2)]))

    def sample(self, n, rng):
        v = rng.standard_normal((n, 1))
        return np.hstack([v, np.exp(v / 2) * rng.standard_normal((n, self.size))])
