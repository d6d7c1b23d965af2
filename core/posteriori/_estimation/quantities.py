"""Evaluating a user's function of the parameters at a sample's points."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.signatures import signature_of
from posteriori._base.types import Array, Function
from posteriori._base.validation import suggestion
from posteriori._estimation.moments import has_pole
from posteriori._estimation.sample_table import SampleTable
from posteriori._model.user_density import VECTORIZED_RULE
from posteriori._space.fixed import as_floats, batched, copies
from posteriori._space.space import Layout, Space, describe
from posteriori._space.supports import Circular

CHUNK = 4096
# A point this light is past where a formula need still work in floating point.
WEIGHTLESS = 1e-16
MOST_POLE_SEARCHES = 64
# Angles have a mean direction if their resultant is longer than this.
CLEAR_DIRECTION = 0.3

Quantity = str | Function
Selection = str | Iterable[str] | None
Rows = tuple[Array, tuple[int, ...]]


@attrs.frozen(eq=False, slots=False)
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
    constants
        The rows that their support holds still, such as the diagonal of a correlation matrix.
    poles
        The labels of derived entries that pass through infinity, and so have no moments.
    unsaved
        The fixed values that a saved file could not hold.
    """

    layout: Layout
    parameters: int
    fixed: Mapping[str, Any]
    circles: Mapping[int, tuple[float, float]]
    anonymous: bool
    constants: list[int] = attrs.field(factory=list)
    poles: frozenset[str] = frozenset()
    unsaved: tuple[str, ...] = ()

    @classmethod
    def of(cls, space: Space) -> Names:
        circles = {
            space.layout.columns[name].start + i: (float(s.lower[i]), float(s.upper[i]))
            for name, s in space.supports.items()
            if isinstance(s, Circular)
            for i in range(s.dim)
        }
        layout, constants = space.layout, []
        if layout.size > space.dim:
            trials = space.natural(np.sin(np.arange(3 * space.dim)).reshape(3, -1))
            constants = np.flatnonzero(np.ptp(trials, axis=0) == 0).tolist()
        return cls(layout, layout.size, space.fixed, circles, space.anonymous, constants)

    @functools.cached_property
    def fitted(self) -> Layout:
        """The layout of the parameters alone."""
        shapes, rows = self.layout.shapes, self.layout.columns
        return Layout({k: shapes[k] for k in shapes if rows[k].start < self.parameters})

    def unknown(self, name: str) -> TargetError:
        if name in self.unsaved:
            return TargetError(
                f"The fixed value {name!r} was not saved, since a file holds only numbers, arrays "
                "and masks. Give it to the function yourself, as with functools.partial."
            )
        known = [*self.layout.shapes, *self.fixed]
        return TargetError(
            f"There is no parameter {name!r}; there are {', '.join(known)}."
            + suggestion(name, known)
        )

    def rows(self, name: str) -> tuple[slice, tuple[int, ...]]:
        """The rows and shape of a name, or of one entry such as `beta[0]`."""
        if name in self.layout.shapes:
            return self.layout.columns[name], self.layout.shapes[name]
        for label in (name, name.replace(", ", ","), name.replace(" ", "")):
            if label in self.layout.labels:
                at = self.layout.labels.index(label)
                return slice(at, at + 1), ()
        raise self.unknown(name)

    def selected(self, names: Selection) -> list[int]:
        """The rows of some names or entries, or of all."""
        everything = range(self.layout.size)
        chosen = [*names] if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        if names is None or not chosen:
            return [*everything]
        rows: list[int] = []
        for name in chosen:
            if not isinstance(name, str):
                raise TargetError(
                    f"Expected names, but got a {type(name).__name__}. Give functions a name with "
                    "derive, and options such as levels= and overlay= by keyword."
                )
            if name in self.fixed:
                raise TargetError(f"{name} is fixed, so it has no distribution to show.")
            rows += everything[self.rows(name)[0]]
        return [*dict.fromkeys(rows)]

    def unwrapped(self, table: Array, weights: Array) -> Array:
        """The table with each angle cut opposite its mean direction, if it has a clear one."""
        table = table.copy() if self.circles else table
        for row, (lower, upper) in self.circles.items():
            period = upper - lower
            resultant = np.exp(2j * np.pi * (table[row] - lower) / period) @ weights
            if abs(resultant) > CLEAR_DIRECTION:
                cut = lower + period * (np.angle(resultant) / (2 * np.pi) % 1 - 0.5)
                table[row] = cut + (table[row] - cut) % period
        return table

    def arguments(self, function: Function, extra: Mapping[str, Any]) -> dict[str, str]:
        """For each argument that the function is to get, the name of what it gets."""
        known = [*self.layout.shapes, *self.fixed, *extra]
        bound = function.keywords if isinstance(function, functools.partial) else {}
        wanted: dict[str, str] = {}
        for name, slot in signature_of(function).parameters.items():
            if slot.kind is slot.VAR_KEYWORD:
                # Derived quantities stay out, so that the arguments suit the model's own function.
                wanted |= {other: other for other in (*self.fitted.shapes, *self.fixed, *extra)}
            elif slot.kind is slot.VAR_POSITIONAL:
                continue
            elif name in known:
                wanted[name] = name
            elif slot.default is slot.empty:
                if not self.anonymous or "x" in wanted.values():
                    raise self.unknown(name)
                wanted[name] = "x"
        return {key: name for key, name in wanted.items() if key not in bound}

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
        function = _by_keyword(function, wanted)
        with np.errstate(all="ignore"):
            if not vectorized:
                return _one_by_one(function, columns, copies(fixed) | given, n)
            parts = []
            for at in range(0, n, CHUNK):
                size = min(CHUNK, n - at)
                batch = {key: column[at : at + size] for key, column in columns.items()}
                parts.append(_together(function, batch | batched(fixed, size) | given, size))
            return np.concatenate(parts)

    def tabulate(self, function: Function, samples: SampleTable, vectorized: bool) -> Rows:
        """A real function at a sample's points, one row for each entry, and its shape."""
        weighted, table = samples.weighted, samples.table
        weights = weighted.weights
        if weighted.embedded is not None:
            weights = weights + weighted.embedded.max(0)
        if not (massive := weights > 0).all():
            table, weights = table[:, massive], weights[massive]
        found = self.evaluate(function, table, vectorized)
        if found.dtype.kind not in "biuf" or not found.size:
            raise TargetError(f"The function must return real numbers, but gave {found[0]!r:.80}.")
        rows = np.array(found.reshape(len(found), -1).T, dtype=float, order="C")
        if not np.isfinite(rows).all():
            excused = ~np.isfinite(rows) & (weights < WEIGHTLESS)
            rows = np.where(excused, rows[:, weights.argmax(), None], rows)
            if (undefined := np.isnan(rows).any(0)).any():
                where = describe(self.fitted.split(table[:, (undefined * weights).argmax()]))
                raise TargetError(f"The function is NaN at {where}, where the posterior has mass.")
        if not massive.all():  # Chains keep their empty points, which take a neighbour's value.
            rows = rows[:, np.maximum(np.cumsum(massive) - 1, 0)]
        return rows, found.shape[1:]

    def poles_of(
        self,
        function: Function,
        samples: SampleTable,
        vectorized: bool,
        rows: Array,
        unsteady: Array,
    ) -> list[int]:
        """Which of the `unsteady` rows of a function pass through infinity."""

        def entry(i: int, table: Array) -> Array:
            return self.evaluate(function, table, vectorized).reshape(table.shape[1], -1)[:, i]

        with np.errstate(all="ignore"):
            return [
                i
                for i in np.flatnonzero(unsteady)[:MOST_POLE_SEARCHES].tolist()
                if has_pole(
                    functools.partial(entry, i), samples.table, rows[i], samples.weighted.weights
                )
            ]

    def look_up(self, q: Quantity, samples: SampleTable, vectorized: bool = False) -> Rows:
        """A name or a function at a sample's points, one row for each entry, and its shape."""
        if not isinstance(q, str):
            return self.tabulate(q, samples, vectorized)
        if q in self.fixed:
            value = as_floats(self.fixed[q])
            return np.repeat(value.reshape(-1, 1), len(samples.points), axis=1), value.shape
        rows, shape = self.rows(q)
        return self.unwrapped(samples.table, samples.weighted.weights)[rows], shape

    def derived(
        self, name: str, function: Function, samples: SampleTable, vectorized: bool
    ) -> tuple[Names, SampleTable]:
        """The names and the samples with one more derived quantity, or with one redefined."""
        if not isinstance(name, str) or name in self.fitted.shapes or name in self.fixed:
            raise TargetError(f"A derived quantity needs a name of its own, but got {name!r}.")
        rows, shape = self.tabulate(function, samples, vectorized)
        earlier = [other for other in self.layout.shapes if other not in self.fitted.shapes]
        blocks = {other: samples.table[self.layout.columns[other]] for other in earlier}
        names = attrs.evolve(self, layout=Layout(self.layout.shapes | {name: shape}))
        return names, attrs.evolve(
            samples, derived=np.concatenate([*(blocks | {name: rows}).values()])
        )


