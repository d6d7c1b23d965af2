"""What reweighting must know of a run's priors, in plain numbers that can be saved."""

import functools

import attrs
import numpy as np

from posteriori._base.diagnostic import Diagnostic
from posteriori._base.types import Array, Values
from posteriori._estimation.prior_record import PriorRecord
from posteriori._estimation.sample_table import SampleTable
from posteriori._estimation.solution import Solution
from posteriori._evaluation.journal import blocks_of
from posteriori._priors.joint import Priors
from posteriori._space.space import Layout
from posteriori._space.supports import Circular, Integer, Interval, Support

# A prior gets this many draws, or in a model so wide that they would pass the second number of
# entries, fewer. Its reach then comes out shorter, which errs towards doubt.
MOST_PROBES, MOST_PROBED_ENTRIES, FEWEST_PROBES = 1024, 2**23, 64
# The share of a new prior that may lie where the old one had next to nothing.
STRAY_SHARE = 0.05
# A fall in log density between two draws that marks a gap.
GAP_DEPTH = 15.0
# The shares of a prior's draws that must show a gap, and that must lie on an unseen spike.
PATCHY_SHARE, SPIKE_SHARE = 0.002, 0.005
REFIT = "Run infer with the new priors."


def log_terms(priors: Priors, names: list[str], layout: Layout, samples: SampleTable) -> Array:
    """Each named parameter's term of the log prior at a sample's points."""
    rows = samples.weighted.table.T
    return np.hstack([priors.log_terms(names, layout.split(rows[at])) for at in blocks_of(rows)])


def with_records(solution: Solution) -> Solution:
    """The same solution, able to be reweighted without its priors at hand."""
    priors, layout = solution.priors, solution.names.fitted
    if priors is None or solution.prior_records is not None:
        return solution
    values = probe_values(solution)

    def noted(samples: SampleTable) -> SampleTable:
        return attrs.evolve(
            samples, log_priors=log_terms(priors, [*layout.shapes], layout, samples)
        )

    return attrs.evolve(
        solution,
        samples=noted(solution.samples),
        interpolation=solution.interpolation and solution.interpolation.mapped(noted),
        prior_records={name: Probe(priors, name, values).record for name in layout.shapes},
    )


