"""The conjugate models, each given by its data's sufficient statistics and with a fixed prior."""

import abc
import functools
import math
from collections.abc import Mapping

import attrs
import numpy as np
from scipy import special

from posteriori._base.types import Array
from posteriori._numerics.distributions import Gaussian
from posteriori._space.supports import Support, interval, positive, real, simplex
from posteriori.testing._cases import Case

# Above 1, so that every MAP is inside its support.
PRIOR_COUNT = 2.0
# Large enough that the error of a variance's sd, which needs a fourth moment, is well measured.
PRIOR_SHAPE = 8.0


@attrs.frozen(slots=False, kw_only=True)
class _Dirichlet(Case):
    """A Dirichlet posterior. A row holds every share, or only the first of two."""

    @property
    @abc.abstractmethod
    def alpha(self) -> Array: ...

    @property
    def _shown(self) -> Array:
        return self.alpha[: self.space.layout.size]

    @property
    def log_normalizer(self) -> float:
        return float(special.gammaln(self.alpha).sum() - special.gammaln(self.alpha.sum()))

    @property
    def means(self) -> Array:
        return np.asarray(self._shown / self.alpha.sum())

    @property
    def covariance(self) -> Array:
        spread = np.diag(self.means) - np.outer(self.means, self.means)
        return np.asarray(spread / (self.alpha.sum() + 1))

    def peak(self, jacobian: bool = False) -> Array:
        return self.means if jacobian else np.asarray((self._shown - 1) / (self.alpha - 1).sum())

    def cdf(self, rows: Array) -> Array:
        rest = self.alpha.sum() - self._shown
        return np.asarray(special.betainc(self._shown, rest, np.clip(rows, 0, 1)))

    def inverse_cdf(self, levels: Array) -> Array:
        return np.asarray(special.betaincinv(self._shown, self.alpha.sum() - self._shown, levels))

    def to_uniform(self, rows: Array) -> Array:
        shares = rows[:, : self.space.dim]
        broken = np.clip(shares / (1 - np.cumsum(shares, axis=1) + shares), 0, 1)
        rest = self.alpha.sum() - np.cumsum(self.alpha[:-1])
        return np.asarray(special.betainc(self.alpha[:-1], rest, broken))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return np.asarray(rng.dirichlet(self.alpha, n)[:, : self.space.layout.size])

    @property
    def skew(self) -> float:
        return float(self.alpha.min() ** -0.5)


@attrs.frozen(slots=False, kw_only=True)
class BetaBinomial(_Dirichlet):
    """A success probability `theta` with a Beta(2, 2) prior."""

    successes: int
    failures: int

    @property
    def supports(self) -> Mapping[str, Support]:
        return {"theta": interval(0, 1)}

    @functools.cached_property
    def alpha(self) -> Array:
        return np.array([self.successes + PRIOR_COUNT, self.failures + PRIOR_COUNT])

    def log_kernel(self, rows: Array) -> Array:
        (a, b), theta = self.alpha, rows[:, 0]
        return np.asarray((a - 1) * np.log(theta) + (b - 1) * np.log1p(-theta))

    def kernel_gradient(self, rows: Array) -> Array:
        a, b = self.alpha
        return np.asarray((a - 1) / rows - (b - 1) / (1 - rows))


@attrs.frozen(slots=False, kw_only=True)
class DirichletMultinomial(_Dirichlet):
    """Category probabilities `shares` with a Dirichlet(2, ..., 2) prior."""

    counts: tuple[int, ...]

    @property
    def supports(self) -> Mapping[str, Support]:
        return {"shares": simplex(len(self.counts))}

    @functools.cached_property
    def alpha(self) -> Array:
        return np.array([count + PRIOR_COUNT for count in self.counts])

    def log_kernel(self, rows: Array) -> Array:
        return np.asarray(np.log(rows) @ (self.alpha - 1))

    def kernel_gradient(self, rows: Array) -> Array:
        return np.asarray((self.alpha - 1) / rows)


