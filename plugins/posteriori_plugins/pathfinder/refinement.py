"""Variational refinement of a normal that was found along a path.

A path heads for a mode, and a hierarchy's mode is far from its bulk. The density averaged over
draws has no such pull, so the mean climbs that, by turns with a new fit of the covariance.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.optimization.limited_memory import Ascent, evaluate
from posteriori_plugins.pathfinder.normal import LowRankGaussian, from_scores

# Antithetic pairs of draws in each round, and the rounds whose pairs fit a covariance.
PAIRS, POOLED_ROUNDS = 16, 2
# The mean climbs for so many steps in each round, on the average over so many pairs.
MEAN_STEPS, MEAN_PAIRS = 10, 4
# It stops when a step promises less than this, which is 0.014 sd from the top.
LEAST_GAIN = 1e-4
# The usual number of rounds, and the most for a fit that is still far from settled.
ROUNDS, MOST_ROUNDS = 8, 32
# An ELBO is clearly lower than another by this many of its standard errors.
CLEARLY = 3
# With an ELBO this certain, the target is all but the normal itself.
EXACT = 0.002
# A normal that lies mostly where the density is zero is narrowed by this, so many times at most.
SHRINK, SHRINK_TRIES = 0.25, 20
# A mode with under a thousandth of another's mass is negligible.
NEGLIGIBLE = math.log(1000)


class Fit(NamedTuple):
    """A normal, with an estimate of its ELBO and that estimate's standard error.

    It is `settled` if refinement ended for want of any large gain.
    """

    normal: LowRankGaussian
    elbo: float
    error: float
    settled: bool = False


def notable_gap(dim: int) -> float:
    """The least gap between ELBOs that is neither a fair share of mass nor a rougher fit."""
    return NEGLIGIBLE + math.sqrt(dim) / 2


def _probe(
    target: po.Target, normal: LowRankGaussian, rng: np.random.Generator
) -> tuple[Fit, po.Array, po.Array]:
    """The fit, with the offsets of antithetic pairs of draws and the gradient's fall over each."""
    z = rng.standard_normal((PAIRS, len(normal.mean)))
    offsets = normal.offsets(z)
    values, gradients = evaluate(target, normal.mean + np.concatenate([offsets, -offsets]))
    ahead, behind = np.split(gradients, 2)
    ratios = values.reshape(2, -1).mean(0) + np.vecdot(z, z) / 2 + normal.log_volume
    inside = ratios > -np.inf
    if inside.sum() < 2:
        return Fit(normal, -np.inf, 0), offsets[:0], offsets[:0]
    ratios = ratios[inside]
    fit = Fit(normal, ratios.mean() + np.log(inside.mean()), ratios.std() / len(ratios) ** 0.5)
    return fit, offsets[inside], (behind - ahead)[inside] / 2


def climb_smoothed(
    target: po.Target, normal: LowRankGaussian, points: po.Array, z: po.Array, steps: int
) -> po.Array:
    """The points, moved up the log density's average over the normal's offsets for `z` and `-z`."""
    offsets, dim = normal.offsets(np.concatenate([z, -z])), len(normal.mean)

    def average(whitened: po.Array) -> tuple[po.Array, po.Array]:
        centres = normal.mean + normal.offsets(whitened)
        values, gradients = evaluate(target, (centres[:, None] + offsets).reshape(-1, dim))
        gradients = gradients.reshape(len(centres), -1, dim).mean(1)
        return values.reshape(len(centres), -1).mean(1), normal.whiten_gradients(gradients)

    starts, ones = normal.whiten(points), np.ones(dim)
    ascent = Ascent(target, starts, *average(starts), ones, objective=average, linear=ones > 0)
    ascent.advance(steps, LEAST_GAIN)
    return np.asarray(normal.mean + normal.offsets(ascent.points))


def refinements(
    target: po.Target, normal: LowRankGaussian, rng: np.random.Generator, floor: float = -np.inf
) -> Iterator[Fit]:
    """The best fit so far, round by round. They end early if the ELBO is not bound for `floor`."""
    for _ in range(SHRINK_TRIES):
        best, offsets, falls = _probe(target, normal, rng)
        if len(offsets):
            break
        normal = attrs.evolve(normal, scales=SHRINK * normal.scales)
    pool = deque([(offsets, falls)], maxlen=POOLED_ROUNDS)
    elbos = [best.elbo]
    yield best
    for done in range(1, MOST_ROUNDS + 1):
        offsets, falls = (np.concatenate(part) for part in zip(*pool, strict=True))
        sizes = np.linalg.norm(falls, axis=0) / np.linalg.norm(offsets, axis=0)
        if not ((sizes > 0) & (sizes < np.inf)).all():
            return
        normal = from_scores(normal.mean, offsets, falls)
        z = rng.standard_normal((MEAN_PAIRS, len(normal.mean)))
        mean = climb_smoothed(target, normal, normal.mean[None], z, MEAN_STEPS)[0]
        normal = attrs.evolve(normal, mean=mean)
        fit, offsets, falls = _probe(target, normal, rng)
        pool.append((offsets, falls))
        # A later fit is the better one unless its ELBO is clearly lower.
        if fit.elbo > best.elbo - CLEARLY * best.error:
            best = fit
        elbos.append(best.elbo)
        yield best
        if done < POOLED_ROUNDS:
            continue
        recent_gain = elbos[-1] - elbos[-1 - POOLED_ROUNDS]
        is_exact = fit.error < EXACT and abs(elbos[-1] - elbos[-2]) < EXACT
        if is_exact or (done >= ROUNDS and recent_gain < notable_gap(len(normal.mean))):
            yield best._replace(settled=True)
            return
        if best.elbo + recent_gain * max(1, ROUNDS - done) / POOLED_ROUNDS < floor:
            return
