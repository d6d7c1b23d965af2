"""What every prior offers, and the priors whose entries are independent."""

import abc
import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._priors.families import FAMILIES
from posteriori._space.supports import Circular, Integer, Interval, Support

LARGEST = 1e300
# The names that SciPy's random variables have for the methods of its older distributions.
RENAMED = {"sf": "ccdf", "ppf": "icdf", "isf": "iccdf"}


class Prior(abc.ABC):
    """The distribution of one parameter. All but the flat ones are normalised.

    It may have a `gradient`: from values `(n, size)` to that of `log_density` by them.
    """

    proper = True

    @property
    @abc.abstractmethod
    def support(self) -> Support:
        """Where the parameter lives. Raises TargetError if the arguments are invalid."""

    @abc.abstractmethod
    def log_density(self, values: Array) -> Array:
        """`(n, *shape)` to `(n,)`, with -inf or NaN outside the support."""

    @abc.abstractmethod
    def from_unit_cube(self, uniform: Array) -> Array:
        """Uniform points `(n, dim)` as draws `(n, *shape)`, by a map that need not be smooth."""

    @property
    def blocks(self) -> int:
        """How many equal runs of the free coordinates are independent of each other."""
        return 1

    def block_log_densities(self, values: Array) -> Array:
        """The terms of `log_density`, `(n, blocks)`."""
        return self.log_density(values)[:, None]


def row_sums(terms: Array) -> Array:
    """`(n, *shape)` summed to `(n,)`."""
    return terms.sum(tuple(range(1, terms.ndim))) if terms.ndim > 1 else terms


def ends_of(support: Interval | Integer) -> tuple[Array, Array]:
    """An interval's bounds, in the shape of its values. An integer's are those of its cells."""
    ends = support.cells if isinstance(support, Integer) else support
    return ends.lower.reshape(ends.shape), ends.upper.reshape(ends.shape)


def between(
    lower: Array, upper: Array, shape: tuple[int, ...], discrete: bool
) -> Interval | Integer:
    """The support that has these `ends_of`."""
    return Integer(lower + 0.5, upper - 0.5, shape) if discrete else Interval(lower, upper, shape)


def placed(values: Array, support: Support) -> Array:
    """Draws wrapped on to their circle, and moved off any bound that they were rounded to."""
    if not isinstance(support, Interval):
        return values
    lower, upper = ends_of(support)
    if isinstance(support, Circular):
        values = lower + (values - lower) % (upper - lower)
    least = np.maximum(np.nextafter(lower, np.inf), -LARGEST)
    most = np.minimum(np.nextafter(upper, -np.inf), LARGEST)
    return np.asarray(np.minimum(np.maximum(values, least), most))


class Entrywise(Prior):
    """Independent entries. The arguments are arrays, which broadcast against the values.

    Invalid arguments give NaN bounds and raise nothing until `support` is asked for, since in a
    hierarchy each row of a batch has its own.
    """

    lower: Array
    upper: Array
    shape: tuple[int, ...]
    circular = discrete = False

    @abc.abstractmethod
    def log_densities(self, values: Array) -> Array:
        """The log density of each entry."""

    @abc.abstractmethod
    def draw(self, uniform: Array, ends: Sequence[Array] | None = None) -> Array:
        """One draw for each uniform number, given that it lies between the `ends`."""

    @abc.abstractmethod
    def mass(self, lower: Array, upper: Array) -> Array:
        """The probability between two bounds."""

    @property
    def support(self) -> Interval | Integer:
        if "_support" not in vars(self):
            if not (self.lower < self.upper).all():
                raise TargetError(self.complaint())
            ends = self.lower, self.upper, self.shape
            self._support = Circular(*ends) if self.circular else between(*ends, self.discrete)
        return self._support

    def complaint(self) -> str:
        """What is wrong when the bounds are not in order."""
        return (
            f"{self!r} has invalid arguments. Scales and most shape arguments must be positive, "
            "and all but bounds must be finite."
        )

    def log_density(self, values: Array) -> Array:
        return row_sums(self.log_densities(values))

    @property
    def blocks(self) -> int:
        return math.prod(self.shape)

    def block_log_densities(self, values: Array) -> Array:
        return self.log_densities(values).reshape(len(values), self.blocks)

    def from_unit_cube(self, uniform: Array) -> Array:
        return placed(self.draw(uniform.reshape(len(uniform), *self.shape)), self.support)

    def broadcast(self, shape: tuple[int, ...]) -> Entrywise:
        """The same distribution over more entries."""
        wider = copy.copy(self)
        vars(wider).pop("_support", None)
        try:
            wider.shape = np.broadcast_shapes(self.shape, shape)
        except ValueError:
            raise TargetError(f"{self!r} has shape {self.shape}, which is not {shape}.") from None
        return wider


