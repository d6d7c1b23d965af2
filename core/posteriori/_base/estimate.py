"""A computed value with its numerical error."""

import math
from typing import Any

import attrs
import numpy as np

from posteriori._base.types import Array


def _number_or_array(value: Any) -> Any:
    array = np.array(value, dtype=float)
    return float(array) if array.ndim == 0 else array


def rounded(value: float, error: float) -> tuple[str, str]:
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


@attrs.frozen(eq=False, repr=False)
class Estimate:
    """A computed quantity and its numerical error, both shaped like the quantity.

    `value ± 2 * error` holds the exact answer 95 times in 100. The error describes the
    computation, and is not the posterior's own spread.
    """

    value: Any = attrs.field(converter=_number_or_array)
    error: Any = attrs.field(converter=_number_or_array)

    def __float__(self) -> float:
        return float(self.value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype=dtype, copy=True)

    def __getitem__(self, index: Any) -> Estimate:
        return Estimate(self.value[index], self.error[index])

    def __repr__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        pairs = zip(np.ravel(self.value), np.ravel(self.error), strict=True)
        parts = ((format(v, spec), format(e, spec)) if spec else rounded(v, e) for v, e in pairs)
        texts = np.array([" ± ".join(part) for part in parts])
        shaped = texts.reshape(np.shape(self.value))
        return np.array2string(shaped, separator=", ", formatter={"all": str})