def probe_values(solution: Solution) -> Values:
    """Draws of the parameters, each twice over, for priors that depend on others."""
    weighted = solution.weighted
    count = np.clip(MOST_PROBED_ENTRIES // solution.names.parameters, FEWEST_PROBES, MOST_PROBES)
    picks = weighted.resample(int(count) // 2, np.random.default_rng(0))
    return solution.names.fitted.split(weighted.table[:, np.tile(picks, 2)].T)


class Probe:
    """One parameter's prior, seen through its own draws. A flat prior has none."""

    def __init__(self, priors: Priors, name: str, values: Values) -> None:
        self.priors, self.name, self.values = priors, name, values
        self.support: Support = priors.space.supports[name]
        count = len(values[name])
        drawn = priors.draw_term(name, values, count, np.random.default_rng(0))
        self.draws = None if drawn is None else drawn.reshape(count, -1)

    def _log_density(self, rows: Array) -> Array:
        own = rows.reshape(len(rows), *self.support.shape)
        return self.priors.log_term(self.name, self.values | {self.name: own})

    @functools.cached_property
    def _at_draws(self) -> Array:
        assert self.draws is not None
        return self._log_density(self.draws)

    @functools.cached_property
    def record(self) -> PriorRecord:
        support, draws = self.support, self.draws
        if isinstance(support, Interval | Integer):
            domain = "integer" if isinstance(support, Integer) else "interval"
            bounds = np.array([support.lower, support.upper])
        else:
            domain = repr(support) if attrs.has(type(support)) else type(support).__name__
            bounds = np.repeat([[-np.inf], [np.inf]], np.prod(support.shape, dtype=int), axis=1)
        if draws is None:
            return PriorRecord(support.dim, domain, bounds, bounds, patchy=False)
        with np.errstate(all="ignore"):
            extremes = np.array([draws.min(0), draws.max(0)])
            reach = np.clip(2 * extremes - np.median(draws, axis=0), *bounds)
            return PriorRecord(support.dim, domain, bounds, reach, self._is_patchy(draws))

    def _is_patchy(self, draws: Array) -> bool:
        """Whether there is a gap between two draws, or an end beyond them that is no bound."""
        support = self.support
        if not isinstance(support, Interval | Integer) or isinstance(support, Circular):
            return False
        partners = np.roll(draws, len(draws) // 2, axis=0)
        between, beyond = (draws + partners) / 2, draws + (draws - partners) / 8
        inside = ((beyond > support.lower) & (beyond < support.upper)).all(1)
        if isinstance(support, Integer):
            steps = np.resize([1, -1], (len(draws), 1))
            between, beyond = (
                np.floor(between),
                np.clip(draws + steps, support.lower, support.upper),
            )
            inside = np.ones(len(draws), dtype=bool)
        lower_end = np.minimum(self._at_draws, np.roll(self._at_draws, len(draws) // 2))
        # Two draws that both lie at poles have a valley between them that is no gap.
        lower_end = np.minimum(lower_end, np.median(self._at_draws))
        gaps = self._log_density(between) < lower_end - GAP_DEPTH
        ends = inside & (self._log_density(beyond) == -np.inf) & (lower_end > -np.inf)
        return bool((gaps | ends).mean() > PATCHY_SHARE)

    def diagnostics(
        self, old: PriorRecord, rows: Array, terms: Array, near: Array
    ) -> list[Diagnostic]:
        """Reasons to think that this prior has mass where points placed under `old` are blind.

        Parameters
        ----------
        rows, terms
            The parameter's entries at those points, and this prior's log density there.
        near
            For each entry, the ends of the new posterior's neighbourhood, `(2, size)`.
        """
        new, draws = self.record, self.draws
        if isinstance(self.support, Integer):  # However sure a state is, the next one is near.
            near = near + np.array([[-1], [1]])
        wider = (new.bounds[0] < old.bounds[0]) & (np.minimum(new.reach, near)[0] < old.bounds[0])
        wider |= (new.bounds[1] > old.bounds[1]) & (np.maximum(new.reach, near)[1] > old.bounds[1])
        if isinstance(self.support, Circular):  # Every turn of a circle is the same.
            wider &= np.diff(new.bounds, axis=0)[0] > 1.000001 * np.diff(old.bounds, axis=0)[0]
        if wider.any() or old.patchy or old.domain not in {"interval", new.domain}:
            code, cause = "prior_support", (
                f"The old prior of {self.name} ruled out values that the new one may allow, so "
                "the likelihood is unknown there."
            )  # fmt: skip
        elif (share := self._stray_share(old)) > STRAY_SHARE:
            code, cause = "prior_reach", (
                f"The new prior of {self.name} has {share:.0%} of its mass where the old one had "
                "next to none, so the run did not look there. The result holds only if the "
                "likelihood has no peak or plateau that far out."
            )  # fmt: skip
        elif draws is not None and self._spike_share(draws, rows, terms) > SPIKE_SHARE:
            code, cause = "prior_spike", (
                f"The new prior of {self.name} has a peak so narrow that it falls between the "
                "run's points."
            )  # fmt: skip
        else:
            return []
        return [Diagnostic(cause, REFIT, code=code)]

    def _stray_share(self, old: PriorRecord) -> float:
        if isinstance(self.support, Circular):
            return 0.0
        if self.draws is None:
            bounds = self.record.bounds
            return float((bounds[0] < old.reach[0]).any() or (bounds[1] > old.reach[1]).any())
        return float(((self.draws < old.reach[0]) | (self.draws > old.reach[1])).mean(0).max())

    def _spike_share(self, draws: Array, rows: Array, terms: Array) -> float:
        among = ((draws > rows.min(1)) & (draws < rows.max(1))).all(1)
        return float((among & (self._at_draws > terms.max() + 1)).mean())
