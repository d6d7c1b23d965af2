"""The chain rule from natural values to free coordinates."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from posteriori._base.types import Array
from posteriori._space.space import Space
from posteriori._space.supports import (
    LARGEST_LOG,
    Interval,
    Ordered,
    Simplex,
    Support,
    columns_of,
    real,
)

_SHIFTS, _WEIGHTS = np.array([1.0, -1.0, 2.0, -2.0]), np.array([8.0, -8.0, -1.0, 1.0]) / 12


def _partial(function: Callable[[Array], Array], free: Array, axis: int) -> Array:
    """A fourth-order derivative of a map of free coordinates, whose own scale is about 1."""
    step = 2.0**-10 * np.maximum(1, 2.0**-10 * np.abs(free[:, axis]))
    shifted = np.tile(free, (4, 1, 1))
    shifted[:, :, axis] += _SHIFTS[:, None] * step
    values = function(shifted.reshape(-1, free.shape[1])).reshape(4, len(free), -1)
    return np.asarray(np.tensordot(_WEIGHTS, values - values[0], 1) / step[:, None])


def _tail_sums(terms: Array) -> Array:
    return np.cumsum(terms[:, ::-1], axis=1)[:, ::-1]


class Chart:
    """Any support, by differences of its own two maps unless it has a `pull_back`."""

    def __init__(self, support: Support) -> None:
        self.support, self.size = support, int(np.prod(support.shape))

    def pull(self, free: Array, natural: Array) -> Array:
        """The gradient of the log Jacobian plus a function with this natural gradient."""
        if pull_back := getattr(self.support, "pull_back", None):
            return np.asarray(pull_back(free, natural))
        columns = [
            (_partial(self.support.constrain, free, axis) * natural).sum(1)
            + _partial(self.support.log_jacobian, free, axis)[:, 0]
            for axis in range(free.shape[1])
        ]
        return np.stack(columns, axis=1)

    def jacobian(self, free: Array) -> Array:
        """`(n, size, dim)`."""
        axes = range(free.shape[1])
        return np.stack([_partial(self.support.constrain, free, axis) for axis in axes], axis=2)

    def bend(self, free: Array, natural: Array) -> Array:
        """The derivative of `pull`, with the natural gradient held fixed."""
        held = np.tile(natural, (4, 1))
        rows = [_partial(lambda z: self.pull(z, held), free, i) for i in range(free.shape[1])]
        return np.stack(rows, axis=1)


class _IntervalChart(Chart):
    support: Interval

    def __init__(self, support: Interval) -> None:
        super().__init__(support)
        below, above = np.isfinite(support.lower), np.isfinite(support.upper)
        self._half, self._boxed = columns_of(below ^ above), columns_of(below & above)
        self._sign = np.where(below, 1.0, -1.0)

    def _slopes(self, free: Array) -> tuple[Array, Array, Array]:
        """Entry by entry: dx/dz, and the first and second derivatives of its log."""
        lower, upper = self.support.lower, self.support.upper
        slope, first, second = np.ones(free.shape), np.zeros(free.shape), np.zeros(free.shape)
        if (at := self._half) is not None:
            slope[:, at] = self._sign[at] * np.exp(np.minimum(free[:, at], LARGEST_LOG))
            first[:, at] = 1
        if (at := self._boxed) is not None:
            odds = np.exp(-np.abs(free[:, at]))
            spread = odds / (1 + odds) ** 2
            slope[:, at], second[:, at] = (upper[at] - lower[at]) * spread, -2 * spread
            first[:, at] = -np.tanh(free[:, at] / 2)
        return slope, first, second

    def pull(self, free: Array, natural: Array) -> Array:
        if self._half is None and self._boxed is None:
            return natural
        slope, first, _ = self._slopes(free)
        return np.asarray(slope * natural + first)

    def jacobian(self, free: Array) -> Array:
        return np.asarray(self._slopes(free)[0][:, None] * np.eye(self.size))

    def bend(self, free: Array, natural: Array) -> Array:
        slope, first, second = self._slopes(free)
        return np.asarray((natural * slope * first + second)[:, None] * np.eye(self.size))


class _SimplexChart(Chart):
    support: Simplex

    def pull(self, free: Array, natural: Array) -> Array:
        # The log Jacobian is the sum of the shares' logs, so it adds 1 to each derivative by a log.
        by_log = natural * self.support.constrain(free) + 1
        logits = free - np.log(np.arange(self.support.dim, 0, -1))
        later = _tail_sums(by_log[:, 1:])
        return np.asarray(by_log[:, :-1] * special.expit(-logits) - later * special.expit(logits))


class _OrderedChart(Chart):
    support: Ordered

    def pull(self, free: Array, natural: Array) -> Array:
        later = _tail_sums(natural)
        pulled: Array = later * np.exp(np.minimum(free, LARGEST_LOG)) + 1
        if self.support.lower == -np.inf:
            pulled[:, 0] = later[:, 0]
        return pulled


def chart_of(support: Support) -> Chart:
    """What differentiates a support's map."""
    # A third party's subclass may have another map, so only the methods themselves are trusted.
    for kind, chart in (
        (Interval, _IntervalChart),
        (Simplex, _SimplexChart),
        (Ordered, _OrderedChart),
    ):
        if type(support).constrain is kind.constrain:
            return chart(support)  # type: ignore[arg-type]
    return Chart(support)


