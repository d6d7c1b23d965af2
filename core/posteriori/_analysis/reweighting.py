"""A Posterior under other priors, from the points that it already has."""

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from posteriori._analysis.prior_probes import REFIT, Probe, log_terms, probe_values, with_records
from posteriori._analysis.verdict import held_to, warn
from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import TargetError
from posteriori._base.estimate import Estimate
from posteriori._base.types import Array
from posteriori._base.validation import DEFAULT_TOL, check_positive
from posteriori._estimation.designs import Deterministic
from posteriori._estimation.sample_table import SampleTable
from posteriori._estimation.solution import Solution
from posteriori._estimation.weighted_sample import WeightedSample
from posteriori._priors.constructors import flat
from posteriori._priors.joint import Priors
from posteriori._space.supports import Integer, Interval, Support

# Reweighting loses accuracy, so by default it is held to this many times the run's tol.
SLACK = 3
# An interpolation is enlarged, by between these factors, if its ESS falls by the third.
LEAST_ENLARGEMENT, MOST_ENLARGEMENT, MOST_ESS_LOSS = 8, 32, 3
# The edge of a random sample is the few points whose weights grow most. That of a rule includes its
# lightest nodes, up to a share of the mass that is within these limits.
EDGE_POINTS, EDGE_MASS = 5, (1e-13, 1e-5)
# What a rule's edge gains counts so many times as error, and is named above this times tol.
EDGE_MARGIN, NOTABLE_GAIN = 3, 0.1
# The new posterior's neighbourhood, in sds.
NEIGHBOURHOOD = 6


def reweighted(solution: Solution, given: Mapping[str, Any] | Any, tol: float | None) -> Solution:
    """Multiply the weights by new prior over old, and judge the result afresh."""
    if solution.priors is None and solution.prior_records is None:
        raise TargetError(
            "with_priors needs a model from po.from_likelihood, NumPyro or PyMC: in one log "
            "density the prior cannot be told from the likelihood. Pickling loses a library's "
            "priors, which save keeps."
        )
    route = tuple(solution.details.get("route", ()))
    if tol is None:
        tol = max(solution.tol or 0, DEFAULT_TOL) * (1 if "with_priors" in route else SLACK)
    check_positive("tol", tol)
    old = attrs.evolve(with_records(solution), means=None)
    priors = (old.priors or _stand_ins(old)).replaced(given)
    change = Change(old, priors, given)
    if not change.names:
        return solution
    new, diagnostics = _moved(old, change, tol)
    values, records = probe_values(new), dict(old.prior_records or {})
    mean, _, sd, _ = new.weighted.own_moments
    for name, terms in zip(change.names, change.terms(old.interpolated), strict=True):
        probe, rows = Probe(priors, name, values), old.names.fitted.columns[name]
        near = mean[rows] + NEIGHBOURHOOD * np.outer([-1, 1], sd[rows])
        diagnostics += probe.diagnostics(records[name], old.dense.table[rows], terms, near)
        records[name] = probe.record.within(records[name])
    new = attrs.evolve(
        new,
        priors=old.priors and priors,
        prior_records=records,
        modes=None,  # Their places and shares were those under the old priors.
        source=None,
        learnt=None,
        proper=old.proper and all(priors.parts[name].proper for name in change.names),
        details={**old.details, "route": (*route, "with_priors")},
    )
    found = held_to(new.annotated(diagnostics=diagnostics), tol)
    # A better method or a larger budget is no cure for what reweighting has lost.
    fresh = [attrs.evolve(d, remedy=REFIT) for d in found.diagnostics if d not in old.diagnostics]
    found = attrs.evolve(found, diagnostics=[*old.diagnostics, *fresh])
    warn(found.diagnostics)
    return found


