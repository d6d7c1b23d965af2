"""Tuning the coordinates, the step and the trajectory's length, in windows that give no answer."""

import math
from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.toolkit import value_and_gradient
from posteriori_plugins.hamiltonian.coordinates import Coordinates, fit_coordinates
from posteriori_plugins.hamiltonian.dynamics import STAGES, Chains, Dynamics
from posteriori_plugins.hamiltonian.metric import diagonal_metric, low_rank_metric

ACCEPTANCE = 0.85
FIRST_STEP, FIRST_TIME = 0.5, 1.5
# Each window's transitions and most steps. The first fit only a diagonal, while the chains settle.
WINDOWS = ((4, 2), (4, 3), (5, 4), (6, 8), (8, 16))
DIAGONAL_WINDOWS = 2
LATE_WINDOWS = ((8, 32), (12, 32))
# More windows, each longer by this factor, follow while the warm-up has cost less than this share
# of what the sampling would.
GROWTH, WORTHWHILE, MOST_WINDOWS, MOST_STEPS = 1.5, 0.25, 12, 256
# Trajectories are tried at this many times the best length so far.
OVERSHOOT = 1.5
# The length is chosen for the mean of so many of the slowest coordinates.
SLOWEST = 3
# Lengths this near to the best efficiency count as equal, and the longest serves slow tails best.
NEARLY_BEST = 0.85
# A mean squared jump counts up to this, in twice the variance. More is antithetic, and helps no sd.
LONGEST_JUMP = 1.2
# The draws that a fit sees hold at most this many numbers.
MOST_NUMBERS = 2**23
LAST_TRANSITIONS = 5
# The log step moves by a gain times the acceptance's miss. The gain is high while the first step
# may be far off, and later decays over about so many transitions, so that the step settles.
EARLY_GAIN, GAIN_DECAY, LAST_GAIN = 2.5, 5, 2
# A proposal with less chance than this may have diverged, and its jump is left out.
LEAST_CHANCE = 1e-3


class Tuned(NamedTuple):
    """Chains that are ready to sample, their step, and the time that a trajectory should last."""

    dynamics: Dynamics
    chains: Chains
    step: float
    time: float


class _Jumps:
    """The mean squared jump of each coordinate after each step of a trajectory."""

    def __init__(self, count: int, dim: int) -> None:
        self.totals, self.transitions = np.zeros((count, dim)), 0

    def begin(self, points: po.Array) -> None:
        self._origins, self._steps = points, 0
        self.transitions += 1

    def __call__(self, points: po.Array, chances: po.Array) -> None:
        moved = chances > LEAST_CHANCE
        self.totals[self._steps] += chances[moved] @ np.square((points - self._origins)[moved])
        self._steps += 1

    def efficiencies(self, variances: po.Array) -> po.Array:
        """For each number of steps, the slowest coordinates' effective draws for each step."""
        jumps = self.totals / (2 * variances * self.transitions * len(self._origins))
        slowest = np.sort(np.nan_to_num(jumps), axis=1)[:, :SLOWEST].mean(1).clip(0, LONGEST_JUMP)
        return np.asarray(slowest / (2 - slowest) / np.arange(1, len(jumps) + 1))


def warm_up(
    target: po.Target, points: po.Array, nested: bool, rng: np.random.Generator, stop: po.Stop
) -> Tuned:
    """From points with density, on no more than `stop` allows."""
    gradients = value_and_gradient(target, points)[1]
    dynamics = Dynamics(target, Coordinates(diagonal_metric(points, gradients)))
    chains = dynamics.at(dynamics.coordinates.inverse(points)[0])
    return _tuned(Tuned(dynamics, chains, FIRST_STEP, FIRST_TIME), [*WINDOWS], 0, nested, rng, stop)


def tuned_again(tuned: Tuned, nested: bool, rng: np.random.Generator, stop: po.Stop) -> Tuned:
    """For chains that have since spread to places that their coordinates do not suit."""
    return _tuned(tuned, [*LATE_WINDOWS], len(WINDOWS), nested, rng, stop)


def _tuned(
    tuned: Tuned,
    windows: list[tuple[int, int]],
    first: int,
    nested: bool,
    rng: np.random.Generator,
    stop: po.Stop,
) -> Tuned:
    dynamics, chains, step, time = tuned
    target, (count, dim) = dynamics.target, chains.points.shape
    began, kept = stop.remaining, max(4, MOST_NUMBERS // chains.points.size)
    history: list[Chains] = []
    for index, (transitions, most) in enumerate(windows, first):
        is_early = index <= DIAGONAL_WINDOWS
        steps = min(math.ceil(time / step * (1 if is_early else OVERSHOOT)), most)
        steps = min(steps, stop.remaining // (2 * STAGES * count * transitions))
        if steps < 1:
            break
        jumps, sizes = _Jumps(steps, dim), []
        for done in range(transitions):
            jumps.begin(chains.points)
            chains, moves = dynamics.transition(
                chains, step, steps, rng, None if is_early else jumps
            )
            sizes.append(step)
            gain = EARLY_GAIN if is_early else 1 / math.sqrt(1 + done / GAIN_DECAY)
            step *= math.exp((moves.chances.mean() - ACCEPTANCE) * gain)
            history.append(chains._replace(latent=np.empty(0), forces=np.empty(0)))
        history = history[-min(kept, max(transitions, 2 * len(history) // 3)) :]
        points, gradients = (
            np.concatenate(part)
            for part in zip(*((c.points, c.gradients) for c in history), strict=True)
        )
        if not is_early:
            efficiencies = jumps.efficiencies(points.var(0))
            longest = np.flatnonzero(efficiencies >= NEARLY_BEST * efficiencies.max())[-1]
            time = (longest + 1) * float(np.mean(sizes[transitions // 2 :]))
            needed = STAGES / max(efficiencies.max(), 1e-9) / stop.tol**2
            is_worthwhile = began - stop.remaining < WORTHWHILE * min(needed, began)
            if index + 1 == first + len(windows) < MOST_WINDOWS and is_worthwhile:
                windows.append((round(GROWTH * transitions), min(2 * most, MOST_STEPS)))
        if index < DIAGONAL_WINDOWS:
            coordinates = Coordinates(diagonal_metric(points, gradients))
        elif nested and not is_early:
            coordinates = fit_coordinates(target.space, points, gradients, rng)
        else:
            coordinates = Coordinates(low_rank_metric(points, gradients, rng))
        dynamics = Dynamics(target, coordinates)
        chains = dynamics.at(coordinates.inverse(chains.points)[0])
    return _with_last_step(Tuned(dynamics, chains, step, time), rng, stop)


def _with_last_step(tuned: Tuned, rng: np.random.Generator, stop: po.Stop) -> Tuned:
    """With the step that suits the final coordinates."""
    dynamics, chains, step, time = tuned
    for done in range(LAST_TRANSITIONS):
        steps = max(1, round(time / step))
        if STAGES * steps * len(chains.values) > stop.remaining:
            break
        chains, moves = dynamics.transition(chains, step, steps, rng)
        step *= math.exp((moves.chances.mean() - ACCEPTANCE) * LAST_GAIN / (1 + done))
    return Tuned(dynamics, chains, step, time)