@attrs.frozen(slots=False, kw_only=True)
class GammaPoisson(Case):
    """A Poisson `rate` with a Gamma prior of shape 2, whose own rate is part of `exposure`."""

    count: int
    exposure: float = 1.0

    @property
    def _shape(self) -> float:
        return self.count + PRIOR_COUNT

    @property
    def supports(self) -> Mapping[str, Support]:
        return {"rate": positive()}

    def log_kernel(self, rows: Array) -> Array:
        expected = self.exposure * rows[:, 0]
        return np.asarray((self._shape - 1) * np.log(expected) - expected)

    def kernel_gradient(self, rows: Array) -> Array:
        return np.asarray((self._shape - 1) / rows - self.exposure)

    @property
    def log_normalizer(self) -> float:
        return math.lgamma(self._shape) - math.log(self.exposure)

    @property
    def means(self) -> Array:
        return np.array([self._shape / self.exposure])

    @property
    def covariance(self) -> Array:
        return np.array([[self._shape / self.exposure**2]])

    def peak(self, jacobian: bool = False) -> Array:
        return np.array([(self._shape - (not jacobian)) / self.exposure])

    def cdf(self, rows: Array) -> Array:
        return np.asarray(special.gammainc(self._shape, self.exposure * np.maximum(rows, 0)))

    def inverse_cdf(self, levels: Array) -> Array:
        return np.asarray(special.gammaincinv(self._shape, levels) / self.exposure)

    def to_uniform(self, rows: Array) -> Array:
        return self.cdf(rows)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return rng.gamma(self._shape, 1 / self.exposure, (n, 1))

    @property
    def skew(self) -> float:
        return float(self._shape**-0.5)


@attrs.frozen(slots=False, kw_only=True)
class _Normal(Case):
    """A normal posterior."""

    @property
    @abc.abstractmethod
    def gaussian(self) -> Gaussian: ...

    def log_kernel(self, rows: Array) -> Array:
        whitened = (rows - self.gaussian.mean) @ self._whitening
        return np.asarray(-0.5 * np.einsum("ij,ij->i", whitened, whitened))

    def kernel_gradient(self, rows: Array) -> Array:
        return np.asarray((self.gaussian.mean - rows) @ self._whitening @ self._whitening.T)

    @functools.cached_property
    def _whitening(self) -> Array:
        return np.linalg.inv(self.gaussian.root).T

    @property
    def log_normalizer(self) -> float:
        return self.gaussian.log_volume

    @property
    def means(self) -> Array:
        return self.gaussian.mean

    @property
    def covariance(self) -> Array:
        return self.gaussian.covariance

    def peak(self, jacobian: bool = False) -> Array:
        return self.means

    def cdf(self, rows: Array) -> Array:
        return np.asarray(special.ndtr((rows - self.means) / self.sds))

    def inverse_cdf(self, levels: Array) -> Array:
        return np.asarray(self.means + self.sds * special.ndtri(levels))

    def to_uniform(self, rows: Array) -> Array:
        return np.asarray(special.ndtr(self.gaussian.whiten(rows)))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return self.gaussian.sample(n, rng)

    @property
    def skew(self) -> float:
        return 0.0


@attrs.frozen(slots=False, kw_only=True)
class Normal(_Normal):
    """The mean `mu` of `n` observations of known `sigma`, with the prior Normal(0, n sigma²)."""

    n: int
    average: float = 0.0
    sigma: float = 1.0

    @property
    def supports(self) -> Mapping[str, Support]:
        return {"mu": real()}

    @functools.cached_property
    def gaussian(self) -> Gaussian:
        weight = self.n + 1 / self.n
        mean, sd = self.average * self.n / weight, self.sigma / math.sqrt(weight)
        return Gaussian(np.array([mean]), np.array([[sd]]))


