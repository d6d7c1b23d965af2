"""The quantities that a model itself derives, as a Posterior's derived quantities."""

import functools
import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._estimation.expectations import with_derived
from posteriori._estimation.quantities import left_out_notes
from posteriori._estimation.sample_table import InterpolatedSample, SampleTable
from posteriori._estimation.solution import Solution
from posteriori._model.limits import MOST_DENSE_DIM
from posteriori._model.protocols import Target

type OfRows = Callable[[Array], Array]

# More entries than this would flood the summary, and more numbers, at all points, slow the fit.
MOST_ENTRIES, MOST_NUMBERS = 128, 2**23
# So many entries for each parameter are kept, since a hierarchy derives its own effects.
ENTRIES_PER_PARAMETER = 2
# But the draws of the widest models already take gigabytes, and these are copied thrice.
MOST_WIDE_NUMBERS = 2**24


def with_deterministics(solution: Solution, target: Target) -> Solution:
    """The solution, knowing as many of the target's `deterministics` as fit, the smallest first.

    Its `details` name the others: `too_large` with their shapes, and `undefined` with the reasons.
    """
    functions: dict[str, OfRows] = dict(getattr(target, "deterministics", {}))
    if not functions:
        return solution
    shapes, undefined = {}, {}
    # A finished fit is worth more than any quantity, whatever the library raises for that.
    for name, function in functions.items():
        try:
            shapes[name] = _shape_of(function, solution)
        except Exception as error:
            undefined[name] = _reason(error)
    too_large = _too_large(shapes, solution)
    fitted, kept = solution, []
    if solution.interpolation:
        solution = attrs.evolve(
            solution, interpolation=InterpolatedSample(None, solution.interpolated)
        )
    for name in (name for name in shapes if name not in too_large):
        try:
            by_name = functools.partial(_by_name, functions[name], [*fitted.names.fitted.shapes])
            solution = with_derived(solution, name, by_name, vectorized=True)
            kept.append(functions[name])
        except Exception as error:
            undefined[name] = _reason(error)
    if kept and fitted.interpolation:
        # A NaN at one fresh point must not cost the user the draws of everything else.
        step = functools.partial(_tabulated, kept)
        fresh = fitted.interpolation.mapped(step, solution.interpolated)
        solution = attrs.evolve(solution, interpolation=fresh)
    left_out = {"too_large": too_large, "undefined": undefined}
    details = {**fitted.details, **{key: found for key, found in left_out.items() if found}}
    solution = solution if kept else fitted
    names = attrs.evolve(solution.names, left_out=left_out_notes(details))
    return attrs.evolve(solution, details=details, names=names)


def _shape_of(function: OfRows, solution: Solution) -> tuple[int, ...]:
    declared: tuple[int, ...] | None = getattr(function, "shape", None)
    if declared is not None:
        return declared
    with np.errstate(all="ignore"):
        return np.shape(function(solution.weighted.table[:, :1].T))[1:]


def _too_large(
    shapes: dict[str, tuple[int, ...]], solution: Solution
) -> dict[str, tuple[int, ...]]:
    room = max(
        min(MOST_ENTRIES, MOST_NUMBERS // len(solution.points)),
        ENTRIES_PER_PARAMETER * solution.names.parameters,
    )
    if solution.names.parameters > MOST_DENSE_DIM:
        room = min(room, MOST_WIDE_NUMBERS // len(solution.points))
    found = {}
    for name in sorted(shapes, key=lambda name: math.prod(shapes[name])):
        if (room := room - math.prod(shapes[name])) < 0:
            found[name] = shapes[name]
    return found


def _by_name(function: OfRows, names: list[str], /, **values: Any) -> Array:
    columns = [values[name].reshape(len(values[name]), -1) for name in names]
    return function(np.hstack(columns, dtype=float))


def _tabulated(functions: list[OfRows], samples: SampleTable) -> SampleTable:
    rows = samples.weighted.table.T
    with np.errstate(all="ignore"):
        blocks = [np.reshape(function(rows), (len(rows), -1)).T for function in functions]
    return attrs.evolve(samples, derived=np.ascontiguousarray(np.vstack(blocks, dtype=float)))


def _reason(error: Exception) -> str:
    """Without the graph that a library prints below its message."""
    first_line = str(error).partition("\n")[0]
    return first_line if isinstance(error, TargetError) else f"{type(error).__name__}: {first_line}"
