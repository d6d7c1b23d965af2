"""A computed value with its numerical error."""

import math
import numbers
import re
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from posteriori._base.types import Array

# An Estimate vouches for this many errors on each side of its value.
REACH = 2
_SPEC = re.compile(r"(.?[<>^])?([-+ ])?([1-9]\d*)?([,_]?(?:\.\d+)?[eEfFgGn%]?)")


def _number_or_array(value: Any) -> Any:
    array = np.array(value, dtype=float)
    return float(array) if array.ndim == 0 else array


def _rounded(value: float, error: float) -> tuple[str, str]:
    """A value and its error as text, both cut at the error's second digit."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return f"{value:.6g}", f"{error:.2g}"
    last = math.floor(math.log10(error)) - 1
    if abs(value) < 1e12 and (-8 <= last <= 3 or (last < -8 and abs(value) >= 1e-4)):
        decimals = min(max(0, -last), 15)
        shown = f"{round(error, -last):.{decimals}f}" if last >= -8 else f"{error:.1e}"
        return f"{round(value, -last) + 0.0:.{decimals}f}", shown
    first = math.floor(math.log10(max(abs(value), error)))
    return f"{value:.{min(first - last, 15)}e}", f"{error:.1e}"


def _formatted(value: float, error: float, spec: str) -> str:
    """The sign in `spec` is for the value, its digits for both numbers, its width for the pair."""
    if not (parts := _SPEC.fullmatch(spec)):
        raise ValueError(f"Invalid format specifier {spec!r} for an Estimate.")
    align, sign, width, digits = parts.groups("")
    if digits:
        text = f"{value:{sign}{digits}} ± {error:{digits}}"
    else:
        text = " ± ".join(_rounded(value, error))
        text = text if text.startswith("-") else sign.strip("-") + text
    return format(text, (align or ">") + width)


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[[Estimate, Any], Estimate]:
    def operate(self: Estimate, other: Any) -> Any:
        if _is_foreign_array(other):
            return ufunc(*((other, self.value) if reflected else (self.value, other)))
        return _calculated(ufunc, *((other, self) if reflected else (self, other)))

    return operate


def _comparison(ufunc: np.ufunc) -> Callable[[Estimate, Any], Any]:
    def compare(self: Estimate, other: Any) -> Any:
        if _is_foreign_array(other):
            return ufunc(self.value, other)
        if (operand := _as_estimate(other)) is None:
            return NotImplemented
        found = ufunc(self.value, operand.value)
        return found if found.ndim else bool(found)

    return compare


@attrs.frozen(eq=False, repr=False)
class Estimate:
    """A computed quantity and its numerical error, both shaped like the quantity.

    `value ± 2 * error` holds the exact answer 95 times in 100. The error describes the
    computation, and is not the posterior's own spread.

    Arithmetic gives an Estimate whose interval holds every result of the operands' intervals, so
    errors add however they are correlated. Comparisons, `round`, `float` and NumPy's other
    functions see the value alone. An Estimate is always true, even of zero.
    """

    value: Any = attrs.field(converter=_number_or_array)
    error: Any = attrs.field(converter=_number_or_array)

    # pandas then leaves operators to us. Its own would put a whole Estimate in every cell.
    __pandas_priority__ = math.inf

    __add__, __radd__ = _operator(np.add), _operator(np.add, reflected=True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, reflected=True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, reflected=True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, reflected=True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, reflected=True)
    __rmod__ = _operator(np.remainder, reflected=True)
    __rfloordiv__ = _operator(np.floor_divide, reflected=True)
    __lt__, __le__ = _comparison(np.less), _comparison(np.less_equal)
    __gt__, __ge__ = _comparison(np.greater), _comparison(np.greater_equal)

    def __eq__(self, other: object) -> Any:
        return _comparison(np.equal)(self, other)

    def __ne__(self, other: object) -> Any:
        return _comparison(np.not_equal)(self, other)

    def __hash__(self) -> int:
        return id(self) if np.ndim(self.value) else hash(self.value)

    def __pos__(self) -> Estimate:
        return self

    def __neg__(self) -> Estimate:
        return self._bequeath(Estimate(-self.value, self.error))

    def __abs__(self) -> Estimate:
        return self._bequeath(Estimate(abs(self.value), self.error))

    def __round__(self, ndigits: int | None = None) -> Any:
        if np.ndim(self.value):
            return np.round(self.value, ndigits or 0)
        return round(self.value, ndigits)

    def __float__(self) -> float:
        return float(self.value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype=dtype, copy=True)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, Estimate) for out in options.get("out", ())):
            return NotImplemented
        # This is how `array - estimate` arrives. `array -= estimate` has options, and no room for
        # an error.
        if ufunc in _ERRORS and method == "__call__" and not options:
            found = _calculated(ufunc, *inputs)
            if found is not NotImplemented:
                return found
        values = (np.asarray(item) if isinstance(item, Estimate) else item for item in inputs)
        return getattr(ufunc, method)(*values, **options)

    def __getitem__(self, index: Any) -> Estimate:
        return Estimate(self.value[index], self.error[index])

    def __repr__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        pairs = zip(np.ravel(self.value), np.ravel(self.error), strict=True)
        texts = np.array([_formatted(value, error, spec) for value, error in pairs])
        shaped = texts.reshape(np.shape(self.value))
        return np.array2string(shaped, separator=", ", formatter={"all": str})

    def _bequeath(self, result: Estimate) -> Estimate:
        """A result that was calculated from this Estimate, with whatever else it must carry."""
        return result


def _as_estimate(operand: Any) -> Estimate | None:
    """Real numbers as an exact Estimate. Other types are left to their own operators."""
    if isinstance(operand, Estimate):
        return operand
    if isinstance(operand, numbers.Real):
        return Estimate(operand, 0.0)
    # Not a list, which may hide Estimates, nor a subclass, whose mask or units would be lost.
    if type(operand) in (np.ndarray, np.bool_) and operand.dtype.kind in "biuf":
        return Estimate(operand, 0.0)
    return None


def _is_foreign_array(operand: Any) -> bool:
    """Whether it is an array of another library's kind, which has no room for an error."""
    takes_ufuncs = getattr(type(operand), "__array_ufunc__", None) is not None
    return takes_ufuncs and _as_estimate(operand) is None