def _by_keyword(function: Function, wanted: Mapping[str, str]) -> Function:
    """The function with its positional-only arguments, such as a ufunc's, taken by keyword."""
    slots = signature_of(function).parameters.values()
    leading = [s.name for s in slots if s.kind is s.POSITIONAL_ONLY and s.name in wanted]
    if not leading:
        return function
    return lambda **values: function(*[values.pop(name) for name in leading], **values)


def _one_by_one(function: Function, columns: dict[str, Array], given: Any, n: int) -> Array:
    found: list[Any] = []
    try:
        for _, *point in zip(range(n), *columns.values(), strict=True):
            result = function(**dict(zip(columns, point, strict=True)), **given)
            # The function may write its next result into the same array.
            found.append(_unmasked(result) if isinstance(result, np.ndarray) else result)
    except Exception as error:
        error.add_note(f"Raised at {describe({k: v[len(found)] for k, v in columns.items()})}")
        raise
    try:
        return np.array(found)
    except ValueError as error:
        raise TargetError(
            "The function must return one number, or an array of the same shape at every point, "
            f"but first gave {found[0]!r:.80}."
        ) from error


def _together(function: Function, arguments: dict[str, Any], size: int) -> Array:
    found = _unmasked(function(**arguments))
    if found.shape[:1] != (size,):
        raise TargetError(
            f"The function returned shape {found.shape} for {size} points. {VECTORIZED_RULE}"
        )
    return found


def _unmasked(result: Any) -> Array:
    """A copy as a bare array. What lies under a mask is no result, so it becomes NaN."""
    return as_floats(result) if np.ma.is_masked(result) else np.array(result)
