"""The steps of sequential Monte Carlo: draw, raise the temperature, resample and move."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import (
    LOWEST_LOG,
    log_sum_exp,
    refuse_as_empty,
    resample,
    tempering_exponent,
)
from posteriori_plugins.mcmc.kernel_mixture import KernelMixture
from posteriori_plugins.mcmc.particles import GeometricPath, Particles

# Particles have moved far enough once their correlation with where they began is below this.
DECORRELATED = 0.45
# The share of the effective sample size that each rise in the schedule's temperature keeps.
ESS_SHARE = 0.3
MOST_TEMPERATURES = 40
# The fewest and most steps: at a temperature on the way, and at the target.
STEPS_ON_THE_WAY, STEPS_AT_TARGET = (4, 12), (4, 48)


class Level(NamedTuple):
    """A temperature of a schedule, and the Markov steps to take at it."""

    temperature: float
    steps: int


def first_particles(path: GeometricPath, n: int, rng: np.random.Generator) -> Particles:
    """Draws from the start, of which some have density."""
    particles = path.draw(n, rng)
    if particles.log_ratio.max() == -np.inf:
        raise po.UnsupportedTarget(
            f"The target has no density at any of {n:,} draws from the starting distribution. "
            'Give one that covers the posterior, or use method="auto".'
        )
    return particles


def next_temperature(particles: Particles, temperature: float, ess_share: float) -> float:
    """The highest temperature whose weights keep this share of the effective sample size."""
    rise = tempering_exponent(particles.log_ratio, ess_share, most=1 - temperature)
    return 1.0 if rise == 1 - temperature else temperature + rise


def resampled(particles: Particles, rise: float, n: int, rng: np.random.Generator) -> Particles:
    """Equally weighted particles, after a rise in temperature."""
    return particles.take(resample(special.softmax(particles.log_weights(rise)), n, rng))


def features(particles: Particles, normal: po.Gaussian) -> po.Array:
    """Bounded functions by which to judge mixing: each coordinate, and the log density."""
    logs = (particles.log_target - np.median(particles.log_target)) / len(normal.mean) ** 0.5
    scaled = (particles.points - normal.mean) / normal.sds
    return np.asarray(np.tanh(np.column_stack([scaled, logs]) / 2))


def decorrelate(
    mixture: KernelMixture,
    particles: Particles,
    temperature: float,
    steps: tuple[int, int],
    rng: np.random.Generator,
    stop: po.Stop,
) -> list[Particles]:
    """Every state until the particles have half forgotten the first, within limits on `steps`."""
    began, states = features(particles, mixture.preconditioner), [particles]
    began -= began.mean(0)
    fewest, most = steps
    while len(states) <= most and stop.remaining >= mixture.cost * len(began):
        states.append(mixture.step(states[-1], temperature, rng))
        if len(states) > fewest:
            now = features(states[-1], mixture.preconditioner)
            if ((began * now).mean(0) <= DECORRELATED * began.std(0) * now.std(0) + 1e-12).all():
                break
    return states


def choose_schedule(
    mixture: KernelMixture, chains: int, rng: np.random.Generator, stop: po.Stop
) -> list[Level]:
    """Levels from the start of the mixture's path to its target, by one adaptive run."""
    particles, temperature = first_particles(mixture.path, chains, rng), 0.0
    schedule: list[Level] = []
    least_cost = STEPS_ON_THE_WAY[0] * mixture.cost * chains
    while temperature < 1:
        hurried = len(schedule) == MOST_TEMPERATURES or stop.remaining < least_cost
        higher = 1.0 if hurried else next_temperature(particles, temperature, ESS_SHARE)
        particles = resampled(particles, higher - temperature, chains, rng)
        steps = STEPS_ON_THE_WAY if higher < 1 else STEPS_AT_TARGET
        states = decorrelate(mixture, particles, higher, steps, rng, stop)
        particles, temperature = states[-1], higher
        schedule.append(Level(temperature, len(states) - 1))
    return schedule


def anneal(
    mixture: KernelMixture,
    particles: Particles,
    schedule: list[Level],
    replicates: int,
    chains: int,
    rng: np.random.Generator,
) -> tuple[Particles, po.Array]:
    """Each replicate's `chains` particles at the target, and its unbiased log evidence."""
    log_evidence, previous = np.zeros(replicates), 0.0
    for temperature, steps in schedule:
        log_weights = particles.log_weights(temperature - previous).reshape(replicates, -1)
        size = log_weights.shape[1]
        log_evidence += log_sum_exp(log_weights.T) - math.log(size)
        if not (alive := log_evidence > LOWEST_LOG / 2).any():
            refuse_as_empty(mixture.path.target)
        # A replicate with no weight left follows the best, and counts for nothing.
        donors = np.where(alive, np.arange(replicates), log_evidence.argmax())
        kept = size if temperature < 1 else chains
        rows = [size * k + resample(special.softmax(log_weights[k]), kept, rng) for k in donors]
        particles, previous = particles.take(np.concatenate(rows)), temperature
        for _ in range(steps):
            particles = mixture.step(particles, temperature, rng)
    return particles, log_evidence
