"""The Hamiltonian integrator."""

from typing import Any

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import StagedIntegrator, value_and_gradient
from posteriori_plugins.approximation.given import distribution_of
from posteriori_plugins.hamiltonian.evidence import Evidence
from posteriori_plugins.hamiltonian.sampling import FEWEST_TRANSITIONS, Sampling
from posteriori_plugins.hamiltonian.separable import Tabulated, is_separable
from posteriori_plugins.hamiltonian.warmup import Tuned, tuned_again, warm_up

WARMUP_SHARE = 0.5
# A tabulated force costs SciPy's time for each batch and no evaluation, so it moves more chains.
TABULATED = 4
# A start is drawn again, so many times at most, until it has a density and a gradient.
MOST_DRAWS = 8
# The short steps may diverge on this many times `tol` of their trajectories, where `tol` counts as
# between the two limits. Otherwise the step is cut by the factor, so many times at most.
DIVERGENT_SHARE, TOL_RANGE, CUT, MOST_CUTS = 0.5, (0.005, 0.03), 0.6, 4
# Chains that would need this many times their first transitions to mix are tuned again, so often.
STUCK, MOST_RETUNINGS = 2.0, 3
# Tuning again takes at most this share of what remains. A further trial must fit in as much.
RETUNING_SHARE = 0.25
# A doubt counts as this shortfall, so that the chains run on and may dispel it.
SHORTFALL_IN_DOUBT = 1.2
# The first states only had to show that divergence was rare. This factor allows for their luck.
DIVERGENCE_MARGIN = 2
# Chains that would need this many times the budget to mix are given up.
HOPELESS = 3.0
# The evidence may lengthen the run by this factor. If that is too little it is withheld, and is
# among the details if its error is below the second number.
EVIDENCE_EFFORT, ROUGH_EVIDENCE = 2.0, 0.2


@attrs.frozen(kw_only=True)
class Hamiltonian(StagedIntegrator):
    """Hamiltonian Monte Carlo, with many chains in each batch and nothing to tune.

    A warm-up fits a diagonal plus low-rank metric and a hierarchy's map to the chains' gradients,
    and chooses the step and the trajectory's length. All of that is then frozen. The gradients are
    control variates for the means. The evidence comes from bridge sampling, and is withheld where
    that cannot meet `tol`. Time and memory grow linearly with the dimension.

    It needs a gradient, or else priors and a likelihood with one coordinate in each term.

    Parameters
    ----------
    start
        An Approximator or its name, or a `Distribution` of free points, from which the chains
        start. By default an earlier stage's proposal, or else `Pathfinder`.
    chains
        How many move in each batch, or a quarter of that number if there is no gradient.
    nested
        Whether they may move in the coordinates of a nested Laplace map.

    References
    ----------
    Hoffman, Radul and Sountsov (2021), AISTATS 130, 3907-3915, for tuning across many chains.
    """

    start: Any = None
    chains: int = attrs.field(
        default=32, validator=[attrs.validators.instance_of(int), attrs.validators.ge(8)]
    )
    nested: bool = True

    @np.errstate(all="ignore")
    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        is_exact = getattr(target, "gradient", None) is not None
        if not (is_exact or is_separable(target, rng)):
            raise po.UnsupportedTarget(
                "Hamiltonian needs a gradient. Give gradient=, or write the density in JAX and use "
                "po.adapters.from_jax."
            )
        guided = target if is_exact else Tabulated.over_the_prior(target, rng)
        wanted = next(s for s in (self.start, state.proposal, "pathfinder") if s is not None)
        start, doubts = distribution_of(wanted, guided, state, rng)
        points = _first_points(guided, start, self.chains * (1 if is_exact else TABULATED), rng)
        guided = target if is_exact else Tabulated(target, points)
        stop.announce("hamiltonian")
        tuned = warm_up(
            guided, points, self.nested, rng, stop.within(WARMUP_SHARE * stop.remaining)
        )
        posterior = _sampled(target, tuned, self.nested, is_exact, rng, stop)
        return state.with_posterior(posterior.annotated(diagnostics=doubts), stop)


