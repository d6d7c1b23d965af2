"""Checks on the arguments that users give."""

import difflib
import math
import numbers
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from posteriori._base.errors import TargetError
from posteriori._base.types import Array

# What 10,000 independent draws give.
DEFAULT_TOL = 0.01
# 8 GB.
MOST_DRAWN_NUMBERS = 10**9


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, if one is near."""
    near = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def count(name: str, value: float) -> int:
    """A whole number of at least 1, or a TargetError that names the argument."""
    whole = isinstance(value, numbers.Real) and 1 <= value < math.inf and value == int(value)
    if not whole or isinstance(value, bool):
        raise TargetError(f"{name} must be a whole number of at least 1, but got {value!r}.")
    return int(value)


def as_shares(what: str, given: ArrayLike) -> Array:
    """Levels or masses as an array, which must lie strictly between 0 and 1."""
    shares = np.asarray(given)
    if shares.dtype.kind not in "iuf" or not ((shares > 0) & (shares < 1)).all():
        raise TargetError(f"{what} lies strictly between 0 and 1, as 0.95 does, but got {given!r}.")
    return shares.astype(float)


def as_mass(given: float) -> float:
    """One mass, strictly between 0 and 1."""
    if np.ndim(given):
        raise TargetError(f"Give one mass, such as 0.95, not {given!r}.")
    return float(as_shares("The mass", given))


def as_count(n: float, entries: int) -> int:
    """A number of draws, which may be written as 1e4, of so many entries each."""
    if (n := count("n", n)) * entries > MOST_DRAWN_NUMBERS:
        raise TargetError(
            f"{n:,} draws hold {n * entries:,} numbers, and the limit is {MOST_DRAWN_NUMBERS:,}. "
            "Ask for fewer at a time."
        )
    return n


def check_positive(name: str, value: object) -> None:
    """Refuse anything but a finite number above 0."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise TargetError(f"{name} must be a number above 0, but got {value!r}.")
