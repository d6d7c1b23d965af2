"""The result of every integrator."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from posteriori._analysis.export import to_arviz
from posteriori._analysis.verdict import warn
from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import TargetError, import_extra
from posteriori._base.estimate import Estimate
from posteriori._base.float_errors import tolerant, tolerant_methods
from posteriori._base.types import Array, Function, Seed, Values
from posteriori._base.validation import as_count, as_mass, as_shares
from posteriori._estimation.chains import Chained, IndependentChains
from posteriori._estimation.constructors import (
    Fill,
    as_points,
    interpolation,
    solution_of,
    weighed,
)
from posteriori._estimation.designs import Deterministic, Independent, Replicated
from posteriori._estimation.expectations import (
    event_probability,
    log_mean,
    mean_and_sd,
    with_derived,
)
from posteriori._estimation.generated import is_random, random_probability, with_generated
from posteriori._estimation.groups import FEWEST_CHAINS
from posteriori._estimation.hdi import shortest_intervals
from posteriori._estimation.moments import quantiles, shaped
from posteriori._estimation.quantities import Quantity, Selection
from posteriori._estimation.solution import Solution
from posteriori._estimation.source import Learnt
from posteriori._model.limits import MOST_DENSE_DIM
from posteriori._model.protocols import Target
from posteriori._results.mode import Mode
from posteriori._results.modes import ModeReport
from posteriori._results.presentation import Presentation
from posteriori._space.space import Space
lazy from posteriori._analysis.loo.result import LeaveOneOut, leave_one_out
lazy from posteriori._analysis.reweighting import reweighted
lazy from posteriori._analysis.sensitivity import Sensitivity, sensitivity
lazy from posteriori._analysis.storage import read, save
lazy from posteriori._results.seeds import seeds

# Refits take about as long as the fit, so this bounds `loo` at that many times its cost.
MAX_REFITS = 100


@tolerant_methods
@attrs.frozen(eq=False, repr=False)
class Posterior(Presentation):
    """A posterior as weighted points. Every estimate from it carries its numerical error.

    A quantity `q` is a name or a function. A function gets the parameters that it names, one
    point at a time unless `vectorized=True`, and only at points with mass.
    """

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
        return cls(solution_of(target, kept, evidence=log_weights is not None))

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
        return cls(solution_of(target, kept, evidence=True))

    @classmethod
    def from_chains(
        cls, target: Target, points: ArrayLike, *, independent: bool = False
    ) -> Posterior:
        """From Markov chains after warm-up, `(steps, chains, dim)`. They give no evidence.

        If they are `independent`, and 8 or more, the errors come from the spread between them.
        """
        stack = as_points(points, target, "steps, chains, dim")
        steps, chains, dim = stack.shape
        if steps < 4 or not np.isfinite(stack).all():
            raise ValueError(f"Chains need finite points and 4 steps or more; got {steps} steps.")
        flat = stack.reshape(-1, dim)
        kind = IndependentChains if independent and chains >= FEWEST_CHAINS else Chained
        kept = weighed(target, flat, np.zeros(len(flat)), kind(steps, chains))
        return cls(solution_of(target, kept, evidence=False))

    @classmethod
    def from_rule(
        cls,
        target: Target,
        points: ArrayLike,
        log_weights: ArrayLike,
        rivals: ArrayLike,
        *,
        fill: Fill | None = None,
        fill_factor: float = 1.0,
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
        fill_factor
            Multiplies the 6,144 points that are asked of `fill`, for finer answers.
        """
        flat = as_points(points, target, "n, dim")
        kept = weighed(target, flat, log_weights, Deterministic(), np.atleast_2d(rivals))
        maker = fill and interpolation(target, fill, kept.weighted, fill_factor)
        return cls(solution_of(target, kept, evidence=True, interpolation=maker))

    def annotated(
        self,
        *,
        diagnostics: Iterable[Diagnostic | str] = (),
        log_evidence: Estimate | None = None,
        means: Estimate | None = None,
        **details: Any,
    ) -> Posterior:
        """A copy with more doubts or `details`, or with estimates that were found in another way.

        `means` are those of the flattened parameters, as from control variates.
        """
        return Posterior(self._solution.annotated(diagnostics, log_evidence, means, **details))

    @property
    def log_evidence(self) -> Estimate | None:
        """The log of the density's integral. None under a flat prior, or if the method has none."""
        return self._solution.log_evidence

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """Every reason to doubt the result."""
        return self._solution.diagnostics

    @property
    def evaluations(self) -> int:
        """How many times the density, or a derivative, was evaluated."""
        return self._solution.evaluations

    @property
    def details(self) -> Mapping[str, Any]:
        """Facts about the run, such as its `route` or an `acceptance_rate`."""
        return self._solution.details

    @property
    def tol(self) -> float | None:
        """The accuracy that the result was held to, or None if it has not been judged."""
        return self._solution.tol

    @property
    def proper(self) -> bool:
        """Whether no prior is flat."""
        return self._solution.proper

    @property
    def normalised(self) -> bool:
        """Whether the model's priors came with their constants."""
        return self._solution.normalised

    @property
    def points(self) -> Array:
        """The free points with mass, `(n, dim)`."""
        return self._solution.points

    @property
    def weights(self) -> Array:
        """The points' weights, which sum to one."""
        return self._solution.weights

    @property
    def modes(self) -> tuple[ModeReport, ...]:
        """The modes that the search found, the heaviest first. Empty if the method made none."""
        if (found := self._solution.modes) is None:
            return ()
        rows = zip(found["rows"], found["log_densities"], found["shares"], strict=True)
        split = self._solution.names.fitted.split
        return tuple(
            ModeReport({k: v[()] for k, v in split(row).items()}, float(height), float(share))
            for row, height, share in rows
        )

    @property
    def converged(self) -> bool:
        """Whether `tol` was met and no check failed."""
        return self._solution.converged

    @property
    def ess(self) -> float:
        """The effective sample size: Kish's for weighted points, the least one for chains.

        Grids and Sobol points give far smaller errors than it suggests.
        """
        return self._solution.ess

    def mean(self, q: Quantity, *, vectorized: bool = False) -> Estimate:
        """The posterior expectation of a quantity.

        The error is infinite for a function whose tail is seen to be too heavy for a mean.
        """
        return mean_and_sd(self._solution, q, vectorized)[0]

    def sd(self, q: Quantity, *, vectorized: bool = False) -> Estimate:
        """The posterior standard deviation of a quantity."""
        return mean_and_sd(self._solution, q, vectorized)[1]

    def cov(self, names: Selection = None) -> Estimate:
        """The covariance matrix of these parameters or entries, flattened. The limit is 2,000.

        The default is all, in their declared order.
        """
        known, samples = self._solution.names, self._solution.samples
        rows = range(known.parameters) if names is None else known.selected(names)
        if len(rows) > MOST_DENSE_DIM:
            raise TargetError(
                f"A covariance matrix of {len(rows):,} entries is too large: the limit is "
                f"{MOST_DENSE_DIM:,}. Choose some, as in cov({known.layout.labels[:2]})."
            )
        if max(rows) >= known.parameters:
            raise TargetError("cov serves parameters. For derived quantities, use their draws.")
        table = known.unwrapped(samples.weighted.table, self.weights)[rows]
        with np.errstate(divide="ignore"):  # A constant entry has no scale to divide by.
            return Estimate(*self._solution.weighted.covariance(table))

    def quantile(self, q: Quantity, level: ArrayLike, *, vectorized: bool = False) -> Estimate:
        """A quantity's quantile. Several levels add a leading axis."""
        levels = as_shares("A level", level)
        table, shape = self._solution.names.look_up(q, self._solution.interpolated, vectorized)
        found = quantiles(self._solution.dense, table, levels.ravel())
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
        table, shape = self._solution.names.look_up(q, self._solution.interpolated, vectorized)
        ends = shaped(shortest_intervals(self._solution.dense, table, share), (2, *shape))
        return ends[0], ends[1]

    def probability(self, q: Quantity, *, vectorized: bool = False, rng: Seed = None) -> Estimate:
        """The posterior probability that a function of the parameters is true.

        A function that names `rng` gets a Generator, so it may simulate data, as for the tail
        probability of a predictive check. The error then includes that noise.
        """
        if callable(q) and is_random(self._solution.names, q):
            return random_probability(self._solution, q, vectorized, rng)
        table, shape = self._solution.names.look_up(q, self._solution.interpolated, vectorized)
        return event_probability(self._solution.dense, table, shape)

    def log_predictive_density(
        self, log_density: Function, *, vectorized: bool = False
    ) -> Estimate:
        """The log of the posterior mean of p(new | theta), given a function for its log."""
        return log_mean(self._solution, log_density, vectorized)

    def draws(self, n: int = 4000, rng: Seed = None) -> Values:
        """`n` equally weighted draws by name, in random order. Past `ess` they add nothing."""
        return self._solution.names.layout.split(
            self._solution.drawn(n, np.random.default_rng(rng)).T
        )

    def predict(
        self, simulate: Function, n: int = 4000, rng: Seed = None, *, vectorized: bool = False
    ) -> Any:
        """`n` outcomes of `simulate`, which gets a draw of the parameters it names, and `rng`.

        They are one array, or a dict of arrays if it returns a dict.
        """
        rng, names = np.random.default_rng(rng), self._solution.names
        return names.outcomes(simulate, self._solution.drawn(n, rng), vectorized, rng=rng)

    def derive(
        self,
        quantities: Mapping[str, Function] | None = None,
        /,
        *,
        vectorized: bool = False,
        rng: Seed = None,
        **named: Function,
    ) -> Posterior:
        """A copy that knows more quantities by name, as in `derive(ratio=lambda a, b: a / b)`.

        They may be scalars or arrays, and may use earlier ones. They join the summary, plots,
        draws, exports and saved file, and play no part in the verdict. One that names `rng` gets a
        Generator, and is drawn afresh at each point.
        """
        if not isinstance(quantities, Mapping | None):
            raise TargetError("Give each quantity a name, as in derive(ratio=lambda a, b: a / b).")
        posterior, rng = self._solution, np.random.default_rng(rng)
        for name, function in {**(quantities or {}), **named}.items():
            if is_random(posterior.names, function):
                posterior = with_generated(posterior, name, function, vectorized, rng)
                continue
            posterior = with_derived(posterior, name, function, vectorized)
        return Posterior(posterior)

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
        return Posterior(reweighted(self._solution, priors, tol))

    def loo(
        self,
        log_likelihood: Function | None = None,
        *,
        vectorized: bool = False,
        max_refits: int = MAX_REFITS,
    ) -> LeaveOneOut:
        """Leave-one-out cross-validation, by reweighting and, where that fails, by refitting.

        Parameters
        ----------
        log_likelihood
            A function of the parameters that gives a term for each observation. It is needed only
            if the model was not `pointwise`, or the Posterior was loaded and so cannot refit.
        max_refits
            The most observations that are refitted.

        Warns
        -----
        ConvergenceWarning
            If a fit is in doubt, or an observation that needs a refit got none.
        """
        if not (isinstance(max_refits, int | np.integer) and max_refits >= 0):
            raise TargetError(f"max_refits must be a whole number from 0 up, not {max_refits!r}.")
        if log_likelihood is None:
            found = remembered_loo(self._solution, max_refits)
        else:
            found = leave_one_out(self._solution, log_likelihood, vectorized, max_refits)
        warn(found.diagnostics)
        return found

    def sensitivity(self, names: Selection = None) -> Sensitivity:
        """Which of these names the prior drives, by scaling the powers of prior and likelihood.

        It calls the likelihood once at each of up to about 8,000 points. In a hierarchy only the
        priors that depend on no parameter are scaled.
        """
        return sensitivity(self._solution, self._solution.names.selected(names))

    @property
    def best_fit(self) -> Mode:
        """The mode as `maximize` gives it. It is climbed to from `modes` when first read."""
        solution = self._solution
        if (source := solution.source) is None:
            raise TargetError(
                "best_fit climbs the model's density, which this Posterior no longer has, as after "
                "load or with_priors. Use post.modes, or po.maximize(target, start=post)."
            )
        if solution.names.integers:
            raise TargetError("best_fit serves continuous parameters. Use post.modes[0].values.")
        if "best_fit" not in source.answers:
            start = (
                max(self.modes, key=lambda mode: mode.log_density).values if self.modes else self
            )
            source.answers["best_fit"] = source.maximize(source.checked(), start=start, rng=0)
        found: Mode = source.answers["best_fit"]
        return found

    def _seeds(self, space: Space) -> tuple[Array | None, Learnt | None]:
        return seeds(self._solution, space)

    def to_arviz(
        self,
        n: int = 4000,
        rng: Seed = None,
        *,
        log_likelihood: bool | None = None,
        deterministics: bool | None = None,
    ) -> Any:
        """`n` draws for ArviZ, in an order that shows their true effective size.

        They form one chain, unless they came from Markov chains, which are kept apart and thinned.
        A library's model also gives its dims, coords and observed data.

        Parameters
        ----------
        log_likelihood, deterministics
            Whether to call the model at each draw for its pointwise likelihood, and for the
            deterministics that were too large to keep. The default is to do so if it has them,
            and to warn instead if one would take over 256 MiB.
        """
        return to_arviz(
            self._solution,
            as_count(n, self._solution.names.layout.size),
            np.random.default_rng(rng),
            log_likelihood,
            deterministics,
        )

    def to_pandas(self, n: int = 4000, rng: Seed = None) -> Any:
        """The `draws` as a pandas frame, one column for each entry."""
        pandas = import_extra("pandas", "pandas")
        table = self._solution.drawn(n, np.random.default_rng(rng))
        return pandas.DataFrame(table.T, columns=self._solution.names.layout.labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one `.npz` archive, atomically and at exactly this path. `load` reads it."""
        save(self._solution, path)


def remembered_loo(solution: Solution, max_refits: int) -> LeaveOneOut:
    """Leave-one-out with the model's own terms, which is found only once."""
    answers = solution.source.answers if solution.source else {}
    if (key := f"loo {max_refits}") not in answers:
        answers[key] = leave_one_out(solution, None, False, max_refits)
    found: LeaveOneOut = answers[key]
    return found


@tolerant
def load(path: str | os.PathLike[str]) -> Posterior:
    """Read a Posterior that `Posterior.save` wrote. No code in the file is ever run.

    It gives the same values and errors, and answers new questions, without the model.

    Raises
    ------
    FileFormatError
        If the file is damaged, is not a saved Posterior, or is in a newer format.
    """
    return Posterior(read(path))