# A chart, with its columns in a free point and in a row of natural values.
Piece = tuple[Chart, slice | Array, slice | Array]


def _merged(parts: list[tuple[Chart, slice, slice]]) -> list[Piece]:
    """The same map in fewer pieces, since each costs microseconds in every step of a chain.

    Unbounded neighbours are joined, and so are all bounded intervals.
    """
    plain: list[tuple[slice, slice]] = []
    bounded: list[tuple[Interval, slice, slice]] = []
    others: list[Piece] = []
    for chart, free, flat in parts:
        if type(support := chart.support) is not Interval:
            others.append((chart, free, flat))
        elif not support.linear.all():
            bounded.append((support, free, flat))
        elif plain and plain[-1][0].stop == free.start:
            plain[-1] = slice(plain[-1][0].start, free.stop), slice(plain[-1][1].start, flat.stop)
        else:
            plain.append((free, flat))
    if bounded:
        supports, frees, flats = zip(*bounded, strict=True)
        lower, upper = np.hstack([(support.lower, support.upper) for support in supports])
        columns = (frees[0], flats[0]) if len(bounded) == 1 else (np.r_[frees], np.r_[flats])
        others.append((chart_of(Interval(lower, upper, ())), *columns))
    return [(chart_of(real(free.stop - free.start)), free, flat) for free, flat in plain] + others


class Pullback:
    """Carries derivatives by a space's natural values to free points, log Jacobian included.

    Without natural derivatives, it gives those of the log Jacobian alone.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self._parts = [
            (chart_of(support), space.columns[name], space.layout.columns[name])
            for name, support in space.supports.items()
        ]

    @functools.cached_property
    def _pieces(self) -> list[Piece]:
        return _merged(self._parts)

    @functools.cached_property
    def _is_identity(self) -> bool:
        plain = all(type(support) is Interval for support in self.space.supports.values())
        return plain and bool(self.space.linear.all())

    def natural(self, points: Array) -> Array:
        """As `Space.natural`, in C order and quicker for a few points."""
        if self._is_identity:
            return points.copy()
        rows = np.empty((len(points), self.space.layout.size))
        for chart, free, flat in self._pieces:
            rows[:, flat] = chart.support.constrain(points[:, free]).reshape(len(rows), chart.size)
        return rows

    def is_inside(self, points: Array) -> Array:
        """Which points are finite, and have a Jacobian above zero."""
        total = points.sum(1)
        for chart, free, _ in () if self._is_identity else self._pieces:
            total += chart.support.log_jacobian(points[:, free])
        return np.asarray(np.isfinite(total))

    def _or_zeros(self, points: Array, natural: Array | None) -> Array:
        return np.zeros((len(points), self.space.layout.size)) if natural is None else natural

    def gradient(self, points: Array, natural: Array | None = None) -> Array:
        """`(n, layout.size)` to `(n, dim)`."""
        natural = self._or_zeros(points, natural)
        if self._is_identity:
            return natural.copy()
        found = np.empty(points.shape)
        for chart, free, flat in self._pieces:
            found[:, free] = chart.pull(points[:, free], natural[:, flat])
        return found

    def jacobian(self, points: Array) -> Array:
        """The derivatives of the natural values, `(n, layout.size, dim)`."""
        found = np.zeros((len(points), self.space.layout.size, self.space.dim))
        for chart, free, flat in self._parts:
            found[:, flat, free] = chart.jacobian(points[:, free])
        return found

    def hessian(self, points: Array, natural: Array | None = None) -> Array:
        """The part of the free Hessian that does not come from the natural Hessian."""
        natural = self._or_zeros(points, natural)
        found = np.zeros((len(points), self.space.dim, self.space.dim))
        for chart, free, flat in self._parts:
            found[:, free, free] = chart.bend(points[:, free], natural[:, flat])
        return found
