"""Named parameters, and the map between their natural values and free points."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posteriori._base.errors import TargetError
from posteriori._base.types import Array, Values
from posteriori._space.fixed import checked
from posteriori._space.supports import Integer, Support

# A few thousand points of this many coordinates fill gigabytes.
MAX_DIM = 100_000
# The most points, and numbers, that are mapped at once, so that the work stays in cache.
CACHED_POINTS, CACHED_NUMBERS = 2**14, 2**20
_SUPPORT_MEMBERS = ("shape", "dim", "constrain", "unconstrain", "log_jacobian")


def is_support(candidate: object) -> bool:
    """As `isinstance(candidate, Support)`, at a twentieth of the cost."""
    return all(hasattr(candidate, member) for member in _SUPPORT_MEMBERS)


def entry_labels(name: str, shape: tuple[int, ...]) -> list[str]:
    """`beta[0]`, `beta[1]` and so on, or the bare name for a scalar."""
    return [f"{name}[{','.join(map(str, i))}]" if i else name for i in np.ndindex(shape)]


class Layout:
    """Where each named array lies in a flat row of numbers, and which of them are `integers`."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], integers: Iterable[str] = ()) -> None:
        self.shapes, self.integers = dict(shapes), frozenset(integers)
        self.columns: dict[str, slice] = {}
        self.size = 0
        for name, shape in self.shapes.items():
            self.columns[name] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)

    @functools.cached_property
    def labels(self) -> list[str]:
        """One label for each column."""
        return [label for item in self.shapes.items() for label in entry_labels(*item)]

    @functools.cached_property
    def places(self) -> dict[str, int]:
        """Each label's column."""
        return {label: at for at, label in reversed([*enumerate(self.labels)])}

    def split(self, rows: Array) -> Values:
        """Rows `(..., size)` as fresh, contiguous arrays by name."""
        return {name: self.part(name, rows) for name in self.shapes}

    def part(self, name: str, rows: Array) -> Array:
        """One name's fresh array, `(..., *shape)`."""
        found = np.array(rows[..., self.columns[name]], order="C")
        found = found.reshape(rows.shape[:-1] + self.shapes[name])
        return found.round().astype(np.int64) if name in self.integers else found


