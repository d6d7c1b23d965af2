"""An adaptive run of tempered particles, which learns a target's shape and gives no answer."""

import math
from collections.abc import Sequence

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import MixtureDistribution, log_sum_exp, resample, tempering_exponent
from posteriori_plugins.distributions.fit_draws import fit_atlas, rough_frame
from posteriori_plugins.distributions.transforms import Affine, TransformedDistribution
from posteriori_plugins.hierarchy.hyperparameter_grid import HyperparameterGrid, sheet
from posteriori_plugins.hierarchy.profile import profile
from posteriori_plugins.hierarchy.slices import suspects
from posteriori_plugins.mcmc.kernel_mixture import GeometricPath, KernelMixture, Particles

MOST_TEMPERATURES = 300
MOST_ROUNDS = 30
SNAPSHOTS = 8
# The shares of the charts for ever rarer parts that the atlas misses, beside 1 for its own.
PATCH_SHARES = (0.2, 0.12, 0.08, 0.06)
# Where the target is within this of the proposal, as a log, chains come and go freely.
COVERED = 1.0


def next_temperature(log_ratio: po.Array, temperature: float, keep: float) -> float:
    """The highest temperature whose weights keep this share of the effective sample size."""
    step = tempering_exponent(log_ratio, keep, most=1 - temperature)
    return 1.0 if step == 1 - temperature else temperature + step


def first_particles(path: GeometricPath, n: int, rng: np.random.Generator) -> Particles:
    """Draws from the start, of which some have density."""
    particles = path.draw(n, rng)
    if particles.log_ratio.max() == -np.inf:
        raise po.UnsupportedTarget(
            f"The target has no density at any of {n:,} draws from the starting distribution. "
            'Give one that covers the posterior, or use method="auto".'
        )
    return particles


def features(particles: Particles, frame: Affine) -> po.Array:
    """Bounded functions by which to judge mixing: each coordinate, and the log density."""
    heights = (particles.log_target - np.median(particles.log_target)) / len(frame.centre) ** 0.5
    scaled = (particles.points - frame.centre) / np.linalg.norm(frame.colour, axis=0)
    return np.asarray(np.tanh(np.column_stack([scaled, heights]) / 2))


def walk(
    moves: KernelMixture,
    particles: Particles,
    temperature: float,
    steps: range,
    rng: np.random.Generator,
    stop: po.Stop,
) -> list[Particles]:
    """Every state visited until the particles have half forgotten where they began."""
    began, history = features(particles, moves.frame), [particles]
    began -= began.mean(0)
    while len(history) < steps.stop and stop.remaining >= moves.dearest * len(began):
        history.append(moves.step(history[-1], temperature, rng))
        if len(history) > steps.start:
            now = features(history[-1], moves.frame)
            if ((began * now).mean(0) <= 0.45 * began.std(0) * now.std(0) + 1e-12).all():
                break
    return history


