"""A Posterior as a table."""

import abc
import functools
import html
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike

from posteriori._analysis import latex, markdown
from posteriori._analysis.abridging import MOST_PRINTED, printed, with_gaps
from posteriori._analysis.labels import Label, Labels, labelled
from posteriori._analysis.rounding import (
    MOMENTS,
    UNKNOWN,
    Number,
    are_whole,
    largest_error_text,
    row_texts,
)
from posteriori._base.errors import TargetError, import_extra
from posteriori._base.estimate import Estimate
from posteriori._base.float_errors import tolerant
from posteriori._base.validation import as_mass, as_shares
from posteriori._estimation.hdi import shortest_intervals
from posteriori._estimation.moments import quantiles
from posteriori._estimation.quantities import Names
from posteriori._estimation.solution import Solution
from posteriori._space.space import Layout

LEVELS = (0.025, 0.5, 0.975)
WIDTH = 96
DROPPED_CONSTANTS = "Evidence from a log density holds only if no constant was dropped from it."
NOT_CONVERGED = "NOT CONVERGED"
ERROR_TITLE = "numerical error"
ERROR_NOTE = "The numerical error is that of the computation, and is the largest in its row."
UNKNOWN_NOTE = f"{UNKNOWN} marks a moment of too heavy a tail, or a value beyond the points' reach."
ABRIDGED_NOTE = "{:,} rows are left out. to_pandas() and to_markdown() have them all."
# Log evidence has no sd to be rounded by. This one shows it to a thousandth.
EVIDENCE_SPREAD = 0.01


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Cells in columns, the first flush left and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in rows
    )


def level_title(share: float) -> str:
    """The title of a quantile's column."""
    return f"{100 * share:g}%"


@attrs.frozen(eq=False)
class Interval:
    """What a paper reports of each row: a median and the ends of an interval."""

    title: str
    low: Estimate
    median: Estimate
    high: Estimate

    @classmethod
    def between(cls, shares: Sequence[float], found: Estimate) -> Interval | None:
        """From the outermost quantiles, if they lie round the median. `found` ends with that."""
        if not min(shares, default=0.5) < 0.5 < max(shares, default=0.5):
            return None
        low, high = shares.index(min(shares)), shares.index(max(shares))
        title = f"{level_title(shares[low])} to {level_title(shares[high])}"
        if math.isclose(shares[low] + shares[high], 1):
            title = f"{level_title(shares[high] - shares[low])} interval"
        return cls(title, found[:, low], found[:, -1], found[:, high])


