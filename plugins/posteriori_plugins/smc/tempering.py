"""Tempered particles: sequential Monte Carlo, with errors from independent replicates."""

import math
from typing import Any

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import StagedIntegrator, growth_factor, rounding_error
from posteriori_plugins.approximation.given import distribution_of
from posteriori_plugins.approximation.starting import covering_distribution
from posteriori_plugins.mcmc.kernel_mixture import KernelMixture, as_kernels, usable_kernels
from posteriori_plugins.mcmc.kernels import HMC, PCN, IndependenceMH, MarkovKernel, RandomWalk
from posteriori_plugins.mcmc.particles import GeometricPath, Particles
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.smc.annealing import (
    Level,
    anneal,
    choose_schedule,
    features,
    first_particles,
)
from posteriori_plugins.smc.bridge import bridge, check_evidence
from posteriori_plugins.smc.trace import Trace, confinement, with_worst_covered
from posteriori_plugins.smc.warmup import Warmup, warm_up

MAX_DIM = 500
REPLICATES, MOST_CHAINS = 64, 16
# While tempering. More particles make the replicates' weights alike.
PARTICLES_PER_CHAIN = 8

# A smaller budget cannot pay for a warm-up and moves, and goes on importance sampling.
LEAST_BUDGET = 16_000
# The most that such sampling spends, and all that an improper posterior gets.
MOST_DRAWS, IMPROPER_BUDGET = 100_000, 4096
# The most of the remaining budget that each phase may use, in order.
WARMUP_SHARE, SCHEDULE_SHARE, FIRST_STEPS_SHARE, ANNEALING_SHARE = 0.4, 0.05, 0.4, 0.2
DRAWS_SHARE = 0.9
# Evaluations that are kept for the check on confinement.
RESERVE = 400

# The warm-up's chains must each afford this many steps. Few dimensions need half as many chains.
WARMUP_STEPS, FEWEST_WARMUP_CHAINS, MOST_WARMUP_CHAINS, FEW_DIMS = 100, 128, 1024, 6
# Chains are first checked when they are several times as long as their memory, and hold
# somewhat more states than tol would need of independent draws, up to a limit.
FEWEST_STEPS, MEMORIES, FIRST_OVERSAMPLING, MOST_FIRST_STATES = 12, 4, 1.5, 2**15
# The factors by which chains lengthen between checks: the least, the least in doubt, and the most.
LEAST_GROWTH, DOUBTFUL_GROWTH, MOST_GROWTH = 1.25, 1.6, 4.0
# The share of the evidence's allowed variance that the proposal's draws are to bear.
PROPOSAL_VARIANCE = 0.4
LARGEST_BATCH = 4096
# After these steps, chains that would need this many times the budget to mix are given up.
LOOKS, HOPELESS = [24 * 2**doubling for doubling in range(12)], 3.0
# A trial before tempering may take this share of the budget. It judges by few chains, so it gives
# up only if even this many for each replicate would be hopeless.
TRIAL_SHARE, TRIAL_CHAINS = 0.02, 4


