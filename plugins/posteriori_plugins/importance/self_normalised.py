"""Self-normalised importance sampling."""

import math
from typing import Any, Literal

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import StagedIntegrator, budgeted, growth_factor, resample
from posteriori_plugins.approximation.adaptation import USUAL_TOL
from posteriori_plugins.approximation.given import distribution_of, is_fitted
from posteriori_plugins.approximation.rqmc import (
    FEWEST_REPLICATES,
    MOST_NUMBERS,
    CubeSource,
    Replicates,
    affordable_source,
    block_for,
)
from posteriori_plugins.approximation.transport import Transport
from posteriori_plugins.distributions.defensive import DefensiveMixture
from posteriori_plugins.importance.missed import joined_by, missed_mode, missed_modes, missed_tails
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.modes.propriety import probe_from

# Of so many steps from the draws, so many that leave the proposal's support are evaluated, on at
# most this share of the budget.
STEPS, PROBES, PROBING_SHARE = 4096, 128, 1 / 8
# The mass outside that support is harmless below this share of `tol`, or of the usual one.
HARMLESS_SHARE = 0.25
# No work makes a doubtful model converge, so it gets only what its quantiles need.
EVALUATIONS_IF_IN_DOUBT = 20_000
# The search for modes may take this share of the budget. One that needs more is given up.
SEARCH_SHARE = 0.5
SMALLEST_BLOCK = 8
# Random points start with as many as this many replicates of Sobol points.
FIRST_RANDOM_BLOCKS = 16


