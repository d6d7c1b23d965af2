"""One entry of a posterior along an axis, and how it is drawn alone and in a pair."""

import math
from typing import Any

import attrs
import numpy as np
from scipy import ndimage
lazy import contourpy
lazy from matplotlib.collections import PathCollection
lazy from matplotlib.path import Path

from posteriori._analysis.plots.style import colour_of, opacity
from posteriori._analysis.plots.ticks import is_constant
from posteriori._analysis.rounding import are_whole
from posteriori._base.types import Array
from posteriori._estimation.designs import Enumerated
from posteriori._estimation.moments import HUGE
from posteriori._estimation.weighted_sample import WeightedSample

BINS, PAIR_BINS = 256, 64
# More bars than this are too thin to see, so neighbouring states then share one.
MOST_BARS = 64
# Between more bars than this, gaps are finer than pixels and show as stripes.
MOST_PARTED_BARS = 24
# A quantity with no more values than this is discrete, whatever they are.
FEW_VALUES = 32
# The mass at each end that is never worth showing, and the least that an axis shows.
FAINT_TAIL, LEAST_SHOWN = 1e-5, 0.95
# A tail is shown for at most this share of the central interval's width beyond it.
TAIL_ROOM = 0.4
# A log axis needs a 95% interval whose upper end is so many times its lower end, and its median.
# An exponential density has the first but not the second, and reads better on a linear axis.
DECADES_RATIO, SKEW_RATIO = 100, 8


@attrs.frozen(eq=False)
class Entry:
    """One entry of one result, in natural values."""

    values: Array
    weighted: WeightedSample
    ecdf: tuple[Array, Array]
    is_whole: bool
    is_discrete: bool

    @classmethod
    def of(cls, values: Array, weighted: WeightedSample) -> Entry:
        values = np.clip(values, -HUGE, HUGE)
        ecdf, is_whole = weighted.ecdf(values), are_whole(values)
        is_few = np.count_nonzero(np.diff(ecdf[1])) < FEW_VALUES
        is_discrete = is_whole or is_few or isinstance(weighted.design, Enumerated)
        return cls(values, weighted, ecdf, is_whole, bool(is_discrete))

    @property
    def is_positive(self) -> bool:
        return bool(np.interp(FAINT_TAIL, *self.ecdf) > 0)

    @property
    def spans_decades(self) -> bool:
        low, median, high = np.interp([0.025, 0.5, 0.975], *self.ecdf)
        return bool(max(DECADES_RATIO * low, SKEW_RATIO * median) <= high < HUGE)


def placed(values: Any, log: bool) -> Any:
    """Natural values as places along an axis. On a log axis those are powers of ten."""
    return np.log10(np.maximum(values, 1 / HUGE)) if log else values


def natural(places: Any, log: bool) -> Any:
    return 10.0 ** np.asarray(places) if log else places


