"""Moment matching for peaks where curvature is no guide: walls, plateaus, kinks and ridges."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.modes.batched_newton import LocalMode
from posteriori_plugins.optimization.starts import remaining

ROUNDS = 14
MOST_DIM = 6
SLICE = np.outer([-1, 1], np.geomspace(1e-3, 3e4, 20)).ravel()


def softmax(log_weights: po.Array) -> po.Array:
    """Weights that sum to one."""
    weights = np.exp(log_weights - log_weights.max())
    return np.asarray(weights / weights.sum())


def tempered(log_weights: po.Array, share: float) -> tuple[po.Array, float]:
    """Weights raised to about the largest power up to 1 that keeps this share of them effective.

    The share is of the points with any density. Returns the weights and the power.
    """
    alive, power = log_weights > -np.inf, 1.0
    logs = np.where(alive, log_weights - log_weights.max(), -np.inf)
    while True:
        weights = softmax(power * logs)
        if 1 / (weights @ weights) >= share * alive.sum() or power < 1e-300:
            return weights, power
        power *= 0.7 if power > 0.01 else 0.1


def settle(target: po.Target, peaks: list[LocalMode], rng: np.random.Generator) -> list[LocalMode]:
    """Replace each irregular peak's normal by one with the moments of the mass round it."""
    settled: list[LocalMode] = []
    for peak in peaks:
        rough = [other for other in settled if not other.regular]
        if not peak.regular and any(other.distances(peak.gaussian.mean) < 3 for other in rough):
            continue
        if not peak.regular and remaining(target) > 400 * target.space.dim:
            peak = _rescaled(target, peak, rng)
        fits = not peak.regular and target.space.dim <= MOST_DIM
        settled.append(_matched(target, peak, rng) if fits else peak)
    return settled


def _rescaled(target: po.Target, peak: LocalMode, rng: np.random.Generator) -> LocalMode:
    """The better of the peak's shape and that of slices through it, at the best overall size.

    At a kink the curvature depends on the step, and may be wrong by any factor.
    """
    mean, root, dim = peak.gaussian.mean, peak.gaussian.root, target.space.dim
    steps = np.outer(SLICE, 1 / np.linalg.norm(peak.whitener, axis=1))
    for attempt in range(4):
        along = (mean + steps[..., None] * np.eye(dim)).reshape(-1, dim)
        slices = target.log_density(along).reshape(steps.shape)
        # On a straight slope the width may be so far out that even the nearest step is too long.
        overshot = slices.max(0) < peak.log_density - 1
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
    return attrs.evolve(peak, gaussian=best_fitting(target, shapes, rng))


def best_fitting(
    target: po.Target, shapes: list[po.Gaussian], rng: np.random.Generator
) -> po.Gaussian:
    """The normal that holds the most mass."""
    z = rng.standard_normal((24, target.space.dim))
    found = target.log_density(np.concatenate([shape.mean + z @ shape.root.T for shape in shapes]))
    # The variational bound on the mass, by an upper quantile so that walls do not decide it.
    bounds = np.sort(found.reshape(len(shapes), -1))[:, 16] + [shape.log_volume for shape in shapes]
    return shapes[int(bounds.argmax())]


def _matched(target: po.Target, peak: LocalMode, rng: np.random.Generator) -> LocalMode:
    dim, calm = target.space.dim, 0
    size = 64 * (dim + 1)
    for _ in range(ROUNDS):
        if size > remaining(target) / 4:
            break
        # Student's t with 4 degrees of df, so that the weights stay bounded.
        z = rng.standard_normal((size, dim)) / np.sqrt(rng.chisquare(4, (size, 1)) / 4)
        old = peak.gaussian
        values = target.log_density(old.mean + z @ old.root.T)
        if (
            np.count_nonzero(values > -np.inf) < 2 * dim
            or values.max() < peak.log_density - 10 * dim
        ):
            peak = attrs.evolve(peak, gaussian=po.Gaussian(old.mean, old.root / 2.5))
            continue
        weights, power = tempered(values + (2 + dim / 2) * np.log1p((z * z).sum(1) / 4), 0.15)
        shift = weights @ z
        spread = ((z - shift).T * weights) @ (z - shift) + 1e-3 * np.eye(dim)
        gaussian = po.Gaussian(old.mean + old.root @ shift, old.root @ np.linalg.cholesky(spread))
        peak = attrs.evolve(
            peak, gaussian=gaussian, log_density=max(peak.log_density, values.max())
        )
        steady = np.abs(np.log(np.linalg.eigvalsh(spread))).max() < 0.7 and shift @ shift < 0.3
        if (calm := calm + bool(steady and power > 0.3)) == 2:
            break
    return peak