@attrs.frozen(kw_only=True)
class Importance(StagedIntegrator):
    """Weigh draws from a proposal by the target's density over the proposal's.

    The mean weight is the evidence. The result is in doubt if a few draws carry outsized weights.
    No weight can show a mode that the proposal misses, so the modes are searched for too. An
    Approximator's normal distribution is joined by Laplace's at those that it misses. With any
    other proposal, they put the result in doubt.

    Parameters
    ----------
    proposal
        An Approximator or its name; a `Distribution` of free points; or SciPy distributions of the
        natural values, by name or one for all. An Approximator's normal distribution gets a
        heavy-tailed copy for one draw in nine, since its own tails are nearly always too light.
        By default it is an earlier stage's proposal, or else `Transport`.
    points
        "sobol" for randomised Sobol points in independent replicates, or "random". A proposal with
        no map from the unit cube always gets random points.
    modes
        The ModeFinder, or its name, for when no earlier stage has found them. None trusts the
        proposal to cover them.

    References
    ----------
    Geweke (1989), Econometrica 57(6), 1317-1339.
    """

    proposal: Any = None
    points: Literal["sobol", "random"] = attrs.field(
        default="sobol", validator=attrs.validators.in_(("sobol", "random"))
    )
    modes: po.ModeFinder | None = attrs.field(
        default=MultiStart(), converter=attrs.converters.optional(as_mode_finder)
    )

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        state = self._with_modes(target, state, rng, stop)
        wanted = self.proposal if self.proposal is not None else state.proposal
        wanted = Transport(modes=self.modes or MultiStart()) if wanted is None else wanted
        distribution, doubts = distribution_of(wanted, target, state, rng)
        missed = missed_modes(distribution, state.modes, stop.tol, rng) if state.modes else []
        if (self.proposal is None or is_fitted(wanted)) and isinstance(distribution, po.Gaussian):
            if not (doubts or state.modes):
                doubts = probe_from(target, distribution)
            distribution = joined_by(distribution, missed)
        elif missed:
            doubts.append(missed_mode(target.space, *missed[0]))
        # These have density everywhere. Any other is probed, so some budget is kept.
        needs_probing = not isinstance(distribution, DefensiveMixture | po.Gaussian)
        allowed = stop.remaining
        if needs_probing:
            allowed -= min(2 * PROBES, int(PROBING_SHARE * allowed))
        if any(doubt.fault == "model" for doubt in doubts):
            allowed = min(allowed, EVALUATIONS_IF_IN_DOUBT)
        stop.announce("importance")
        posterior = self._weigh(target, distribution, rng, stop.within(allowed))
        if needs_probing:
            doubts += _uncovered(target, distribution, posterior, rng, stop)
        if state.modes and not (doubts or isinstance(distribution, DefensiveMixture)):
            doubts += missed_tails(target, distribution, state.modes, posterior, rng, stop)
        return state.with_posterior(posterior.annotated(diagnostics=doubts), stop)

    def _with_modes(
        self, target: po.Target, state: po.State, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        if state.modes or not self.modes:
            return state
        share = SEARCH_SHARE * stop.remaining
        try:
            modes = known_modes(self.modes, budgeted(target, stop.within(share))[0], state, rng)
        except po.BudgetExhausted:
            return state
        return state.with_modes(modes)

    def _weigh(
        self, target: po.Target, proposal: po.Distribution, rng: np.random.Generator, stop: po.Stop
    ) -> po.Posterior:
        block = block_for(stop.tol)
        if self.points == "sobol" and isinstance(proposal, DefensiveMixture):
            source = affordable_source(proposal, block, stop.remaining)
            return Replicates(target, source, rng).finish(stop)
        if self.points == "sobol" and getattr(proposal, "from_unit_cube", None):
            while block > SMALLEST_BLOCK and FEWEST_REPLICATES * block > stop.remaining:
                block //= 2
            return Replicates(target, CubeSource(proposal, block), rng).finish(stop)
        return _at_random(target, proposal, rng, stop)


def _uncovered(
    target: po.Target,
    proposal: po.Distribution,
    posterior: po.Posterior,
    rng: np.random.Generator,
    stop: po.Stop,
) -> list[po.Diagnostic]:
    """Step from the draws to where the proposal has no density, which no weight can show."""
    points, weights, dim = posterior.points, posterior.weights, target.space.dim
    spread = weights @ np.abs(points - weights @ points)
    before = points[resample(weights, STEPS, rng)]
    after, axes = before.copy(), rng.integers(dim, size=STEPS)
    after[np.arange(STEPS), axes] += 2 * spread[axes] * rng.standard_normal(STEPS)
    with np.errstate(all="ignore"):
        outside = rng.permutation(np.flatnonzero(proposal.log_density(after) == -np.inf))
    if not len(tried := outside[: min(PROBES, stop.remaining // 2)]):
        return []
    here, there = np.split(target.log_density(np.concatenate([before[tried], after[tried]])), 2)
    # The share of Metropolis steps that would leave is about the share of the mass outside.
    leaving = np.exp(np.minimum(there - here, 0))
    if leaving.mean() * len(outside) / STEPS * dim < HARMLESS_SHARE * min(stop.tol, USUAL_TOL):
        return []
    return [
        po.Diagnostic(
            "The posterior has mass where the proposal has none, such as at "
            f"{target.space.describe(after[tried[leaving.argmax()]])}, and it was left out.",
            'Use a proposal that covers the whole support, or method="auto".',
            code="uncovered",
        )
    ]


def _at_random(
    target: po.Target, proposal: po.Distribution, rng: np.random.Generator, stop: po.Stop
) -> po.Posterior:
    points, log_weights = np.empty((0, target.space.dim)), np.empty(0)
    size, patience = max(2, min(stop.remaining, FIRST_RANDOM_BLOCKS * block_for(stop.tol))), 2
    while True:
        fresh = proposal.sample(size, rng)
        points = np.concatenate([points, fresh])
        ratios = target.log_density(fresh) - proposal.log_density(fresh)
        log_weights = np.append(log_weights, ratios)
        posterior = po.Posterior.from_samples(target, points, log_weights)
        if (shortfall := stop.shortfall(posterior)) > 1:
            growth = growth_factor(shortfall, 3) - 1
        elif patience and stop.doubts(posterior):
            growth, patience = 1, patience - 1
        else:
            return posterior
        room = min(stop.remaining, MOST_NUMBERS // target.space.dim - len(points))
        if (size := min(math.ceil(growth * len(points)), room)) < 1:
            return posterior
