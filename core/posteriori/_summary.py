"""A Posterior as a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np

from posteriori._results import Estimate

if TYPE_CHECKING:
    from posteriori._posterior import Posterior


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Cells in columns, the first flush left and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


@attrs.frozen(eq=False, repr=False)
class Summary:
    """Estimates by column, one entry for each label, between a verdict and a footer."""

    verdict: list[str]
    labels: list[str]
    columns: dict[str, Estimate]
    footer: list[str]

    def __repr__(self) -> str:
        rows = [
            [label, *(repr(column[i]) for column in self.columns.values())]
            for i, label in enumerate(self.labels)
        ]
        return "\n".join([*self.verdict, text_table([["", *self.columns], *rows]), *self.footer])


def summarize(posterior: Posterior, levels: Sequence[float]) -> Summary:
    names, cloud = posterior.names, posterior.continuum
    mean, mean_error, sd, sd_error = posterior._moments
    value, error = cloud.quantiles(names.unwrapped(cloud.table, cloud.weights), np.array(levels))
    columns = {"mean": Estimate(mean, mean_error), "sd": Estimate(sd, sd_error)}
    columns |= {f"{100 * p:g}%": Estimate(value[:, i], error[:, i]) for i, p in enumerate(levels)}
    state = "Converged" if posterior.converged else "NOT CONVERGED"
    route = " > ".join(posterior.details.get("route", ()))
    verdict = [f"{state} after {posterior.evaluations:,} evaluations ({route})"]
    verdict += [f"  {diagnostic}" for diagnostic in posterior.diagnostics]
    footer = [f"log evidence {posterior.log_evidence}"] if posterior.log_evidence else []
    return Summary(verdict, names.layout.labels, columns, footer)
