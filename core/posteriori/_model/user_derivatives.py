"""Calling a user's gradient or Hessian, and reading what it returns."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from posteriori._base.errors import DOMAIN_ERRORS, TargetError
from posteriori._base.types import Array, Function
from posteriori._base.validation import suggestion
from posteriori._model.user_density import RAISED_BY, UserFunction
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
                return np.full((1, *[self.space.layout.size] * self.order), np.nan)
            return np.concatenate([self(half) for half in np.array_split(rows, 2)])
        except Exception as error:
            error.add_note(f"{RAISED_BY} {self.role} at or after {self.where(rows[0])}")
            raise
        return self._read(result, len(rows))

    def raw(self, rows: Array) -> Any:
        """What the user's function itself returns or raises."""
        values = self.space.layout.split(rows)
        with np.errstate(all="ignore"):
            return self.call(values if self.vectorized else {k: v[0] for k, v in values.items()})

    def _read(self, result: Any, count: int) -> Array:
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

    def _read(self, result: Any, count: int) -> Array:
        space = self.space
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
        return np.where(sources < 0, 0, found.reshape(count, -1)[:, sources])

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


class UserHessian(UserDerivative):
    """Gives `(n, layout.size, layout.size)`."""

    order = 2

    def _read(self, result: Any, count: int) -> Array:
        found = given = self._floats(result)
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
