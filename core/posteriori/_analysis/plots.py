"""Figures of marginals and pairs, drawn from the weighted points themselves."""

import math
import textwrap
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from scipy import ndimage

from posteriori._base.errors import TargetError, import_extra
from posteriori._base.estimate import _rounded as rounded
from posteriori._base.types import Array
from posteriori._estimation.moments import HUGE
from posteriori._estimation.quantities import Selection
from posteriori._estimation.solution import Solution
from posteriori._estimation.weighted_sample import WeightedSample

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PAIRED, MOST_ENTRIES = 12, 100
BINS, PAIR_BINS = 256, 64
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
WARNING_COLOUR = "#B00020"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


@attrs.frozen(eq=False)
class Marginal:
    """One entry of one layer: its values and weights, central interval and robust scale."""

    values: Array
    weighted: WeightedSample
    span: tuple[float, float]
    low: float
    median: float
    high: float
    scale: float

    @classmethod
    def of(cls, values: Array, weighted: WeightedSample, mass: float) -> Marginal:
        values = np.clip(values, -HUGE, HUGE)
        levels = [1e-5, (1 - mass) / 2, 0.25, 0.5, 0.75, (1 + mass) / 2, 1 - 1e-5]
        ecdf = weighted.ecdf(values)
        finite = ecdf[1][np.abs(ecdf[1]) < HUGE]
        ends = finite[[0, -1]] if len(finite) else (0.0, 0.0)
        first, low, lower, median, upper, high, last = np.clip(np.interp(levels, *ecdf), *ends)
        # A heavy tail must not squeeze the bulk into a line.
        margin = 0.4 * (high - low) or math.inf
        span = max(first, low - margin), min(last, high + margin)
        # The narrowest stretch that holds a fifth of the mass shows the width of separate peaks.
        fifths = np.interp(np.linspace(0, 1, 21), *ecdf)
        scale = min((upper - lower) / 1.35, 2 * (fifths[4:] - fifths[:-4]).min())
        return cls(values, weighted, span, low, median, high, scale)

    def bins(self, limits: tuple[float, float], count: int) -> tuple[Array, Array, float]:
        """Each point's bin (`count` if it has none), the bins' centres, and their width."""
        first, last = limits if self.span[0] == self.span[1] else self.span
        width = (last - first) / count
        with np.errstate(over="ignore"):
            index = np.clip((self.values - first) / width, 0, count - 1).astype(int)
        index[(self.values < first) | (self.values > last)] = count
        return index, first + width * (np.arange(count) + 0.5), width


def plot(
    results: list[tuple[str, Solution]], names: Selection, mass: float, pairs: bool | None
) -> Figure:
    """The first of some titled results, under the others' outlines. See `Posterior.plot`."""
    pyplot, solution = import_extra("matplotlib.pyplot", "plot"), results[0][1]
    labels = [solution.names.layout.labels[row] for row in solution.names.selected(names)]
    paired = len(labels) <= MOST_PAIRED if pairs is None else pairs
    if len(labels) > (limit := 2 * MOST_PAIRED if paired else MOST_ENTRIES):
        raise TargetError(
            f"{len(labels)} entries are too many for one figure, which holds {limit}. "
            f"Choose some, as in plot({labels[:2]})."
        )
    layers = [_marginals(result, labels, mass) for _, result in results]
    for (title, _), layer in zip(results, layers, strict=True):
        if not layer:
            raise TargetError(f"The overlay {title!r} has none of {', '.join(labels)}.")
    limits = {k: _limits([layer[k] for layer in layers if k in layer]) for k in labels}
    columns = len(labels) if paired else math.ceil(math.sqrt(len(labels)))
    rows = columns if paired else math.ceil(len(labels) / columns)
    page = Page(pyplot, rows, columns, paired)
    for i, label in enumerate(labels):
        axes = page.panel(*((i, i) if paired else divmod(i, columns)))
        for order, layer in enumerate(layers):
            if label in layer:
                _draw_marginal(axes, layer[label], limits[label], order)
        axes.set(xlim=limits[label], yticks=[])
        axes.set_ylim(bottom=0)
        axes.spines["left"].set_visible(False)
        axes.set_title(_title(label, layers[0][label], page.letters), size=page.font, y=1, **PLAIN)
        if paired:
            page.label(axes.xaxis, label, shown=i == columns - 1)
        for j, across in enumerate(labels[:i] if paired else ()):
            axes = page.panel(i, j)
            for order, layer in enumerate(layers):
                if label in layer and across in layer:
                    both = [(layer[k], limits[k]) for k in (across, label)]
                    _draw_pair(axes, both, mass, order)
            axes.set(xlim=limits[across], ylim=limits[label])
            page.label(axes.xaxis, across, shown=i == columns - 1)
            page.label(axes.yaxis, label, shown=j == 0)
    page.caption(results, mass)
    return page.figure


