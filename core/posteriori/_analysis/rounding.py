"""How many digits of a posterior summary mean something.

A place is the power of ten of the last digit that is shown: -2 for 3.14.
"""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Context, Decimal
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posteriori._estimation.moments import ROUNDING

UNKNOWN = "?"
MOMENTS = ("mean", "sd")
# A spread is shown to so many digits, and the values that it describes to the same place.
SPREAD_DIGITS = 2
# A digit is shown only while the numerical error is at most so many of its units. Any fewer, and
# the rounding itself could move a value by more than two errors.
SUPPORTED_UNITS = 3
# Quantiles so many times closer together than the sd show that a long tail has inflated it.
INFLATED = 5
# Far beyond this, floats are whole for want of digits, and not because they count something.
LARGEST_COUNT = 1e12
# Plain notation gives way when it would need more zeros than this only to place the point.
MOST_ZEROS = 3
# Enough digits for any float at any place, whatever the user has set for their own decimals.
EXACT = Context(prec=800)


class Number(NamedTuple):
    """A value, and the numerical error that limits its digits."""

    value: float
    error: float = 0.0

    @property
    def known(self) -> bool:
        return math.isfinite(self.value) and math.isfinite(self.error)

    @property
    def error_text(self) -> str:
        return Number(self.error).text(self.error) if self.known else UNKNOWN

    @property
    def finest_place(self) -> int:
        """The last place that the error supports, and that a float holds."""
        held = _first_place(self.value) - sys.float_info.dig + 1
        if self.error > 0:
            supported = math.ceil(math.log10(self.error) - math.log10(SUPPORTED_UNITS))
            return max(held, supported) if self.value else supported
        return held if self.value else sys.float_info.min_10_exp

    def rounded(self, spread: float, whole: bool = False) -> Decimal:
        """The value to the digits that a spread warrants. Without a spread, to all that hold."""
        place = self.finest_place
        if whole:
            place = max(place, 0)
        elif 0 < spread < math.inf:
            place = max(place, _last_place(spread))
        digits = Decimal.from_float(self.value).quantize(Decimal(f"1e{place}"), context=EXACT)
        if not whole and not 0 < spread < math.inf:
            digits = digits.normalize(EXACT)
        return digits if digits else digits.copy_abs()

    def shows(self, spread: float, whole: bool = False) -> bool:
        """Whether it has digits to show. A bare 0 that a vast error left would pass for a value."""
        if not self.known or whole or not 0 < spread < self.error:
            return self.known
        digits = self.rounded(spread)
        return bool(digits) or (digits.adjusted() < 0 and not needs_exponent(digits))

    def text(self, spread: float, whole: bool = False) -> str:
        """`rounded` in the notation that suits its size, or a mark if it is not known."""
        if not self.shows(spread, whole):
            return f"{self.value:g}" if math.isinf(self.value) else UNKNOWN
        digits = self.rounded(spread, whole)
        if not needs_exponent(digits):
            return f"{digits:f}"
        return f"{digits:e}".replace("e+", "e") if digits else "0"


def _first_place(value: float) -> int:
    return Decimal.from_float(value).adjusted()


def _last_place(spread: float) -> int:
    # Rounding comes first, so that 0.0997 counts as 0.10.
    return Decimal(f"{spread:.{SPREAD_DIGITS - 1}e}").adjusted() - SPREAD_DIGITS + 1


def needs_exponent(digits: Decimal) -> bool:
    """Whether plain notation would bury these digits in zeros."""
    place = int(digits.as_tuple().exponent)
    return place > MOST_ZEROS or (digits.adjusted() < -MOST_ZEROS and place < -MOST_ZEROS - 2)


def are_whole(values: ArrayLike) -> bool:
    """Whether these are the values of something discrete."""
    array = np.asarray(values)
    return bool(array.size and ((array == np.round(array)) & (abs(array) < LARGEST_COUNT)).all())


def largest_error_text(numbers: Iterable[Number]) -> str:
    """The largest numerical error of those numbers that are known."""
    if not (known := [number for number in numbers if number.known]):
        return UNKNOWN
    error = max(number.error for number in known)
    if error <= ROUNDING * max(abs(number.value) for number in known) and _agree(known):
        return "0"
    return Number(0.0, error).error_text


def _agree(numbers: Sequence[Number]) -> bool:
    """Whether these describe a constant, so that each is its value or its sd of nothing."""
    size = max(abs(number.value) for number in numbers)
    return all(min(abs(n.value), size - abs(n.value)) <= ROUNDING * size for n in numbers)


def quantile_texts(quantiles: Sequence[Number], sd: float = math.inf) -> list[str]:
    """Quantiles of one quantity, each to the digits that the spread round it warrants."""
    values = [quantile.value for quantile in quantiles]
    whole = are_whole([value for value in values if math.isfinite(value)])
    texts = []
    for quantile in quantiles:
        gaps = (abs(quantile.value - value) for value in values)
        # The ends of a normal 95% interval lie two sds from its median.
        gap = min((gap for gap in gaps if gap > ROUNDING * abs(quantile.value)), default=math.inf)
        spread = gap / 2 if INFLATED * gap < sd else sd
        texts.append(quantile.text(_short_of_zero(spread, quantile.value, values), whole))
    return texts


def _short_of_zero(spread: float, value: float, quantiles: Sequence[float]) -> float:
    """The spread, narrowed so that a small value of a quantity with one sign keeps its digits."""
    one_sign = bool(quantiles) and (min(quantiles) > 0 or max(quantiles) < 0)
    return abs(value) if one_sign and 0 < INFLATED * abs(value) < spread < math.inf else spread


def row_texts(row: Mapping[str, Number]) -> list[str]:
    """The cells of one row of a summary, whose columns are a mean, an sd and quantiles."""
    mean, sd = row.get("mean", Number(0.0)), row.get("sd", Number(math.nan))
    if sd.value <= ROUNDING * abs(mean.value) < math.inf:
        sd = Number(0.0, sd.error)
    spread = sd.value if sd.known else math.inf
    texts: dict[str, str] = {}
    # The ends of an HDI lie close to quantiles however wide the spread, so they are kept apart.
    for shortest in (True, False):
        titles = [t for t in row if t not in MOMENTS and t.startswith("hdi") == shortest]
        texts |= zip(titles, quantile_texts([row[t] for t in titles], spread), strict=True)
    quantiles = [row[title].value for title in texts]
    if spread == math.inf and len(finite := [*filter(math.isfinite, quantiles)]) > 1:
        spread = (max(finite) - min(finite)) / 4
    texts["mean"] = mean.text(_short_of_zero(spread, mean.value, quantiles))
    # An sd that its error rounds to nothing must not pass for a constant's.
    lost = sd.known and sd.value > 0 and not sd.rounded(spread)
    texts["sd"] = UNKNOWN if lost else sd.text(spread)
    return [texts[title] for title in row]
