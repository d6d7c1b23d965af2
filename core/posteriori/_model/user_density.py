"""Calling a user's log density, and checking what it returns."""

import copy
import itertools
import traceback
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from posteriori._base.errors import DOMAIN_ERRORS, TargetError
from posteriori._base.signatures import signature_of
from posteriori._base.types import Array, Function
from posteriori._space.fixed import batched, copies
from posteriori._space.space import Space, describe

VECTORIZED_RULE = (
    "With vectorized=True every argument has a leading batch axis, and each row's result must "
    "depend on that row alone: index with x[:, i] and sum with axis=-1, or leave vectorized off."
)

# How the note on an exception from a user's function begins.
RAISED_BY = "Raised by the"
BLOBS = (
    "If the others are emcee's blobs, return the log density alone, and compute them afterwards "
    "with post.derive(name=function)."
)
PANDAS_HINT = (
    "pandas cannot broadcast against a batch axis, so in a vectorised function convert each "
    "column first, as in table['x'].to_numpy()."
)


def pandas_hint(error: BaseException | None) -> str:
    """A sentence for an error that came from inside pandas, and nothing for any other."""
    frames = traceback.walk_tb(error.__traceback__) if error else ()
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return f" {PANDAS_HINT}" if any(name.startswith("pandas.") for name in modules) else ""


def _has_blobs(result: Any, vectorized: bool) -> bool:
    """Whether it is a tuple, or from a vectorised function a list of them."""
    first = result[0] if vectorized and isinstance(result, list) and result else result
    return isinstance(first, tuple)


class UserFunction:
    """A function of the parameters, called by keyword or with one array, as was declared.

    Attributes
    ----------
    omitted
        Those of the `optional` names that it does not take.
    """

    def __init__(
        self,
        function: Function,
        space: Space,
        vectorized: bool,
        role: str,
        optional: Collection[str] = (),
    ) -> None:
        if not callable(function):
            raise TargetError(f"The {role} must be a function, but got {function!r}.")
        self.function, self.space, self.vectorized, self.role = function, space, vectorized, role
        self.optional, self.omitted = optional, frozenset[str]()
        self._check_signature()

    def _check_signature(self) -> None:
        try:
            signature = signature_of(self.function)
        except ValueError:  # Compiled functions need not publish one.
            return
        if not any(slot.kind is slot.VAR_KEYWORD for slot in signature.parameters.values()):
            self.omitted = frozenset(self.optional).difference(signature.parameters)
        names = [n for n in (*self.space.supports, *self.space.fixed) if n not in self.omitted]
        try:
            if self.space.anonymous:
                signature.bind(None)
            else:
                signature.bind(**dict.fromkeys(names))
        except TypeError as error:
            given = "one array" if self.space.anonymous else f"the keywords {', '.join(names)}"
            raise TargetError(
                f"The {self.role} takes {signature}, but would be called with {given}: {error}. "
                "Name the parameters as the function does, or give one support for one array."
            ) from None

    def call(self, values: Mapping[str, Any]) -> Any:
        """Call once, on natural values by name."""
        if self.space.anonymous:
            return self.function(values["x"])
        if fixed := self.space.fixed:
            count = len(next(iter(values.values()))) if self.vectorized else 0
            values = {**values, **(batched(fixed, count) if self.vectorized else copies(fixed))}
        if self.omitted:
            values = {name: value for name, value in values.items() if name not in self.omitted}
        return self.function(**values)

    def where(self, row: Array) -> str:
        """One row of natural values as text."""
        return describe(self.space.layout.split(row))


