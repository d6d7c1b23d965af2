"""A figure of how far a Posterior can be trusted."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori._analysis.plots.style import COLOURS, PLAIN, WARNING_COLOUR, import_pyplot
from posteriori._analysis.summary import verdict
from posteriori._estimation.chains import Chained
from posteriori._estimation.designs import Deterministic
from posteriori._estimation.solution import Solution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ERRORS, MOST_CHAINS, MOST_DOTS = 15, 6, 3000


def plot_diagnostics(solution: Solution) -> Figure:
    """The verdict, over three panels: errors, the spread of mass, and the least certain entry."""
    pyplot = import_pyplot()
    lines = [part for line in verdict(solution) for part in textwrap.wrap(line.strip(), 130)]
    figure: Figure = pyplot.figure(figsize=(11, 3.6 + 0.18 * len(lines)), layout="constrained")
    colour = WARNING_COLOUR if solution.diagnostics else "black"
    figure.suptitle("\n".join(lines), x=0.01, ha="left", size=10, color=colour, **PLAIN)
    errors, spread, entry = figure.subplots(1, 3)
    worst = _draw_errors(errors, solution)
    _draw_spread(spread, solution)
    if isinstance(design := solution.weighted.design, Chained):
        _draw_traces(entry, solution, worst, design)
    else:
        _draw_weights(entry, solution, worst)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.title.set_fontsize(10)
    return figure


def _draw_errors(axes: Any, solution: Solution) -> int:
    """Draw the largest errors beside `tol`, and return the row of the largest."""
    _, error, sd, _ = solution.named_moments[:, : solution.names.parameters]
    with np.errstate(all="ignore"):
        relative = np.nan_to_num(error / sd, nan=np.inf)
    rows = np.argsort(-relative, kind="stable")[:MOST_ERRORS]
    labels, sizes = [solution.names.layout.labels[row] for row in rows], [*relative[rows]]
    if solution.log_evidence:
        labels, sizes = [*labels, "log evidence"], [*sizes, solution.log_evidence.error]
    shown, tol = np.clip(sizes, 1e-16, 100), solution.tol
    colours = [WARNING_COLOUR if tol and size > tol else COLOURS[0] for size in shown]
    axes.scatter(shown, range(len(shown)), c=colours, zorder=2)
    axes.set_yticks(range(len(shown)), labels, **PLAIN)
    if tol:
        axes.axvline(tol, color="0.4", linestyle="--")
    reach = [*shown, *([tol] if tol else [])]
    axes.set(xscale="log", xlim=(min(reach) / 5, max(reach) * 5), ylim=(len(shown) - 0.5, -0.5))
    axes.set(title="Largest errors (dashed: tol)", xlabel="error of the mean, in posterior sds")
    return int(rows[0])


def _draw_spread(axes: Any, solution: Solution) -> None:
    totals = np.cumsum(np.sort(solution.weights)[::-1])
    counts = np.unique(np.geomspace(1, len(totals), 200).round().astype(int))
    axes.loglog(counts, totals[counts - 1], color=COLOURS[0])
    axes.loglog(counts, counts / len(totals), color="0.4", linestyle="--")
    axes.set(xlabel="heaviest points", ylabel="share of the mass")
    # The weights of a rule are uneven by design, and those of chains say nothing of their worth.
    sampled = not isinstance(solution.weighted.design, Deterministic | Chained)
    worth = f", worth {solution.ess:,.0f}" if sampled else ""
    axes.set_title(f"{len(totals):,} points{worth} (dashed: equal weights)")


def _draw_weights(axes: Any, solution: Solution, row: int) -> None:
    weights = solution.weights
    heaviest = np.argsort(weights)[-MOST_DOTS // 10 :]
    shown = np.union1d(heaviest, np.random.default_rng(0).permutation(len(weights))[:MOST_DOTS])
    shown = shown[weights[shown] > 1e-12 * weights.max()]
    values, relative = solution.weighted.table[row, shown], weights[shown] * len(weights)
    axes.scatter(values, relative, s=5, color=COLOURS[0], alpha=0.4, linewidths=0, rasterized=True)
    is_rule = isinstance(solution.weighted.design, Deterministic)
    axes.set_title(
        "Weights should fade at the edges" if is_rule else "Weights should not grow in a tail"
    )
    axes.set(yscale="log" if is_rule else "linear", ylabel="weight over mean weight")
    axes.set_xlabel(solution.names.layout.labels[row], **PLAIN)


def _draw_traces(axes: Any, solution: Solution, row: int, design: Chained) -> None:
    traces = solution.weighted.table[row].reshape(design.steps, design.chains)
    steps = np.arange(0, design.steps, -(-design.steps // MOST_DOTS))
    for trace, colour in zip(traces.T[:MOST_CHAINS], COLOURS, strict=False):
        axes.plot(steps, trace[steps], color=colour, linewidth=0.6, alpha=0.8)
    axes.set(title="Chains should overlap", xlabel="step")
    axes.set_ylabel(solution.names.layout.labels[row], **PLAIN)
