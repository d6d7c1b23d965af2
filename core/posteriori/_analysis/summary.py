"""A Posterior as a table."""

import html
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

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
class Summary(Mapping[str, dict[str, Estimate]]):
    """Estimates by column, one entry for each label, between a verdict and a footer.

    `summary["beta"]["mean"]` is an Estimate; for an array's name, of its flattened entries.
    """

    verdict: list[str]
    labels: list[str]
    columns: dict[str, Estimate]
    footer: list[str]

    def __getitem__(self, name: str) -> dict[str, Estimate]:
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

    def to_pandas(self) -> Any:
        """A pandas frame with a row for each label, and each column followed by its error."""
        data: dict[str, Any] = {}
        for title, column in self.columns.items():
            data |= {title: column.value, f"{title} error": column.error}
        return import_extra("pandas", "pandas").DataFrame(data, index=self.labels)

    def _cells(self) -> list[list[tuple[str, str]]]:
        """For each column, each value and error as text."""
        return [
            [_cell(*pair) for pair in zip(c.value.tolist(), c.error.tolist(), strict=True)]
            for c in self.columns.values()
        ]

    def __repr__(self) -> str:
        columns = [["", *self.labels]]
        for title, cells in zip(self.columns, self._cells(), strict=True):
            width = max(len(error) for _, error in cells)
            texts = [f" {value}{error.ljust(width)}" for value, error in cells]
            columns.append([title + " " * width, *texts])
        table = text_table([*zip(*columns, strict=True)]).splitlines()
        lines = [*map(_wrapped, self.verdict), "", *table]
        lines += ["", *map(_wrapped, self.footer)] if self.footer else []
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


def _cell(value: float, error: float) -> tuple[str, str]:
    if not error < math.inf:
        return f"{value:g}" if math.isinf(value) else UNKNOWN, ""
    if error <= EPSILON * abs(value):
        return f"{value:.15g}", ""
    shown, margin = rounded(value, error)
    return shown, f" ± {margin}"


def _wrapped(line: str) -> str:
    return line if len(line) <= WIDTH else textwrap.fill(line, WIDTH, subsequent_indent="    ")


def verdict(posterior: Solution) -> list[str]:
    """One line that says whether to trust the result, then one for each doubt."""
    if posterior.diagnostics:
        line = "NOT CONVERGED"
    elif posterior.tol is None:
        line = "Not judged"
    else:
        line = f"Converged to tol={posterior.tol:g}"
    if posterior.evaluations:
        line += f" after {posterior.evaluations:,} evaluations"
    if route := " > ".join(posterior.details.get("route", ())):
        line += f" ({route})"
    return [line, *(f"  {diagnostic}" for diagnostic in posterior.diagnostics)]


def summarize(
    posterior: Solution, rows: list[int], levels: ArrayLike, hdi: float | None
) -> Summary:
    """The table of some rows of a Posterior."""
    shares, names = as_shares("A level", levels).ravel(), posterior.names
    weighted = posterior.dense
    table = names.unwrapped(posterior.interpolated.table, weighted.weights)
    table = table if rows == [*range(len(table))] else table[rows]
    mean, mean_error, sd, sd_error = posterior.named_moments[:, rows]
    columns = {"mean": Estimate(mean, mean_error), "sd": Estimate(sd, sd_error)}
    if len(shares):
        found = Estimate(*quantiles(weighted, table, shares))
        columns |= {f"{100 * share:g}%": found[:, i] for i, share in enumerate(shares)}
    if hdi is not None:
        ends = Estimate(*shortest_intervals(weighted, table, as_mass(hdi)))
        columns |= {"hdi low": ends[0], "hdi high": ends[1]}
    footer = []
    if posterior.log_evidence:
        footer.append(f"log evidence {posterior.log_evidence}")
        footer += [] if posterior.normalised else [DROPPED_CONSTANTS]
    if any(not np.isfinite(column.error).all() for column in columns.values()):
        footer.append(
            f"{UNKNOWN} marks a moment of too heavy a tail, or a quantile beyond the points."
        )
    return Summary(verdict(posterior), [names.layout.labels[row] for row in rows], columns, footer)
