"""An adaptive run of tempered particles, which learns a target's shape and gives no answer."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import MixtureDistribution, TargetView, log_sum_exp, resample
from posteriori_plugins.distributions.fit_draws import fit_to_draws, split_draws, standardising
from posteriori_plugins.distributions.transforms import TransformedDistribution
from posteriori_plugins.mcmc.kernel_mixture import KernelMixture
from posteriori_plugins.mcmc.kernels import MarkovKernel
from posteriori_plugins.mcmc.particles import GeometricPath, Particles
from posteriori_plugins.smc.annealing import (
    decorrelate,
    features,
    first_particles,
    next_temperature,
    resampled,
)
from posteriori_plugins.smc.hierarchies import nested_laplace_fits

# The most of the remaining budget that each phase may use, in order.
TEMPERING_SHARE, FIRST_FIT_SHARE, NESTED_SHARE, REFIT_SHARE = 0.5, 0.3, 0.5, 0.7
# The share of the effective sample size that each rise in temperature keeps.
ESS_SHARE, MOST_TEMPERATURES = 0.4, 300
# The fewest and most steps at each temperature.
TEMPERING_STEPS = (3, 16)
# A fit is to this many states of each chain.
SNAPSHOTS = 8
# Rounds of moving and refitting, and the most steps in each: at first, to the end, and in a tail.
FIRST_ROUNDS, FULL_ROUNDS, TAIL_ROUNDS = (2, 24), (30, 48), (2, 16)
# Settled: a refit gains less than this in log density, and means drift by fewer standard errors.
SETTLED_GAIN, SETTLED_DRIFT = 0.1, 3.5
# The weights of the approximation and the start in the proposal are fitted by EM, down to this.
EM_ITERATIONS, LEAST_WEIGHT = 20, 0.1
# The weight of a hyperparameter grid, beside 1 for the start.
GRID_WEIGHT = 5

# The weights of the fits to ever rarer tails, beside 1 for the bulk.
TAIL_WEIGHTS = (0.2, 0.12, 0.08, 0.06)
# The draws above this quantile of the importance ratio are the next tail.
TAIL_QUANTILE = 0.9
# A tail is fitted if this many steps can be paid for, and kept if it adds this to the log density.
TAIL_STEPS, TAIL_GAIN = 60, 0.3
# Where the target is within this of the proposal, as a log, chains come and go freely.
COVERED = 1.0


@attrs.frozen(eq=False)
class Warmup:
    """What the warm-up learnt.

    Parameters
    ----------
    mixture
        Still adapting. Its approximation is fitted to `draws`, which are roughly from the target.
    particles
        The chains' last states.
    settled
        Whether the particles had stopped drifting by the end.
    """

    mixture: KernelMixture
    draws: Particles
    particles: Particles
    settled: bool

    @property
    def held(self) -> Particles:
        """The draws that the approximation was not fitted to."""
        return Particles(*(split_draws(field)[1] for field in self.draws))

    def proposal(self) -> MixtureDistribution:
        """The approximation and the start, each weighted by its merit and neither left out."""
        fit, held, weights = self.mixture.approximation, self.held, np.ones(2)
        logs = np.array([fit.log_density(held.points), held.log_start])
        for _ in range(EM_ITERATIONS):
            terms = logs + np.log(weights)[:, None]
            weights = np.maximum(np.exp(terms - log_sum_exp(terms)).mean(1), LEAST_WEIGHT)
        return MixtureDistribution([fit, self.mixture.path.start], weights)


def warm_up(
    kernels: Sequence[MarkovKernel],
    path: GeometricPath,
    chains: int,
    rng: np.random.Generator,
    stop: po.Stop,
) -> Warmup:
    """Temper from the start to the target, then move and refit until neither changes anything."""

    def phase(share: float) -> po.Stop:
        return stop.within(share * stop.remaining)

    mixture, particles = _temper_and_fit(kernels, path, chains, rng, phase(TEMPERING_SHARE))
    warmup = _settle(mixture, particles, FIRST_ROUNDS, rng, phase(FIRST_FIT_SHARE))
    nested, grid = nested_laplace_fits(mixture, warmup.held, phase(NESTED_SHARE))
    particles = warmup.particles
    if grid:  # At the target itself the start serves only for proposals, so it may change.
        start = MixtureDistribution([grid, path.start], np.array([GRID_WEIGHT, 1]))
        mixture.path = GeometricPath(path.target, start)
        particles = particles._replace(log_start=mixture.path.log_start(particles.points))
    if nested or grid or not warmup.settled:
        mixture.approximation = _joined(mixture.approximation, nested)
        warmup = _settle(mixture, particles, FULL_ROUNDS, rng, phase(REFIT_SHARE), nested)
    mixture.approximation = _with_tails(warmup, chains // 2, rng, stop)
    return warmup


def _joined(fit: MixtureDistribution, more: Sequence[po.Distribution]) -> MixtureDistribution:
    return MixtureDistribution([*fit.components, *more], np.append(fit.weights, np.ones(len(more))))


def _pooled(states: list[Particles]) -> Particles:
    """A few evenly spaced states of every chain, counting back from the last."""
    latest_first = states[1:][::-1] or states
    spacing = max(1, len(states) // SNAPSHOTS)
    return Particles.by_chain(latest_first[::spacing][:SNAPSHOTS])


def _temper_and_fit(
    kernels: Sequence[MarkovKernel],
    path: GeometricPath,
    chains: int,
    rng: np.random.Generator,
    stop: po.Stop,
) -> tuple[KernelMixture, Particles]:
    """Particles at the target, by way of a new approximation at each temperature."""
    pool, temperature, count = first_particles(path, 2 * chains, rng), 0.0, 0
    mixture = KernelMixture(kernels, path, standardising(pool.points[pool.log_ratio > -np.inf]))
    while True:
        hurried = stop.remaining < SNAPSHOTS * mixture.cost * chains or count == MOST_TEMPERATURES
        higher = 1.0 if hurried else next_temperature(pool, temperature, ESS_SHARE)
        draws = resampled(pool, higher - temperature, len(pool.points), rng).points
        guess = mixture.preconditioner
        if count == 0:  # The start's scales may be far from those of the weighted draws.
            guess = standardising(draws, guess.sds)
        mixture.approximation, mixture.preconditioner = fit_to_draws(draws, guess, rng)
        particles, temperature = resampled(pool, higher - temperature, chains, rng), higher
        if temperature == 1:
            return mixture, particles
        pool = _pooled(decorrelate(mixture, particles, temperature, TEMPERING_STEPS, rng, stop))
        count += 1


def _settle(
    mixture: KernelMixture,
    particles: Particles,
    effort: tuple[int, int],
    rng: np.random.Generator,
    stop: po.Stop,
    kept: Sequence[TransformedDistribution] = (),
) -> Warmup:
    """Move at the target and refit, by turns. The `kept` components join every fit."""
    (rounds, steps), (chains, dim) = effort, particles.points.shape
    pool, settled = particles, False
    for _ in range(rounds):
        if settled or stop.remaining < SNAPSHOTS // 2 * mixture.cost * chains:
            break
        states = decorrelate(mixture, particles, 1.0, (SNAPSHOTS, steps), rng, stop)
        pool, particles, old = _pooled(states), states[-1], mixture.approximation
        fit, normal = fit_to_draws(pool.points, mixture.preconditioner, rng)
        mixture.approximation, mixture.preconditioner = _joined(fit, kept), normal
        held = split_draws(pool.points)[1]
        gain = (mixture.approximation.log_density(held) - old.log_density(held)).mean()
        change = (features(particles, normal) - features(states[0], normal))[:, :dim]
        drift = np.abs(change.mean(0)) * math.sqrt(chains) / (change.std(0) + 1e-300)
        settled = bool(gain < SETTLED_GAIN and drift.max() < SETTLED_DRIFT)
    return Warmup(mixture, pool, particles, settled)


class _Tail(TargetView):
    """The part of a target where its log ratio to a distribution is above a level."""

    def __init__(self, target: po.Target, fit: po.Distribution, level: float) -> None:
        super().__init__(target)
        self._fit, self._level = fit, level

    def log_density(self, points: po.Array) -> po.Array:
        found = self.target.log_density(points)
        return np.where(found >= self._level + self._fit.log_density(points), found, -np.inf)


class _Remembered:
    """A distribution that keeps its last answer, since every nested tail asks for the same."""

    def __init__(self, distribution: po.Distribution) -> None:
        self._distribution, self.sample = distribution, distribution.sample
        self._points = self._found = np.empty(0)

    def log_density(self, points: po.Array) -> po.Array:
        if not np.array_equal(points, self._points):
            self._points, self._found = points.copy(), self._distribution.log_density(points)
        return self._found


def _with_tails(
    warmup: Warmup, chains: int, rng: np.random.Generator, stop: po.Stop
) -> MixtureDistribution:
    """The approximation, with further components for the tails and necks that it covers worst.

    Chains seldom enter what their moves fit badly, and nothing in their states shows it. So, as in
    multilevel splitting, some are confined to the worst covered tenth, then to a tenth of that.
    """
    bulk = warmup.mixture
    fit, target, start = bulk.approximation, bulk.path.target, _Remembered(bulk.path.start)
    cover = MixtureDistribution([fit, start], np.array([2, 1]))
    ceiling = np.median(warmup.held.log_target - cover.log_density(warmup.held.points)) + COVERED
    for level, weight in enumerate(TAIL_WEIGHTS):
        log_cover = GeometricPath(target, cover).log_start(warmup.draws.points)
        draws = warmup.draws._replace(log_start=log_cover)
        covered = level > 0 and draws.log_ratio.max() < ceiling
        if covered or stop.remaining < TAIL_STEPS * bulk.cost * chains:
            break
        cut = np.quantile(draws.log_ratio, TAIL_QUANTILE, method="lower")
        particles = draws.take(resample(np.where(draws.log_ratio >= cut, 1.0, 0.0), chains, rng))
        target = _Tail(target, cover, cut)
        tail = KernelMixture(
            bulk.kernels, GeometricPath(target, cover), warmup.mixture.preconditioner
        )
        tail.approximation = fit
        warmup = _settle(tail, particles, TAIL_ROUNDS, rng, stop)
        extra, held = tail.approximation, warmup.held
        gains = np.logaddexp(0, extra.log_density(held.points) + math.log(weight) - held.log_start)
        if gains.mean() < TAIL_GAIN or held.log_ratio.max() < ceiling:
            break
        weights = np.append(fit.weights, weight * extra.weights)
        fit = MixtureDistribution([*fit.components, *extra.components], weights)
        cover = MixtureDistribution([fit, start], cover.weights)
    return fit