class UserDensity(UserFunction):
    """The costly part of a target: rows of natural values to the user's log densities.

    It can run in any process. NaN stands for a point where the function gave NaN or raised a
    domain error.

    Attributes
    ----------
    sound_row
        A row at which the function works. With one, any exception that is due to its point, and
        not to the state of the program, gives NaN too.
    hid_nan
        Whether any call has done invalid arithmetic, such as the root of a negative number, and
        still given numbers. Each run watches a copy of its own.
    """

    # Results of these types need no look.
    plain: type | tuple[()] = float
    hid_nan = False
    sound_row: Array | None = None

    def with_sound_row(self, row: Array | None) -> UserDensity:
        """A copy, since workers keep the function that they were sent."""
        twin = copy.copy(self)
        twin.sound_row = row
        return twin

    def __call__(self, rows: Array) -> Array:
        found, hid_nan = self.watched(rows)
        if hid_nan:
            self.hid_nan = True
        if (infinite := found == np.inf).any():
            found[infinite] = self._overflowed(rows[infinite])
        return found

    def watched(self, rows: Array) -> tuple[Array, bool]:
        """The log densities, and whether a NaN was made on the way and then lost."""
        results: list[float] = []
        invalid_at: set[int] = set()
        with np.errstate(
            all="ignore", invalid="call", call=lambda *_: invalid_at.add(len(results))
        ):
            found = self._together(rows) if self.vectorized else self._one_by_one(rows, results)
        if not invalid_at:
            return found, False
        if self.vectorized:
            return found, bool(np.isfinite(found).any() and not np.isnan(found).any())
        return found, bool(np.isfinite(found[[*invalid_at]]).any())

    def _overflowed(self, rows: Array) -> float:
        """NaN for +inf at values so extreme that it can only be overflow; otherwise an error."""
        size = np.abs(rows)
        ordinary = ((size < 1e100) & ((size > 1e-100) | (size == 0))).all(1)
        if not ordinary.any():
            return np.nan
        raise TargetError(
            f"The {self.role} is +inf at {self.where(rows[ordinary.argmax()])}. "
            "If that point is impossible, return -inf; if the density has a pole there, "
            "make it a bound of the support."
        )

    def failure(self, row: Array) -> Exception | None:
        """The exception that the function raises at one row, if it raises one."""
        try:
            with np.errstate(all="ignore"):
                values = self.space.layout.split(row[None])
                self.call(values if self.vectorized else {k: v[0] for k, v in values.items()})
        except Exception as error:
            return error
        return None

    def _is_due_to(self, row: Array, error: Exception) -> bool:
        """Whether the row fails in the same way again, while the sound row still works."""
        return (
            self.sound_row is not None
            and not isinstance(error, MemoryError)
            and type(self.failure(row)) is type(error)
            and self.failure(self.sound_row) is None
        )

    def _one_by_one(self, rows: Array, found: list[float]) -> Array:
        values = self.space.layout.split(rows)
        # This loop can cost as much as a cheap density, so its plumbing is left to C.
        keywords = map(
            dict, map(zip, itertools.repeat([*values]), zip(*values.values(), strict=True))
        )
        direct = not (self.space.anonymous or self.space.fixed or self.omitted)
        function, plain = self.function, self.plain
        for named in keywords:
            try:
                result = function(**named) if direct else self.call(named)
            except DOMAIN_ERRORS:
                result = np.nan
            except Exception as error:
                if not self._is_due_to(rows[len(found)], error):
                    error.add_note(f"{RAISED_BY} {self.role} at {self.where(rows[len(found)])}")
                    raise
                result = np.nan
            if not isinstance(result, plain):
                result = self._numbers(result, rows[len(found)][None])[0]
            found.append(result)
        return np.array(found, dtype=float)

    def _together(self, rows: Array) -> Array:
        try:
            result = self.call(self.space.layout.split(rows))
        except DOMAIN_ERRORS as error:
            if len(rows) == 1:
                return np.array([np.nan])
            if not np.isnan(found := self._in_halves(rows)).any():
                raise TargetError(
                    f"The {self.role} fails on {len(rows)} points together, but on neither half "
                    f"of them: {error}.{pandas_hint(error)} {VECTORIZED_RULE}"
                ) from error
            return found
        except Exception as error:
            if len(rows) == 1 and self._is_due_to(rows[0], error):
                return np.array([np.nan])
            divisible = len(rows) > 1 and self.sound_row is not None
            if divisible and np.isnan(found := self._in_halves(rows)).any():
                return found
            error.add_note(
                f"{RAISED_BY} {self.role}, called with vectorized=True on {len(rows)} points: "
                + describe(self.space.layout.split(rows))
                + pandas_hint(error)
            )
            raise
        return self._numbers(result, rows)

    def _in_halves(self, rows: Array) -> Array:
        """One bad point must not take its whole batch with it."""
        return np.concatenate([self._together(half) for half in np.array_split(rows, 2)])

    def _numbers(self, result: Any, rows: Array) -> Array:
        """One float for each row, out of whatever wrapper they came in."""
        if isinstance(result, np.ma.MaskedArray):
            result = np.ma.filled(result.astype(float), np.nan)
        try:
            array = np.asarray(result)
            if array.dtype.kind == "O" and any(item is None for item in array.flat):
                result = None
            elif array.size == len(rows) and array.dtype.kind in "fiuO":
                return array.astype(float).ravel()
        except TypeError, ValueError:
            array = np.array(None)
        if result is None:
            slip = "None. Is a `return` missing?"
        elif _has_blobs(result, self.vectorized):
            slip = f"a tuple of several values, not one real number. {BLOBS}"
        elif array.dtype.kind == "c":
            slip = "a complex number. Is a root or a log taken of something negative?"
        elif array.dtype.kind not in "fiu":
            slip = f"{result!r:.80}, where one real number is needed."
        elif self.vectorized:
            slip = f"shape {array.shape} for {len(rows)} points. {VECTORIZED_RULE}"
        else:
            slip = f"{array.size} numbers, not one. Did you forget to sum over the observations?"
        raise TargetError(f"At {self.where(rows[0])} the {self.role} returned {slip}")
