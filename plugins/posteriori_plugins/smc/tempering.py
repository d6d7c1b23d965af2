"""Tempered particles: sequential Monte Carlo, with errors from independent replicates."""

import math
from typing import Any

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import (
    StagedIntegrator,
    growth_factor,
    log_sum_exp,
    refuse_as_empty,
    resample,
    rounding_error,
)
from posteriori_plugins.approximation.given import distribution_of
from posteriori_plugins.approximation.starting import covering_distribution
from posteriori_plugins.mcmc.kernel_mixture import GeometricPath, KernelMixture, Particles
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.smc.bridge import bridge
from posteriori_plugins.smc.trace import Trace, confinement
from posteriori_plugins.smc.warmup import explore, features, first_particles, next_temperature, walk

MAX_DIM = 500
REPLICATES = 64
CHAINS = 16
# Particles for each chain while tempering. More of them make the replicates' weights alike.
CROWD = 8
MOST_STAGES = 40

Schedule = list[tuple[float, int]]


@attrs.frozen(kw_only=True)
class Tempering(StagedIntegrator):
    """Carry particles from a simple distribution to the target, through densities between them.

    A pilot run adapts its temperatures and moves, and fits a proposal. All of that is then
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

    References
    ----------
    Del Moral, Doucet and Jasra (2006), JRSS B 68(3); Dau and Chopin (2022), JRSS B 84(1).
    """

    start: Any = None
    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)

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
                'If it is near normal, use method="importance".'
            )
        start, doubts = self._start(target, state, rng)
        stop.announce("tempering")
        if any(doubt.improper for doubt in doubts):
            stop = stop.within(4096)
        if stop.remaining < 16_000:
            return _weighted_draws(GeometricPath(target, start), rng, stop).annotated(
                diagnostics=doubts
            )
        pilot_stop = stop.within(0.4 * stop.remaining)
        chains = int(np.clip(pilot_stop.remaining // 100, 128, 1024 if dim > 6 else 512))
        pilot = explore(GeometricPath(target, start), chains, rng, pilot_stop)
        moves = attrs.evolve(pilot.moves, path=GeometricPath(target, pilot.proposal()))
        schedule = _schedule(moves, chains, rng, stop.within(0.05 * stop.remaining))
        moves.tuning = False
        posterior = _run(
            moves, schedule, rng, stop, any(doubt.fault == "model" for doubt in doubts)
        )
        if not pilot.settled and not stop.met_by(posterior):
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
    "The particles were still drifting when the pilot run ended, so they may not have reached "
    "the bulk of the posterior.",
    "Raise max_evaluations, or give a start nearer to the posterior.",
    code="not_mixed",
)


def _weighted_draws(path: GeometricPath, rng: np.random.Generator, stop: po.Stop) -> po.Posterior:
    """Tempering in one step, for a budget that cannot pay for moves."""
    drawn = first_particles(path, max(2, int(0.9 * stop.remaining)), rng)
    return po.Posterior.from_samples(path.target, drawn.points, drawn.log_ratio)


def _schedule(
    moves: KernelMixture, chains: int, rng: np.random.Generator, stop: po.Stop
) -> Schedule:
    """Temperatures from the fitted proposal to the target, and the moves to make at each."""
    particles, temperature = first_particles(moves.path, chains, rng), 0.0
    schedule: Schedule = []
    while temperature < 1:
        higher = next_temperature(particles.log_ratio, temperature, 0.3)
        if len(schedule) == MOST_STAGES or stop.remaining < 4 * moves.dearest * chains:
            higher = 1.0
        particles = particles.take(
            resample(special.softmax(particles.log_weights(higher - temperature)), chains, rng)
        )
        history = walk(moves, particles, higher, range(4, 13 if higher < 1 else 49), rng, stop)
        particles, temperature = history[-1], higher
        schedule.append((temperature, len(history) - 1))
    return schedule


def _temper(
    moves: KernelMixture,
    particles: Particles,
    schedule: Schedule,
    chains: int,
    rng: np.random.Generator,
) -> tuple[Particles, po.Array]:
    """Each replicate's `chains` particles at the target, and its unbiased log evidence."""
    log_evidence, temperature = np.zeros(REPLICATES), 0.0
    for higher, steps in schedule:
        gaps = particles.log_weights(higher - temperature).reshape(REPLICATES, -1)
        size = gaps.shape[1]
        log_evidence += log_sum_exp(gaps.T) - math.log(size)
        if not (alive := log_evidence > -1e299).any():
            refuse_as_empty(moves.path.target)
        # A replicate with no weight left follows the best, and counts for nothing.
        donors = np.where(alive, np.arange(REPLICATES), log_evidence.argmax())
        kept = size if higher < 1 else chains
        rows = [
            size * donor + resample(special.softmax(gaps[donor]), kept, rng) for donor in donors
        ]
        particles, temperature = particles.take(np.concatenate(rows)), higher
        for _ in range(steps):
            particles = moves.step(particles, temperature, rng)
    return particles, log_evidence


def _run(
    moves: KernelMixture, schedule: Schedule, rng: np.random.Generator, stop: po.Stop, faulty: bool
) -> po.Posterior:
    """Temper the replicates, and lengthen their chains until the errors are small enough.

    A `faulty` model, such as one with no mean, is only run until its evidence is known.
    """
    path = moves.path
    cost = 1 + moves.dearest * sum(steps for _, steps in schedule[:-1])
    settling = moves.dearest * (schedule[-1][1] + 16)
    chains = int(min(CHAINS, 0.4 * stop.remaining // (REPLICATES * (cost + settling))))
    if chains < 1:
        return _weighted_draws(path, rng, stop.within(100_000))
    size = int(np.clip(0.2 * stop.remaining // (REPLICATES * cost), chains, CROWD * chains))
    proposed = first_particles(path, REPLICATES * size, rng)
    particles, log_evidence = _temper(moves, proposed, schedule, chains, rng)
    ratios, count = proposed.log_ratio, REPLICATES * chains
    record = Trace(particles, log_evidence, stop.tol)
    # Chains are checked once they are several times as long as their memory.
    goal = max(4 * schedule[-1][1], math.ceil(min(1.5 / stop.tol**2, 2**15) / count), 12)
    while True:
        while record.steps < goal and stop.remaining >= moves.dearest * count + 400:
            particles = moves.step(particles, 1.0, rng)
            record.add(particles)
        posterior, kept = record.posterior(path.target)
        evidence, proposal_share = bridge(ratios, kept.log_ratio, log_evidence)
        # Fresh draws serve the bridge better than longer chains when they bear most of its error.
        wanted = len(ratios) * (2.5 * proposal_share * (evidence.error / stop.tol) ** 2 - 1)
        wanted = int(min(wanted, count * record.steps - len(ratios), stop.remaining // 2))
        if evidence.error > stop.tol and wanted > 0:
            batches = (min(4096, wanted - at) for at in range(0, wanted, 4096))
            ratios = np.concatenate([ratios, *(path.draw(n, rng).log_ratio for n in batches)])
            evidence = bridge(ratios, kept.log_ratio, log_evidence)[0]
        rounding = rounding_error(posterior) + 2.0**-52 * abs(evidence.value)
        posterior = posterior.annotated(
            log_evidence=po.Estimate(evidence.value, evidence.error + rounding),
            temperatures=tuple(temperature for temperature, _ in schedule),
            steps=record.steps,
        )
        labels = path.target.space.labels
        doubts = record.doubts(features(kept, moves.frame), kept.log_ratio, labels, stop.tol)
        shortfall = stop.shortfall(posterior)
        spent = stop.remaining < moves.dearest * count + 400
        done = stop.met_by(posterior) or (faulty and evidence.error <= stop.tol)
        if spent or (not doubts and (done or record.exhausted)):
            doubts += confinement(path.target, kept, rng, stop)
            doubts += _disagreement(evidence, log_evidence, stop.tol)
            return posterior.annotated(diagnostics=doubts)
        growth = np.clip(growth_factor(shortfall, 10), 1.6 if doubts else 1.25, 4)
        goal = math.ceil(growth * record.steps)


def _disagreement(bridged: po.Estimate, log_evidence: po.Array, tol: float) -> list[po.Diagnostic]:
    """The tempering weights measure all of the mass, and the bridge trusts the chains."""
    tempered = float(log_sum_exp(log_evidence[:, None])[0]) - math.log(len(log_evidence))
    error = math.hypot(np.exp(log_evidence - tempered).std() / REPLICATES**0.5, bridged.error)
    gap = tempered - bridged.value
    # Weights with a long tail usually fall short of their mean, so a shortfall proves less.
    if -(8 * error + 5 * tol) < gap < 5 * error + tol:
        return []
    return [
        po.Diagnostic(
            f"Two measurements of the log evidence differ by {abs(gap):.2g}, so the particles "
            "have probably missed, or misweighed, a part of the posterior.",
            "Raise max_evaluations, or give a start that covers every mode.",
            code="evidence_mismatch",
        )
    ]
