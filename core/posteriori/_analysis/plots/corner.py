"""A figure of marginals and pairs."""

import math
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from posteriori._analysis.abridging import first_of_each
from posteriori._analysis.labels import Label, Labels, Truths, labelled, true_values
from posteriori._analysis.plots.marginal import (
    PAIR_BINS,
    Entry,
    Marginal,
    draw_marginal,
    draw_pair,
    natural,
    placed,
)
from posteriori._analysis.plots.style import (
    DATA_COLOUR,
    NOTE_COLOUR,
    NOTE_FONT,
    PLAIN,
    WARNING_COLOUR,
    as_levels,
    check_math,
    colour_of,
    import_pyplot,
    lettering,
    levels_text,
)
from posteriori._analysis.plots.ticks import Ticks, digits_in, linear_ticks, log_ticks
from posteriori._analysis.rounding import Number, quantile_texts
from posteriori._analysis.summary import NOT_CONVERGED, level_title
from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._estimation.moments import quantiles
from posteriori._estimation.quantities import Selection
from posteriori._estimation.solution import Solution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PAIRED, MOST_ENTRIES = 12, 100
# Of more entries than a figure holds, it shows this many, which can still be read.
SELECTED = 16
# The share of an axis that is left free at each end, and beside a true value.
MARGIN, TRUTH_MARGIN = 0.02, 0.06
TRUTH_STYLE: dict[str, Any] = {"color": DATA_COLOUR, "linestyle": "--", "linewidth": 0.9}


@attrs.frozen
class Page:
    """Square panels, placed by hand in inches, since a layout engine takes seconds for 78."""

    entries: int
    paired: bool

    @property
    def columns(self) -> int:
        return self.entries if self.paired else math.ceil(math.sqrt(self.entries))

    @property
    def side(self) -> float:
        return float(np.clip(6 / self.columns, 1.2, 3.2))

    @property
    def font(self) -> int:
        return 10 if self.side >= 2 else 8

    @property
    def letters(self) -> int:
        """How many fit across a panel. Spaces and points make them narrower than digits."""
        return int(1.2 * digits_in(self.side, self.font))

    def _corner(self, row: int, column: int) -> tuple[float, float]:
        """How far a panel's upper left corner is from the figure's."""
        left, across, down = (0.95, 0.14, 0.14) if self.paired else (0.3, 0.3, 0.9)
        return left + column * (self.side + across), 1.1 + row * (self.side + down)

    def figure(self) -> Figure:
        rows = self.entries if self.paired else math.ceil(self.entries / self.columns)
        left, top = self._corner(rows - 1, self.columns - 1)
        size = left + self.side + 0.35, top + self.side + 0.75
        figure: Figure = import_pyplot().figure(figsize=size, layout="none")
        return figure

    def panel(self, figure: Figure, row: int, column: int) -> Any:
        (width, height), (left, top) = figure.get_size_inches(), self._corner(row, column)
        box = left / width, 1 - (top + self.side) / height, self.side / width, self.side / height
        axes = figure.add_axes(box)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=self.font - 1, length=2.5)
        return axes


@attrs.frozen(eq=False)
class Ruler:
    """One entry's axis, which all its panels share, and the marginal of each layer that has it."""

    label: Label
    marginals: dict[int, Marginal]
    truth: float | None
    limits: tuple[float, float]
    ticks: Ticks

    @classmethod
    def of(
        cls, label: Label, entries: dict[int, Entry], truth: float | None, mass: float, page: Page
    ) -> Ruler:
        check_math(label)
        log = (
            all(entry.is_positive for entry in entries.values())
            and any(entry.spans_decades for entry in entries.values())
            and (truth is None or truth > 0)
        )
        marginals = {layer: Marginal.of(entry, log, mass) for layer, entry in entries.items()}
        ends = [end for marginal in marginals.values() for end in marginal.span]
        if truth is not None:
            room = TRUTH_MARGIN * np.ptp([*ends, place := placed(truth, log)])
            ends += [place - room, place + room]
        margin = MARGIN * np.ptp(ends)
        limits = float(min(ends) - margin), float(max(ends) + margin)
        room = digits_in(page.side, page.font - 1)
        whole = all(entry.is_whole for entry in entries.values())
        ticks = log_ticks(limits, room) if log else linear_ticks(limits, room, whole)
        return cls(label, marginals, truth, natural(limits, log), ticks)

    def apply(self, axes: Any, name: str, page: Page, numbered: bool) -> None:
        """Make it the x or y axis of a panel."""
        axis = getattr(axes, f"{name}axis")
        if self.marginals[0].log:
            axes.set(**{f"{name}scale": "log"})
            axis.minorticks_off()
        axis.set_ticks(self.ticks.places, self.ticks.texts if numbered else [])
        axes.set(**{f"{name}lim": self.limits})
        if numbered and page.paired:
            text, options = lettering(self.ticks.named(self.label), page.letters)
            axis.set_label_text(text, size=page.font, **options)
        if self.truth is not None:
            (axes.axvline if name == "x" else axes.axhline)(self.truth, **TRUTH_STYLE)