@attrs.frozen(eq=False)
class Marginal:
    """An entry along an axis, with the span of places that it fills and its robust scale."""

    entry: Entry
    log: bool
    span: tuple[float, float]
    scale: float

    @classmethod
    def of(cls, entry: Entry, log: bool, mass: float) -> Marginal:
        """The span holds at least this mass."""
        shares, values = entry.ecdf
        places, tail = placed(values, log), (1 - max(mass, LEAST_SHOWN)) / 2
        levels = [min(FAINT_TAIL, tail), tail, 0.25, 0.75, 1 - tail, 1 - min(FAINT_TAIL, tail)]
        finite = places[np.abs(values) < HUGE]
        ends = finite[[0, -1]] if len(finite) else (0.0, 0.0)
        first, low, lower, upper, high, last = np.clip(np.interp(levels, shares, places), *ends)
        # A heavy tail must not squeeze the bulk into a line.
        margin = TAIL_ROOM * (high - low) or math.inf
        first, last = max(first, low - margin), min(last, high + margin)
        if entry.is_whole:
            lowest, highest = np.round(natural(np.array([first, last]), log))
            first, last = placed(np.array([lowest - 0.5, highest + 0.5]), log)
        elif is_constant(first, last):
            # A constant is one bar in the middle of its axis.
            first, last = first + np.array([-1, 1 + 2 / MOST_BARS]) * (0.1 * abs(first) or 1.0)
        # The narrowest stretch that holds a fifth of the mass shows the width of separate peaks.
        fifths = np.interp(np.linspace(0, 1, 21), shares, places)
        scale = min((upper - lower) / 1.35, 2 * (fifths[4:] - fifths[:-4]).min())
        return cls(entry, log, (float(first), float(last)), scale)

    def _edges(self, count: int) -> Array:
        if not self.entry.is_whole:
            return np.linspace(*self.span, (MOST_BARS if self.entry.is_discrete else count) + 1)
        # Each bar holds whole states, and on a linear axis equally many, or they would ripple.
        if self.log:
            bounds = natural(np.linspace(*self.span, MOST_BARS + 1), True)
            return np.asarray(np.log10(np.unique(np.round(bounds + 0.5)) - 0.5))
        states = self.span[1] - self.span[0]
        width = math.ceil(states / MOST_BARS)
        return self.span[0] + width * np.arange(math.ceil(states / width) + 1, dtype=float)

    def binned(self, count: int) -> Binned:
        """In so many bins, unless it is discrete."""
        edges, places = self._edges(count), placed(self.entry.values, self.log)
        bins = len(edges) - 1
        if self.entry.is_whole:
            index = np.searchsorted(edges, places) - 1
        else:
            with np.errstate(over="ignore"):
                shares = (places - edges[0]) / (edges[-1] - edges[0])
                index = np.clip(shares * bins, 0, bins - 1).astype(int)
        index[(places < edges[0]) | (places > edges[-1])] = bins
        return Binned(self, edges, index)


@attrs.frozen(eq=False)
class Binned:
    """The edges of a marginal's bins, and each point's bin: one past the last if it has none."""

    marginal: Marginal
    edges: Array
    index: Array

    @property
    def is_discrete(self) -> bool:
        return self.marginal.entry.is_discrete

    @property
    def scale(self) -> float:
        """The marginal's, in bins."""
        return float(self.marginal.scale / np.diff(self.edges).mean())

    @property
    def centres(self) -> Array:
        return np.asarray(natural((self.edges[1:] + self.edges[:-1]) / 2, self.marginal.log))

    @property
    def bounds(self) -> Array:
        """The edges in natural values."""
        return np.asarray(natural(self.edges, self.marginal.log))


def draw_marginal(axes: Any, marginal: Marginal, interval: Array, layer: int) -> None:
    """The density along the axis, with its `interval`: the low end, the median and the high end."""
    binned, weighted = marginal.binned(BINS), marginal.entry.weighted
    masses = np.bincount(binned.index, weighted.weights, len(binned.edges))[:-1]
    density, colour = masses / np.diff(binned.edges), colour_of(layer)
    if binned.is_discrete:
        _draw_bars(axes, binned, density, interval, layer)
        return
    # Silverman's rule. The filter reflects, so a density that meets a bound keeps its height.
    bandwidth = 0.9 * binned.scale * weighted.effective**-0.2
    density = ndimage.gaussian_filter1d(density, float(np.clip(bandwidth, 1.5, BINS / 8)))
    centres, (low, median, high) = binned.centres, np.clip(interval, *binned.bounds[[0, -1]])
    axes.plot(centres, density, color=colour, linewidth=1.4)
    if not layer:
        inside = np.array([low, *centres[(low < centres) & (centres < high)], high])
        heights = np.interp(inside, centres, density)
        axes.fill_between(inside, heights, color=colour, alpha=0.25, linewidth=0)
    marks = [low, high] if layer else [median]
    axes.vlines(marks, 0, np.interp(marks, centres, density), color=colour, linewidth=0.9)


