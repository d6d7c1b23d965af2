"""Targets whose answers are known exactly."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats

from posteriori._base.errors import TargetError
from posteriori._base.types import Array, Values
from posteriori._model.model import Model, Start, from_likelihood, from_log_density
from posteriori._space.space import Space
from posteriori._space.supports import Interval, Simplex, Support
lazy from posteriori._priors.constructors import truncated
lazy from posteriori._priors.joint import Priors
lazy from posteriori._priors.univariate import ends_of

# The prior on offer is wider than the posterior and has heavier tails, so it is a fair proposal.
PRIOR_DF, PRIOR_SDS = 4, 3


@attrs.frozen(slots=False, kw_only=True)
class Case(abc.ABC):
    """A target with exact answers. Its `repr` is the code that makes it.

    The answers take a parameter's name, as a Posterior's do. A subclass works on rows: the natural
    values, flattened in their declared order.

    Parameters
    ----------
    constant
        The log density at the MAP.
    offers
        What the target has besides its density: "gradient", "prior" or both. The answers are the
        same either way.
    """

    constant: float = 0.0
    offers: tuple[str, ...] = ()

    def __attrs_post_init__(self) -> None:
        for name in set(self.offers) - set(self.can_offer):
            raise TargetError(f"This case can offer {self.can_offer}, and not {name!r}.")

    @property
    @abc.abstractmethod
    def supports(self) -> Mapping[str, Support]:
        """The parameters."""

    @abc.abstractmethod
    def log_kernel(self, rows: Array) -> Array:
        """The log density of each row, up to a constant."""

    def kernel_gradient(self, rows: Array) -> Array:
        """The gradient of `log_kernel`, in the shape of `rows`. A subclass may leave it out."""
        raise NotImplementedError

    @property
    @abc.abstractmethod
    def log_normalizer(self) -> float:
        """The log of the kernel's integral."""

    @property
    @abc.abstractmethod
    def means(self) -> Array:
        """The mean row."""

    @property
    @abc.abstractmethod
    def covariance(self) -> Array:
        """The covariance matrix of a row."""

    @abc.abstractmethod
    def peak(self, jacobian: bool = False) -> Array:
        """The row at the MAP or, with `jacobian`, at the mode of the free coordinates."""

    @abc.abstractmethod
    def cdf(self, rows: Array) -> Array:
        """Each entry's marginal distribution function."""

    @abc.abstractmethod
    def inverse_cdf(self, levels: Array) -> Array:
        """Each entry's marginal quantiles, `(m, size)`, at levels `(m, 1)`."""

    @abc.abstractmethod
    def to_uniform(self, rows: Array) -> Array:
        """Successive conditional distribution functions, `(n, dim)`.

        They turn exact draws into independent uniforms (Rosenblatt, 1952, AMS 23(3)).
        """

    @abc.abstractmethod
    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Exact draws, as rows."""

    @property
    @abc.abstractmethod
    def skew(self) -> float:
        """How far the free coordinates are from normal: 0 if they are, towards 1 if far."""

    @functools.cached_property
    def space(self) -> Space:
        return Space(self.supports)

    @functools.cached_property
    def target(self) -> Model:
        """The vectorised target."""
        return self.make_target()

    def make_target(
        self, start: Start = None, count: Callable[[int], None] = lambda _: None
    ) -> Model:
        """A new target, which tells `count` the size of each batch that it evaluates."""

        def log_density(**values: Array) -> Array:
            count(len(found := self.log_density(**values)))
            return found

        def gradient(**values: Array) -> Array:
            count(len(rows := self.rows(values)))
            return self.kernel_gradient(rows)

        offered = gradient if "gradient" in self.offers else None
        whole = from_log_density(
            log_density, self.supports, vectorized=True, gradient=offered, start=start
        )
        if "prior" not in self.offers:
            return whole
        joint = Priors(self._priors)

        def log_likelihood(**values: Array) -> Array:
            return np.asarray(log_density(**values) - joint.log_density(values))

        split = from_likelihood(log_likelihood, self._priors, vectorized=True, start=start)
        split.gradient = whole.gradient  # The two have one density.
        return split

    @functools.cached_property
    def _priors(self) -> dict[str, Any]:
        """Flat on a simplex, and otherwise Student's t, one sd off centre and cut at the bounds."""
        priors: dict[str, Any] = {}
        for name, support in self.supports.items():
            if isinstance(support, Interval):
                sd = self.sd(name)
                wide = stats.t(PRIOR_DF, self.mean(name) + sd, PRIOR_SDS * sd)
                priors[name] = truncated(wide, *ends_of(support))
            else:
                priors[name] = stats.dirichlet(np.ones(support.shape))
        return priors

    @property
    def can_offer(self) -> tuple[str, ...]:
        """All that `offers` may hold."""
        possible = {
            "gradient": type(self).kernel_gradient is not Case.kernel_gradient,
            "prior": all(type(kind) in (Interval, Simplex) for kind in self.supports.values()),
        }
        return tuple(name for name in possible if possible[name])

    def offering(self, *offers: str) -> Case:
        """The same posterior, from a target that has a "gradient", a "prior" or both."""
        return attrs.evolve(self, offers=offers)

    @functools.cached_property
    def _top(self) -> float:
        return float(self.log_kernel(self.peak()[None])[0])

    def rows(self, values: Mapping[str, ArrayLike]) -> Array:
        """Batches of natural values by name, as rows."""
        return np.column_stack([values[name] for name in self.space.supports])

    def log_density(self, **values: Array) -> Array:
        """The log density of batches of natural values."""
        return self.log_kernel(self.rows(values)) - self._top + self.constant

    @property
    def log_evidence(self) -> float:
        """The log of the density's integral."""
        return self.log_normalizer - self._top + self.constant

    @property
    def sds(self) -> Array:
        """The standard deviation of each entry of a row."""
        return np.asarray(np.sqrt(np.diag(self.covariance)))

    def _pick(self, rows: Array, name: str) -> Any:
        return self.space.layout.split(rows)[name][()]

    def mean(self, name: str) -> Any:
        """A parameter's mean."""
        return self._pick(self.means, name)

    def sd(self, name: str) -> Any:
        """A parameter's standard deviation."""
        return self._pick(self.sds, name)

    def quantile(self, name: str, level: ArrayLike) -> Any:
        """A parameter's marginal quantile. Several levels add a leading axis."""
        levels = np.asarray(level, dtype=float)
        return self._pick(self.inverse_cdf(levels.reshape(-1, 1)).reshape(*levels.shape, -1), name)

    def probability_below(self, name: str, value: ArrayLike) -> Any:
        """The probability that each entry of a parameter is at most `value`."""
        row = np.array(self.means)
        row[self.space.layout.columns[name]] = np.ravel(value)
        return self._pick(self.cdf(row[None])[0], name)

    def mode(self, *, jacobian: bool = False) -> Values:
        """The values that `maximize` should find."""
        return self.space.layout.split(self.peak(jacobian))

    def shifted(self, constant: float) -> Case:
        """The same posterior, from a log density that has this value at the MAP."""
        return attrs.evolve(self, constant=constant)