@attrs.frozen(slots=False, kw_only=True)
class LinearRegression(_Normal):
    """Coefficients `beta` of `n` observations of known `sigma`, with Zellner's g-prior, g = n.

    `fitted` are the least-squares coefficients. Predictors i and j have the correlation
    `correlation ** |i - j|`, and each is on `ratio` times the scale of the one before it.
    """

    n: int
    fitted: tuple[float, ...]
    correlation: float = 0.0
    sigma: float = 1.0
    ratio: float = 1.0

    @property
    def supports(self) -> Mapping[str, Support]:
        return {"beta": real(shape=len(self.fitted))}

    @functools.cached_property
    def gaussian(self) -> Gaussian:
        index = np.arange(len(self.fitted))
        correlations = float(self.correlation) ** np.abs(index[:, None] - index)
        scales = self.sigma / math.sqrt(self.n + 1) / float(self.ratio) ** index
        root = scales[:, None] * np.linalg.cholesky(np.linalg.inv(correlations))
        return Gaussian(np.array(self.fitted) * self.n / (self.n + 1), root)


@attrs.frozen(slots=False, kw_only=True)
class NormalInverseGamma(Case):
    """The mean `mu` and `variance` of `n` observations with this `average` and rms `spread`.

    The prior has mu ~ Normal(average, variance) and variance ~ InverseGamma(8, 8 spread²).
    """

    n: int
    average: float = 0.0
    spread: float = 1.0

    @property
    def _shape(self) -> float:
        return PRIOR_SHAPE + self.n / 2

    @property
    def _scale(self) -> float:
        return self._shape * self.spread**2

    @property
    def _width(self) -> float:
        """The scale of the marginal t distribution of mu."""
        return self.spread / math.sqrt(self.n + 1)

    @property
    def supports(self) -> Mapping[str, Support]:
        return {"mu": real(), "variance": positive()}

    def log_kernel(self, rows: Array) -> Array:
        t, relative = (rows[:, 0] - self.average) / self._width, rows[:, 1] / self.spread**2
        squares = self._shape + t**2 / 2
        return np.asarray(-(self._shape + 1.5) * np.log(relative) - squares / relative)

    def kernel_gradient(self, rows: Array) -> Array:
        t, relative = (rows[:, 0] - self.average) / self._width, rows[:, 1] / self.spread**2
        by_log_variance = (self._shape + t**2 / 2) / relative - (self._shape + 1.5)
        return np.column_stack([-t / (self._width * relative), by_log_variance / rows[:, 1]])

    @property
    def log_normalizer(self) -> float:
        volume = math.sqrt(2 * math.pi) * self._width * self.spread**2
        return math.log(volume) + math.lgamma(self._shape) - self._shape * math.log(self._shape)

    @property
    def means(self) -> Array:
        return np.array([self.average, self._scale / (self._shape - 1)])

    @property
    def covariance(self) -> Array:
        variance = self.means[1]
        return np.diag([variance / (self.n + 1), variance**2 / (self._shape - 2)])

    def peak(self, jacobian: bool = False) -> Array:
        return np.array([self.average, self._scale / (self._shape + 1.5 - jacobian)])

    def _variance_cdf(self, variance: Array) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray(special.gammaincc(self._shape, self._scale / np.maximum(variance, 0)))

    def cdf(self, rows: Array) -> Array:
        mu = special.stdtr(2 * self._shape, (rows[:, 0] - self.average) / self._width)
        return np.column_stack([mu, self._variance_cdf(rows[:, 1])])

    def inverse_cdf(self, levels: Array) -> Array:
        mu = self.average + self._width * special.stdtrit(2 * self._shape, levels)
        return np.column_stack([mu, self._scale / special.gammainccinv(self._shape, levels)])

    def to_uniform(self, rows: Array) -> Array:
        mu = special.ndtr((rows[:, 0] - self.average) / np.sqrt(rows[:, 1] / (self.n + 1)))
        return np.column_stack([mu, self._variance_cdf(rows[:, 1])])

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        variance = self._scale / rng.gamma(self._shape, size=n)
        mu = rng.normal(self.average, np.sqrt(variance / (self.n + 1)))
        return np.column_stack([mu, variance])

    @property
    def skew(self) -> float:
        return float(self._shape**-0.5)


FAMILIES: tuple[type[Case], ...] = (
    Normal,
    BetaBinomial,
    GammaPoisson,
    NormalInverseGamma,
    DirichletMultinomial,
    LinearRegression,
)
