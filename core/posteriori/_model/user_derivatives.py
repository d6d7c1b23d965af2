"""Calling a user's gradient or Hessian, and reading what it returns."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from posteriori._base.errors import DOMAIN_ERRORS, TargetError
from posteriori._base.types import Array, Function
from posteriori._base.validation import suggestion
from posteriori._model.user_density import RAISED_BY, UserDensity, UserFunction
from posteriori._space.space import Space
from posteriori._space.supports import Simplex


def _sources(space: Space, unused: Collection[str]) -> dict[int, Array]:
    """For each width that a user's flat result may have, where each natural entry lies in it.

    It may include the fixed parameters, and leave out a simplex's last share. That and the `unused`
    parameters are marked -1.
    """
    found: dict[int, Array] = {}
    for short, with_fixed in itertools.product((False, True), repeat=2):
        sources, width = [], 0
        for name in space.declared:
            if name in space.fixed:
                width += np.size(space.fixed[name]) * (with_fixed and name not in unused)
                continue
            if name in unused:
                sources += [-1] * math.prod(space.layout.shapes[name])
                continue
            dropped = short and isinstance(space.supports[name], Simplex)
            size = math.prod(space.layout.shapes[name]) - dropped
            sources += [*range(width, width + size), *[-1] * dropped]
            width += size
        found.setdefault(width, np.array(sources))
    return found


class UserDerivative(UserFunction):
    """Rows of natural values to the user's derivatives, with NaN where they raise a domain error.

    It keeps no state, so it can run in any process.
    """

    order: int

    def __init__(self, function: Function, density: UserFunction, role: str) -> None:
        super().__init__(function, density.space, density.vectorized, role, density.optional)
        self._unused = density.omitted
        self._sources = _sources(self.space, self._unused) | _sources(self.space, ())

    def __call__(self, rows: Array) -> Array:
        if not self.vectorized and len(rows) > 1:
            return np.concatenate([self(row[None]) for row in rows])
        try:
            result = self.raw(rows)
        except DOMAIN_ERRORS:
            if len(rows) == 1:
                return np.full((1, *self._shape), np.nan)
            return np.concatenate([self(half) for half in np.array_split(rows, 2)])
        except Exception as error:
            error.add_note(f"{RAISED_BY} {self.role} at or after {self.where(rows[0])}")
            raise
        return self._read(result, rows)

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self.space.layout.size,) * self.order

    def raw(self, rows: Array) -> Any:
        """What the user's function itself returns or raises."""
        values = self.space.layout.split(rows)
        with np.errstate(all="ignore"):
            return self.call(values if self.vectorized else {k: v[0] for k, v in values.items()})

    def _read(self, result: Any, rows: Array) -> Array:
        raise NotImplementedError

    def _floats(self, result: Any, what: str = "") -> Array:
        try:
            array = np.asarray(result)
            if result is not None and array.dtype.kind in "fiuO":
                return array.astype(float)
        except TypeError, ValueError:
            pass
        raise TargetError(
            f"The {self.role}{what} must be real numbers, but is {result!r:.80}."
            + " Is a `return` missing?" * (result is None)
        )

    def _misshapen(
        self, found: Array, count: int, shape: tuple[int, ...], what: str
    ) -> TargetError:
        wanted = (count, *shape) if self.vectorized else shape
        axis = ", the batch axis first" * self.vectorized
        return TargetError(
            f"The {self.role} {what} must have shape {wanted}{axis}, but has shape {found.shape}."
        )