@attrs.frozen(kw_only=True)
class Tempering(StagedIntegrator):
    """Carry particles from a simple distribution to the target, through densities between them.

    A warm-up adapts its temperatures and moves, and fits a proposal. All of that is then
    frozen, so that adaptation biases nothing, and independent replicates are tempered from the
    proposal. Their chains run on at the target until `tol` is met, and every state counts.
    The evidence comes from bridge sampling, checked against that of the tempering weights.

    It serves funnels, centred hierarchies and about 100 dimensions, and uses the gradient if
    there is one. It is slower than importance sampling wherever that works.

    Parameters
    ----------
    start
        An Approximator or its name, a `Distribution` of free points, or SciPy distributions of the
        natural values. By default an earlier stage's proposal, or else Student's t at each mode
        and the prior if any.
    modes
        The ModeFinder, or its name, for when no earlier stage has found them.
    kernels
        The MarkovKernels that move the particles. They take turns, and those that carry particles
        farthest get most. One that cannot serve the target, as HMC without a gradient, is left out.

    References
    ----------
    Del Moral, Doucet and Jasra (2006), JRSS B 68(3); Dau and Chopin (2022), JRSS B 84(1).
    """

    start: Any = None
    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)
    kernels: tuple[MarkovKernel, ...] = attrs.field(
        default=(IndependenceMH(), PCN(), RandomWalk(), HMC()), converter=as_kernels
    )

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        return state.with_posterior(self._integrate(target, state, rng, stop), stop)

    def _integrate(
        self, target: po.Target, state: po.State, rng: np.random.Generator, stop: po.Stop
    ) -> po.Posterior:
        if (dim := target.space.dim) > MAX_DIM:
            raise po.UnsupportedTarget(
                f"Tempering serves up to {MAX_DIM} dimensions, and this target has {dim:,}. "
                'With a gradient, use method="hamiltonian".'
            )
        kernels = usable_kernels(self.kernels, target)
        start, doubts = self._start(target, state, rng)
        stop.announce("tempering")
        path = GeometricPath(target, start)
        if any(doubt.improper for doubt in doubts):
            stop = stop.within(IMPROPER_BUDGET)
        if stop.remaining < LEAST_BUDGET:
            return _weighted_draws(path, rng, stop).annotated(diagnostics=doubts)

        warmup_stop = stop.within(WARMUP_SHARE * stop.remaining)
        most = MOST_WARMUP_CHAINS if dim > FEW_DIMS else MOST_WARMUP_CHAINS // 2
        chains = int(np.clip(warmup_stop.remaining // WARMUP_STEPS, FEWEST_WARMUP_CHAINS, most))
        warmup = warm_up(kernels, path, chains, rng, warmup_stop)
        mixture, remedies = warmup.mixture, _other_remedies(target, state)
        if given_up := _trial_run(warmup, rng, stop, remedies):
            return given_up.annotated(diagnostics=doubts)
        mixture.path = GeometricPath(target, warmup.proposal())
        schedule = choose_schedule(
            mixture, chains, rng, stop.within(SCHEDULE_SHARE * stop.remaining)
        )
        mixture.adapting = False

        faulty = any(doubt.fault == "model" for doubt in doubts)
        posterior = _sample(mixture, schedule, rng, stop, faulty, remedies)
        if not warmup.settled and not stop.met_by(posterior):
            doubts = (*doubts, _UNSETTLED)
        return posterior.annotated(diagnostics=doubts)

    def _start(
        self, target: po.Target, state: po.State, rng: np.random.Generator
    ) -> tuple[po.Distribution, tuple[po.Diagnostic, ...]]:
        if self.start is None and state.proposal is not None:
            return state.proposal, state.diagnostics
        if self.start is None:
            found = known_modes(self.modes, target, state, rng)
            return covering_distribution(target, found), found.diagnostics
        start, doubts = distribution_of(self.start, target, state, rng)
        return start, tuple(doubts)


_UNSETTLED = po.Diagnostic(
    "The particles were still drifting when the warm-up ended, so they may not have reached "
    "the bulk of the posterior.",
    "Raise max_evaluations, or give a start nearer to the posterior.",
    code="not_mixed",
)


def _other_remedies(target: po.Target, state: po.State) -> str:
    """What, but a larger budget, would help chains on this model."""
    modes = state.modes or ()
    if any(mode.neck for mode in modes):
        change = "write the hierarchy in non-centred form"
    elif sum(mode.is_quadratic for mode in modes) > 1:
        change = "narrow the priors so that they keep fewer modes"
    else:
        change = "write the model in parameters that depend less on each other"
    return change if getattr(target, "gradient", None) else f"{change}, or give a gradient"


def _given_up(
    target: po.Target, trace: Trace, watched: po.Array, step_cost: float, budget: int, remedies: str
) -> po.Posterior | None:
    """The answer so far, in doubt, if the chains would need far more than the budget to mix."""
    if (needed := trace.steps_to_mix(watched) * step_cost) <= HOPELESS * budget:
        return None
    doubt = po.Diagnostic(
        f"The particles' moves did not mix, and would take about {needed:.0e} evaluations or more "
        "to do so, so the run was given up.",
        f"{remedies.capitalize()}.",
        code="not_mixed",
    )
    return trace.posterior(target)[0].annotated(diagnostics=[doubt])


def _trial_run(
    warmup: Warmup, rng: np.random.Generator, stop: po.Stop, remedies: str
) -> po.Posterior | None:
    """Move a few of the warm-up's chains, to see whether tempering them all is worth its cost."""
    mixture = warmup.mixture
    if TRIAL_SHARE * stop.remaining < LOOKS[0] * mixture.cost * REPLICATES:
        return None
    particles = warmup.particles.take(rng.permutation(len(warmup.particles.points))[:REPLICATES])
    trace = Trace(particles, np.zeros(REPLICATES), stop.tol)
    for _ in range(LOOKS[0]):
        trace.add(particles := mixture.step(particles, 1.0, rng))
    step_cost = mixture.cost * REPLICATES * TRIAL_CHAINS
    watched = features(trace.states, mixture.preconditioner)
    return _given_up(mixture.path.target, trace, watched, step_cost, stop.remaining, remedies)


def _weighted_draws(path: GeometricPath, rng: np.random.Generator, stop: po.Stop) -> po.Posterior:
    """Tempering in one step, for a budget that cannot pay for moves."""
    drawn = first_particles(path, max(2, int(DRAWS_SHARE * stop.remaining)), rng)
    return po.Posterior.from_samples(path.target, drawn.points, drawn.log_ratio)


def _sample(
    mixture: KernelMixture,
    schedule: list[Level],
    rng: np.random.Generator,
    stop: po.Stop,
    faulty: bool,
    other_remedies: str,
) -> po.Posterior:
    """Temper the replicates, and lengthen their chains until the errors are small enough.

    A `faulty` model, such as one with no mean, is only run until its evidence is known.
    """
    path, target, memory = mixture.path, mixture.path.target, schedule[-1].steps
    chains, size = _replicate_sizes(mixture, schedule, stop)
    if not chains:
        return _weighted_draws(path, rng, stop.within(MOST_DRAWS))
    proposed = first_particles(path, REPLICATES * size, rng)
    particles, log_evidence = anneal(mixture, proposed, schedule, REPLICATES, chains, rng)
    ratios, count = proposed.log_ratio, REPLICATES * chains
    trace, least_budget = Trace(particles, log_evidence, stop.tol), mixture.cost * count + RESERVE
    first_states = min(FIRST_OVERSAMPLING / stop.tol**2, MOST_FIRST_STATES)
    goal = max(MEMORIES * memory, first_states / count, FEWEST_STEPS)
    began = stop.remaining
    while True:
        while trace.steps < goal and stop.remaining >= least_budget:
            particles = mixture.step(particles, 1.0, rng)
            trace.add(particles)
            if trace.steps in LOOKS:
                cost = (began - stop.remaining) / trace.steps
                watched = features(states := trace.states, mixture.preconditioner)
                watched = with_worst_covered(watched, states.log_ratio, stop.tol)
                if given_up := _given_up(target, trace, watched, cost, began, other_remedies):
                    return given_up
        posterior, kept = trace.posterior(target)
        evidence, ratios = _evidence(path, ratios, trace, kept, count, rng, stop)
        rounding = rounding_error(posterior) + math.ulp(1.0) * abs(evidence.value)
        posterior = posterior.annotated(
            log_evidence=po.Estimate(evidence.value, evidence.error + rounding),
            temperatures=tuple(level.temperature for level in schedule),
            steps=trace.steps,
        )
        watched = features(kept, mixture.preconditioner)
        remedy = f"Raise max_evaluations, or {other_remedies}."
        doubts = trace.doubts(watched, kept.log_ratio, target.space.labels, stop.tol, remedy)
        done = stop.met_by(posterior) or (faulty and evidence.error <= stop.tol) or trace.exhausted
        if stop.remaining < least_budget or (done and not doubts):
            doubts += confinement(target, kept, rng, stop)
            doubts += check_evidence(evidence, log_evidence, stop.tol)
            return posterior.annotated(diagnostics=doubts)
        growth = growth_factor(stop.shortfall(posterior), MOST_GROWTH)
        goal = trace.steps * np.clip(
            growth, DOUBTFUL_GROWTH if doubts else LEAST_GROWTH, MOST_GROWTH
        )


def _replicate_sizes(
    mixture: KernelMixture, schedule: list[Level], stop: po.Stop
) -> tuple[int, int]:
    """The chains that each replicate can afford at the target, and its particles on the way."""
    *on_the_way, last = schedule
    annealing = 1 + mixture.cost * sum(level.steps for level in on_the_way)
    first_steps = mixture.cost * (last.steps + FEWEST_STEPS)
    budget = stop.remaining / REPLICATES
    chains = min(MOST_CHAINS, int(FIRST_STEPS_SHARE * budget / (annealing + first_steps)))
    size = np.clip(ANNEALING_SHARE * budget / annealing, chains, PARTICLES_PER_CHAIN * chains)
    return chains, int(size)


def _evidence(
    path: GeometricPath,
    ratios: po.Array,
    trace: Trace,
    kept: Particles,
    chains: int,
    rng: np.random.Generator,
    stop: po.Stop,
) -> tuple[po.Estimate, po.Array]:
    """The bridge's log evidence, and the log ratios at all of the proposal's draws so far.

    Fresh draws serve the bridge better than longer chains when they bear most of its error.
    """
    evidence, share = bridge(ratios, kept.log_ratio, trace.log_weights)
    needed = len(ratios) * share / PROPOSAL_VARIANCE * (evidence.error / stop.tol) ** 2
    extra = int(min(min(needed, chains * trace.steps) - len(ratios), stop.remaining // 2))
    if evidence.error <= stop.tol or extra <= 0:
        return evidence, ratios
    batches = (min(LARGEST_BATCH, extra - at) for at in range(0, extra, LARGEST_BATCH))
    ratios = np.concatenate([ratios, *(path.draw(n, rng).log_ratio for n in batches)])
    return bridge(ratios, kept.log_ratio, trace.log_weights)[0], ratios