def plot(
    results: list[tuple[str, Solution]],
    names: Selection,
    mass: float,
    pairs: bool | None,
    labels: Labels,
    truths: Truths,
    levels: Any,
) -> Figure:
    """The first of some titled results, under the others' outlines. See `Posterior.plot`."""
    import_pyplot()
    known = results[0][1].names
    keys = [known.layout.labels[row] for row in known.selected(names)]
    selection = ""
    if len(keys) > MOST_ENTRIES:
        selection = f"{SELECTED} of {len(keys):,} entries, the first of each name"
        keys = first_of_each(keys, SELECTED)
    page = Page(len(keys), len(keys) <= MOST_PAIRED if pairs is None else pairs)
    if page.paired and len(keys) > (limit := 2 * MOST_PAIRED):
        raise TargetError(
            f"{len(keys)} entries are too many for one figure, which holds {limit}. "
            f"Choose some, as in plot({keys[:2]})."
        )
    masses = as_levels([mass, mass / 2] if levels is None else levels)
    titles, true = labelled(known, labels), true_values(known, truths)
    layers = [_entries(title, result, keys) for title, result in results]
    rulers = []
    for key in keys:
        entries = {i: layer[key] for i, layer in enumerate(layers) if key in layer}
        rulers.append(Ruler.of(titles[key], entries, true.get(key), max(mass, *masses), page))

    figure = page.figure()
    for i, ruler in enumerate(rulers):
        axes = page.panel(figure, *((i, i) if page.paired else divmod(i, page.columns)))
        _draw_diagonal(axes, ruler, mass, page)
        ruler.apply(axes, "x", page, numbered=not page.paired or i == len(rulers) - 1)
    notes = [f"Medians and central {level_title(mass)} intervals"]
    if page.paired and len(rulers) > 1:
        _draw_pairs(figure, rulers, masses, page)
        notes.append(f"regions of {levels_text(masses)}")
    if true.keys() & set(keys):
        notes.append("true values dashed")
    _caption(figure, results, "; ".join(notes), selection)
    if len(results) > 1:
        _legend(figure, [title for title, _ in results], page.paired and len(rulers) > 1)
    return figure


def _entries(title: str, result: Solution, keys: list[str]) -> dict[str, Entry]:
    """Those of these entries that a result has."""
    weighted, places = result.dense, result.names.layout.places
    table = result.names.unwrapped(result.interpolated.table, weighted.weights)
    if not (found := {k: Entry.of(table[places[k]], weighted) for k in keys if k in places}):
        raise TargetError(f"The overlay {title!r} has none of {', '.join(keys)}.")
    return found


def _draw_diagonal(axes: Any, ruler: Ruler, mass: float, page: Page) -> None:
    shares = np.array([(1 - mass) / 2, 0.5, (1 + mass) / 2])
    for layer, marginal in ruler.marginals.items():
        draw_marginal(axes, marginal, np.interp(shares, *marginal.entry.ecdf), layer)
    axes.set(yticks=[], ylim=(0, None))
    axes.spines["left"].set_visible(False)
    name, options = lettering(ruler.ticks.named(ruler.label), page.letters)
    numbers = _interval_text(ruler.marginals[0].entry, shares, ruler.ticks, page.letters)
    axes.set_title(f"{name}\n{numbers}", size=page.font, y=1, **options)


def _interval_text(entry: Entry, shares: Array, ticks: Ticks, letters: int) -> str:
    """The median and its interval, as the ticks measure them."""
    (values,), (errors,) = quantiles(entry.weighted, entry.values[None], shares)
    values = np.round(values) if entry.is_whole else values
    unit = 10.0**ticks.power
    numbers = map(
        Number, ((values - ticks.offset) / unit).tolist(), (errors / unit).tolist(), strict=True
    )
    reach = (float(values[2]) - float(values[0])) / unit / 2
    low, median, high = quantile_texts([*numbers], reach if reach > 0 else math.inf)
    line = f"{median} ({low}, {high})"
    return line if len(line) <= letters else line.replace(" ", "\n", 1)


def _draw_pairs(figure: Figure, rulers: list[Ruler], levels: list[float], page: Page) -> None:
    binned = [{layer: m.binned(PAIR_BINS) for layer, m in r.marginals.items()} for r in rulers]
    for row, up in enumerate(rulers):
        for column, across in enumerate(rulers[:row]):
            axes = page.panel(figure, row, column)
            for layer in sorted(binned[row].keys() & binned[column].keys()):
                draw_pair(axes, binned[column][layer], binned[row][layer], levels, layer)
            across.apply(axes, "x", page, numbered=row == len(rulers) - 1)
            up.apply(axes, "y", page, numbered=column == 0)


def _caption(
    figure: Figure, results: list[tuple[str, Solution]], note: str, selection: str
) -> None:
    """What the marks mean, unless there is a doubt to tell of."""
    width, height = figure.get_size_inches()
    colour = NOTE_COLOUR
    if doubted := [title for title, result in results if result.diagnostics]:
        note = f"{NOT_CONVERGED}: {', '.join(doubted)}" if len(results) > 1 else NOT_CONVERGED
        colour = WARNING_COLOUR
    note = f"{note}; {selection}" if selection else note
    text, options = lettering(Label(note), int(digits_in(width, NOTE_FONT)))
    place = 0.15 / width, 1 - 0.1 / height
    figure.text(*place, text, va="top", size=NOTE_FONT, color=colour, **options)


def _legend(figure: Figure, titles: list[str], has_free_corner: bool) -> None:
    lines = [import_pyplot().Line2D([], [], color=colour_of(i)) for i in range(len(titles))]
    where: dict[str, Any] = {"loc": "lower right", "ncols": len(lines), "borderaxespad": 0}
    if has_free_corner:
        where = {"loc": "upper right", "bbox_to_anchor": (1, 1 - 0.4 / figure.get_figheight())}
    # Titles go in afterwards, since Matplotlib gives a leading underscore a meaning.
    legend = figure.legend(lines, ["-"] * len(lines), frameon=False, **where)
    for entry, title in zip(legend.get_texts(), titles, strict=True):
        entry.set(text=title, **PLAIN)
