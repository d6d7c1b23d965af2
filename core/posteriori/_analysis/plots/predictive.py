"""A figure of replicated data beside the data that were observed.

References
----------
Gelman, Meng and Stern (1996), Statistica Sinica 6(4), 733-807.
"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from posteriori._analysis.plots.outcomes import as_data, check_defined, check_real
from posteriori._analysis.plots.style import (
    COLOURS,
    DATA_COLOUR,
    NOTE_FONT,
    PLAIN,
    key_above,
    wide_panels,
)
from posteriori._analysis.plots.ticks import WideAxis, within_reach
from posteriori._analysis.rounding import Number, are_whole
from posteriori._analysis.summary import ERROR_TITLE
from posteriori._base.errors import TargetError
from posteriori._base.types import Array, Function
from posteriori._estimation.designs import Enumerated
from posteriori._estimation.moments import ROUNDING
from posteriori._estimation.solution import Solution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# More lines than this only darken the picture.
MOST_LINES = 50
# A distribution function is drawn through so many order statistics, about one for each pixel.
MOST_STEPS = 400
# Counts with a wider range are drawn as if they were continuous.
MOST_BARS = 50
# The replicates' mass at each end that may be left out of the picture.
UNSHOWN = 0.002
# Replicates are made about so many numbers at a time, and only their summaries are kept.
BATCH_NUMBERS = 2**20
STATISTIC_BINS = 30


@attrs.frozen(eq=False)
class Observed:
    """The data as they were given, and which of their flattened entries are not missing."""

    shape: tuple[int, ...]
    present: Array | slice
    values: Array

    @classmethod
    def of(cls, observed: Any) -> Observed:
        data = as_data("observed", observed)
        missing = np.isnan(data).ravel()
        present = np.flatnonzero(~missing) if missing.any() else slice(None)
        values = data.ravel()[present]
        # A statistic may need integers, as np.bincount does.
        given = np.ma.getdata(observed).dtype
        return cls(data.shape, present, values.astype(given) if given.kind in "biu" else values)

    def statistic_of(self, statistic: Function, values: Array) -> float:
        """That of the data or of a replicate, in the data's shape unless some are missing."""
        shaped = values.reshape(self.shape) if isinstance(self.present, slice) else values
        with np.errstate(all="ignore"):
            found = np.asarray(statistic(shaped.copy()))
        if found.size != 1 or found.dtype.kind not in "biuf":
            raise TargetError(f"The statistic must return one real number, not {found!r:.80}.")
        return float(found.item())

    def tally(self, values: Array) -> Array | None:
        """How often each of `states` occurs, if these are whole. The ends stand for all beyond."""
        states = self.states
        clipped = np.clip(values.astype(float), states[0], states[-1])
        if not are_whole(clipped):
            return None
        return np.bincount((clipped - states[0]).astype(int), minlength=len(states))

    @property
    def states(self) -> Array:
        """Every state that bars could show together with the data, and one more at each end."""
        return float(self.values.flat[0]) + np.arange(-MOST_BARS, MOST_BARS + 1)

    @property
    def suits_bars(self) -> bool:
        values = self.values.astype(float)
        return are_whole(values) and bool(np.ptp(values) < MOST_BARS)


def _replicates(
    solution: Solution,
    simulate: Function,
    data: Observed,
    n: int,
    rng: np.random.Generator,
    vectorized: bool,
) -> Iterator[Array]:
    """Each replicate's entries at the places where the data have one."""
    draws, size = solution.drawn(n, rng), math.ceil(BATCH_NUMBERS / math.prod(data.shape))
    for start in range(0, n, size):
        batch = draws[:, start : start + size]
        found = solution.names.evaluate(simulate, batch, vectorized, rng=rng)
        check_real("simulate", found)
        if found.shape[1:] != data.shape:
            raise TargetError(
                f"simulate returned shape {found.shape[1:]}, but observed has shape {data.shape}. "
                "It must replicate all of the data, as in rng.normal(mu, sigma, size=len(y))."
            )
        found = found.reshape(len(found), -1)[:, data.present]
        check_defined("simulate", found, solution.names, batch)
        yield from found


def plot_predictive(
    solution: Solution,
    simulate: Function,
    observed: Any,
    statistic: Function | None,
    n: int,
    rng: np.random.Generator,
    vectorized: bool,
) -> Figure:
    """See `Posterior.plot_predictive`."""
    data, actual = Observed.of(observed), math.nan
    if statistic is not None:
        if not callable(statistic):
            raise TargetError(f"statistic must be a function, such as np.max, not {statistic!r}.")
        if not math.isfinite(actual := data.statistic_of(statistic, data.values)):
            raise TargetError(f"The statistic of the observed data is {actual}.")
    counting = data.suits_bars
    n = n if counting or statistic is not None else min(n, MOST_LINES)
    lines: list[Array] = []
    tallies, statistics = [], []
    for replicate in _replicates(solution, simulate, data, n, rng, vectorized):
        if len(lines) < MOST_LINES:
            lines.append(_order_statistics(replicate))
        if counting:
            tallies.append(tally := data.tally(replicate))
            counting = tally is not None
        if statistic is not None:
            statistics.append(data.statistic_of(statistic, replicate))
    if statistics and np.isnan(statistics).all():
        raise TargetError("The statistic is NaN for every replicate.")

    figure, panels = wide_panels(solution, 1 if statistic is None else 2)
    if counting and (shown := _shown_states(data, np.array(tallies))):
        _draw_counts(panels[0], data, np.array(tallies), shown)
    else:
        _draw_distributions(panels[0], data, np.array(lines))
    key_above(panels[0])
    if statistic is not None:
        _draw_statistic(panels[1], np.array(statistics), actual)
        name = getattr(statistic, "__name__", "")
        panels[1].set_xlabel(name if name.isidentifier() else "statistic", **PLAIN)
        text = _tail_text(solution, np.array(statistics), actual)
        panels[1].set_title(text, loc="left", size=NOTE_FONT, **PLAIN)
    return figure