@attrs.frozen(eq=False, repr=False, slots=False)
class _Table[Cell](Mapping[str, dict[str, Cell]]):
    """Columns with one entry for each label, between a verdict and a footer.

    Attributes
    ----------
    caveat
        The few words that must go wherever the numbers go, unless the result converged.
    is_whole
        Whether each row takes only whole values.
    names
        All that the result knows, of which the table may show only some.
    measure
        Gives the table of the rows at some places. A long table has this in place of its numbers,
        so that it finds only those that are read.
    """

    # What parts the printed table from the text round it.
    _GAP: ClassVar[tuple[str, ...]] = ()

    verdict: list[str]
    labels: list[str]
    _columns: dict[str, Any]
    footer: list[str]
    caveat: str = attrs.field(default="", kw_only=True)
    _interval: Interval | None = attrs.field(default=None, kw_only=True)
    _is_whole: ArrayLike = attrs.field(default=False, kw_only=True)
    names: Names = attrs.field(kw_only=True)
    _measure: Callable[[Sequence[int]], Any] | None = attrs.field(default=None, kw_only=True)

    @names.default
    def _names_of_rows(self) -> Names:
        return Names(Layout(dict.fromkeys(self.labels, ())), len(self.labels), {}, {}, False)

    @functools.cached_property
    def _whole(self) -> Self:
        return self._at(range(len(self.labels))) if self._measure else self

    def __getstate__(self) -> dict[str, Any]:
        """The numbers alone, since `measure` holds every point and the user's functions."""
        return attrs.asdict(self._whole, recurse=False)

    @property
    def columns(self) -> dict[str, Any]:
        """By title, each with one entry for each label."""
        return self._whole._columns

    def _at(self, places: Sequence[int]) -> Self:
        """The table of some rows."""
        if self._measure:
            found: Self = self._measure(places)
            return found
        return attrs.evolve(
            self,
            labels=[self.labels[at] for at in places],
            columns={title: column[[*places]] for title, column in self._columns.items()},
            interval=None,
            is_whole=np.broadcast_to(self._is_whole, len(self.labels))[[*places]],
        )

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {label: at for at, label in enumerate(self.labels)}

    def __getitem__(self, name: str) -> dict[str, Cell]:
        if name in self._places:
            row = self._at([self._places[name]])
            return {title: column[0] for title, column in row.columns.items()}
        if places := [i for i, label in enumerate(self.labels) if label.startswith(f"{name}[")]:
            return self._at(places).columns
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def to_latex(self, labels: Labels = None) -> str:
        """A LaTeX `tabular` of each median, plus and minus the distances to its interval's ends.

        The interval is the `hdi` if the summary has one, and else lies between its outermost
        `levels`. The table needs no package, and a result in doubt says so in its last row.

        Parameters
        ----------
        labels
            What to call some names or entries. Only what lies between dollar signs is math.
        """
        whole = self._whole
        if (interval := whole._interval) is None:
            raise TargetError(
                "to_latex needs an interval. Give summary a level on each side of the median, "
                "as in levels=[0.16, 0.84]."
            )
        parts = [whole._states(part) for part in (interval.low, interval.median, interval.high)]
        rows = zip(self._titles(labels), map(latex.plus_minus, *parts, strict=True), strict=True)
        return latex.tabular(f"Median and {interval.title}", [*rows], self.caveat, self.verdict)

    def to_markdown(self, labels: Labels = None) -> str:
        """Every row as it prints, in Markdown, under its verdict if the result is in doubt.

        Parameters
        ----------
        labels
            What to call some names or entries. Only what lies between dollar signs is math.
        """
        head, body = self._whole._texts()
        rows = [*zip(self._titles(labels), body, strict=True)]
        return markdown.table(self.verdict if self.caveat else [], head, rows, self._notes(body))

    def _titles(self, labels: Labels) -> list[Label]:
        titles = labelled(self.names, labels)
        return [titles[label] for label in self.labels]

    def _states(self, quantile: Estimate) -> list[Number]:
        """A quantile of each row. An integer's is a state, though found between two points."""
        values = np.where(self._is_whole, np.round(quantile.value), quantile.value)
        return _numbers(Estimate(values, quantile.error))

    def _rows(self, columns: Mapping[str, Estimate]) -> list[dict[str, Number]]:
        found = [(_numbers if t in MOMENTS else self._states)(c) for t, c in columns.items()]
        return [dict(zip(columns, row, strict=True)) for row in zip(*found, strict=True)]

    @abc.abstractmethod
    def _texts(self) -> tuple[list[str], list[list[str]]]:
        """The columns' titles, and each row's cells."""

    def _notes(self, body: list[list[str]]) -> list[str]:
        """The footer, and a key to any mark in these cells."""
        return [*self.footer, UNKNOWN_NOTE] if any(UNKNOWN in row for row in body) else self.footer

    def _printed(self) -> tuple[list[str], list[list[str]], list[str]]:
        """The titles, the labelled rows and the notes."""
        places = printed(self.labels)
        left_out = len(self.labels) - len(places)
        head, body = (self._at(places) if left_out else self._whole)._texts()
        rows = [[self.labels[at], *cells] for at, cells in zip(places, body, strict=True)]
        notes = [ABRIDGED_NOTE.format(left_out)] if left_out else []
        return ["", *head], with_gaps(places, rows), [*notes, *self._notes(body)]

    def __repr__(self) -> str:
        head, rows, notes = self._printed()
        table = text_table([[label, *(f" {c}" for c in cells)] for label, *cells in [head, *rows]])
        lines = [*map(_wrapped, self.verdict), *self._GAP, *table.splitlines()]
        if notes:
            lines += [*self._GAP, *map(_wrapped, notes)]
        return "\n".join(line.rstrip() for line in lines)

    def _repr_html_(self) -> str:
        escape, (titles, rows, notes) = html.escape, self._printed()
        head = "".join(f"<th>{escape(title)}</th>" for title in titles)
        body = "".join(
            f'<tr><th style="text-align:left">{escape(label)}</th>'
            + "".join(f'<td style="white-space:nowrap">{cell}</td>' for cell in cells)
            + "</tr>"
            for label, *cells in rows
        )
        verdict, footer = (
            "".join(f"<p>{escape(line.strip())}</p>" for line in lines)
            for lines in (self.verdict, notes)
        )
        # These classes keep MathJax from reading a name with dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{verdict}<table><thead><tr>{head}</tr>'
            f"</thead><tbody>{body}</tbody></table>{footer}</div>"
        )


class Summary(_Table[Estimate]):
    """Estimates by column, one entry for each label, between a verdict and a footer.

    `summary["beta"]["mean"]` is an Estimate; for an array's name, of its flattened entries.
    Only printing rounds: to the second digit of the row's sd, or sooner if the error requires.
    """

    _GAP = ("",)

    def to_pandas(self) -> Any:
        """A pandas frame with a row for each label, and each column followed by its error."""
        data: dict[str, Any] = {}
        for title, column in self.columns.items():
            data |= {title: column.value, f"{title} error": column.error}
        return import_extra("pandas", "pandas").DataFrame(data, index=self.labels)

    def _texts(self) -> tuple[list[str], list[list[str]]]:
        body = [
            [*row_texts(row), largest_error_text(row.values())] for row in self._rows(self.columns)
        ]
        return [*self.columns, ERROR_TITLE], body