class Page:
    """A figure of square panels, placed by hand since a layout engine takes seconds for 78."""

    def __init__(self, pyplot: Any, rows: int, columns: int, paired: bool) -> None:
        self.side = float(np.clip(6 / columns, 1.2, 3.2))
        self.font = 10 if columns <= 4 else 8
        self.letters = int(115 * self.side / self.font) + 3
        self.across = self.side + (0.14 if paired else 0.3)
        self.down = self.side + (0.14 if paired else 0.8)
        self.left, self.top, self.paired = 0.9 if paired else 0.3, 1.0, paired
        self.size = self.left + columns * self.across + 0.2, self.top + rows * self.down + 0.55
        self.pyplot = pyplot
        self.figure: Figure = pyplot.figure(figsize=self.size, layout="none")

    def panel(self, row: int, column: int) -> Any:
        width, height = self.size
        left, top = self.left + column * self.across, height - self.top - row * self.down
        box = left / width, (top - self.side) / height, self.side / width, self.side / height
        axes = self.figure.add_axes(box)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=self.font - 1, length=2.5)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(
                self.pyplot.MaxNLocator(5 if self.side >= 2 else 4, steps=[1, 2, 5, 10])
            )
            axis.get_offset_text().set_fontsize(self.font - 1)
        return axes

    def label(self, axis: Any, text: str, shown: bool) -> None:
        if shown:
            axis.set_label_text(textwrap.fill(text, self.letters), size=self.font, **PLAIN)
        else:
            axis.set_major_formatter(self.pyplot.NullFormatter())

    def caption(self, results: list[tuple[str, Any]], mass: float) -> None:
        """What the marks mean, whose they are, and whether to trust them."""
        width, height = self.size
        doubted = [title for title, result in results if result.diagnostics]
        text = f"Medians and central {100 * mass:g}% intervals"
        if doubted:
            text = "NOT CONVERGED" + (f": {', '.join(doubted)}" if len(results) > 1 else "")
        colour = WARNING_COLOUR if doubted else "0.35"
        self.figure.text(0.15 / width, 1 - 0.25 / height, text, size=9, color=colour, **PLAIN)
        if len(results) > 1:
            lines = [self.pyplot.Line2D([], [], color=_colour(i)) for i in range(len(results))]
            # Titles go in afterwards, since Matplotlib gives a leading underscore a meaning.
            place: Any = (
                "upper right" if self.paired and len(self.figure.axes) > 1 else "lower right"
            )
            legend = self.figure.legend(
                lines, ["-"] * len(lines), loc=place, frameon=False,
                ncols=1 if place == "upper right" else len(lines),
            )  # fmt: skip
            for entry, (title, _) in zip(legend.get_texts(), results, strict=True):
                entry.set(text=title, **PLAIN)


def _colour(order: int) -> str:
    return COLOURS[order % len(COLOURS)]


def _marginals(result: Solution, labels: list[str], mass: float) -> dict[str, Marginal]:
    """Those of the labelled entries that a result has."""
    weighted, known = result.dense, result.names.layout.labels
    table = result.names.unwrapped(result.interpolated.table, weighted.weights)
    return {
        k: Marginal.of(row, weighted, mass)
        for k, row in zip(known, table, strict=True)
        if k in labels
    }


