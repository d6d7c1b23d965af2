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
from posteriori._estimation.calls import by_keyword, one_by_one, together
from posteriori._estimation.designs import Deterministic
from posteriori._estimation.poles import PoleSearch, long_tailed
from posteriori._estimation.sample_table import SampleTable
from posteriori._space.fixed import as_floats
from posteriori._space.space import Layout, Space, describe
from posteriori._space.supports import Circular

# A point this light is past where a formula need still work in floating point.
WEIGHTLESS = 1e-16
MOST_POLE_SEARCHES = 64
# A node moves by this share of the way to another point: too little to change a smooth function.
NUDGE = 1e-8
# Angles have a mean direction if their resultant is longer than this.
CLEAR_DIRECTION = 0.3

Quantity = str | Function
Selection = str | Iterable[str] | None
Rows = tuple[Array, tuple[int, ...]]


def left_out_notes(details: Mapping[str, Any]) -> dict[str, str]:
    """`Names.left_out`, from a run's details."""
    return {
        name: f"{name}, of shape {shape}, was too large to keep. It is in to_arviz(), and "
        f"target.deterministics[{name!r}] is a vectorized function for derive or predict."
        for name, shape in details.get("too_large", {}).items()
    } | {name: f"{name} was left out. {why}" for name, why in details.get("undefined", {}).items()}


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
    has_generated
        Whether a derived quantity was drawn at random, so that a rule's nodes cannot judge one.
    left_out
        For each of the model's deterministics that is no derived quantity, a note that says why.
    """

    layout: Layout
    parameters: int
    fixed: Mapping[str, Any]
    circles: Mapping[int, tuple[float, float]]
    anonymous: bool
    constants: list[int] = attrs.field(factory=list)
    poles: frozenset[str] = frozenset()
    unsaved: tuple[str, ...] = ()
    has_generated: bool = False
    left_out: Mapping[str, str] = frozendict()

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
        return Layout(
            {k: shapes[k] for k in shapes if rows[k].start < self.parameters}, self.integers
        )

    @property
    def integers(self) -> frozenset[str]:
        """The names of the discrete parameters."""
        return self.layout.integers

    @functools.cached_property
    def integer_rows(self) -> list[int]:
        return self.selected(sorted(self.integers)) if self.integers else []

    def unknown(self, name: str) -> TargetError:
        if name in self.left_out:
            return TargetError(self.left_out[name])
        if name in self.unsaved:
            return TargetError(
                f"The fixed value {name!r} was not saved, since a file holds only numbers, arrays "
                "and masks. Give it to the function yourself, as with functools.partial."
            )
        if name == "rng":
            return TargetError(
                "A function that names rng is random. Give it to derive, probability or predict."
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
            if (at := self.layout.places.get(label)) is not None:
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
        if isinstance(found := self.outcomes(function, table, vectorized, **extra), dict):
            raise TargetError(
                f"The function returned a dict of {[*found]}, where one quantity is needed. Only "
                "predict takes a dict."
            )
        return found

    def outcomes(
        self, function: Function, table: Array, vectorized: bool, **extra: Any
    ) -> Array | dict[Any, Array]:
        """The same, for a function that may return a dict."""
        if not callable(function):
            raise TargetError(f"Expected a parameter's name or a function, but got {function!r}.")
        wanted = self.arguments(function, extra)
        columns = {
            key: self.layout.part(name, table.T)
            for key, name in wanted.items()
            if name in self.layout.shapes
        }
        fixed = {key: self.fixed[name] for key, name in wanted.items() if name in self.fixed}
        given = {key: extra[name] for key, name in wanted.items() if name in extra}
        call = together if vectorized else one_by_one
        with np.errstate(all="ignore"):
            return call(by_keyword(function, wanted), columns, fixed, given, table.shape[1])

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
            if isinstance(weighted.design, Deterministic):
                rows = self._beside_nodes(function, table, vectorized, rows)
            excused = ~np.isfinite(rows) & (weights < WEIGHTLESS)
            rows = np.where(excused, rows[:, weights.argmax(), None], rows)
            if (undefined := np.isnan(rows).any(0)).any():
                where = describe(self.fitted.split(table[:, (undefined * weights).argmax()]))
                raise TargetError(f"The function is NaN at {where}, where the posterior has mass.")
        if not massive.all():  # Chains keep their empty points, which take a neighbour's value.
            rows = rows[:, np.maximum(np.cumsum(massive) - 1, 0)]
        return rows, found.shape[1:]

    def _beside_nodes(
        self, function: Function, table: Array, vectorized: bool, rows: Array
    ) -> Array:
        """The rows with each NaN evaluated again beside its node, which may sit on 0 / 0."""
        if not len(at := np.flatnonzero(np.isnan(rows).any(0))):
            return rows
        # A mixture of nodes with unequal shares is within the support, and on no line of symmetry.
        shares = np.random.default_rng(0).dirichlet(np.ones(table.shape[1]))
        moved = table[:, at] + NUDGE * ((table @ shares)[:, None] - table[:, at])
        found = self.evaluate(function, moved, vectorized).reshape(len(at), -1).T
        rows[:, at] = np.where(np.isnan(rows[:, at]), found, rows[:, at])
        return rows

    def poles_of(
        self, function: Function, samples: SampleTable, vectorized: bool, rows: Array
    ) -> list[int]:
        """Which of a function's `rows`, its values at the samples, pass through infinity."""

        def entry(i: int, table: Array) -> Array:
            found = self.evaluate(function, table, vectorized)
            return found.reshape(table.shape[1], -1)[:, i].astype(float)

        weights = samples.weighted.weights
        infinite = [self.layout.places[label] for label in self.poles]
        search = PoleSearch(samples.table, weights, self.parameters, infinite)
        with np.errstate(all="ignore"):
            return [
                i
                for i in long_tailed(rows, weights)[:MOST_POLE_SEARCHES].tolist()
                if search.finds(functools.partial(entry, i), rows[i])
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
        names = attrs.evolve(self, layout=Layout(self.layout.shapes | {name: shape}, self.integers))
        return names, attrs.evolve(
            samples, derived=np.concatenate([*(blocks | {name: rows}).values()])
        )
