"""Moment matching for modes where curvature is no guide: walls, plateaus, kinks and ridges."""

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import StudentT, remaining, tempering_exponent, weighted_moments

ROUNDS = 14
MOST_DIM = 6
SLICE = np.outer([-1, 1], np.geomspace(1e-3, 3e4, 20)).ravel()


def settle(
    target: po.Target, modes: list[po.LocalMode], rng: np.random.Generator
) -> list[po.LocalMode]:
    """Replace each irregular mode's normal by one with the moments of the mass round it."""
    settled: list[po.LocalMode] = []
    for mode in modes:
        rough = [other for other in settled if not other.is_quadratic]
        if not mode.is_quadratic and any(
            other.gaussian.distances(mode.point) < 3 for other in rough
        ):
            continue
        if not mode.is_quadratic and remaining(target) > 400 * target.space.dim:
            mode = _rescaled(target, mode, rng)
        fits = not mode.is_quadratic and target.space.dim <= MOST_DIM
        settled.append(_matched(target, mode, rng) if fits else mode)
    return settled


def _rescaled(target: po.Target, mode: po.LocalMode, rng: np.random.Generator) -> po.LocalMode:
    """The better of the mode's shape and that of slices through it, at the best overall size.

    At a kink the curvature depends on the step, and may be wrong by any factor.
    """
    mean, root, dim = mode.point, mode.gaussian.root, target.space.dim
    steps = np.outer(SLICE, mode.gaussian.conditional_sds)
    for attempt in range(4):
        along = (mean + steps[..., None] * np.eye(dim)).reshape(-1, dim)
        slices = target.log_density(along).reshape(steps.shape)
        # On a straight slope the width may be so far out that even the nearest step is too long.
        overshot = slices.max(0) < mode.log_density - 1
        if not overshot.any() or attempt == 3 or remaining(target) < 200 * dim:
            break
        steps[:, overshot] *= 1e-4
    logs = slices + np.log(np.abs(steps))
    weights = np.exp(logs - logs.max(0))
    shift = (weights * steps).sum(0) / weights.sum(0)
    sds = np.sqrt((weights * np.square(steps - shift)).sum(0) / weights.sum(0))
    shapes = [po.Gaussian(mean, size * root) for size in (1, 2, 4)]
    if np.isfinite(sds).all() and sds.all():
        shapes += [po.Gaussian(mean + shift, size * np.diag(sds)) for size in (0.3, 0.6, 1)]
    return attrs.evolve(mode, gaussian=best_fitting(target, shapes, rng))


def best_fitting(
    target: po.Target, shapes: list[po.Gaussian], rng: np.random.Generator
) -> po.Gaussian:
    """The normal that holds the most mass."""
    z = rng.standard_normal((24, target.space.dim))
    found = target.log_density(np.concatenate([shape.mean + z @ shape.root.T for shape in shapes]))
    # The variational bound on the mass, by an upper quantile so that walls do not decide it.
    bounds = np.sort(found.reshape(len(shapes), -1))[:, 16] + [shape.log_volume for shape in shapes]
    return shapes[int(bounds.argmax())]


def _matched(target: po.Target, mode: po.LocalMode, rng: np.random.Generator) -> po.LocalMode:
    dim, calm = target.space.dim, 0
    # Tails this heavy keep the weights bounded.
    size, student = 64 * (dim + 1), StudentT(dim, 4)
    for _ in range(ROUNDS):
        if size > remaining(target) / 4:
            break
        z = student.sample(size, rng)
        old = mode.gaussian
        values = target.log_density(old.mean + z @ old.root.T)
        if (
            np.count_nonzero(values > -np.inf) < 2 * dim
            or values.max() < mode.log_density - 10 * dim
        ):
            mode = attrs.evolve(mode, gaussian=po.Gaussian(old.mean, old.root / 2.5))
            continue
        log_weights = values - student.log_density(z)
        power = tempering_exponent(log_weights, 0.15)
        shift, spread = weighted_moments(z, special.softmax(power * log_weights))
        spread += 1e-3 * np.eye(dim)
        gaussian = po.Gaussian(old.mean + old.root @ shift, old.root @ np.linalg.cholesky(spread))
        mode = attrs.evolve(
            mode, gaussian=gaussian, log_density=max(mode.log_density, values.max())
        )
        steady = np.abs(np.log(np.linalg.eigvalsh(spread))).max() < 0.7 and shift @ shift < 0.3
        if (calm := calm + bool(steady and power > 0.3)) == 2:
            break
    return mode