class Change:
    """The step from a Posterior's priors to new ones, for any of its tables."""

    def __init__(self, old: Solution, priors: Priors, given: Mapping[str, Any] | Any) -> None:
        self.priors, self.layout = priors, old.names.fitted
        order = [*self.layout.shapes]
        self.names = [name for name in order if not isinstance(given, Mapping) or name in given]
        self.rows = [order.index(name) for name in self.names]
        self._is_whole = np.concatenate(
            [np.full(s.dim, isinstance(s, Integer)) for s in priors.space.supports.values()]
        )
        self._last: tuple[SampleTable, Array] | None = None

    def terms(self, samples: SampleTable) -> Array:
        """The new log priors of the changed names."""
        if self._last is None or self._last[0] is not samples:
            self._last = samples, log_terms(self.priors, self.names, self.layout, samples)
        return self._last[1]

    def moved(self, old: Solution, samples: SampleTable) -> tuple[Solution, Estimate, float]:
        """As `applied`, with a solution that rests on the new samples."""
        new, ratio, gain = self.applied(samples)
        evidence = _evidence(old, new.weighted, ratio)
        return attrs.evolve(old, samples=new, log_evidence=evidence), ratio, gain

    def applied(self, samples: SampleTable) -> tuple[SampleTable, Estimate, float]:
        """The new samples, the log of the mean factor, and the mass that its edge has gained."""
        assert samples.log_priors is not None
        log_priors = samples.log_priors.copy()
        log_priors[self.rows] = self.terms(samples)
        with np.errstate(invalid="ignore"):
            log_factors = (log_priors[self.rows] - samples.log_priors[self.rows]).sum(0)
        log_factors[~(log_factors < np.inf)] = -np.inf
        if not (log_factors[samples.weighted.weights > 0] > -np.inf).any():
            raise TargetError(
                f"The new priors of {', '.join(self.names)} are zero at all of the posterior's "
                f"points. {REFIT}"
            )
        new, kept, log_mean = attrs.evolve(samples, log_priors=log_priors).reweighted(log_factors)
        factors = np.exp(np.minimum(log_factors - log_mean, 300))
        error = samples.weighted.moments(factors[None])[1][0]
        # What the edge gains, the unseen region past it would gain too, so that counts as error.
        weighted, edge = new.weighted, _edge(samples, log_factors, self._is_whole)[kept]
        gain = np.where(edge, np.maximum(weighted.weights - samples.weighted.weights[kept], 0), 0)
        margin = EDGE_MARGIN if isinstance(weighted.design, Deterministic) else 1
        embedded = (weighted.weights + margin * gain)[None]
        if weighted.embedded is not None:
            embedded = np.vstack([weighted.embedded, embedded])
        new = attrs.evolve(new, weighted=attrs.evolve(weighted, embedded=embedded))
        return new, Estimate(log_mean, error), float(gain.sum())


def _edge(samples: SampleTable, log_factors: Array, is_whole: Array) -> Array:
    """Which points border on the mass that the run left out, given which axes are integers."""
    weighted, points = samples.weighted, samples.points
    if not isinstance(weighted.design, Deterministic):
        edge = np.zeros(len(points), dtype=bool)
        edge[np.argsort(log_factors)[-EDGE_POINTS:]] = True
        return edge
    edge = np.zeros(len(points), dtype=bool)
    for outermost in (points == points.min(0), points == points.max(0)):
        # A sum is cut only where its states are negligible. Elsewhere they really end.
        is_cut = ~is_whole | (weighted.weights @ outermost < EDGE_MASS[1])
        edge |= outermost[:, is_cut].any(1)
    # A rule that finds its own limits stops where its nodes are lightest, having left out no more
    # than its error.
    order = np.argsort(weighted.weights)
    left_out = np.clip(weighted.evidence_error(), *EDGE_MASS)
    edge[order[np.cumsum(weighted.weights[order]) <= left_out]] = True
    return edge


