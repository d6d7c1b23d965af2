"""The result of every integrator."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from posteriori._chains import Chained
from posteriori._cloud import Cloud
from posteriori._constructors import CloudMaker, Fill, Weighed, as_points, cloud_maker, weighed
from posteriori._designs import Deterministic, Independent, Replicated
from posteriori._errors import TargetError
from posteriori._protocols import Target
from posteriori._quantities import Names, as_table
from posteriori._results import Diagnostic, Estimate, as_diagnostics
from posteriori._summary import Summary, summarize
from posteriori._types import Array, Function, Seed, Values
from posteriori._weights import check_weights

Quantity = str | Function
FILLED_POINTS = 8192


@attrs.frozen(eq=False, repr=False, slots=False, kw_only=True)
class Posterior:
    """A posterior as weighted points. Every estimate from it carries its numerical error.

    A quantity `q` is a name or a function. A function gets the parameters that it names, one
    point at a time unless `vectorized=True`, and only at points with mass.

    Attributes
    ----------
    log_evidence
        The log of the density's integral, or None from a method that has none.
    diagnostics
        Every reason to doubt the result.
    evaluations
        How many times the density, or a derivative, was evaluated.
    details
        Facts about the run, such as its `route` or an `acceptance_rate`.
    points, weights
        The free points with mass, and their weights, which sum to one.
    """

    cloud: Cloud
    names: Names
    points: Array
    log_evidence: Estimate | None
    fill: CloudMaker | None = None
    priors: Any = None
    diagnostics: tuple[Diagnostic, ...] = attrs.field(default=(), converter=as_diagnostics)
    details: Mapping[str, Any] = attrs.field(factory=dict)
    evaluations: int = 0
    tol: float | None = None

    @classmethod
    def _built(cls, target: Target, kept: Weighed, evidence: bool, **fields: Any) -> Posterior:
        return cls(
            cloud=kept.cloud,
            points=kept.points,
            log_evidence=kept.log_evidence if evidence else None,
            names=Names.of(target.space),
            priors=getattr(target, "priors", None),
            **fields,
        )

    @classmethod
    def from_samples(
        cls, target: Target, points: ArrayLike, log_weights: ArrayLike | None = None
    ) -> Posterior:
        """From independent free points `(n, dim)` and their log density minus log proposal.

        Without weights the points are exact draws, which give no evidence.
        """
        flat = as_points(points, target, "n, dim")
        logs = np.zeros(len(flat)) if log_weights is None else np.asarray(log_weights)
        kept = weighed(target, flat, logs - math.log(len(flat)), Independent(len(flat)))
        return cls._built(target, kept, evidence=log_weights is not None)

    @classmethod
    def from_replicates(
        cls,
        target: Target,
        points: Sequence[ArrayLike] | Array,
        log_weights: Sequence[ArrayLike] | Array,
    ) -> Posterior:
        """From independent replicates: points `(r, n, dim)` and log weights `(r, n)`.

        Within a replicate the points may depend on each other in any way, as long as the mean of
        its weights is an unbiased estimate of the evidence. Use 8 replicates or more.
        """
        stack = as_points(np.asarray(points), target, "replicates, n, dim")
        (count, size, dim), logs = stack.shape, np.asarray(log_weights, dtype=float)
        if count < 2 or logs.shape != (count, size):
            raise ValueError(
                f"Expected two replicates or more, and log weights of shape {(count, size)}, "
                f"but got {logs.shape}."
            )
        logs, design = logs.ravel(), Replicated(size * np.arange(count + 1))
        kept = weighed(target, stack.reshape(-1, dim), logs - math.log(logs.size), design)
        return cls._built(target, kept, evidence=True)

    @classmethod
    def from_chains(cls, target: Target, points: ArrayLike) -> Posterior:
        """From Markov chains after warm-up, `(steps, chains, dim)`. They give no evidence."""
        stack = as_points(points, target, "steps, chains, dim")
        steps, chains, dim = stack.shape
        if steps < 4 or not np.isfinite(stack).all():
            raise ValueError(f"Chains need finite points and 4 steps or more; got {steps} steps.")
        flat = stack.reshape(-1, dim)
        kept = weighed(target, flat, np.zeros(len(flat)), Chained(steps, chains))
        return cls._built(target, kept, evidence=False)

    @classmethod
    def from_rule(
        cls,
        target: Target,
        points: ArrayLike,
        log_weights: ArrayLike,
        rivals: ArrayLike,
        *,
        fill: Fill | None = None,
    ) -> Posterior:
        """From a quadrature rule, whose weights include the density and sum to the evidence.

        Parameters
        ----------
        rivals
            Log weights `(m, n)` of cruder rules on the same points, -inf where a rule has no
            node. An estimate's error is its largest disagreement with them.
        fill
            `fill(n, rng)` gives `n` random points from between the nodes, their log weights under
            an interpolated density, and those under rival interpolations, `(m, n)`. Quantiles,
            probabilities and draws come from it. Without it they are as coarse as the nodes.
        """
        flat = as_points(points, target, "n, dim")
        kept = weighed(target, flat, log_weights, Deterministic(), np.atleast_2d(rivals))
        maker = fill and cloud_maker(target, fill)
        return cls._built(target, kept, evidence=True, fill=maker)

    def annotated(
        self,
        *,
        diagnostics: Iterable[Diagnostic | str] = (),
        log_evidence: Estimate | None = None,
        **details: Any,
    ) -> Posterior:
        """A copy with more doubts or `details`, or with evidence that was found in another way."""
        return attrs.evolve(
            self,
            diagnostics=(*self.diagnostics, *as_diagnostics(diagnostics)),
            log_evidence=log_evidence or self.log_evidence,
            details={**self.details, **details},
        )

    @property
    def weights(self) -> Array:
        return self.cloud.weights

    @property
    def converged(self) -> bool:
        """Whether `tol` was met and no check failed."""
        return self.tol is not None and not self.diagnostics

    @property
    def ess(self) -> float:
        """The effective sample size: Kish's for weighted points, the least one for chains.

        Grids and Sobol points give far smaller errors than it suggests.
        """
        return self.continuum.effective

    @functools.cached_property
    def continuum(self) -> Cloud:
        """The points for questions that are not smooth: a rule's filling, or else the cloud."""
        return self.fill(FILLED_POINTS, np.random.default_rng(0)) if self.fill else self.cloud

    def shortfall(self, tol: float) -> tuple[float, str]:
        """The largest ratio of an error to what `tol` allows, and the estimate that has it."""
        count = self.names.parameters
        _, mean_error, sd, sd_error = (moment[:count] for moment in self._moments)
        evidence_error = self.log_evidence.error if self.log_evidence else 0.0
        with np.errstate(all="ignore"):
            # An error in units of the sd means little until the sd itself is roughly known.
            ratios = [*(mean_error / (tol * sd)), *(sd_error / (4 * max(tol, 0.01) * sd))]
        worst = int(np.argmax(ratios := [*ratios, evidence_error / tol]))
        kind, row = divmod(worst, count)
        name = f"{('mean', 'sd')[kind]} of {self.names.layout.labels[row]}" if kind < 2 else ""
        return math.inf if np.isnan(ratios[worst]) else float(ratios[worst]), name or "log evidence"

    def check(self, tol: float) -> list[Diagnostic]:
        """Doubts about the weights that matter at this accuracy."""
        return check_weights(self.cloud, self.names.layout.labels[: self.names.parameters], tol)

    @functools.cached_property
    def _moments(self) -> tuple[Array, ...]:
        if not self.names.circles:
            return self.cloud.own_moments
        return self.cloud.moments(self.names.unwrapped(self.cloud.table, self.weights))

    def table(self, cloud: Cloud, q: Quantity, vectorized: bool) -> tuple[Array, tuple[int, ...]]:
        """A quantity at a cloud's points, one row for each entry, and its shape."""
        if not isinstance(q, str):
            found = self.names.evaluate(q, cloud.table, vectorized)
            return as_table(found, self.names, cloud.table), found.shape[1:]
        if q in self.names.fixed:
            value = np.asarray(self.names.fixed[q], dtype=float)
            return np.repeat(value.reshape(-1, 1), len(cloud.weights), axis=1), value.shape
        rows, shape = self.names.rows(q)
        return self.names.unwrapped(cloud.table, cloud.weights)[rows], shape

    def _moment(self, q: Quantity, vectorized: bool, at: int) -> Estimate:
        if isinstance(q, str) and q not in self.names.fixed:
            rows, shape = self.names.rows(q)
            return _shaped([moment[rows] for moment in self._moments[at : at + 2]], shape)
        table, shape = self.table(self.cloud, q, vectorized)
        if at == 0 and not isinstance(q, str) and _is_indicator(table):
            if self.fill:
                table = self.table(self.continuum, q, vectorized)[0]
            if _is_indicator(table):
                return _shaped(self.continuum.probabilities(table), shape)
            return _shaped(self.continuum.moments(table)[:2], shape)
        return _shaped(self.cloud.moments(table)[at : at + 2], shape)

    def mean(self, q: Quantity, *, vectorized: bool = False) -> Estimate:
        """The posterior expectation of a quantity."""
        return self._moment(q, vectorized, 0)

    def sd(self, q: Quantity, *, vectorized: bool = False) -> Estimate:
        """The posterior standard deviation of a quantity."""
        return self._moment(q, vectorized, 2)

    def cov(self) -> Estimate:
        """The covariance matrix of the flattened parameters, in their declared order."""
        table = self.names.unwrapped(self.cloud.table, self.weights)
        return Estimate(*self.cloud.covariance(table[: self.names.parameters]))

    def quantile(self, q: Quantity, level: ArrayLike, *, vectorized: bool = False) -> Estimate:
        """A quantity's quantile. Several levels add a leading axis."""
        levels = np.asarray(level, dtype=float)
        if not ((levels > 0) & (levels < 1)).all():
            raise TargetError(f"A level lies strictly between 0 and 1, but got {levels}.")
        table, shape = self.table(self.continuum, q, vectorized)
        found = self.continuum.quantiles(table, levels.ravel())
        return _shaped([part.T for part in found], levels.shape + shape)

    def interval(
        self, q: Quantity, mass: float = 0.95, *, vectorized: bool = False
    ) -> tuple[Estimate, Estimate]:
        """The ends of the central interval that holds this much of a quantity's mass."""
        if not 0 < mass < 1:
            raise TargetError(f"The mass lies strictly between 0 and 1, but got {mass}.")
        ends = self.quantile(q, [(1 - mass) / 2, (1 + mass) / 2], vectorized=vectorized)
        return ends[0], ends[1]

    def probability(self, q: Quantity, *, vectorized: bool = False) -> Estimate:
        """The posterior probability that a function of the parameters is true."""
        table, shape = self.table(self.continuum, q, vectorized)
        if not _is_indicator(table):
            raise TargetError("probability needs true or false, as in `lambda beta: beta > 0`.")
        return _shaped(self.continuum.probabilities(table), shape)

    def log_predictive_density(
        self, log_density: Function, *, vectorized: bool = False
    ) -> Estimate:
        """The log of the posterior mean of p(new | theta), given a function for its log."""
        table, shape = self.table(self.cloud, log_density, vectorized)
        with np.errstate(divide="ignore", invalid="ignore"):
            top = np.maximum(table.max(1), -1e300)
            mean, error = self.cloud.moments(np.exp(table - top[:, None]))[:2]
            return _shaped([top + np.log(mean), np.where(mean > 0, error / mean, np.inf)], shape)

    def drawn(self, n: int, rng: np.random.Generator) -> Array:
        """A table of `n` equally weighted points, in stored order, so that repeats are adjacent."""
        if n < 1:
            raise TargetError(f"The number of draws must be at least 1, but got {n}.")
        cloud = self.continuum
        if self.fill and n * cloud.weights.max() > 1:
            cloud = self.fill(int(min(1.1 * cloud.weights.max() * FILLED_POINTS, 8) * n), rng)
        return cloud.table[:, cloud.resample(int(n), rng)]

    def draws(self, n: int = 4000, rng: Seed = None) -> Values:
        """`n` equally weighted draws by name, in random order. Past `ess` they add nothing."""
        rng = np.random.default_rng(rng)
        return self.names.layout.split(self.drawn(n, rng).T[rng.permutation(int(n))])

    def predict(
        self, simulate: Function, n: int = 4000, rng: Seed = None, *, vectorized: bool = False
    ) -> Array:
        """`n` outcomes of `simulate`, which gets a draw of the parameters it names, and `rng`."""
        rng = np.random.default_rng(rng)
        table = self.drawn(n, rng)[:, rng.permutation(int(n))]
        return self.names.evaluate(simulate, table, vectorized, rng=rng)

    def summary(self, levels: Sequence[float] = (0.05, 0.5, 0.95)) -> Summary:
        """The mean, sd and quantiles of every parameter and derived quantity."""
        return summarize(self, levels)

    def __repr__(self) -> str:
        return repr(self.summary())


def _shaped(parts: Sequence[Array], shape: tuple[int, ...]) -> Estimate:
    return Estimate(parts[0].reshape(shape), parts[1].reshape(shape))


def _is_indicator(table: Array) -> bool:
    return bool(((table == 0) | (table == 1)).all())
