"""A figure of a fitted curve and its bands, over the data."""

import functools
import inspect
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from posteriori._analysis.plots.outcomes import as_data, check_defined, check_real
from posteriori._analysis.plots.style import (
    COLOURS,
    DATA_COLOUR,
    key_above,
    levels_text,
    opacity,
    wide_panels,
)
from posteriori._analysis.plots.ticks import WideAxis, within_reach
from posteriori._base.errors import TargetError
from posteriori._base.signatures import signature_of
from posteriori._base.types import Array, Function
from posteriori._estimation.calls import by_keyword
from posteriori._estimation.quantities import Names
from posteriori._estimation.solution import Solution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# About one for each pixel across the panel.
GRID_POINTS = 600
# More observations than this would hide the bands, so they become a faint cloud beneath them.
CROWD = 500
# More error bars than this merge into a block, and take seconds to draw.
MOST_ERROR_BARS = 2000


@attrs.frozen(eq=False)
class Data:
    """Places, and perhaps observations there, with their errors below and above `(2, n)`."""

    x: Array
    y: Array | None
    errors: Array | None

    @classmethod
    def of(cls, x: Any, y: Any, yerr: Any) -> Data:
        places = _as_places("x", x)
        if y is None:
            if yerr is not None:
                raise TargetError("yerr needs y, the observations whose errors it gives.")
            return cls(places, None, None)
        if (heights := as_data("y", y)).shape != places.shape:
            raise TargetError(f"y has shape {heights.shape}, but x has shape {places.shape}.")
        if yerr is None:
            return cls(places, heights, None)
        errors, size = as_data("yerr", yerr), len(places)
        if errors.shape not in ((), (size,), (2, size)) or (errors < 0).any():
            raise TargetError(
                f"yerr must be one size, {size} sizes, or two rows of them for below and above, "
                f"and none negative, but got {yerr!r:.80}."
            )
        return cls(places, heights, np.broadcast_to(errors, (2, size)))


def _as_places(name: str, given: Any) -> Array:
    places = as_data(name, given)
    if places.ndim != 1:
        raise TargetError(f"{name} must be one row of numbers, but has shape {places.shape}.")
    return places


def _as_grid(grid: Any, x: Array) -> Array:
    name, places = ("x", x) if grid is None else ("grid", _as_places("grid", grid))
    if len(places := np.unique(places[~np.isnan(places)])) < 2:
        raise TargetError(f"A curve needs two different places or more, but {name} has only one.")
    if grid is None:
        return np.linspace(places[0], places[-1], GRID_POINTS)
    # Integers stay so, since the curve may use them as indices.
    return places.astype(int) if np.asarray(grid).dtype.kind in "iu" else places


def _on_grid(curve: Function, grid: Array, names: Names) -> Function:
    """The curve as a function of its other arguments, once it has the places."""
    if not callable(curve):
        raise TargetError(f"The curve must be a function, but got {curve!r:.80}.")
    bound = curve.keywords if isinstance(curve, functools.partial) else {}
    slots = {k: slot for k, slot in signature_of(curve).parameters.items() if k not in bound}
    taken = ["rng", *(() if names.anonymous else names.layout.shapes)]
    free = [k for k, slot in slots.items() if k not in taken and "VAR" not in slot.kind.name]
    if not free:
        raise TargetError(
            "The curve needs an argument for the places at which it is drawn, with a name that no "
            f"parameter has, as in lambda t, {next(iter(names.layout.shapes))}: ..."
        )
    call = by_keyword(curve, {key: key for key in slots})

    def at_draw(**values: Any) -> Any:
        return call(**values | {free[0]: grid.copy()})

    others = [slot for key, slot in slots.items() if key != free[0]]
    keywords = [
        slot if slot.kind is slot.VAR_KEYWORD else slot.replace(kind=slot.KEYWORD_ONLY)
        for slot in others
        if slot.kind is not slot.VAR_POSITIONAL
    ]
    vars(at_draw)["__signature__"] = inspect.Signature(keywords)
    return at_draw


def plot_curve(
    solution: Solution,
    curve: Function,
    data: Data,
    grid: Any,
    levels: list[float],
    n: int,
    rng: np.random.Generator,
    vectorized: bool,
) -> Figure:
    """See `Posterior.plot_curve`."""
    names, places, draws = solution.names, _as_grid(grid, data.x), solution.drawn(n, rng)
    curves = names.evaluate(_on_grid(curve, places, names), draws, vectorized, rng=rng)
    check_real("The curve", curves)
    if curves.shape[1:] not in ((), places.shape):
        raise TargetError(
            f"The curve returned shape {curves.shape[1:]} for {len(places)} places. It must give a "
            "value at each place that it gets, and those are the grid's, not the data's."
        )
    curves = np.broadcast_to(
        within_reach(curves).reshape(len(curves), -1), (len(curves), len(places))
    )
    check_defined("The curve", curves, names, draws)
    tails = (1 - np.array(levels)) / 2
    found = np.quantile(curves, [*tails, *(1 - tails), 0.25, 0.75, 0.5], axis=0)
    lows, highs = found[: 2 * len(levels)].reshape(2, len(levels), -1)
    sizes = np.abs(found[-3:] if data.y is None else data.y)

    figure, (axes,) = wide_panels(solution, 1)
    WideAxis(places[0], places[-1], None).apply(axes, "x")
    shown = [*lows[0], *highs[0], *([] if data.y is None else _ends(data.y))]
    WideAxis.showing(shown, float(np.nanmax(sizes))).apply(axes, "y")
    axes.plot(places, found[-1], color=COLOURS[0], linewidth=1.4, label="median")
    band = {"color": COLOURS[0], "alpha": opacity(levels), "linewidth": 0, "zorder": 1.5}
    bands = [axes.fill_between(places, *ends, **band) for ends in zip(lows, highs, strict=True)]
    bands[0].set_label(f"central {levels_text(levels)}")
    if data.y is not None:
        _draw_data(axes, data.x, data.y, data.errors)
    key_above(axes)
    return figure


def _ends(values: Array) -> list[float]:
    return [np.nanmin(values), np.nanmax(values)]


def _draw_data(axes: Any, x: Array, y: Array, errors: Array | None) -> None:
    style: dict[str, Any] = {"color": DATA_COLOUR, "zorder": 3}
    if is_crowd := len(x) > CROWD:
        style = {"color": "0.6", "zorder": 1, "rasterized": True}
    label = "data"
    if errors is not None:
        some = slice(None, None, -(-len(x) // MOST_ERROR_BARS))
        low, high = y - errors[0], y + errors[1]
        axes.vlines(x[some], low[some], high[some], linewidth=0.3 if is_crowd else 0.8, **style)
        if some.step > 1:
            label = f"data, with one error bar in {some.step}"
    size = 1.5 if is_crowd else 4
    axes.plot(x, y, "o", markersize=size, markeredgewidth=0, label=label, **style)