class Space:
    """The parameters of a target.

    Parameters
    ----------
    params
        Supports by name, where a number or an array fixes a parameter; or one support, named `x`.

    Attributes
    ----------
    supports, fixed
        The free parameters' supports, and the values of the others, by name.
    dim
        The number of free coordinates.
    columns
        Each parameter's slice of a free point.
    linear, boxed, circular
        Which free coordinates are in a parameter's own units, which are logits, and which of those
        are of angles.
    layout
        The natural values as one flat row: its `size`, `labels`, `columns`, `integers` and `split`.
    """

    def __init__(self, params: Mapping[str, Support | ArrayLike] | Support) -> None:
        self.anonymous = not isinstance(params, Mapping)
        self.supports: dict[str, Support] = {}
        self.fixed: dict[str, Any] = {}
        named: Mapping[str, Any] = params if isinstance(params, Mapping) else {"x": params}
        self.declared = list(named)
        for name, given in named.items():
            if not isinstance(name, str):
                raise TargetError(f"Parameter names are strings, but got {name!r}.")
            if is_support(given):
                self.supports[name] = given
            else:
                self.fixed[name] = checked(name, given)
        integers = [name for name, s in self.supports.items() if isinstance(s, Integer)]
        self.layout = Layout({name: tuple(s.shape) for name, s in self.supports.items()}, integers)
        free = Layout({name: (s.dim,) for name, s in self.supports.items()})
        self.columns, self.dim = free.columns, free.size
        if not self.dim:
            raise TargetError(
                "There is no free parameter. Give supports by name, as in "
                "{'mu': po.real(), 'sigma': po.positive()}, or one, as in po.real(shape=3)."
            )
        if self.dim > MAX_DIM:
            raise TargetError(
                f"The model has {self.dim:,} free coordinates, and the limit is {MAX_DIM:,}. "
                "Sum or integrate some of them out, or use variational inference."
            )

        self.linear, self.boxed, self.circular = np.zeros((3, self.dim), dtype=bool)
        for name, support in self.supports.items():
            self.linear[self.columns[name]] = getattr(support, "linear", False)
            self.boxed[self.columns[name]] = getattr(support, "boxed", False)
            self.circular[self.columns[name]] = getattr(support, "circular", False)

    def __repr__(self) -> str:
        return f"Space({self.supports | self.fixed})"

    @functools.cached_property
    def labels(self) -> list[str]:
        """For each free coordinate, the label of the natural entry that it chiefly moves."""
        labels = []
        for name, support in self.supports.items():
            shape = tuple(support.shape)
            aligned = len(shape) < 2 or math.prod(shape) == support.dim
            labels += entry_labels(name, shape)[: support.dim] if aligned else [name] * support.dim
        return labels

    def natural(self, points: Array) -> Array:
        """Free points `(n, dim)` as flat rows of natural values, `(n, layout.size)`."""
        rows = np.empty((len(points), self.layout.size), order="F")
        size = min(CACHED_POINTS, CACHED_NUMBERS // self.dim)
        for start in range(0, len(points), size):
            block = slice(start, start + size)
            for name, support in self.supports.items():
                values = support.constrain(points[block, self.columns[name]])
                rows[block, self.layout.columns[name]] = values.reshape(len(values), -1)
        return rows

    def constrain(self, points: ArrayLike) -> Values:
        """Free points `(..., dim)` as natural values by name, each `(..., *shape)`."""
        points = np.asarray(points, dtype=float)
        rows = self.natural(points.reshape(-1, self.dim))
        return self.layout.split(rows.reshape(*points.shape[:-1], self.layout.size))

    def unconstrain(self, values: Mapping[str, ArrayLike] | ArrayLike) -> Array:
        """Natural values, by name or as flat rows, as free points `(..., dim)`.

        A value outside its support gives a point that is not finite.
        """
        named = values if isinstance(values, Mapping) else self._named(values)
        if missing := [name for name in self.supports if name not in named]:
            raise TargetError(f"No value was given for {', '.join(missing)}.")
        parts = []
        for name, support in self.supports.items():
            value, shape = np.asarray(named[name], dtype=float), tuple(support.shape)
            batch = value.shape[: max(0, value.ndim - len(shape))]
            if value.shape != batch + shape:
                raise TargetError(f"{name} has shape {shape}, but its value has {value.shape}.")
            parts.append(
                support.unconstrain(value.reshape(-1, *shape)).reshape(*batch, support.dim)
            )
        if len({part.shape[:-1] for part in parts}) > 1:
            shapes = {name: np.shape(named[name]) for name in self.supports}
            raise TargetError(f"Values of shapes {shapes} do not fit {self.layout.shapes}.")
        return np.concatenate(parts, axis=-1)

    def _named(self, rows: ArrayLike) -> Values:
        rows, size = np.atleast_1d(np.asarray(rows, dtype=float)), self.layout.size
        if rows.shape[-1] == size:
            return self.layout.split(rows)
        if len(self.supports) == 1:
            return dict.fromkeys(self.supports, rows)
        raise TargetError(f"Expected values for {self.layout.labels}, but got shape {rows.shape}.")

    def log_jacobian(self, points: ArrayLike) -> Array:
        """What turns a log density of natural values into one of free points `(..., dim)`."""
        points = np.asarray(points, dtype=float)
        flat = points.reshape(-1, self.dim)
        total = np.zeros(len(flat))
        for name, support in self.supports.items():
            total += support.log_jacobian(flat[:, self.columns[name]])
        return total.reshape(points.shape[:-1])

    def start_point(self, start: Mapping[str, ArrayLike] | ArrayLike) -> Array:
        """A user's start as one free point. A parameter left out starts at its free origin."""
        if isinstance(start, Mapping):
            if unknown := [name for name in start if name not in self.supports | self.fixed]:
                raise TargetError(f"start names {unknown}, but the model has {[*self.supports]}.")
            given = self.constrain(np.zeros(self.dim))
            for name in given.keys() & start.keys():
                value = np.asarray(start[name], dtype=float)
                given[name] = np.full(given[name].shape, value) if value.ndim == 0 else value
        else:
            given = self._named(start)
        point = self.unconstrain(given)
        if point.ndim != 1:
            raise TargetError(f"start must be one point, with shapes {self.layout.shapes}.")
        for name, support in self.supports.items():
            if not np.isfinite(point[self.columns[name]]).all():
                raise TargetError(
                    f"The start {name}={given[name]} is not strictly inside its support, {support}."
                )
        return point

    def describe(self, point: Array) -> str:
        """One free point as `name=value` text."""
        return describe(self.constrain(point))


def describe(values: Mapping[str, Any]) -> str:
    """Named values as `name=value` text."""
    return ", ".join(
        f"{name}={np.array2string(np.asarray(value), separator=', ', threshold=50)}"
        if np.ndim(value)
        else f"{name}={float(value):.9g}"
        for name, value in values.items()
    )
