"""A Posterior as a table."""

import abc
import html
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from posteriori._base.errors import import_extra
from posteriori._base.estimate import Estimate, rounded
from posteriori._base.validation import as_mass, as_shares
from posteriori._estimation.hdi import shortest_intervals
from posteriori._estimation.moments import quantiles
from posteriori._estimation.solution import Solution
from posteriori._estimation.weighted_sample import EPSILON

LEVELS = (0.025, 0.5, 0.975)
WIDTH = 96
DROPPED_CONSTANTS = "Evidence from a log density holds only if no constant was dropped from it."
UNKNOWN = "?"


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Cells in columns, the first flush left and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in rows
    )


@attrs.frozen(eq=False, repr=False)
class _Table[Cell](Mapping[str, dict[str, Cell]]):
    """Columns with one entry for each label, between a verdict and a footer."""

    # What parts the printed table from the text round it.
    _GAP: ClassVar[tuple[str, ...]] = ()

    verdict: list[str]
    labels: list[str]
    columns: dict[str, Any]
    footer: list[str]

    def __getitem__(self, name: str) -> dict[str, Cell]:
        rows: Any = [i for i, label in enumerate(self.labels) if label.startswith(f"{name}[")]
        if name in self.labels:
            rows = self.labels.index(name)
        elif not rows:
            raise KeyError(name)
        return {title: column[rows] for title, column in self.columns.items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    @abc.abstractmethod
    def _cells(self) -> list[list[tuple[str, str]]]:
        """For each column, each value and error as text."""

    def __repr__(self) -> str:
        columns = [["", *self.labels]]
        for title, cells in zip(self.columns, self._cells(), strict=True):
            width = max(len(error) for _, error in cells)
            texts = [f" {value}{error.ljust(width)}" for value, error in cells]
            columns.append([title + " " * width, *texts])
        table = text_table([*zip(*columns, strict=True)]).splitlines()
        lines = [*map(_wrapped, self.verdict), *self._GAP, *table]
        lines += [*self._GAP, *map(_wrapped, self.footer)] if self.footer else []
        return "\n".join(line.rstrip() for line in lines)

    def _repr_html_(self) -> str:
        escape = html.escape
        head = "".join(f"<th>{escape(title)}</th>" for title in ["", *self.columns])
        body = "".join(
            f'<tr><th style="text-align:left">{escape(label)}</th>'
            + "".join(f'<td style="white-space:nowrap">{"".join(cell)}</td>' for cell in cells)
            + "</tr>"
            for label, *cells in zip(self.labels, *self._cells(), strict=True)
        )
        verdict, footer = (
            "".join(f"<p>{escape(line.strip())}</p>" for line in lines)
            for lines in (self.verdict, self.footer)
        )
        # These classes keep MathJax from reading a name with dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{verdict}<table><thead><tr>{head}</tr>'
            f"</thead><tbody>{body}</tbody></table>{footer}</div>"
        )


class Summary(_Table[Estimate]):
    """Estimates by column, one entry for each label, between a verdict and a footer.

    `summary["beta"]["mean"]` is an Estimate; for an array's name, of its flattened entries.
    """

    _GAP = ("",)

    def to_pandas(self) -> Any:
        """A pandas frame with a row for each label, and each column followed by its error."""
        data: dict[str, Any] = {}
        for title, column in self.columns.items():
            data |= {title: column.value, f"{title} error": column.error}
        return import_extra("pandas", "pandas").DataFrame(data, index=self.labels)

    def _cells(self) -> list[list[tuple[str, str]]]:
        return [
            [*map(_cell, c.value.tolist(), c.error.tolist(), strict=True)]
            for c in self.columns.values()
        ]


class ApproximateSummary(_Table[float]):
    """A `Summary` of plain numbers, whose errors are not measured."""

    def to_pandas(self) -> Any:
        """A pandas frame with a row for each label."""
        return import_extra("pandas", "pandas").DataFrame(self.columns, index=self.labels)

    def _cells(self) -> list[list[tuple[str, str]]]:
        sds = self.columns["sd"]
        return [
            [(significant(value, sd, 4), "") for value, sd in zip(column, sds, strict=True)]
            for column in self.columns.values()
        ]


def significant(value: float, sd: float, least: int) -> str:
    """A value to at least so many digits, and enough to show a hundredth of its sd."""
    if not (0 < sd < np.inf and np.isfinite(value)):
        return f"{value:.{least}g}"
    if abs(value) < 10.0**-least * sd:
        return "0"
    return f"{value:.{int(np.clip(3.5 + np.log10(abs(value) / sd), least, 17))}g}"


def _cell(value: float, error: float) -> tuple[str, str]:
    if not error < math.inf:
        return f"{value:g}" if math.isinf(value) else UNKNOWN, ""
    if error <= EPSILON * abs(value):
        return f"{value:.15g}", ""
    shown, margin = rounded(value, error)
    return shown, f" ± {margin}"


def _wrapped(line: str) -> str:
    return line if len(line) <= WIDTH else textwrap.fill(line, WIDTH, subsequent_indent="    ")


def verdict(solution: Solution) -> list[str]:
    """One line that says whether to trust the result, then one for each diagnostic."""
    if solution.diagnostics:
        line = "NOT CONVERGED"
    elif solution.tol is None:
        line = "Not judged"
    else:
        line = f"Converged to tol={solution.tol:g}"
    if solution.evaluations:
        line += f" after {solution.evaluations:,} evaluations"
    if route := " > ".join(solution.details.get("route", ())):
        line += f" ({route})"
    return [line, *(f"  {diagnostic}" for diagnostic in solution.diagnostics)]


def summarize(solution: Solution, rows: list[int], levels: ArrayLike, hdi: float | None) -> Summary:
    """The table of some rows of a Posterior."""
    shares, names = as_shares("A level", levels).ravel(), solution.names
    weighted = solution.dense
    table = names.unwrapped(solution.interpolated.table, weighted.weights)
    table = table if rows == [*range(len(table))] else table[rows]
    mean, mean_error, sd, sd_error = solution.named_moments[:, rows]
    columns = {"mean": Estimate(mean, mean_error), "sd": Estimate(sd, sd_error)}
    if len(shares):
        found = Estimate(*quantiles(weighted, table, shares))
        columns |= {f"{100 * share:g}%": found[:, i] for i, share in enumerate(shares)}
    if hdi is not None:
        ends = Estimate(*shortest_intervals(weighted, table, as_mass(hdi)))
        columns |= {"hdi low": ends[0], "hdi high": ends[1]}
    footer = []
    if solution.log_evidence:
        footer.append(f"log evidence {solution.log_evidence}")
        footer += [] if solution.normalised else [DROPPED_CONSTANTS]
    if any(not np.isfinite(column.error).all() for column in columns.values()):
        footer.append(
            f"{UNKNOWN} marks a moment of too heavy a tail, or a quantile beyond the points."
        )
    return Summary(verdict(solution), [names.layout.labels[row] for row in rows], columns, footer)