class FromScipy(Entrywise):
    """A distribution that has SciPy's tail probabilities and their inverses."""

    @abc.abstractmethod
    def call(self, method: str, at: Array) -> Array:
        """One of `logpdf`, `cdf`, `sf`, `ppf` and `isf`."""

    def log_densities(self, values: Array) -> Array:
        return self.call("logpdf", values)

    def mass(self, lower: Array, upper: Array) -> Array:
        below = self.call("cdf", lower)
        right, left = (
            self.call("sf", lower) - self.call("sf", upper),
            self.call("cdf", upper) - below,
        )
        return np.maximum(np.where(below > 0.5, right, left), 0)

    def draw(self, uniform: Array, ends: Sequence[Array] | None = None) -> Array:
        below, above = uniform, 1 - uniform
        if ends is not None:
            mass = self.mass(*ends)
            below = self.call("cdf", ends[0]) + mass * below
            above = self.call("sf", ends[1]) + mass * above
        # Each half is inverted from its own tail, where probabilities keep their digits. SciPy
        # skips the NaN that stands in for the other half.
        left = below < 0.5
        return np.where(
            left,
            self.call("ppf", np.where(left, below, np.nan)),
            self.call("isf", np.where(left, np.nan, above)),
        )


class FrozenPrior(FromScipy):
    """A `scipy.stats.rv_continuous` with its arguments: the shapes, then location and scale."""

    def __init__(self, family: Any, arguments: Sequence[Any]) -> None:
        self.family, self.arguments = family, [np.asarray(a, dtype=float) for a in arguments]
        *self.shapes, self.loc, self.scale = self.arguments
        self.shape = np.broadcast(*self.arguments).shape
        # A user's subclass may share a name with one of SciPy's.
        self.name = family.name if type(family).__module__.startswith("scipy.") else ""
        self.circular = self.name == "vonmises"
        with np.errstate(all="ignore"):
            lower, upper = family.support(*self.shapes) if self.shapes else (family.a, family.b)
            valid = np.isfinite(self.loc) & (self.scale > 0) & (self.scale < np.inf)
            if self.circular:
                lower, upper = np.maximum(lower, -np.pi), np.minimum(upper, np.pi)
            self.lower = np.where(valid, self.loc + self.scale * lower, np.nan)
            self.upper = np.asarray(self.loc + self.scale * upper)
            self._log_volume = None
            if self.name in FAMILIES:
                log_volume = FAMILIES[self.name].log_volume(*self.shapes) + np.log(self.scale)
                if np.isfinite(log_volume).all() and not np.isnan(self.lower).any():
                    self._log_volume = log_volume
        self._bounded_below = not self.circular and (self.lower > -np.inf).any()
        self._bounded_above = not self.circular and (self.upper < np.inf).any()

    def __repr__(self) -> str:
        names = [*shape_names(self.family), "loc", "scale"]
        pairs = (f"{name}={value}" for name, value in zip(names, self.arguments, strict=True))
        return f"{self.family.name}({', '.join(pairs)})"

    def call(self, method: str, at: Array) -> Array:
        return np.asarray(getattr(self.family, method)(at, *self.arguments))

    def log_densities(self, values: Array) -> Array:
        if self._log_volume is None:
            return self.call("logpdf", values)
        z = (values - self.loc) / self.scale
        found: Array = FAMILIES[self.name].kernel(z, *self.shapes) - self._log_volume
        if self._bounded_below:
            found = np.where(values < self.lower, -np.inf, found)
        return np.where(values > self.upper, -np.inf, found) if self._bounded_above else found

    def draw(self, uniform: Array, ends: Sequence[Array] | None = None) -> Array:
        quantile = None if self._log_volume is None else FAMILIES[self.name].quantile
        if ends is not None or quantile is None:
            return super().draw(uniform, ends)
        return np.asarray(self.loc + self.scale * quantile(uniform, *self.shapes))


def shape_names(family: Any) -> list[str]:
    """The names of an `rv_continuous`'s shape arguments."""
    return str(family.shapes or "").replace(",", " ").split()


class RandomVariablePrior(FromScipy):
    """One of SciPy's random variables, such as `stats.exp(stats.Normal())`."""

    def __init__(self, variable: Any) -> None:
        self.variable = variable
        self.lower, self.upper = (np.asarray(end, dtype=float) for end in variable.support())
        self.shape = np.broadcast(self.lower, self.upper).shape

    def __repr__(self) -> str:
        return str(self.variable)

    def call(self, method: str, at: Array) -> Array:
        return np.asarray(getattr(self.variable, RENAMED.get(method, method))(at), dtype=float)


