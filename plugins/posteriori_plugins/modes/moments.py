"""Moment matching for modes where curvature is no guide: walls, plateaus, kinks and ridges."""

from collections.abc import Sequence

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import StudentT, remaining, tempering_exponent, weighted_moments

# Past this many dimensions a few hundred weighted points cannot give a covariance.
MOST_DIM = 6
MOST_ROUNDS, POINTS_PER_DIM = 14, 64
# Tails this heavy keep the weights bounded, and tempering keeps this share of them effective.
DF, EFFECTIVE_SHARE = 4, 0.15
# A fit that misses the mass, by falling this far for each dimension, shrinks by the factor.
MISSED, SHRINK = 10.0, 2.5
# A round is steady if the weights needed no lower power than this, and it changed no log variance
# and no squared distance by more than the next two. Two such rounds end the fit.
STEADY_POWER, STEADY_LOG_VARIANCE, STEADY_SHIFT = 0.3, 0.7, 0.3
# A mode within this many sds of a fitted one is part of it.
SAME_MODE = 3.0
# Distances along each coordinate, in its claimed width, and the evaluations that such slices take.
SLICE, COST_PER_DIM = np.outer([-1, 1], np.geomspace(1e-3, 3e4, 20)).ravel(), 400
# The sizes at which a mode's own shape is tried, and that of the slices.
OWN_SIZES, SLICE_SIZES = (1, 2, 4), (0.3, 0.6, 1)
# A shape is judged on so many draws, by one of high rank, so that walls do not decide.
JUDGING_DRAWS, JUDGING_RANK = 24, 16


def match_irregular(
    target: po.Target, modes: Sequence[po.LocalMode], rng: np.random.Generator
) -> list[po.LocalMode]:
    """Give each mode that is not quadratic the normal with the moments of the mass round it."""
    matched: list[po.LocalMode] = []
    for mode in modes:
        if not mode.is_quadratic:
            fitted = (other.gaussian for other in matched if not other.is_quadratic)
            if any(gaussian.distances(mode.point) < SAME_MODE for gaussian in fitted):
                continue
            if remaining(target) > COST_PER_DIM * target.space.dim:
                mode = _rescaled(target, mode, rng)
            if target.space.dim <= MOST_DIM:
                mode = _matched(target, mode, rng)
        matched.append(mode)
    return matched


def best_fitting(
    target: po.Target, shapes: list[po.Gaussian], rng: np.random.Generator
) -> po.Gaussian:
    """The normal that holds the most mass, by a variational bound."""
    z = rng.standard_normal((JUDGING_DRAWS, target.space.dim))
    found = target.log_density(np.concatenate([shape.mean + z @ shape.root.T for shape in shapes]))
    heights = np.sort(found.reshape(len(shapes), -1))[:, JUDGING_RANK]
    return shapes[int(np.argmax(heights + [shape.log_volume for shape in shapes]))]


def _rescaled(target: po.Target, mode: po.LocalMode, rng: np.random.Generator) -> po.LocalMode:
    """The better of the mode's shape and that of slices through it, at the best overall size."""
    dim, steps = target.space.dim, np.outer(SLICE, mode.gaussian.conditional_sds)
    for retries_left in (3, 2, 1, 0):
        along = (mode.point + steps[..., None] * np.eye(dim)).reshape(-1, dim)
        slices = target.log_density(along).reshape(steps.shape)
        # On a straight slope the width may be so far out that even the nearest step is too long.
        overshot = slices.max(0) < mode.log_density - 1
        if not (overshot.any() and retries_left and remaining(target) > 2 * steps.size):
            break
        steps[:, overshot] /= SLICE.max()
    weights = special.softmax(slices + np.log(np.abs(steps)), axis=0)
    shift = (weights * steps).sum(0)
    sds = np.sqrt((weights * np.square(steps - shift)).sum(0))
    shapes = [po.Gaussian(mode.point, size * mode.gaussian.root) for size in OWN_SIZES]
    if np.isfinite(sds).all() and sds.all():
        shapes += [po.Gaussian(mode.point + shift, size * np.diag(sds)) for size in SLICE_SIZES]
    return attrs.evolve(mode, gaussian=best_fitting(target, shapes, rng))


def _matched(target: po.Target, mode: po.LocalMode, rng: np.random.Generator) -> po.LocalMode:
    dim, steady_rounds = target.space.dim, 0
    size, student = POINTS_PER_DIM * (dim + 1), StudentT(dim, DF)
    gaussian, highest = mode.gaussian, mode.log_density
    for _ in range(MOST_ROUNDS):
        if steady_rounds == 2 or 4 * size > remaining(target):
            break
        z = student.sample(size, rng)
        values = target.log_density(gaussian.mean + z @ gaussian.root.T)
        if np.count_nonzero(values > -np.inf) < 2 * dim or values.max() < highest - MISSED * dim:
            gaussian = po.Gaussian(gaussian.mean, gaussian.root / SHRINK)
            continue
        log_weights, highest = values - student.log_density(z), max(highest, values.max())
        power = tempering_exponent(log_weights, EFFECTIVE_SHARE)
        shift, spread = weighted_moments(z, special.softmax(power * log_weights))
        spread += 1e-3 * np.eye(dim)  # A few heavy points must not flatten it.
        root = gaussian.root @ np.linalg.cholesky(spread)
        gaussian = po.Gaussian(gaussian.mean + gaussian.root @ shift, root)
        reshaped = np.abs(np.log(np.linalg.eigvalsh(spread))).max() > STEADY_LOG_VARIANCE
        if power > STEADY_POWER and not reshaped and shift @ shift < STEADY_SHIFT:
            steady_rounds += 1
    return attrs.evolve(mode, gaussian=gaussian, log_density=highest)