class ApproximateSummary(_Table[float]):
    """A `Summary` of plain numbers, whose errors are not measured."""

    def to_pandas(self) -> Any:
        """A pandas frame with a row for each label."""
        return import_extra("pandas", "pandas").DataFrame(self.columns, index=self.labels)

    def _texts(self) -> tuple[list[str], list[list[str]]]:
        columns = {title: unmeasured(column) for title, column in self.columns.items()}
        return [*self.columns], [*map(row_texts, self._rows(columns))]


def unmeasured(values: ArrayLike) -> Estimate:
    """Plain numbers in the form that a table rounds, with no error to limit their digits."""
    return Estimate(values, np.zeros(np.shape(values)))


def _numbers(column: Estimate) -> list[Number]:
    return [*map(Number, column.value.tolist(), column.error.tolist(), strict=True)]


def _wrapped(line: str) -> str:
    return line if len(line) <= WIDTH else textwrap.fill(line, WIDTH, subsequent_indent="    ")


def _caveat(solution: Solution) -> str:
    if solution.diagnostics:
        return NOT_CONVERGED
    return "Not judged" if solution.tol is None else ""


def verdict(solution: Solution) -> list[str]:
    """One line that says whether to trust the result, then one for each diagnostic."""
    line = _caveat(solution) or f"Converged to tol={solution.tol:g}"
    if solution.evaluations:
        line += f" after {solution.evaluations:,} evaluations"
    if route := " > ".join(solution.details.get("route", ())):
        line += f" ({route})"
    lines = [line, *(f"  {diagnostic}" for diagnostic in solution.diagnostics)]
    if solution.modes is not None and solution.search:
        count = len(solution.modes["shares"])
        lines.append(f"{count:,} mode{'s' * (count > 1)} found by {solution.search}")
    return lines


def summarize(solution: Solution, rows: list[int], levels: ArrayLike, hdi: float | None) -> Summary:
    """The table of some rows of a Posterior."""
    shares = as_shares("A level", levels).ravel().tolist()
    mass = None if hdi is None else as_mass(hdi)
    measure = functools.partial(_measured, solution, rows, shares, mass)
    if len(rows) <= MOST_PRINTED:
        return measure(range(len(rows)))
    return _framed(solution, rows, columns={}, measure=measure)


@tolerant
def _measured(
    solution: Solution,
    listed: list[int],
    shares: list[float],
    hdi: float | None,
    places: Sequence[int],
) -> Summary:
    rows, names, weighted = [listed[at] for at in places], solution.names, solution.dense
    table = names.unwrapped(solution.interpolated.table, weighted.weights)
    table = table if len(rows) == len(table) and rows == sorted(rows) else table[rows]
    mean, mean_error, sd, sd_error = solution.named_moments[:, rows]
    columns = {"mean": Estimate(mean, mean_error), "sd": Estimate(sd, sd_error)}
    interval = None
    if shares or hdi is not None:
        distinct, order = np.unique([*shares, 0.5], return_inverse=True)
        found = Estimate(*quantiles(weighted, table, distinct))[:, order]
        columns |= {level_title(share): found[:, i] for i, share in enumerate(shares)}
        interval = Interval.between(shares, found)
    if hdi is not None:
        ends = Estimate(*shortest_intervals(weighted, table, hdi))
        columns |= {"hdi low": ends[0], "hdi high": ends[1]}
        interval = Interval(f"{level_title(hdi)} HDI", ends[0], found[:, -1], ends[1])
    is_whole = [*map(are_whole, table)]
    return _framed(solution, rows, columns=columns, interval=interval, is_whole=is_whole)


def _framed(solution: Solution, rows: list[int], **numbers: Any) -> Summary:
    """A table's numbers, between the verdict and the footer."""
    names = solution.names
    left_out = [note for name, note in names.left_out.items() if name not in names.layout.shapes]
    return Summary(
        verdict(solution),
        [names.layout.labels[row] for row in rows],
        footer=[*left_out, *_evidence_lines(solution), ERROR_NOTE],
        caveat=_caveat(solution),
        names=names,
        **numbers,
    )


def _evidence_lines(solution: Solution) -> list[str]:
    if not solution.log_evidence:
        return []
    evidence = Number(solution.log_evidence.value, solution.log_evidence.error)
    line = f"log evidence {evidence.text(EVIDENCE_SPREAD)} ({ERROR_TITLE} {evidence.error_text})"
    return [line] if solution.normalised else [line, DROPPED_CONSTANTS]
