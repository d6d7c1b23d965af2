"""Calling a user's function of named columns, and collecting what it returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.signatures import signature_of
from posteriori._base.types import Array, Function, Values
from posteriori._evaluation.journal import spans
from posteriori._model.user_density import VECTORIZED_RULE
from posteriori._space.fixed import as_floats, batched, copies
from posteriori._space.space import describe

CHUNK = 4096

type Outcomes = Array | dict[Any, Array]


def by_keyword(function: Function, wanted: Mapping[str, str]) -> Function:
    """The function with its positional-only arguments, such as a ufunc's, taken by keyword."""
    slots = signature_of(function).parameters.values()
    leading = [s.name for s in slots if s.kind is s.POSITIONAL_ONLY and s.name in wanted]
    if not leading:
        return function
    return lambda **values: function(*[values.pop(name) for name in leading], **values)


def one_by_one(function: Function, columns: Values, fixed: Any, given: Any, n: int) -> Outcomes:
    """The function at each of `n` points, with the fixed values and those that are `given`."""
    found: list[Any] = []
    given = copies(fixed) | given
    try:
        for _, *point in zip(range(n), *columns.values(), strict=True):
            result = function(**dict(zip(columns, point, strict=True)), **given)
            # The function may write its next result into the same array.
            found.append(_copied(result) if isinstance(result, np.ndarray | dict) else result)
    except Exception as error:
        error.add_note(f"Raised at {describe({k: v[len(found)] for k, v in columns.items()})}")
        raise
    return _joined(np.array, found)


def together(function: Function, columns: Values, fixed: Any, given: Any, n: int) -> Outcomes:
    """The same for a vectorised function."""
    parts = []
    for chunk in spans(n, CHUNK):
        size = len(range(n)[chunk])
        batch = {key: column[chunk] for key, column in columns.items()}
        parts.append(found := _copied(function(**batch | batched(fixed, size) | given)))
        for array in found.values() if isinstance(found, dict) else [found]:
            if array.shape[:1] != (size,):
                raise TargetError(
                    f"The function returned shape {array.shape} for {size} points. "
                    + VECTORIZED_RULE
                )
    return _joined(np.concatenate, parts)


def _joined(join: Function, results: list[Any]) -> Outcomes:
    first = results[0]
    try:
        if not isinstance(first, dict):
            return np.asarray(join(results))
        if all(isinstance(result, dict) and result.keys() == first.keys() for result in results):
            return {key: join([result[key] for result in results]) for key in first}
    except ValueError:
        pass
    raise TargetError(
        "The function must return one number, or an array of the same shape at every point, or a "
        f"dict of such with the same keys, but first gave {first!r:.80}."
    )


def _copied(result: Any) -> Any:
    """A copy in bare arrays. What lies under a mask is no result, so it becomes NaN."""
    if isinstance(result, dict):
        return {key: _copied(value) for key, value in result.items()}
    return as_floats(result) if np.ma.is_masked(result) else np.array(result)
