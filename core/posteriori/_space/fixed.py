"""Fixed parameters: numbers, or data in whatever container the user keeps them."""

import copy
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array


def is_plain(value: Any) -> bool:
    """Whether it is a number or a bare NumPy array, with no mask, unit or index to lose."""
    return type(value) is np.ndarray or isinstance(value, np.generic | numbers.Number)


def is_fixed(given: Any) -> bool:
    """Whether it is a value, as opposed to a support, a prior or an array of priors."""
    if is_plain(given):
        return not (isinstance(given, np.ndarray) and given.dtype == object)
    return hasattr(type(given), "__array__")


def checked(name: str, given: Any) -> Any:
    """A copy of a fixed value, of the same class."""
    # A tuple is refused because (0, 1) is far more often meant as bounds than as a constant.
    usable = is_fixed(given)
    if usable and is_plain(given):
        usable = np.asarray(given).dtype.kind in "biuf" and not np.isnan(given).any()
    if not usable:
        raise TargetError(
            f"{name} needs a support, such as po.real() or po.interval(0, 1), or a number or NumPy "
            f"array that fixes it, but got {given!r}. Priors go to po.from_likelihood."
        )
    return copy.copy(given)


def copies(fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Fixed values that a function may edit."""
    return {name: copy.copy(value) for name, value in fixed.items()}


def batched(fixed: Mapping[str, Any], n: int) -> dict[str, Any]:
    """Fixed values with the leading batch axis that a vectorised function expects.

    What NumPy's functions would turn into a bare array, such as a pandas frame, gets no axis.
    """
    return {
        name: np.repeat(np.expand_dims(value, 0), n, axis=0)
        if is_plain(value) or hasattr(type(value), "__array_function__")
        else copy.copy(value)
        for name, value in fixed.items()
    }


def as_floats(value: Any) -> Array:
    """The bare numbers, with NaN for those that are masked."""
    return np.where(np.ma.getmask(value), np.nan, np.asarray(value, dtype=float))