def pooled(history: list[Particles]) -> Particles:
    """Some states of every chain, with each chain's adjacent."""
    chosen = history[:0:-1][:: max(1, len(history) // SNAPSHOTS)][:SNAPSHOTS] or history
    stacks = (np.stack(field, axis=1) for field in zip(*chosen, strict=True))
    return Particles(*(stack.reshape(-1, *stack.shape[2:]) for stack in stacks))


@attrs.frozen(eq=False)
class Warmup:
    """What the pilot learnt.

    Parameters
    ----------
    moves
        Still being tuned. Their atlas is fitted to `draws`, which are roughly from the target.
    particles
        The chains' last states.
    settled
        Whether the particles had stopped drifting when the pilot ended.
    """

    moves: KernelMixture
    draws: Particles
    particles: Particles
    settled: bool

    @property
    def held(self) -> Particles:
        """The draws that the atlas was not fitted to."""
        return self.draws.take(slice(3 * len(self.draws.points) // 4, None))

    def proposal(self) -> MixtureDistribution:
        """The atlas and the first start, each with a share by its merit and neither with none."""
        parts = [self.moves.atlas, self.moves.path.start]
        held = self.held
        terms = np.array([self.moves.atlas.log_density(held.points), held.log_start])
        shares = np.ones(2)
        for _ in range(20):
            weighted = terms + np.log(shares)[:, None]
            shares = np.maximum(np.exp(weighted - log_sum_exp(weighted)).mean(1), 0.1)
        return MixtureDistribution(parts, shares)


def explore(path: GeometricPath, chains: int, rng: np.random.Generator, stop: po.Stop) -> Warmup:
    """Temper from the start to the target, then move and refit until neither changes anything."""
    moves, particles = _climb(path, chains, rng, stop.within(0.5 * stop.remaining))
    pilot = _settle(moves, particles, 2, 24, rng, stop.within(0.3 * stop.remaining))
    profiles, lattice = _from_slices(pilot, rng, stop.within(0.5 * stop.remaining))
    particles = pilot.particles
    if lattice:  # At the target itself, the start serves only for jumps, so it may change.
        moves.path = GeometricPath(
            path.target, MixtureDistribution([lattice, path.start], np.array([5, 1]))
        )
        particles = particles._replace(log_start=moves.path.log_start(particles.points))
    if profiles or lattice or not pilot.settled:
        moves.atlas = _joined(moves.atlas, profiles)
        settling = stop.within(0.7 * stop.remaining)
        pilot = _settle(moves, particles, MOST_ROUNDS, 48, rng, settling, profiles)
    moves.atlas = _patched(pilot, chains // 2, rng, stop)
    return pilot


def _from_slices(
    pilot: Warmup, rng: np.random.Generator, stop: po.Stop
) -> tuple[list[TransformedDistribution], HyperparameterGrid | None]:
    """Profiles and a sheet, where the draws are far from normal and these follow them well."""
    moves, draws = pilot.moves, pilot.draws.take(slice(None, None, 3))
    target, frame, charts = moves.path.target, moves.frame, moves.atlas.components

    def excess_variance(distribution: po.Distribution | None) -> float:
        if distribution is None:
            return math.inf
        ratios = draws.log_target - np.fmax(distribution.log_density(draws.points), -1e200)
        return float(np.ptp(np.quantile(ratios, [0.16, 0.84]))) / 2

    plain, allowed = (
        len(charts) == len(charts[0].steps) == 1,
        max(1, 1.5 * excess_variance(moves.atlas)),
    )
    if not 1 < len(frame.centre) < stop.remaining / 200 or (
        plain and excess_variance(moves.atlas) < 0.8
    ):
        return [], None
    axes = suspects(target, frame, rng)
    tried = (profile(target, frame, axis, stop.within(0.5 * stop.remaining)) for axis in axes)
    chart = next((chart for chart in tried if excess_variance(chart) < allowed), None)
    lattice = sheet(target, frame, axes, stop) if excess_variance(chart) > 0.6 else None
    return [chart] if chart else [], lattice if excess_variance(lattice) < allowed else None


def _joined(
    atlas: MixtureDistribution, charts: Sequence[TransformedDistribution]
) -> MixtureDistribution:
    return MixtureDistribution(
        [*atlas.components, *charts], np.append(atlas.weights, np.ones(len(charts)))
    )


def _climb(
    path: GeometricPath, chains: int, rng: np.random.Generator, stop: po.Stop
) -> tuple[KernelMixture, Particles]:
    pool, temperature, stage = first_particles(path, 2 * chains, rng), 0.0, 0
    frame = rough_frame(pool.points[pool.log_ratio > -np.inf])
    moves = KernelMixture(
        path, MixtureDistribution([TransformedDistribution((frame,), 3.0)], np.ones(1)), frame
    )
    while True:
        hurried = stop.remaining < 8 * moves.dearest * chains or stage == MOST_TEMPERATURES
        higher = 1.0 if hurried else next_temperature(pool.log_ratio, temperature, 0.4)
        gaps = pool.log_weights(higher - temperature)
        draws = pool.points[resample(special.softmax(gaps), len(gaps), rng)]
        guide = moves.frame if stage else rough_frame(draws, frame)
        moves.atlas, moves.frame = fit_atlas(draws, guide, rng)
        particles, temperature = pool.take(resample(special.softmax(gaps), chains, rng)), higher
        if temperature == 1:
            return moves, particles
        pool = pooled(walk(moves, particles, temperature, range(3, 17), rng, stop))
        stage += 1


def _settle(
    moves: KernelMixture,
    particles: Particles,
    rounds: int,
    steps: int,
    rng: np.random.Generator,
    stop: po.Stop,
    kept: Sequence[TransformedDistribution] = (),
) -> Warmup:
    pool, settled, (chains, dim) = particles, False, particles.points.shape
    for _ in range(rounds):
        if settled or stop.remaining < 4 * moves.dearest * chains:
            break
        history = walk(moves, particles, 1.0, range(SNAPSHOTS, steps + 1), rng, stop)
        pool, particles, old = pooled(history), history[-1], moves.atlas
        fitted, moves.frame = fit_atlas(pool.points, moves.frame, rng)
        moves.atlas = _joined(fitted, kept)
        held = pool.points[3 * len(pool.points) // 4 :]
        gain = (moves.atlas.log_density(held) - old.log_density(held)).mean()
        before, after = (features(side, moves.frame)[:, :dim] for side in (history[0], particles))
        drift = np.abs((after - before).mean(0)) / ((after - before).std(0) + 1e-300)
        settled = bool(gain < 0.1 and drift.max() * math.sqrt(chains) < 3.5)
    return Warmup(moves, pool, particles, settled)


class _Missed:
    """The part of a target where its ratio to a distribution is above a level."""

    def __init__(self, target: po.Target, fitted: po.Distribution, level: float) -> None:
        self.target, self.fitted, self.level, self.space = target, fitted, level, target.space
        self.gradient = getattr(target, "gradient", None)

    def log_density(self, points: po.Array) -> po.Array:
        found = self.target.log_density(points)
        return np.where(found >= self.level + self.fitted.log_density(points), found, -np.inf)


def _patched(
    pilot: Warmup, chains: int, rng: np.random.Generator, stop: po.Stop
) -> MixtureDistribution:
    """The atlas, with further charts for the tails and necks that it covers worst.

    Chains seldom enter what their moves fit badly, and nothing in their states shows it. So
    scouts are confined to the worst covered tenth, which they explore in earnest, and so on.
    """
    atlas, target, start = pilot.moves.atlas, pilot.moves.path.target, pilot.moves.path.start
    cover = MixtureDistribution([atlas, start], np.array([2, 1]))
    ceiling = np.median(pilot.held.log_target - cover.log_density(pilot.held.points)) + COVERED
    for level, share in enumerate(PATCH_SHARES):
        draws = pilot.draws._replace(
            log_start=GeometricPath(target, cover).log_start(pilot.draws.points)
        )
        covered = level > 0 and draws.log_ratio.max() < ceiling
        if covered or stop.remaining < 60 * pilot.moves.dearest * chains:
            break
        cut = np.quantile(draws.log_ratio, 0.9, method="lower")
        scouts = draws.take(resample(1.0 * (draws.log_ratio >= cut), chains, rng))
        target = _Missed(target, cover, cut)
        moves = KernelMixture(GeometricPath(target, cover), atlas, pilot.moves.frame)
        pilot = _settle(moves, scouts, 2, 16, rng, stop)
        gains = moves.atlas.log_density(pilot.held.points) + math.log(share) - pilot.held.log_start
        if np.logaddexp(0, gains).mean() < 0.3 or pilot.held.log_ratio.max() < ceiling:
            break
        shares = np.append(atlas.weights, share * moves.atlas.weights)
        atlas = MixtureDistribution([*atlas.components, *moves.atlas.components], shares)
        cover = MixtureDistribution([atlas, start], cover.weights)
    return atlas