def _calculated(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    a, b = _as_estimate(left), _as_estimate(right)
    if a is None or b is None or ufunc not in _ERRORS:
        return NotImplemented
    with np.errstate(all="ignore"):
        value = ufunc(a.value, b.value)
        error = _ERRORS[ufunc](a, b)
        # Adding a large offset rounds away digits that the error may have vouched for.
        error = np.where(error > 0, np.maximum(error, np.spacing(np.abs(value))), error)
    result = Estimate(value, np.where(np.isnan(error) | ~np.isfinite(value), np.inf, error))
    return b._bequeath(a._bequeath(result))


def _error_of_sum(a: Estimate, b: Estimate) -> Any:
    return a.error + b.error


def _error_of_product(a: Estimate, b: Estimate) -> Any:
    return abs(a.value) * b.error + abs(b.value) * a.error + REACH * a.error * b.error


def _error_of_quotient(a: Estimate, b: Estimate) -> Any:
    least = np.abs(b.value) - REACH * b.error
    error = (a.error + np.abs(np.divide(a.value, b.value)) * b.error) / least
    return np.where(least > 0, error, np.inf)


def _error_of_power(a: Estimate, b: Estimate) -> Any:
    value = np.power(a.value, b.value)
    low, high = a.value - REACH * a.error, a.value + REACH * a.error
    # Only a whole power is defined below zero, so the exact base of any other is not there.
    whole = (b.error == 0) & (b.value == np.round(b.value))
    low = np.where(whole | (a.value < 0), low, np.maximum(low, 0))
    # The extremes lie at the ends of the intervals, or at a base of zero.
    changes = [
        np.abs(np.power(base, b.value + side * REACH * b.error) - value)
        for base in (low, high, np.clip(0, low, high))
        for side in (-1, 1)
    ]
    # An error below the spacing of floats moves no end, but a high power still magnifies it.
    slope = np.where(a.value == 0, 0, np.abs(b.value * value * np.divide(a.error, a.value)))
    unmoved = (low == high) & (a.error > 0)
    return np.max(changes, axis=0) / REACH + np.where(unmoved, slope, 0)


_ERRORS: dict[np.ufunc, Callable[[Estimate, Estimate], Any]] = {
    np.add: _error_of_sum,
    np.subtract: _error_of_sum,
    np.multiply: _error_of_product,
    np.divide: _error_of_quotient,
    np.power: _error_of_power,
}
