"""The data that a figure is given, and what a user's function makes of some draws."""

from typing import Any

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._estimation.quantities import Names
from posteriori._space.space import describe


def as_data(name: str, given: Any) -> Array:
    """Real numbers, at least one of them known. NaN stands for those that are missing or masked."""
    try:
        array = np.ma.asarray(given)
        # NumPy would turn dates and numerals into floats, and drop an imaginary part.
        data = np.ma.filled(array.astype(float), np.nan) if array.dtype.kind in "biufO" else None
    except TypeError, ValueError:
        data = None
    if data is None or np.isnan(data).all():
        raise TargetError(f"{name} must be an array of real numbers, but got {given!r:.80}.")
    if np.isinf(data).any():
        raise TargetError(f"{name} has an infinite value, which cannot be drawn.")
    return np.asarray(data)


def check_real(what: str, found: Array) -> None:
    if found.dtype.kind not in "biuf":
        raise TargetError(f"{what} must return real numbers, but gave {found[0]!r:.80}.")


def check_defined(what: str, found: Array, names: Names, draws: Array) -> None:
    """Refuse outcomes, a row for each of the draws, that hold NaN."""
    if (undefined := np.isnan(found).any(1)).any():
        where = describe(names.fitted.split(draws[:, undefined.argmax()]))
        raise TargetError(f"{what} gave NaN at {where}, where the posterior has mass.")