def _draw_bars(axes: Any, binned: Binned, heights: Array, interval: Array, layer: int) -> None:
    bounds, colour = binned.bounds, colour_of(layer)
    if layer:
        axes.stairs(heights, bounds, color=colour, linewidth=1.2)
        return
    inside = (bounds[1:] >= interval[0]) & (bounds[:-1] <= interval[-1])
    # One artist for all bars of a shade, with a sliver between them, is many times quicker.
    gaps = np.diff(bounds) * (0.08 if len(heights) <= MOST_PARTED_BARS else 0)
    sides = np.column_stack([bounds[:-1] + gaps, bounds[1:] - gaps]).ravel()
    for chosen, alpha in ((inside, 0.7), (~inside, 0.3)):
        steps = np.column_stack([heights * chosen, np.zeros_like(heights)]).ravel()[:-1]
        axes.stairs(steps, sides, fill=True, color=colour, alpha=alpha, linewidth=0)


def draw_pair(axes: Any, across: Binned, up: Binned, levels: list[float], layer: int) -> None:
    """The smallest regions that hold these masses. Along a discrete axis they are whole cells."""
    weighted, shape = across.marginal.entry.weighted, (len(up.edges), len(across.edges))
    cells = up.index * shape[1] + across.index
    masses = np.bincount(cells, weighted.weights, math.prod(shape)).reshape(shape)[:-1, :-1]
    if not masses.any():
        return
    # Smoothing along the axes must be no wider than a ridge across them.
    indices = np.indices(masses.shape).reshape(2, -1)
    spread = np.cov(indices, aweights=masses.ravel(), bias=True) + np.eye(2) / 12
    ridge = math.sqrt(1 - spread[0, 1] ** 2 / (spread[0, 0] * spread[1, 1]))
    bandwidths = ridge * np.array([up.scale, across.scale]) * weighted.effective ** (-1 / 6)
    bandwidths = np.clip(bandwidths, 0.9, PAIR_BINS / 12)
    bandwidths[[up.is_discrete, across.is_discrete]] = 0
    areas = np.outer(*(np.diff(b.edges) / np.diff(b.edges).mean() for b in (up, across)))
    for held in levels:
        # Points are sparse out at an outer contour, so it takes more smoothing than an inner one.
        smoothing = np.interp(held, [0.5, 0.9], [1.0, 1.6])
        density = ndimage.gaussian_filter(masses / areas, smoothing * bandwidths)
        # The level is set by the points' own mass, so that smoothing does not inflate the region.
        ranked = np.argsort(density, axis=None)[::-1]
        last = np.searchsorted(np.cumsum(masses.flat[ranked]), min(held, 0.9999 * masses.sum()))
        level = density.flat[ranked[last]] * (1 - 1e-9)
        x, density = _stepped(across, density, axis=1)
        y, density = _stepped(up, density, axis=0)
        if not layer:
            _fill_above(axes, x, y, density, level, opacity(levels))
        elif density.min() < level:
            axes.contour(x, y, density, [level], colors=colour_of(layer), linewidths=1.1)


def _fill_above(axes: Any, x: Array, y: Array, density: Array, level: float, alpha: float) -> None:
    """What `contourf` draws, without the colour map that takes most of its time."""
    contours = contourpy.contour_generator(x, y, density, fill_type="ChunkCombinedCode")
    (vertices,), (codes,), *_ = contours.filled(level, math.inf)
    if vertices is not None:
        style: dict[str, Any] = {"color": colour_of(0), "alpha": alpha, "linewidth": 0}
        axes.add_collection(PathCollection([Path(vertices, codes)], **style), autolim=False)


def _stepped(binned: Binned, density: Array, axis: int) -> tuple[Array, Array]:
    """Places and heights for contours, which along a discrete axis can turn only at an edge."""
    if not binned.is_discrete:
        return binned.centres, density
    padding = [(1, 1) if side == axis else (0, 0) for side in range(2)]
    return np.repeat(binned.bounds, 2), np.pad(np.repeat(density, 2, axis), padding)
