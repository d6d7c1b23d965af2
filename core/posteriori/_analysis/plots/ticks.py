"""Ticks whose labels have room, whatever the offset and the scale of the values."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from posteriori._analysis.labels import Label
from posteriori._base.types import Array

MINUS = "\N{MINUS SIGN}"
MOST_TICKS = 5
# The width of a digit in units of the font's size, and the digits that part two labels.
DIGIT_WIDTH, PARTING = 0.64, 1.2
POINTS_PER_INCH = 72
# Values so many times their ticks' spacing lose their leading digits to an offset. Years do not.
LONGEST_LABEL = 5000
# Between these powers of ten, plain notation is as short as any.
PLAIN_POWERS = range(-2, 5)
# An axis is compressed if it must reach so many times further than the values of interest.
WILD = 30
# Matplotlib's transforms square their limits, and overflow not far beyond this.
FARTHEST = 1e100
# A range of less than this share of its values has too few floats to be cut into bins.
NARROWEST = 1e-13
# The digits that fit across a wide panel, the most in one of its labels, and the most labels.
WIDE_ROOM, LONGEST_PLAIN, MOST_WIDE_TICKS = 50, 10, 8


@attrs.frozen
class Ticks:
    """Places on an axis, labelled by their distance from `offset` in units of `10**power`."""

    places: list[float]
    texts: list[str]
    offset: float = 0.0
    power: int = 0

    def named(self, label: Label) -> Label:
        """What the ticks of a quantity with this label measure."""
        text = label.text
        if self.offset:
            size = repr(abs(self.offset)).removesuffix(".0").replace("e+", "e")
            text += f" {MINUS if self.offset > 0 else '+'} {size}"
        if self.power:
            text = f"({text}) / 1e{self.power}" if self.offset else f"{text} / 1e{self.power}"
        return Label(text, label.given)


def digits_in(inches: float, font: float) -> float:
    return inches * POINTS_PER_INCH / (DIGIT_WIDTH * font)


def _have_room(shares: Array, texts: list[str], room: float) -> bool:
    """Whether labels at these shares of an axis, which is `room` digits long, stay apart."""
    halves = np.array([*map(len, texts)]) / 2
    apart = np.diff(shares) * room >= halves[1:] + halves[:-1] + PARTING
    return len(texts) <= MOST_TICKS and bool(apart.all())


def _thinned(
    choices: Iterator[tuple[Array, Array, list[str]]], room: float
) -> tuple[list[float], list[str]]:
    """The first choice of places, shares and texts that has room, within its own panel."""
    outermost = None
    for places, shares, texts in choices:
        inside = np.minimum(shares, 1 - shares) * room + PARTING / 2 >= np.char.str_len(texts) / 2
        kept = np.flatnonzero(inside & (shares >= 0) & (shares <= 1))
        places, shares, texts = places[kept], shares[kept], [texts[i] for i in kept]
        if _have_room(shares, texts, room):
            # One tick gives no scale, and the outermost two of a finer choice do.
            return outermost if outermost and len(texts) < 2 else (places.tolist(), texts)
        if len(texts) > 1 and _have_room(shares[[0, -1]], [texts[0], texts[-1]], room):
            outermost = places[[0, -1]].tolist(), [texts[0], texts[-1]]
    raise AssertionError("The choices grow sparser without end.")


def _round_steps(least: float) -> Iterator[tuple[int, int]]:
    """The multiple and power of ten of each round step, from about this size up."""
    for power in itertools.count(math.floor(math.log10(least))):
        yield from ((multiple, power) for multiple in (1, 2, 5))


def _multiples(first: float, last: float, step: float) -> Array:
    """Those that cover a range."""
    return step * np.arange(math.floor(first / step), math.ceil(last / step) + 1, dtype=float)


def _offset(first: float, last: float) -> float:
    """The roundest number near a range: within it, or else below it."""
    place = math.ceil(math.log10(last - first))
    inside = round((first + last) / 2, -place)
    return inside if first <= inside <= last else round(first - 10.0**place / 2, -place)


def linear_ticks(limits: tuple[float, float], room: float, whole: bool) -> Ticks:
    """Ticks for an axis that is `room` digits long. Those of integers are `whole`."""
    first, last = limits
    if min(abs(first), abs(last)) < LONGEST_LABEL * (last - first) / MOST_TICKS:
        ticks = _ticks_from(0.0, limits, room, whole)
        if len(ticks.places) > 1 or whole:
            return ticks
    return _ticks_from(_offset(*limits), limits, room, whole)


def _ticks_from(offset: float, limits: tuple[float, float], room: float, whole: bool) -> Ticks:
    first, last = limits[0] - offset, limits[1] - offset
    power = math.floor(math.log10(max(abs(first), abs(last))))
    power = 0 if power in PLAIN_POWERS else power

    def choices() -> Iterator[tuple[Array, Array, list[str]]]:
        least = (last - first) / (MOST_TICKS + 1)
        for multiple, place in _round_steps(max(least, 1) if whole else least):
            places = _multiples(first, last, multiple * 10.0**place)
            decimals = max(0, power - place)
            texts = [f"{at / 10.0**power:z.{decimals}f}".replace("-", MINUS) for at in places]
            yield offset + places, (places - first) / (last - first), texts

    return Ticks(*_thinned(choices(), room), float(offset), power)


def _power_text(power: float) -> str:
    return f"{10.0**power:g}" if abs(power) <= -PLAIN_POWERS[0] else f"1e{power:.0f}"


def log_ticks(powers: tuple[float, float], room: float) -> Ticks:
    """Ticks at whole powers of ten, between these two."""
    first, last = powers

    def choices() -> Iterator[tuple[Array, Array, list[str]]]:
        for step in itertools.count(1):
            places = _multiples(first, last, step)
            yield places, (places - first) / (last - first), [*map(_power_text, places)]

    places, texts = _thinned(choices(), room)
    return Ticks([10.0**place for place in places], texts)


def is_constant(first: float, last: float) -> bool:
    """Whether only rounding parts the ends of a range, which then holds no bins."""
    return last - first <= NARROWEST * abs(first)


def within_reach(values: ArrayLike) -> Array:
    """Values as floats, with those too far to draw brought in."""
    return np.asarray(np.clip(np.asarray(values, dtype=float), -FARTHEST, FARTHEST))


@attrs.frozen
class WideAxis:
    """An axis of a wide panel. If it has a `linear_width`, it is logarithmic beyond that."""

    first: float
    last: float
    linear_width: float | None

    @classmethod
    def showing(cls, values: ArrayLike, typical: float) -> WideAxis:
        """An axis that holds all these values, and on which those of a typical size can be seen."""
        shown = within_reach(values)
        is_wild = 0 < WILD * typical < np.abs(shown).max()
        return cls(float(shown.min()), float(shown.max()), typical if is_wild else None)

    def edges(self, count: int) -> Array:
        """Those of bins that look equally wide."""
        if is_constant(self.first, self.last):
            half = (abs(self.first) or 1.0) / count
            return np.array([self.first - half, self.first + half])
        if (width := self.linear_width) is None:
            return np.linspace(self.first, self.last, count + 1)
        places = np.linspace(
            math.asinh(self.first / width), math.asinh(self.last / width), count + 1
        )
        return np.array([self.first, *width * np.sinh(places[1:-1]), self.last])

    def apply(self, axes: Any, name: str) -> None:
        """Give the x or y axis its scale and ticks. Its limits follow what is then drawn."""
        if self.linear_width is None:
            size, span = max(abs(self.first), abs(self.last)), self.last - self.first
            step = span / MOST_WIDE_TICKS or 1.0
            digits = len(f"{size:.{max(0, -math.floor(math.log10(step)))}f}")
            # Matplotlib would write a Julian day as 30 + 2.459e6.
            if digits <= LONGEST_PLAIN:
                axes.ticklabel_format(axis=name, style="plain", useOffset=False)
            count = min(MOST_WIDE_TICKS, int(WIDE_ROOM / (min(digits, LONGEST_PLAIN) + PARTING)))
            axes.locator_params(axis=name, nbins=count, steps=[1, 2, 5, 10])
            return
        getattr(axes, f"set_{name}scale")("asinh", linear_width=self.linear_width)
        # Nearer to zero, a label would run into that of zero.
        reach = math.log10(max(-self.first, self.last) / self.linear_width)
        step = math.ceil(reach / (MOST_TICKS - 2))
        start = round(math.log10(self.linear_width) + reach / MOST_TICKS)
        powers = range(start, start + step * MOST_TICKS, step)
        texts = {0.0: "0"} | {10.0**power: _power_text(power) for power in powers}
        texts |= {-place: MINUS + text for place, text in texts.items() if place}
        places = sorted(place for place in texts if self.first <= place <= self.last or not place)
        if max(-self.first, self.last) >= FARTHEST:  # What was cut off must run off the panel.
            axes.margins(**{name: 0})
        axes.update_datalim([(0, 0)], updatex=name == "x", updatey=name == "y")
        axis = getattr(axes, f"{name}axis")
        axis.set_ticks(places, [texts[place] for place in places])
        axis.minorticks_off()
