"""Supports: maps from the real line on to the values that a parameter may take."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import attrs
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posteriori._base.errors import TargetError
from posteriori._base.types import Array

# Past this, exp overflows in sums. Such points get no density.
LARGEST_LOG = 700.0
# Far more than a model may have, but few enough to allocate at once.
MOST_ENTRIES = 1_000_000
SMALLEST = float(np.finfo(float).tiny)
# Up to here an integer comes back whole from its log, and is far from overflowing an int64.
LARGEST_INTEGER = 1e13


@runtime_checkable
class Support(Protocol):
    """A smooth one-to-one map from `dim` free coordinates to values of some `shape`.

    To guide the search for modes it may have `linear` and `boxed`: booleans, for all free
    coordinates or for each, that mark those in the parameter's own units and the logits.
    Any other coordinate is searched as a log. `circular` marks logits whose two ends meet.

    Gradients pass through it by differences, a coordinate at a time, unless it has
    `pull_back(free, natural)`: from a function's gradient by the flattened values, `(n, size)`,
    to the gradient of that function plus the log Jacobian, `(n, dim)`.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one value."""

    @property
    def dim(self) -> int:
        """The number of free coordinates."""

    def constrain(self, free: Array) -> Array:
        """`(n, dim)` to `(n, *shape)`, strictly inside the support."""

    def unconstrain(self, values: Array) -> Array:
        """`(n, *shape)` to `(n, dim)`, not finite for values outside the support."""

    def log_jacobian(self, free: Array) -> Array:
        """The log of the volume that `constrain` gives to a unit of free volume, `(n,)`."""


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, np.atleast_1d(np.array(shape, dtype=object))))
    except TypeError:
        raise TargetError(f"A shape is a whole number or a tuple of them, not {shape!r}.") from None
    if min(sizes, default=1) < 1:
        raise TargetError(f"Every axis of a shape needs at least one entry, but got {shape!r}.")
    if (entries := math.prod(sizes)) > MOST_ENTRIES:
        raise TargetError(
            f"The shape {sizes} has {entries:,} entries, and the limit is {MOST_ENTRIES:,}. "
            "A shape counts parameters, not observations."
        )
    return sizes


def _inside(bound: Any, towards: float) -> Any:
    """The nearest ordinary float on one side of a bound."""
    return np.where(bound == 0, math.copysign(SMALLEST, towards), np.nextafter(bound, towards))


def _log_exp_jacobian(free: Array) -> Array:
    return np.where(free > LARGEST_LOG, -np.inf, free)


class Interval:
    """Entries that each lie between two bounds, either of which may be infinite."""

    def __init__(self, lower: ArrayLike, upper: ArrayLike, shape: int | Sequence[int]) -> None:
        sizes = _as_shape(shape)
        try:
            ends = np.array(lower, dtype=float), np.array(upper, dtype=float)
            self.shape = sizes or _as_shape(np.broadcast_shapes(ends[0].shape, ends[1].shape))
            self.lower, self.upper = (np.broadcast_to(end, self.shape).ravel() for end in ends)
        except (TypeError, ValueError) as error:
            raise TargetError(
                f"Bounds {lower!r} and {upper!r} do not make an interval of shape {shape}: {error}"
            ) from error
        if not (self.lower < self.upper).all():
            raise TargetError(
                f"The lower bound must be below the upper, but got {lower!r} and {upper!r}. "
                "To fix a parameter, give a number in place of its support."
            )
        self.dim = self.lower.size
        below, above = np.isfinite(self.lower), np.isfinite(self.upper)
        self.linear, self.boxed = ~(below | above), below & above
        self._boxed, self._half = columns_of(self.boxed), columns_of(below ^ above)
        self._end, self._sign = np.where(below, self.lower, self.upper), np.where(below, 1.0, -1.0)
        if below.any() or above.any():
            self._least, self._most = _inside(self.lower, np.inf), _inside(self.upper, -np.inf)

    def __repr__(self) -> str:
        lower, upper = (
            end[0] if (end == end[0]).all() else end for end in (self.lower, self.upper)
        )
        return f"interval({lower}, {upper}{f', shape={self.shape}' if self.shape else ''})"

    def constrain(self, free: Array) -> Array:
        values = free
        if self._half is not None or self._boxed is not None:
            values = np.array(free)
            if (at := self._half) is not None:
                distance = np.exp(np.minimum(free[:, at], LARGEST_LOG))
                values[:, at] = self._end[at] + self._sign[at] * distance
            if (at := self._boxed) is not None:
                # Measuring from the nearer end keeps the digits that a pole there needs.
                z, lower, upper = free[:, at], self.lower[at], self.upper[at]
                odds = np.exp(-np.abs(z))
                distance = (upper - lower) * (odds / (1 + odds))
                values[:, at] = np.where(z < 0, lower + distance, upper - distance)
            np.minimum(np.maximum(values, self._least, out=values), self._most, out=values)
        return values.reshape(len(free), *self.shape)

    def unconstrain(self, values: Array) -> Array:
        free = np.array(values, dtype=float).reshape(len(values), self.dim)
        with np.errstate(all="ignore"):
            if (at := self._half) is not None:
                free[:, at] = np.log(self._sign[at] * (free[:, at] - self._end[at]))
            if (at := self._boxed) is not None:
                x = free[:, at]
                free[:, at] = np.log(x - self.lower[at]) - np.log(self.upper[at] - x)
        return free

    def log_jacobian(self, free: Array) -> Array:
        total = np.zeros(len(free))
        if (at := self._half) is not None:
            total += _log_exp_jacobian(free[:, at]).sum(1)
        if (at := self._boxed) is not None:
            size = np.abs(free[:, at])
            log_width = np.log(self.upper[at] - self.lower[at])
            total += (log_width - size - 2 * np.log1p(np.exp(-size))).sum(1)
        return total


def columns_of(mask: Array) -> slice | Array | None:
    """The quickest index for a mask, or None if it selects nothing."""
    return slice(None) if mask.all() else np.flatnonzero(mask) if mask.any() else None


class Circular(Interval):
    """Angles. Summaries by name treat the two ends as one point."""

    circular = True

    def __repr__(self) -> str:
        return super().__repr__().replace("interval", "circular")


class Integer:
    """Whole numbers from `lower` to `upper`, both included. Either may be infinite.

    Its free coordinates are those of the interval round them, and are rounded. So they have no
    Jacobian, and no method sees them: `infer` sums over the values.
    """

    discrete = True

    def __init__(self, lower: ArrayLike, upper: ArrayLike, shape: int | Sequence[int]) -> None:
        if np.any(np.greater(lower, upper)):
            raise TargetError(
                f"The lower bound may not be above the upper, but got {lower!r} and {upper!r}."
            )
        self.cells = cells = Interval(np.subtract(lower, 0.5), np.add(upper, 0.5), shape)
        self.shape, self.dim = cells.shape, cells.dim
        self.lower, self.upper = cells.lower + 0.5, cells.upper - 0.5
        self.linear, self.boxed = cells.linear, cells.boxed
        if (np.round([self.lower, self.upper]) != [self.lower, self.upper]).any():
            raise TargetError(
                f"An integer's bounds are whole numbers, not {lower!r} and {upper!r}."
            )
        self._least = np.maximum(self.lower, -LARGEST_INTEGER).reshape(self.shape)
        self._most = np.minimum(self.upper, LARGEST_INTEGER).reshape(self.shape)

    def __repr__(self) -> str:
        lower, upper = (
            f"{end[0]:.0f}" if (end == end[0]).all() else end for end in (self.lower, self.upper)
        )
        return f"integer({lower}, {upper}{f', shape={self.shape}' if self.shape else ''})"

    def constrain(self, free: Array) -> Array:
        return np.asarray(np.clip(np.round(self.cells.constrain(free)), self._least, self._most))

    def unconstrain(self, values: Array) -> Array:
        allowed = (values == np.round(values)) & (np.abs(values) <= LARGEST_INTEGER)
        return self.cells.unconstrain(np.where(allowed, values, np.nan))

    def log_jacobian(self, free: Array) -> Array:
        return np.zeros(len(free))


@attrs.frozen
class Simplex:
    """Shares that sum to one, by stick-breaking, under which a Dirichlet factorises."""

    size: int
    boxed = True

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def dim(self) -> int:
        return self.size - 1

    @property
    def _offsets(self) -> Array:
        """These put equal shares at the origin."""
        return np.log(np.arange(self.dim, 0, -1))

    def _log_values(self, free: Array) -> Array:
        logits = free - self._offsets
        taken = special.log_expit(logits)
        logs = np.zeros((len(free), self.size))
        np.cumsum(taken - logits, axis=1, out=logs[:, 1:])
        logs[:, :-1] += taken
        return logs

    def constrain(self, free: Array) -> Array:
        return np.clip(np.exp(self._log_values(free)), SMALLEST, 1 - 2.0**-53)

    def unconstrain(self, values: Array) -> Array:
        rest = np.cumsum(values[:, :0:-1], axis=1)[:, ::-1]
        with np.errstate(all="ignore"):
            free = np.log(values[:, :-1]) - np.log(rest) + self._offsets
        return np.where(np.abs(values.sum(1, keepdims=True) - 1) < 1e-6, free, np.nan)

    def log_jacobian(self, free: Array) -> Array:
        return np.asarray(self._log_values(free).sum(1))


@attrs.frozen
class Ordered:
    """Strictly increasing entries, the first of them above `lower`."""

    dim: int
    lower: float

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.dim,)

    @property
    def linear(self) -> Array:
        return np.asarray(np.arange(self.dim) < (self.lower == -np.inf))

    def constrain(self, free: Array) -> Array:
        values: Array = np.exp(np.minimum(free, LARGEST_LOG))
        if self.lower == -np.inf:
            values[:, 0] = free[:, 0]
        else:
            values[:, 0] = np.maximum(self.lower + values[:, 0], _inside(self.lower, np.inf))
        for i in range(1, self.dim):
            previous = values[:, i - 1]
            values[:, i] = np.maximum(previous + values[:, i], np.nextafter(previous, np.inf))
        return values

    def unconstrain(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            free: Array = np.log(np.diff(values, axis=1, prepend=self.lower))
        if self.lower == -np.inf:
            free[:, 0] = values[:, 0]
        return free

    def log_jacobian(self, free: Array) -> Array:
        return np.asarray(_log_exp_jacobian(free[:, int(self.lower == -np.inf) :]).sum(1))


def real(shape: int | Sequence[int] = ()) -> Interval:
    """Any real number, or an array of them."""
    return Interval(-np.inf, np.inf, shape)


def positive(shape: int | Sequence[int] = ()) -> Interval:
    """Numbers above zero. The free coordinate is the log."""
    return Interval(0.0, np.inf, shape)


def interval(
    lower: ArrayLike | None, upper: ArrayLike | None, shape: int | Sequence[int] = ()
) -> Interval:
    """Numbers strictly between two bounds, which may be arrays, infinite or None.

    The free coordinate is the logit, or on a half line the log of the distance from its end.
    """
    return Interval(-np.inf if lower is None else lower, np.inf if upper is None else upper, shape)


def integer(
    lower: ArrayLike | None = None, upper: ArrayLike | None = None, shape: int | Sequence[int] = ()
) -> Integer:
    """Whole numbers from `lower` to `upper`, both included. None leaves an end open.

    Functions get integers, and `infer` sums over them. As a prior with both ends it is the uniform
    distribution.
    """
    return Integer(-np.inf if lower is None else lower, np.inf if upper is None else upper, shape)


def circular(
    lower: float = 0.0, upper: float = 2 * math.pi, shape: int | Sequence[int] = ()
) -> Circular:
    """An angle or a time of day: `lower` and `upper` are the same point.

    Functions get values between the two. Summaries by name cut the circle opposite the
    posterior's mean direction, so an interval may reach past either end. As a prior it is the
    uniform distribution on the circle.
    """
    if not np.isfinite([lower, upper]).all():
        raise TargetError(f"A circle needs finite ends, but got {lower} and {upper}.")
    return Circular(lower, upper, shape)


def simplex(k: int) -> Simplex:
    """`k` positive shares that sum to one. A density is over the first `k - 1`."""
    (size,) = _as_shape(k)
    if size < 2:
        raise TargetError(f"A simplex needs at least 2 entries, but got {k}.")
    return Simplex(size)


def ordered(k: int, lower: float = -math.inf) -> Ordered:
    """`k` strictly increasing numbers, all above `lower`."""
    if not lower < math.inf:
        raise TargetError(f"The lower bound of an ordered vector cannot be {lower}.")
    return Ordered(_as_shape(k)[0], float(lower))
