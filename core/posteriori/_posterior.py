"""The result of every integrator."""

import functools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from posteriori._chains import Chained
from posteriori._cloud import Cloud
from posteriori._constructors import Fill, Weighed, as_points, filling, weighed
from posteriori._designs import Deterministic, Independent, Replicated
from posteriori._errors import TargetError, import_extra
from posteriori._estimates import (
    as_count,
    as_mass,
    as_shares,
    is_indicator,
    quantiles,
    shaped,
)
from posteriori._expectations import log_mean, mean_and_sd, named_moments, with_derived
from posteriori._exports import to_arviz
from posteriori._float_errors import tolerant_methods
from posteriori._protocols import Target
from posteriori._quantities import Names, Quantity, Selection
from posteriori._results import Diagnostic, Estimate, as_diagnostics
from posteriori._sheets import Filling, Sheet
from posteriori._shortest import shortest_intervals
from posteriori._summary import LEVELS, Summary, summarize
from posteriori._types import Array, Function, Seed, Values
from posteriori._weights import check_weights
lazy from posteriori._diagnostic_plots import plot_diagnostics
lazy from posteriori._plots import plot
lazy from posteriori._prior_records import PriorRecord
lazy from posteriori._priors import Priors
lazy from posteriori._reweighting import reweighted
lazy from posteriori._storage import save

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@tolerant_methods
@attrs.frozen(eq=False, repr=False, slots=False, kw_only=True)
class Posterior:
    """A posterior as weighted points. Every estimate from it carries its numerical error.

    A quantity `q` is a name or a function. A function gets the parameters that it names, one
    point at a time unless `vectorized=True`, and only at points with mass.

    Attributes
    ----------
    log_evidence
        The log of the density's integral, or None from a method that has none and under
        a flat prior.
    diagnostics
        Every reason to doubt the result.
    evaluations
        How many times the density, or a derivative, was evaluated.
    details
        Facts about the run, such as its `route` or an `acceptance_rate`.
    proper, normalised
        Whether no prior is flat, and whether the model's priors came with their constants.
    points, weights
        The free points with mass, and their weights, which sum to one.
    """

    cloud: Cloud
    names: Names
    points: Array
    log_evidence: Estimate | None
    derived: Array | None = None
    log_priors: Array | None = None
    fill: Filling | None = None
    priors: Priors | None = None
    prior_records: Mapping[str, PriorRecord] | None = None
    proper: bool = True
    normalised: bool = False
    diagnostics: tuple[Diagnostic, ...] = attrs.field(default=(), converter=as_diagnostics)
    details: Mapping[str, Any] = attrs.field(factory=dict)
    evaluations: int = 0
    tol: float | None = None

    def __attrs_post_init__(self) -> None:
        # A flat prior has no normalising constant, so the density's integral is no evidence.
        if not self.proper:
            object.__setattr__(self, "log_evidence", None)

    @classmethod
    def _built(cls, target: Target, kept: Weighed, evidence: bool, **fields: Any) -> Posterior:
        declared = getattr(target, "priors", None)
        priors = declared if isinstance(declared, Priors) else None
        return cls(
            cloud=kept.cloud,
            points=kept.points,
            log_evidence=kept.log_evidence if evidence else None,
            names=Names.of(target.space),
            priors=priors,
            proper=getattr(priors or target, "proper", True),
            normalised=getattr(target, "normalised", priors is not None),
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
            `fill(r, n, rng)` gives `r` independent replicates of `n` random points from between the
            nodes, one after another; their log weights under an interpolated density; and those
            under rival interpolations, `(m, r * n)`. Quantiles, probabilities and draws come from
            it. Without it they are as coarse as the nodes.
        """
        flat = as_points(points, target, "n, dim")
        kept = weighed(target, flat, log_weights, Deterministic(), np.atleast_2d(rivals))
        maker = fill and filling(target, fill, kept.cloud)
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
    def sheet(self) -> Sheet:
        """The integrator's own points, with all that is known at them."""
        return Sheet(self.cloud, self.points, self.derived, self.log_priors)

    @property
    def filled(self) -> Sheet:
        """The points for questions that are not smooth: a rule's filling, or else the sheet."""
        return self.fill.sheet if self.fill else self.sheet

    @property
    def continuum(self) -> Cloud:
        """The cloud of `filled`."""
        return self.filled.cloud

    def on(self, sheet: Sheet, **fields: Any) -> Posterior:
        """A copy that rests on another sheet."""
        return attrs.evolve(self, **attrs.asdict(sheet, recurse=False), **fields)

    def shortfall(self, tol: float) -> tuple[float, str]:
        """The largest ratio of an error to what `tol` allows, and the estimate that has it."""
        _, mean_error, sd, sd_error = self._moments
        evidence_error = self.log_evidence.error if self.log_evidence else 0.0
        with np.errstate(all="ignore"):
            # An error in units of the sd means little until the sd itself is roughly known.
            by_row = np.array([mean_error / tol, sd_error / (4 * max(tol, 0.01))]) / sd
        by_row[:, self.names.constants] = 0
        worst = int(np.argmax(ratios := np.append(by_row, evidence_error / tol)))
        kind, row = divmod(worst, self.names.parameters)
        name = f"{('mean', 'sd')[kind]} of {self.names.layout.labels[row]}" if kind < 2 else ""
        return math.inf if np.isnan(ratios[worst]) else float(ratios[worst]), name or "log evidence"

    def check(self, tol: float) -> list[Diagnostic]:
        """Doubts about the weights that matter at this accuracy."""
        cloud, labels, constants = self.cloud, self.names.fitted.labels, self.names.constants
        if constants:
            cloud = attrs.evolve(cloud, table=np.delete(cloud.table, constants, axis=0))
            labels = [label for row, label in enumerate(labels) if row not in constants]
        return check_weights(cloud, labels, tol)

    @functools.cached_property
    def _moments(self) -> tuple[Array, ...]:
        if not self.names.circles:
            return self.cloud.own_moments
        return self.cloud.moments(self.names.unwrapped(self.cloud.table, self.weights))

    @functools.cached_property
    def named_moments(self) -> Array:
        """The mean, its error, the sd and its error, for each label: `(4, labels)`."""
        return named_moments(self, np.array(self._moments))

    def mean(self, q: Quantity, *, vectorized: bool = False) -> Estimate:
        """The posterior expectation of a quantity.

        The error is infinite for a function whose tail is seen to be too heavy for a mean.
        """
        return mean_and_sd(self, q, vectorized)[0]

    def sd(self, q: Quantity, *, vectorized: bool = False) -> Estimate:
        """The posterior standard deviation of a quantity."""
        return mean_and_sd(self, q, vectorized)[1]

    def cov(self) -> Estimate:
        """The covariance matrix of the flattened parameters, in their declared order."""
        table = self.names.unwrapped(self.cloud.table, self.weights)
        with np.errstate(divide="ignore"):  # A constant entry has no scale to divide by.
            return Estimate(*self.cloud.covariance(table))

    def quantile(self, q: Quantity, level: ArrayLike, *, vectorized: bool = False) -> Estimate:
        """A quantity's quantile. Several levels add a leading axis."""
        levels = as_shares("A level", level)
        table, shape = self.names.look_up(q, self.filled, vectorized)
        found = quantiles(self.continuum, table, levels.ravel())
        return shaped([part.T for part in found], levels.shape + shape)

    def interval(
        self, q: Quantity, mass: float = 0.95, *, vectorized: bool = False
    ) -> tuple[Estimate, Estimate]:
        """The ends of the central interval that holds this much of a quantity's mass."""
        share = as_shares("The mass", mass)
        ends = self.quantile(q, [(1 - share) / 2, (1 + share) / 2], vectorized=vectorized)
        return ends[0], ends[1]

    def hdi(
        self, q: Quantity, mass: float = 0.95, *, vectorized: bool = False
    ) -> tuple[Estimate, Estimate]:
        """The ends of the highest-density interval: the shortest that holds this much mass.

        It is always one interval, so between separate peaks it takes in the valley.
        """
        share = as_mass(mass)
        table, shape = self.names.look_up(q, self.filled, vectorized)
        ends = shaped(shortest_intervals(self.continuum, table, share), (2, *shape))
        return ends[0], ends[1]

    def probability(self, q: Quantity, *, vectorized: bool = False) -> Estimate:
        """The posterior probability that a function of the parameters is true."""
        table, shape = self.names.look_up(q, self.filled, vectorized)
        if not is_indicator(table):
            raise TargetError("probability needs true or false, as in `lambda beta: beta > 0`.")
        return shaped(self.continuum.probabilities(table), shape)

    def log_predictive_density(
        self, log_density: Function, *, vectorized: bool = False
    ) -> Estimate:
        """The log of the posterior mean of p(new | theta), given a function for its log."""
        return log_mean(self, log_density, vectorized)

    def _drawn(self, n: int, rng: np.random.Generator) -> Array:
        """A table of `n` equally weighted points in random order."""
        n = as_count(n, self.names.layout.size)
        sheet = self.fill.for_draws(n, rng) if self.fill else self.sheet
        return sheet.table.take(rng.permutation(sheet.cloud.resample(n, rng)), axis=1)

    def draws(self, n: int = 4000, rng: Seed = None) -> Values:
        """`n` equally weighted draws by name, in random order. Past `ess` they add nothing."""
        return self.names.layout.split(self._drawn(n, np.random.default_rng(rng)).T)

    def predict(
        self, simulate: Function, n: int = 4000, rng: Seed = None, *, vectorized: bool = False
    ) -> Array:
        """`n` outcomes of `simulate`, which gets a draw of the parameters it names, and `rng`."""
        rng = np.random.default_rng(rng)
        return self.names.evaluate(simulate, self._drawn(n, rng), vectorized, rng=rng)

    def derive(
        self,
        quantities: Mapping[str, Function] | None = None,
        /,
        *,
        vectorized: bool = False,
        **named: Function,
    ) -> Posterior:
        """A copy that knows more quantities by name, as in `derive(ratio=lambda a, b: a / b)`.

        They may be scalars or arrays, and may use earlier ones. They join the summary, plots,
        draws, exports and saved file, and play no part in the verdict.
        """
        if not isinstance(quantities, Mapping | None):
            raise TargetError("Give each quantity a name, as in derive(ratio=lambda a, b: a / b).")
        posterior = self
        for name, function in {**(quantities or {}), **named}.items():
            posterior = with_derived(posterior, name, function, vectorized)
        return posterior

    def with_priors(
        self, priors: Mapping[str, Any] | Any, *, tol: float | None = None
    ) -> Posterior:
        """The posterior under other priors, by reweighting, with no call of the likelihood.

        Parameters
        ----------
        priors
            New priors for some or all parameters, as `from_likelihood` takes them.
        tol
            The accuracy that the result is held to. Reweighting loses some, so the default is
            three times the run's own, and at least 0.03.

        Warns
        -----
        ConvergenceWarning
            If the new priors lead where the run has too few points, or none.
        """
        return reweighted(self, priors, tol)

    def summary(
        self, names: Selection = None, *, levels: ArrayLike = LEVELS, hdi: float | None = None
    ) -> Summary:
        """The mean, sd and quantiles of these names, by default all, derived ones included.

        `hdi` adds the ends of the highest-density interval with that mass.
        """
        return summarize(self, self.names.selected(names), levels, hdi)

    def plot(
        self,
        names: Selection = None,
        *,
        overlay: Any = None,
        mass: float = 0.95,
        pairs: bool | None = None,
    ) -> Figure:
        """A Matplotlib figure of the marginals with their central intervals, and of the pairs.

        Parameters
        ----------
        names
            The names, or entries such as `beta[0]`, to show. The default is all.
        overlay
            Another Posterior or an Approximation to draw in outline, a list of them, or a dict of
            them by their labels in the legend.
        mass
            The mass of the intervals and of the outer contours. The inner ones hold half as much.
        pairs
            Whether to show pairs. The default is to do so for up to 12 entries.
        """
        return plot(self, names, overlay, as_mass(mass), pairs)

    def plot_diagnostics(self) -> Figure:
        """A Matplotlib figure of the verdict, the errors against `tol`, and the weights."""
        return plot_diagnostics(self)

    def to_arviz(self, n: int = 4000, rng: Seed = None) -> Any:
        """`n` draws for ArviZ, in an order that shows their true effective size.

        They form one chain, unless they came from Markov chains, which are kept apart and thinned.
        """
        return to_arviz(self, as_count(n, self.names.layout.size), np.random.default_rng(rng))

    def to_pandas(self, n: int = 4000, rng: Seed = None) -> Any:
        """The `draws` as a pandas frame, one column for each entry."""
        pandas = import_extra("pandas", "pandas")
        table = self._drawn(n, np.random.default_rng(rng))
        return pandas.DataFrame(table.T, columns=self.names.layout.labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one `.npz` archive, atomically and at exactly this path. `load` reads it."""
        save(self, path)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