def _ranks(size: int) -> Array:
    return np.linspace(0, size - 1, min(size, MOST_STEPS)).round().astype(int)


def _order_statistics(values: Array) -> Array:
    return within_reach(np.sort(values)[_ranks(len(values))])


def _shown_states(data: Observed, tallies: Array) -> slice | None:
    """The states of the data and of nearly all replicates, if they are few enough for bars."""
    shares = np.cumsum(tallies.sum(0)) / tallies.sum()
    ends = np.searchsorted(shares, [UNSHOWN, 1 - UNSHOWN])
    seen = np.searchsorted(data.states, [data.values.min(), data.values.max()])
    first, last = min(ends[0], seen[0]), max(ends[1], seen[1])
    return slice(first, last + 1) if last - first < MOST_BARS else None


def _draw_counts(axes: Any, data: Observed, tallies: Array, shown: slice) -> None:
    states = data.states[shown]
    heights = np.asarray(data.tally(data.values))[shown]
    low, median, high = np.quantile(tallies[:, shown], [0.025, 0.5, 0.975], axis=0)
    axes.bar(states, heights, color="0.78", label="observed")
    axes.errorbar(
        states, median, [median - low, high - median], fmt="o", markersize=4, color=COLOURS[0],
        label="replicates: median and central 95%",
    )  # fmt: skip
    WideAxis(states[0], states[-1], None).apply(axes, "x")
    axes.locator_params(integer=True, min_n_ticks=1)
    axes.set(xlabel="value", ylabel="observations", ylim=(0, None))


def _draw_distributions(axes: Any, data: Observed, lines: Array) -> None:
    """Distribution functions, which need no bins, and so stand any spread of the replicates."""
    size, own = len(data.values), _order_statistics(data.values)
    ends = np.quantile(lines, [UNSHOWN, 1 - UNSHOWN], method="nearest")
    axis = WideAxis.showing([*ends, own[0], own[-1]], float(np.quantile(np.abs(own), 0.9)))
    axis.apply(axes, "x")
    shares = np.append(0, (_ranks(size) + 1) / size)

    def draw(values: Array, **style: Any) -> Any:
        return axes.step(np.append(values[0], values), shares, where="post", **style)[0]

    # The limits are fixed by the data and these ends, before any far replicate can stretch them.
    draw(own, color=DATA_COLOUR, linewidth=1.6, zorder=3, label="observed")
    axes.update_datalim([(axis.first, 0), (axis.last, 1)])
    axes.autoscale_view()
    axes.set(xlim=axes.get_xlim(), xlabel="value", ylabel="share at or below it")
    drawn = [draw(line, color=COLOURS[0], linewidth=0.7, alpha=0.35) for line in lines]
    drawn[0].set_label(f"{len(lines)} replicates")


def _draw_statistic(axes: Any, statistics: Array, actual: float) -> None:
    values = within_reach(statistics[~np.isnan(statistics)])
    typical = max(abs(actual), float(np.quantile(np.abs(values), 0.25)))
    axis = WideAxis.showing([*values, actual], typical)
    axis.apply(axes, "x")
    edges = attrs.evolve(axis, first=values.min(), last=values.max()).edges(STATISTIC_BINS)
    if are_whole(values) and axis.linear_width is None:
        # Bins that held unequally many states would ripple.
        width = math.ceil((np.ptp(values) + 1) / STATISTIC_BINS)
        edges = np.arange(values.min() - 0.5, values.max() + width, width)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.stairs(np.histogram(values, edges)[0], edges, fill=True, color=COLOURS[0], alpha=0.45)
    axes.axvline(actual, color=DATA_COLOUR, linewidth=1.6)
    axes.set_ylabel("replicates")


def tail_probability(solution: Solution, events: Array) -> Number:
    """The share of replicates with an event. Its error is theirs and the weighted points'."""
    n = len(events)
    # Agresti and Coull's two more of each kind keep an event that never happened from being sure.
    share = (events.sum() + 2) / (n + 4)
    worth = math.inf if isinstance(solution.dense.design, Enumerated) else solution.ess
    return Number(float(events.mean()), math.sqrt(share * (1 - share) * (1 / n + 1 / worth)))


def _tail_text(solution: Solution, statistics: Array, actual: float) -> str:
    values = statistics[~np.isnan(statistics)]
    tied = np.isclose(values, actual, rtol=ROUNDING, atol=0)
    tails = {"≥": tied | (values > actual)}
    if tied.any():  # Then neither tail follows from the other.
        tails["≤"] = tied | (values < actual)
    lines = []
    for sign, events in tails.items():
        tail = tail_probability(solution, events)
        error = f"{ERROR_TITLE} {tail.error_text}"
        lines.append(f"P(replicate {sign} observed) = {tail.text(tail.error)} ({error})")
    if undefined := len(statistics) - len(values):
        lines.append(f"The statistic is NaN for {undefined:,} replicates, which are left out")
    return "\n".join(lines)