def _first_points(
    target: po.Target, start: po.Distribution, count: int, rng: np.random.Generator
) -> po.Array:
    found = np.empty((0, target.space.dim))
    for _ in range(MOST_DRAWS):
        values, gradients = value_and_gradient(target, points := start.sample(count, rng))
        found = np.vstack([found, points[np.isfinite(values) & np.isfinite(gradients).all(1)]])
        if len(found) >= count:
            break
    if len(found) < 2:
        raise po.UnsupportedTarget(
            f"Hardly any of {MOST_DRAWS * count} starts has a density and a gradient. Give start= "
            "values, and declare any wall as a bound of the support."
        )
    return np.resize(found, (count, target.space.dim))


def _settled(
    tuned: Tuned, nested: bool, rng: np.random.Generator, stop: po.Stop
) -> tuple[Sampling, float]:
    """The first states of chains that move well enough, and the share of them that may diverge."""
    allowed, retunings = DIVERGENT_SHARE * float(np.clip(stop.tol, *TOL_RANGE)), MOST_RETUNINGS
    for _ in range(MOST_CUTS + MOST_RETUNINGS + 1):
        sampling = Sampling(tuned, stop.tol)
        if not sampling.extend(FEWEST_TRANSITIONS, rng, stop) and sampling.transitions < 4:
            raise po.BudgetExhausted("max_evaluations is too few for Hamiltonian chains.")
        if RETUNING_SHARE * stop.remaining < FEWEST_TRANSITIONS * sampling.cost / CUT:
            break
        tuned = tuned._replace(chains=sampling.chains)
        if retunings and sampling.transitions_to_mix() > STUCK * FEWEST_TRANSITIONS:
            tuned = tuned_again(tuned, nested, rng, stop.within(RETUNING_SHARE * stop.remaining))
            retunings -= 1
        elif sampling.short_divergences > allowed:
            tuned = tuned._replace(step=CUT * tuned.step)
        else:
            break
    sampling.extend(sampling.least, rng, stop)
    return sampling, allowed


def _sampled(
    target: po.Target,
    tuned: Tuned,
    nested: bool,
    is_exact: bool,
    rng: np.random.Generator,
    stop: po.Stop,
) -> po.Posterior:
    sampling, allowed = _settled(tuned, nested, rng, stop)
    evidence, has_room, most_for_evidence = Evidence(sampling), True, None
    while True:
        posterior = sampling.posterior(target, is_exact=is_exact)
        doubts = sampling.mixing()
        is_in_doubt = bool(doubts or stop.doubts(posterior))
        shortfall = max(stop.shortfall(posterior), SHORTFALL_IN_DOUBT * is_in_doubt)
        if shortfall <= 1 or not has_room:
            most_for_evidence = most_for_evidence or EVIDENCE_EFFORT * sampling.transitions
            found = (
                evidence.estimate(rng, stop)
                if getattr(target, "proper", True) and not doubts
                else None
            )
            shortfall = found.error / stop.tol if found else 0
            if found and shortfall <= 1:
                posterior = posterior.annotated(log_evidence=found)
            elif found and found.error < ROUGH_EVIDENCE:
                posterior = posterior.annotated(rough_log_evidence=found)
            if not has_room or not 1 < shortfall**2 < most_for_evidence / sampling.transitions:
                break
        elif sampling.transitions_to_mix() * sampling.cost > HOPELESS * stop.budget:
            break
        else:
            sampling.refine_if_caught(shortfall)
        has_room = sampling.extend(sampling.next_goal(shortfall), rng, stop)
    if sampling.short_divergences > DIVERGENCE_MARGIN * allowed:
        doubts.insert(0, sampling.divergence())
    return posterior.annotated(diagnostics=doubts)