class UserGradient(UserDerivative):
    """Gives `(n, layout.size)`."""

    order = 1

    def _read(self, result: Any, rows: Array) -> Array:
        space, count = self.space, len(rows)
        in_parts = isinstance(result, tuple if self.vectorized else tuple | list)
        for names in ([*space.supports], [n for n in space.supports if n not in self._unused]):
            if in_parts and len(result) == len(names) > 1:
                return self._by_name(dict(zip(names, result, strict=True)), count)
        if isinstance(result, Mapping):
            return self._by_name(result, count)
        found = self._floats(result)
        sources = self._sources.get(found.size // count)
        if sources is None or not self._has_batch_axis(found, count):
            raise self._misshapen(found, count, (space.layout.size,), f"by {[*space.supports]}")
        flat = found.reshape(count, -1)
        if flat.shape[1] == space.layout.size and not self._unused:
            return flat
        return np.where(sources < 0, 0, flat[:, sources])

    def _has_batch_axis(self, found: Array, count: int) -> bool:
        return not self.vectorized or found.shape[:1] == (count,) or found.size == count == 1

    def _by_name(self, result: Mapping[str, Any], count: int) -> Array:
        space = self.space
        if missing := [name for name in space.supports if name not in {*result, *self._unused}]:
            hint = suggestion(missing[0], map(str, result)) and f" It has {[*result]}."
            raise TargetError(f"The {self.role} has no entry for {', '.join(missing)}.{hint}")
        rows = np.zeros((count, space.layout.size))
        for name, at in space.layout.columns.items():
            if name not in result:
                continue
            found, size = self._floats(result[name], f" of {name}"), at.stop - at.start
            short = isinstance(space.supports[name], Simplex) and found.size == count * (size - 1)
            if found.ndim == 0 and size == 1:
                found = np.full(count, found)
            if not (self._has_batch_axis(found, count) and found.size == count * (size - short)):
                raise self._misshapen(found, count, space.layout.shapes[name], f"of {name}")
            rows[:, at.start : at.stop - short] = found.reshape(count, -1)
        return rows


class UserJoint(UserGradient):
    """For a function that returns its value and its gradient. Gives `(n, 1 + layout.size)`."""

    def __init__(self, function: Function, density: UserDensity) -> None:
        super().__init__(function, density, "gradient")
        self._density = density

    @property
    def _shape(self) -> tuple[int, ...]:
        return (1 + self.space.layout.size,)

    def _read(self, result: Any, rows: Array) -> Array:
        value, gradient = _as_pair(result)
        values = self._density._numbers(value, rows)
        if gradient is None and not np.isfinite(values).any():
            return np.column_stack([values, np.full(rows.shape, np.nan)])
        return np.column_stack([values, super()._read(gradient, rows)])


def _as_pair(result: Any) -> tuple[Any, Any]:
    """A bare -inf refuses a point, which then needs no gradient."""
    if isinstance(result, tuple) and len(result) == 2:
        return result
    if isinstance(result, float) and not result > -np.inf:
        return result, None
    # A ValueError, as TargetError is, would be taken for zero density.
    raise TypeError(
        "With gradient=True the function must return a pair, its value and its gradient, but "
        f"gave {result!r:.80}."
    )


class ValueOf:
    """The first of the pair that a function returns, under that function's signature."""

    def __init__(self, function: Function) -> None:
        self.__wrapped__ = function

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return _as_pair(self.__wrapped__(*arguments, **keywords))[0]


class SlopeOf(UserDerivative):
    """The gradient alone, from what gives the value too."""

    order = 1

    def __init__(self, joint: UserJoint) -> None:
        super().__init__(joint.function, joint._density, joint.role)
        self._joint, self.space = joint, joint.space

    def __call__(self, rows: Array) -> Array:
        return self._joint(rows)[:, 1:]

    def raw(self, rows: Array) -> Any:
        return self._joint.raw(rows)


class FlatJoint(UserJoint):
    """For a library's own function from flat rows to that table, which needs no reading.

    The rows are those of `space`, which leaves out any maps that the function applies itself.
    """

    def __init__(self, table: Function, density: UserDensity, space: Space) -> None:
        super().__init__(density.function, density)
        self._table, self.space = table, space

    def __call__(self, rows: Array) -> Array:
        return np.asarray(self._table(rows))

    def raw(self, rows: Array) -> Any:
        return self._table(rows)


class UserHessian(UserDerivative):
    """Gives `(n, layout.size, layout.size)`."""

    order = 2

    def _read(self, result: Any, rows: Array) -> Array:
        found = given = self._floats(result)
        count = len(rows)
        if self.vectorized and (found.ndim == 0 or (found.ndim == 2 and found.size != count)):
            # A constant Hessian needs no batch axis.
            found = np.broadcast_to(found, (count, *found.shape))
        width = math.isqrt(found.size // count)
        sources = self._sources.get(width)
        batched = not self.vectorized or len(found) == count
        if sources is None or found.size != count * width**2 or not batched:
            shape = (self.space.layout.size,) * 2
            raise self._misshapen(given, count, shape, f"by {[*self.space.supports]}")
        picked = found.reshape(count, width, width)[:, sources[:, None], sources]
        return np.where((sources < 0) | (sources[:, None] < 0), 0, picked)
