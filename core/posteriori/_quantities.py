"""Evaluating a user's function of the parameters at a cloud's points."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from posteriori._errors import TargetError
from posteriori._kernel import VECTORIZED_RULE, batched, suggestion
from posteriori._space import Layout, Space, describe
from posteriori._supports import Circular
from posteriori._types import Array, Function

CHUNK = 4096


@attrs.frozen(eq=False)
class Names:
    """What the rows of a Posterior's table are called.

    Parameters
    ----------
    layout
        The parameters, then the derived quantities.
    parameters
        How many rows are parameters.
    circles
        The ends of each row that is an angle, by row.
    anonymous
        Whether the lone parameter had no name of the user's, so that any name will do for it.
    """

    layout: Layout
    parameters: int
    fixed: Mapping[str, Any]
    circles: Mapping[int, tuple[float, float]]
    anonymous: bool

    @classmethod
    def of(cls, space: Space) -> Names:
        circles = {
            space.layout.columns[name].start + i: (float(s.lower[i]), float(s.upper[i]))
            for name, s in space.supports.items()
            if isinstance(s, Circular)
            for i in range(s.dim)
        }
        return cls(space.layout, space.layout.size, space.fixed, circles, space.anonymous)

    def unknown(self, name: str) -> TargetError:
        known = [*self.layout.shapes, *self.fixed]
        return TargetError(
            f"There is no parameter {name!r}; there are {', '.join(known)}."
            + suggestion(name, known)
        )

    def rows(self, name: str) -> tuple[slice, tuple[int, ...]]:
        """The rows and shape of a name, or of one entry such as `beta[0]`."""
        if name in self.layout.shapes:
            return self.layout.columns[name], self.layout.shapes[name]
        if (label := name.replace(" ", "")) in self.layout.labels:
            at = self.layout.labels.index(label)
            return slice(at, at + 1), ()
        raise self.unknown(name)

    def unwrapped(self, table: Array, weights: Array) -> Array:
        """The table with each angle cut opposite its mean direction, if it has a clear one."""
        table = table.copy() if self.circles else table
        for row, (lower, upper) in self.circles.items():
            period = upper - lower
            resultant = np.exp(2j * np.pi * (table[row] - lower) / period) @ weights
            if abs(resultant) > 0.3:
                cut = lower + period * (np.angle(resultant) / (2 * np.pi) % 1 - 0.5)
                table[row] = cut + (table[row] - cut) % period
        return table

    def arguments(self, function: Function, extra: Mapping[str, Any]) -> dict[str, str]:
        """For each keyword that the function is to get, the name of what it gets."""
        known = [*self.layout.shapes, *self.fixed, *extra]
        wanted: dict[str, str] = {}
        for name, slot in inspect.signature(function).parameters.items():
            if slot.kind is slot.VAR_KEYWORD:
                wanted |= {other: other for other in known}
            elif name in known:
                wanted[name] = name
            elif slot.default is slot.empty and slot.kind is not slot.VAR_POSITIONAL:
                if not self.anonymous or "x" in wanted.values():
                    raise self.unknown(name)
                wanted[name] = "x"
        return wanted

    def evaluate(self, function: Function, table: Array, vectorized: bool, **extra: Any) -> Array:
        """The function at each column of the table, `(n, ...)`."""
        if not callable(function):
            raise TargetError(f"Expected a parameter's name or a function, but got {function!r}.")
        wanted, n = self.arguments(function, extra), table.shape[1]
        shapes, rows = self.layout.shapes, self.layout.columns
        columns = {
            key: np.array(table[rows[name]].T, order="C").reshape(n, *shapes[name])
            for key, name in wanted.items()
            if name in shapes
        }
        fixed = {key: self.fixed[name] for key, name in wanted.items() if name in self.fixed}
        given = {key: extra[name] for key, name in wanted.items() if name in extra}
        with np.errstate(all="ignore"):
            if not vectorized:
                return _one_by_one(function, columns, fixed | given, n)
            columns |= batched(fixed, n)
            starts = range(0, n, CHUNK)
            return np.concatenate([_together(function, columns, given, at, n) for at in starts])


def _one_by_one(function: Function, columns: dict[str, Array], given: Any, n: int) -> Array:
    found: list[Any] = []
    try:
        for _, *point in zip(range(n), *columns.values(), strict=True):
            found.append(function(**dict(zip(columns, point, strict=True)), **given))
    except Exception as error:
        error.add_note(f"Raised at {describe({k: v[len(found)] for k, v in columns.items()})}")
        raise
    return np.array(found)


def _together(function: Function, columns: dict[str, Array], given: Any, at: int, n: int) -> Array:
    found = np.asarray(function(**{k: v[at : at + CHUNK] for k, v in columns.items()}, **given))
    if found.shape[:1] != (size := min(CHUNK, n - at),):
        raise TargetError(
            f"The function returned shape {found.shape} for {size} points. {VECTORIZED_RULE}"
        )
    return found


def as_table(found: Array, names: Names, table: Array) -> Array:
    """A function's results `(n, ...)` as table rows, which must be real and not NaN."""
    if found.dtype.kind not in "biuf":
        raise TargetError(f"The function must return real numbers, but gave {found[0]!r:.80}.")
    rows = np.array(found.reshape(len(found), -1).T, dtype=float, order="C")
    if (undefined := np.isnan(rows).any(0)).any():
        where = describe(names.layout.split(table[:, undefined.argmax()]))
        raise TargetError(f"The function is NaN at {where}, where the posterior has mass.")
    return rows
