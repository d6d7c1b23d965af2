"""All that an integrator found. `Posterior` is the user's view of it."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from posteriori._base.diagnostic import Diagnostic, as_diagnostics, infinite_moment
from posteriori._base.estimate import Estimate
from posteriori._base.types import Array
from posteriori._base.validation import as_count
from posteriori._estimation.checks import check_weights
from posteriori._estimation.moments import interpolated_moments, moments
from posteriori._estimation.prior_record import PriorRecord
from posteriori._estimation.quantities import Names
from posteriori._estimation.sample_table import InterpolatedSample, SampleTable
from posteriori._estimation.source import Learnt, Source
from posteriori._estimation.weighted_sample import EPSILON, WeightedSample
from posteriori._model.annotations import Annotations
lazy from posteriori._priors.joint import Priors

# An error in units of the sd means little until the sd itself is roughly known. So its error is
# held to this many times tol, which counts as no finer than the second.
SD_TOLS, FINEST_SD_TOL = 4, 0.01
# An integer that is all but certain is judged as if it had this sd, that of a 1% chance.
LEAST_INTEGER_SD = 0.1


@attrs.frozen(eq=False, slots=False, kw_only=True)
class Solution:
    """Weighted points, their names and their verdict. `Posterior` describes the shared fields.

    Attributes
    ----------
    samples
        The integrator's own points, with all that is known at them.
    interpolation
        Random points from between them, if they are the nodes of a rule.
    modes, search
        What `describe_modes` gave, and a few words on how hard they were looked for.
    priors, prior_records
        What reweighting needs: the model's priors, or what a saved file keeps of them.
    means
        Of the flattened parameters, if the method knows them better than its points do.
    source
        The model, unless the result was loaded or its weights are no longer the model's.
    """

    samples: SampleTable
    names: Names
    log_evidence: Estimate | None
    interpolation: InterpolatedSample | None = None
    priors: Priors | None = None
    prior_records: Mapping[str, PriorRecord] | None = None
    proper: bool = True
    normalised: bool = False
    diagnostics: tuple[Diagnostic, ...] = attrs.field(default=(), converter=as_diagnostics)
    details: Mapping[str, Any] = attrs.field(factory=dict)
    evaluations: int = 0
    tol: float | None = None
    modes: Mapping[str, Array] | None = None
    search: str = ""
    means: Estimate | None = None
    source: Source | None = None
    learnt: Learnt | None = None
    annotations: Annotations = attrs.field(factory=Annotations)

    def __attrs_post_init__(self) -> None:
        # A flat prior has no normalising constant, so the density's integral is no evidence.
        if not self.proper:
            object.__setattr__(self, "log_evidence", None)

    def annotated(
        self,
        diagnostics: Iterable[Diagnostic | str] = (),
        log_evidence: Estimate | None = None,
        means: Estimate | None = None,
        **details: Any,
    ) -> Solution:
        """A copy with more diagnostics or details, or with other evidence."""
        return attrs.evolve(
            self,
            diagnostics=(*self.diagnostics, *as_diagnostics(diagnostics)),
            log_evidence=log_evidence or self.log_evidence,
            means=self.means if means is None else means,
            details={**self.details, **details},
        )

    @property
    def weighted(self) -> WeightedSample:
        return self.samples.weighted

    @property
    def points(self) -> Array:
        return self.samples.points

    @property
    def weights(self) -> Array:
        return self.weighted.weights

    @property
    def converged(self) -> bool:
        return self.tol is not None and not self.diagnostics

    @property
    def ess(self) -> float:
        return self.dense.effective

    @property
    def interpolated(self) -> SampleTable:
        """The points for questions that are not smooth: a rule's interpolation, if it has one."""
        return self.interpolation.samples if self.interpolation else self.samples

    @property
    def dense(self) -> WeightedSample:
        """The weighted sample of `interpolated`."""
        return self.interpolated.weighted

    def shortfall(self, tol: float) -> tuple[float, str]:
        """The largest ratio of an error to what `tol` allows, and the estimate that has it."""
        _, mean_error, sd, sd_error = self._moments
        evidence_error = self.log_evidence.error if self.log_evidence else 0.0
        if rows := self.names.integer_rows:
            sd = sd.copy()
            sd[rows] = np.maximum(sd[rows], LEAST_INTEGER_SD)
        with np.errstate(all="ignore"):
            by_row = (
                np.array([mean_error / tol, sd_error / (SD_TOLS * max(tol, FINEST_SD_TOL))]) / sd
            )
        by_row[:, self.names.constants] = 0
        worst = int(np.argmax(ratios := np.append(by_row, evidence_error / tol)))
        ratio = math.inf if np.isnan(ratios[worst]) else float(ratios[worst])
        if worst == by_row.size:
            return ratio, "log evidence"
        kind, row = divmod(worst, self.names.parameters)
        return ratio, f"{('mean', 'sd')[kind]} of {self.names.layout.labels[row]}"

    def check(self, tol: float) -> list[Diagnostic]:
        """Diagnostics of the weights that matter at this accuracy."""
        weighted, labels = self.weighted, self.names.fitted.labels
        # A rare state looks like a heavy tail. An integer's true tails are judged before the sum.
        constants = [*self.names.constants, *self.names.integer_rows]
        if constants:
            weighted = attrs.evolve(weighted, table=np.delete(weighted.table, constants, axis=0))
            labels = [label for row, label in enumerate(labels) if row not in constants]
        return check_weights(weighted, labels, tol)

    @functools.cached_property
    def _moments(self) -> tuple[Array, ...]:
        weighted, circles = self.weighted, self.names.circles
        found = weighted.own_moments
        if circles:
            found = weighted.moments(self.names.unwrapped(weighted.table, self.weights))
        if self.means is None:
            return found
        on_a_line = np.isin(np.arange(len(found[0])), [*circles], invert=True)
        floor = (weighted.noise + 4 * EPSILON) * found[2] + 4 * EPSILON * np.abs(found[0])
        given = np.where(on_a_line, [self.means.value, self.means.error + floor], found[:2])
        return (*given, *found[2:])

    @functools.cached_property
    def named_moments(self) -> Array:
        """The mean, its error, the sd and its error, for each label: `(4, labels)`."""
        found, names, derived = np.array(self._moments), self.names, self.samples.derived
        found[0, names.constants] = self.weighted.table[names.constants, 0]
        found[1:, names.constants] = 0
        found[3, self._rows_without(2)] = np.inf
        found[1::2, self._rows_without(1)] = np.inf
        if derived is None or (between := self.interpolated.derived) is None:
            return found
        found = np.hstack([found, self.moments_of(derived, between)])
        found[1::2, [label in names.poles for label in names.layout.labels]] = np.inf
        return found

    def _rows_without(self, order: int) -> list[int]:
        """The parameters' rows that a diagnostic denies this moment, by entry or by name."""
        if not any(diagnostic.about_moments for diagnostic in self.diagnostics):
            return []
        layout = self.names.fitted
        named = [
            name
            for name in (*layout.shapes, *layout.labels)
            if infinite_moment(name, order) in self.diagnostics
        ]
        return self.names.selected(named) if named else []

    def moments_of(self, table: Array, interpolated: Array) -> Array:
        """The same for other rows, given at the integrator's points and the interpolated ones."""
        if not self.interpolation:
            return moments(self.weighted, table)
        if self.names.has_generated:
            return moments(self.dense, interpolated)
        return interpolated_moments(self.weighted, table, self.dense, interpolated)

    def drawn(self, n: int, rng: np.random.Generator) -> Array:
        """A table of `n` equally weighted points in random order."""
        n = as_count(n, self.names.layout.size)
        samples = self.interpolation.for_draws(n, rng) if self.interpolation else self.samples
        return samples.table.take(rng.permutation(samples.weighted.resample(n, rng)), axis=1)
