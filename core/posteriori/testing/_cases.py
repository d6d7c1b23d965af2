"""Targets whose answers are known exactly."""

import abc
import functools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from posteriori._base.types import Array, Values
from posteriori._model.model import Model, from_log_density
from posteriori._space.space import Space
from posteriori._space.supports import Support


@attrs.frozen(slots=False, kw_only=True)
class Case(abc.ABC):
    """A target with exact answers. Its `repr` is the code that makes it.

    The answers take a parameter's name, as a Posterior's do. A subclass works on rows: the natural
    values, flattened in their declared order.

    Parameters
    ----------
    constant
        The log density at the MAP.
    """

    constant: float = 0.0

    @property
    @abc.abstractmethod
    def supports(self) -> Mapping[str, Support]:
        """The parameters."""

    @abc.abstractmethod
    def log_kernel(self, rows: Array) -> Array:
        """The log density of each row, up to a constant."""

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
        return from_log_density(self.log_density, self.supports, vectorized=True)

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
