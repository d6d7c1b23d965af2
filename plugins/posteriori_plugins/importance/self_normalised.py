"""Self-normalised importance sampling."""

import math
from typing import Any, Literal

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import StagedIntegrator, growth_factor, resample
from posteriori_plugins.approximation.given import distribution_of, is_fitted
from posteriori_plugins.approximation.rqmc import (
    MOST_NUMBERS,
    Replicates,
    blend_source,
    block_for,
    cube_source,
)
from posteriori_plugins.approximation.transport import Transport
from posteriori_plugins.distributions.defensive import DefensiveMixture
from posteriori_plugins.distributions.triangular import TriangularMap
from posteriori_plugins.modes.known import as_mode_finder
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.modes.propriety import probe_from

STEPS = 4096
PROBES = 128


@attrs.frozen(kw_only=True)
class Importance(StagedIntegrator):
    """Weigh draws from a proposal by the target's density over the proposal's.

    The mean weight is the evidence. The result is in doubt if a few draws carry outsized weights.
    No check on weights can see a mode that the proposal misses altogether.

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
        The ModeFinder, or its name, for when no earlier stage has found them.

    References
    ----------
    Geweke (1989), Econometrica 57(6), 1317-1339.
    """

    proposal: Any = None
    points: Literal["sobol", "random"] = attrs.field(
        default="sobol", validator=attrs.validators.in_(("sobol", "random"))
    )
    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        return state.with_posterior(self._integrate(target, state, rng, stop), stop)

    def _integrate(
        self, target: po.Target, state: po.State, rng: np.random.Generator, stop: po.Stop
    ) -> po.Posterior:
        wanted = self.proposal if self.proposal is not None else state.proposal
        wanted = Transport(modes=self.modes) if wanted is None else wanted
        distribution, doubts = distribution_of(wanted, target, state, rng)
        if (self.proposal is None or is_fitted(wanted)) and isinstance(distribution, po.Gaussian):
            doubts = doubts or probe_from(target, distribution)
            distribution = DefensiveMixture((TriangularMap(distribution),), np.ones(1))
        # A fitted blend has density everywhere. Any other is probed, so some budget is kept.
        probed = not isinstance(distribution, DefensiveMixture | po.Gaussian)
        run = stop.within(stop.remaining - probed * min(2 * PROBES, stop.remaining // 8))
        stop.announce("importance")
        if any(doubt.fault == "model" for doubt in doubts):
            run = run.within(20_000)
        block = min(block_for(stop.tol), 2 ** int(math.log2(max(run.remaining / 8, 8))))
        if self.points == "sobol" and isinstance(distribution, DefensiveMixture):
            posterior = Replicates(target, blend_source(distribution, block), rng).finish(run)
        elif self.points == "sobol" and getattr(distribution, "from_unit_cube", None):
            posterior = Replicates(target, cube_source(distribution, block), rng).finish(run)
        else:
            posterior = _at_random(target, distribution, rng, run)
        if probed:
            doubts += _uncovered(target, distribution, posterior, rng, stop)
        return posterior.annotated(diagnostics=doubts)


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
    if leaving.mean() * len(outside) / STEPS * dim < min(stop.tol, 0.01) / 4:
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
    size, doubted = max(2, min(stop.remaining, 16 * block_for(stop.tol))), 0
    while True:
        fresh = proposal.sample(size, rng)
        points = np.concatenate([points, fresh])
        log_weights = np.append(
            log_weights, target.log_density(fresh) - proposal.log_density(fresh)
        )
        posterior = po.Posterior.from_samples(target, points, log_weights)
        shortfall = stop.shortfall(posterior)
        if shortfall <= 1 and (not stop.doubts(posterior) or (doubted := doubted + 1) > 2):
            return posterior
        growth = growth_factor(shortfall, 3) - 1 if shortfall > 1 else 1
        room = min(stop.remaining, MOST_NUMBERS // target.space.dim - len(points))
        if (size := min(math.ceil(growth * len(points)), room)) < 1:
            return posterior