def _moved(old: Solution, change: Change, tol: float) -> tuple[Solution, list[Diagnostic]]:
    """The reweighted solution, and the diagnostics that only a quadrature rule can raise."""
    new, ratio, gain = change.moved(old, old.samples)
    diagnostics = []
    if isinstance(new.weighted.design, Deterministic) and gain > NOTABLE_GAIN * tol:
        cause = (
            f"The new priors move {gain:.2g} of the mass to the grid's outermost nodes, so more "
            "lies beyond them."
        )
        diagnostics.append(Diagnostic(cause, code="grid_edge"))
    if not (interpolation := old.interpolation):
        return new, diagnostics
    between, between_ratio, _ = change.moved(old, interpolation.samples)
    # The nodes were spaced for the old density, and may step over a narrow or a cut prior.
    unresolved = not diagnostics and (
        (change.terms(interpolation.samples) == -np.inf).any()
        or new.shortfall(tol)[0] > max(between.shortfall(tol)[0] / 2, 1)
        or _contradicts(between.weighted, between_ratio, new.weighted, ratio)
    )
    thinned = between.weighted.kish_ess < interpolation.samples.weighted.kish_ess / MOST_ESS_LOSS
    if interpolation.make and (unresolved or thinned):
        needed = LEAST_ENLARGEMENT * between.shortfall(tol)[0] ** 2
        interpolation = interpolation.enlarged(
            int(np.clip(needed, LEAST_ENLARGEMENT, MOST_ENLARGEMENT))
        )
        between = change.moved(old, interpolation.samples)[0]
    interpolation = interpolation.mapped(
        lambda samples: change.applied(samples)[0], between.samples
    )
    # The interpolation is no finer for a smaller tol, so it is held to no smaller one.
    accuracy = max(tol, SLACK * DEFAULT_TOL)
    ess = between.weighted.kish_ess
    if not unresolved and (ess < 0.5 / accuracy**2 or between.check(accuracy)):
        cause = (
            "Under the new priors, quantiles, probabilities and draws rest on about "
            f"{ess:,.0f} points of uneven weight."
        )
        diagnostics.append(Diagnostic(cause, code="few_points"))
    return attrs.evolve(between if unresolved else new, interpolation=interpolation), diagnostics


def _contradicts(
    between: WeightedSample, between_ratio: Estimate, nodes: WeightedSample, ratio: Estimate
) -> bool:
    """Whether an interpolation disagrees with its rule on a mean, or on the evidence's change."""
    gaps = np.append(
        between.own_moments[0] - nodes.own_moments[0], between_ratio.value - ratio.value
    )
    allowed = 4 * np.append(between.own_moments[1], between_ratio.error)
    return bool((np.abs(gaps) > allowed + 2 * np.append(nodes.own_moments[1], ratio.error)).any())


def _evidence(old: Solution, weighted: WeightedSample, ratio: Estimate) -> Estimate | None:
    if (before := old.log_evidence) is None:
        return None
    # The first holds if the evidence came from these very weights, the second if it did not.
    error = max(weighted.evidence_error(), math.hypot(before.error, ratio.error))
    return Estimate(before.value + ratio.value, error)


@attrs.frozen(eq=False, repr=False)
class _SavedSupport:
    """Stands for a support of which a saved file holds only the kind and one value."""

    kind: str
    dim: int
    value: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def constrain(self, free: Array) -> Array:
        return np.repeat(self.value[None], len(free), axis=0)

    def unconstrain(self, values: Array) -> Array:
        return np.zeros((len(values), self.dim))

    def log_jacobian(self, free: Array) -> Array:
        return np.zeros(len(free))

    def __repr__(self) -> str:
        return self.kind


def _stand_ins(loaded: Solution) -> Priors:
    """Flat priors in place of those that were not saved, for new ones to replace or depend on."""
    names, supports = loaded.names, dict[str, Support]()
    typical = names.fitted.split(loaded.weighted.table[:, loaded.weights.argmax()])
    for name, record in (loaded.prior_records or {}).items():
        if record.domain in {"interval", "integer"}:
            kind = Integer if record.domain == "integer" else Interval
            lower, upper = record.bounds.reshape(2, *(shape := typical[name].shape))
            supports[name] = kind(lower, upper, shape)
        else:
            supports[name] = _SavedSupport(record.domain, record.dim, typical[name])
    priors = {name: flat(support) for name, support in supports.items()}
    return Priors(priors["x"] if names.anonymous else {**priors, **names.fixed})
