"""How far each marginal moves when the prior, or the likelihood, is raised to a power.

The distance is the cumulative Jensen-Shannon one, for each doubling of the power. Its derivative at
the power 1 follows from covariances with the log prior, so no power need be chosen.

References
----------
Kallioinen, Paananen, Bürkner and Vehtari (2024), Statistics and Computing 34, 57.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np
from scipy import special

from posteriori._analysis.summary import text_table
from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import TargetError
from posteriori._base.estimate import Estimate
from posteriori._base.types import Array
from posteriori._estimation.designs import Enumerated
from posteriori._estimation.groups import in_groups
from posteriori._estimation.sample_table import SampleTable
from posteriori._estimation.solution import Solution
from posteriori._estimation.weighted_sample import WeightedSample
from posteriori._evaluation.monitored import MonitoredTarget

# The paper's threshold. For a normal it is a shift of the mean by about 0.3 sd.
SENSITIVE = 0.05
# The distance depends on the range that it is taken over. These levels span that of the 4,000 draws
# for which the threshold was set.
LEVELS = special.ndtr(np.linspace(-3.5, 3.5, 57))
MOST_POINTS = 8192


@attrs.frozen(eq=False, repr=False)
class Sensitivity(Mapping[str, dict[str, Any]]):
    """For each entry's label, a dict of its `prior` and `likelihood` Estimates and its `diagnosis`.

    Attributes
    ----------
    prior, likelihood
        The same Estimates for all the `labels`.
    diagnostics
        Those of the fit.
    """

    labels: list[str]
    prior: Estimate
    likelihood: Estimate
    diagnostics: tuple[Diagnostic, ...]

    @property
    def prior_driven(self) -> list[str]:
        """The entries that move with the prior's power."""
        pairs = zip(self.labels, self.prior.value, strict=True)
        return [label for label, value in pairs if value > SENSITIVE]

    def __getitem__(self, label: str) -> dict[str, Any]:
        if label not in self.labels:
            raise KeyError(label)
        return self._row(self.labels.index(label))

    def _row(self, at: int) -> dict[str, Any]:
        prior, likelihood, diagnosis = self.prior[at], self.likelihood[at], ""
        if prior.value > SENSITIVE:
            is_informed = likelihood.value > SENSITIVE
            diagnosis = "prior and data conflict" if is_informed else "the data say little"
        return {"prior": prior, "likelihood": likelihood, "diagnosis": diagnosis}

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        rows = [["", "prior", "likelihood", "numerical error", ""]]
        for at, label in enumerate(self.labels):
            prior, likelihood, diagnosis = self._row(at).values()
            error = f"{max(prior.error, likelihood.error):.3f}"
            rows.append([label, f"{prior.value:.3f}", f"{likelihood.value:.3f}", error, diagnosis])
        driven = ", ".join(self.prior_driven) or "nothing"
        verdict = ["IN DOUBT", *(f"  {d}" for d in self.diagnostics)] if self.diagnostics else []
        table = (line.rstrip() for line in text_table(rows).splitlines())
        return "\n".join([*verdict, f"The prior drives {driven} (above {SENSITIVE}).", *table])


@np.errstate(all="ignore")
def sensitivity(solution: Solution, rows: list[int]) -> Sensitivity:
    """For these rows of the table."""
    samples = solution.interpolated
    if not (isinstance(samples.weighted.design, Enumerated) and len(samples.points) < MOST_POINTS):
        samples = in_groups(samples, MOST_POINTS)
    weighted, logs = samples.weighted, _log_factors(solution, samples)
    table = solution.names.unwrapped(samples.table, weighted.weights)
    found = np.array([_distances(weighted, table[row], logs) for row in rows])
    prior, likelihood = (Estimate(*pair) for pair in found.transpose(2, 1, 0))
    labels = [solution.names.layout.labels[row] for row in rows]
    return Sensitivity(labels, prior, likelihood, solution.diagnostics)


def _log_factors(solution: Solution, samples: SampleTable) -> Array:
    """The log prior and the log likelihood at each point, less their means."""
    priors, source = solution.priors, solution.source
    if priors is None and solution.prior_records is None:
        raise TargetError(
            "sensitivity needs a model from po.from_likelihood: in one log density the prior "
            "cannot be told from the likelihood."
        )
    if priors is None or source is None:
        raise TargetError(
            "sensitivity calls the likelihood, which this Posterior no longer has, as after load "
            "or with_priors. Run infer again."
        )
    target, values = source.checked(), solution.names.fitted.split(samples.weighted.table.T)
    # This wrapper keeps the calls within memory.
    total = MonitoredTarget(target).log_density(samples.points)
    likelihood = total - target.space.log_jacobian(samples.points) - priors.log_density(values)
    # The lower levels of a hierarchy are part of the model, and no choice of the user's.
    top = [name for name, part in priors.parts.items() if not getattr(part, "parents", ())]
    logs = np.array([sum(priors.log_term(name, values) for name in top), likelihood])
    weights = np.where(np.isfinite(logs), samples.weighted.weights, 0)
    logs = np.where(weights > 0, logs, 0)
    return np.where(weights > 0, logs - (weights * logs).sum(1, keepdims=True), 0)


def _distances(weighted: WeightedSample, row: Array, logs: Array) -> tuple[Array, Array]:
    """For each row of `logs`, the distance that a marginal moves, and its error."""
    cuts = np.unique(np.interp(LEVELS, *weighted.ecdf(row)))
    if len(cuts) < 2 or not np.isfinite(cuts).all():
        return np.zeros(2), np.full(2, 0.0 if len(cuts) < 2 else np.inf)
    # Cell i holds the points between the middles of the gaps before and after cut i.
    cells = np.searchsorted((cuts[1:] + cuts[:-1]) / 2, row)
    weights, gaps = weighted.weights, np.diff(cuts)
    below, *slopes = (
        np.cumsum(np.bincount(cells, weights * factor, len(cuts)))[:-1] for factor in (1, *logs)
    )
    values, influences = [], []
    for log, slope in zip(logs, slopes, strict=True):
        # The distance is taken from each end, and the larger counts.
        sides = [gaps / np.maximum(side, 1e-300) / (gaps @ side) for side in (below, 1 - below)]
        scale = max(sides, key=lambda side: side @ slope**2) * math.log(2) / 8
        values.append(math.sqrt(scale @ slope**2))
        pull = np.append(np.cumsum((scale * slope)[::-1])[::-1], 0) - (scale * slope) @ below
        influences.append(pull[cells] * log / max(values[-1], 1e-300))
    return np.array(values), weighted.moments(np.array(influences))[1]