class Truncated(Entrywise):
    """A distribution, given that it lies between two bounds."""

    def __init__(self, whole: Entrywise, lower: Array, upper: Array) -> None:
        self.whole, self.asked, self.discrete = whole, (lower, upper), whole.discrete
        if self.discrete:
            lower, upper = np.ceil(lower) - 0.5, np.floor(upper) + 0.5
        lower, self.upper = np.maximum(lower, whole.lower), np.minimum(upper, whole.upper)
        self.shape = np.broadcast_shapes(whole.shape, lower.shape, self.upper.shape)
        self._mass = whole.mass(lower, self.upper)
        self.lower = np.where(self._mass > 1 / LARGEST, lower, np.nan)

    def __repr__(self) -> str:
        return f"truncated({self.whole!r}, {self.asked[0]}, {self.asked[1]})"

    def complaint(self) -> str:
        if not (self.whole.lower < self.whole.upper).all():
            return self.whole.complaint()
        return f"{self!r} has no mass between its bounds."

    def _within(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return np.maximum(lower, self.lower), np.minimum(upper, self.upper)

    def log_densities(self, values: Array) -> Array:
        inside = (values >= self.lower) & (values <= self.upper)
        return np.where(inside, self.whole.log_densities(values) - np.log(self._mass), -np.inf)

    def mass(self, lower: Array, upper: Array) -> Array:
        return np.asarray(self.whole.mass(*self._within(lower, upper)) / self._mass)

    def draw(self, uniform: Array, ends: Sequence[Array] | None = None) -> Array:
        return self.whole.draw(uniform, self._within(*(ends or (self.lower, self.upper))))


class Mixture(Entrywise):
    """Each entry comes from one of several distributions, with these probabilities."""

    def __init__(self, parts: Sequence[Entrywise], weights: Sequence[Array]) -> None:
        self.parts, self.weights = parts, weights
        self.shape = np.broadcast_shapes(*(p.shape for p in parts), *(w.shape for w in weights))
        self.circular, self.discrete = any(part.circular for part in parts), parts[0].discrete
        if any(part.discrete != self.discrete for part in parts):
            raise TargetError(
                "A mixture's parts are all discrete or all continuous. For a point mass beside a "
                "density, multiply the parameter by an indicator with the prior stats.bernoulli."
            )
        # An angle's density is periodic, so any other part decides where the circle is cut.
        spanning = [part for part in parts if not part.circular] or parts[:1]
        lower = functools.reduce(np.minimum, (part.lower for part in spanning))
        self.upper = functools.reduce(np.maximum, (part.upper for part in spanning))
        valid = np.array(True)
        for part, weight in zip(parts, weights, strict=True):
            valid = valid & (part.lower < part.upper) & (weight >= 0)
            if part.circular:
                valid = valid & np.isclose(part.upper - part.lower, self.upper - lower)
        self.lower = np.where(valid, lower, np.nan)

    def __repr__(self) -> str:
        return f"mixture({list(self.parts)}, {[weight.tolist() for weight in self.weights]})"

    def complaint(self) -> str:
        for part in self.parts:
            if not (part.lower < part.upper).all():
                return part.complaint()
        angles = ", and parts that span one circle" if self.circular else ""
        return f"{self!r} needs weights that are finite, not negative and not all zero{angles}."

    def log_densities(self, values: Array) -> Array:
        pairs = zip(self.parts, self.weights, strict=True)
        terms = (part.log_densities(values) + np.log(weight) for part, weight in pairs)
        return np.asarray(functools.reduce(np.logaddexp, terms))

    def _masses(self, lower: Array, upper: Array) -> list[Array]:
        return [w * p.mass(lower, upper) for p, w in zip(self.parts, self.weights, strict=True)]

    def mass(self, lower: Array, upper: Array) -> Array:
        return np.asarray(sum(self._masses(lower, upper)))

    def draw(self, uniform: Array, ends: Sequence[Array] | None = None) -> Array:
        values = np.full(np.broadcast_shapes(uniform.shape, self.shape), np.nan)
        shares = strata(uniform, self.weights if ends is None else self._masses(*ends))
        for part, (reached, level) in zip(self.parts, shares, strict=True):
            values = np.where(reached, part.draw(level, ends), values)
        return values


def strata(uniform: Array, weights: Sequence[Array]) -> list[tuple[Array, Array]]:
    """Cut the unit interval in proportion to the weights, which spares a mixture root-finding.

    For each piece: which points lie in or past it, and where they lie within it.
    """
    rest, pieces = uniform * sum(weights), []
    for weight in weights:
        pieces.append(((rest >= 0) & (weight > 0), np.clip(rest / weight, 2.0**-53, 1 - 2.0**-53)))
        rest = rest - weight
    return pieces