def _limits(marginals: list[Marginal]) -> tuple[float, float]:
    first, last = min(m.span[0] for m in marginals), max(m.span[1] for m in marginals)
    margin = 0.02 * (last - first) or 0.1 * abs(first) or 1.0
    return first - margin, last + margin


def _title(label: str, marginal: Marginal, letters: int) -> str:
    low, median, high = (
        rounded(value, (marginal.high - marginal.low) / 4)[0]
        for value in (marginal.low, marginal.median, marginal.high)
    )
    gap = " " if len(low + median + high) + 5 <= letters else "\n"
    return f"{textwrap.fill(label, letters)}\n{median}{gap}({low}, {high})"


def _draw_marginal(axes: Any, marginal: Marginal, limits: tuple[float, float], order: int) -> None:
    index, centres, width = marginal.bins(limits, BINS)
    masses = np.bincount(index, marginal.weighted.weights, BINS + 1)[:BINS]
    # Silverman's rule. The filter reflects, so a density that meets a bound keeps its height.
    bandwidth = 0.9 * marginal.scale * marginal.weighted.effective**-0.2 / width
    density = ndimage.gaussian_filter1d(masses, float(np.clip(bandwidth, 1.5, BINS / 8))) / width
    colour, ends = _colour(order), np.array([marginal.low, marginal.high])
    axes.plot(centres, density, color=colour, linewidth=1.4)
    if order:
        axes.vlines(ends, 0, np.interp(ends, centres, density), color=colour, linewidth=0.8)
        return
    inside = np.linspace(marginal.low, marginal.high, BINS)
    axes.fill_between(
        inside, np.interp(inside, centres, density), color=colour, alpha=0.25, linewidth=0
    )
    axes.vlines(
        marginal.median, 0, np.interp(marginal.median, centres, density), color=colour, linewidth=1
    )


def _draw_pair(
    axes: Any, both: list[tuple[Marginal, tuple[float, float]]], mass: float, order: int
) -> None:
    (x, across, x_width), (y, up, y_width) = (m.bins(limits, PAIR_BINS) for m, limits in both)
    weighted, side = both[0][0].weighted, PAIR_BINS + 1
    masses = np.bincount(y * side + x, weighted.weights, side**2).reshape(side, side)[:-1, :-1]
    if not masses.any():
        return
    # Smoothing along the axes must be no wider than a ridge across them.
    share = masses / masses.sum()
    rows, columns = np.indices(share.shape).reshape(2, -1)
    spread = np.cov(rows, columns, aweights=share.ravel(), bias=True) + np.eye(2) / 12
    ridge = math.sqrt(1 - spread[0, 1] ** 2 / (spread[0, 0] * spread[1, 1]))
    scales = np.array([both[1][0].scale / y_width, both[0][0].scale / x_width])
    bandwidths = ridge * scales * weighted.effective ** (-1 / 6)
    # Points are sparse out at the outer contour, so it takes more smoothing than the inner one.
    for held, smoothing, alpha in ((mass, 1.6, 0.25), (mass / 2, 1.0, 0.4)):
        widths = smoothing * np.clip(bandwidths, 0.9, PAIR_BINS / 12)
        density = ndimage.gaussian_filter(masses, widths)
        # The level is set by the points' own mass, so that smoothing does not inflate the region.
        ranked = np.argsort(density, axis=None)[::-1]
        last = np.searchsorted(np.cumsum(masses.flat[ranked]), min(held, 0.999 * masses.sum()))
        level, top = density.flat[ranked[last]] * (1 - 1e-9), density.max()
        if not order:
            axes.contourf(across, up, density, [level, top], colors=_colour(0), alpha=alpha)
        elif density.min() < level:
            axes.contour(across, up, density, [level], colors=_colour(order), linewidths=1.1)
