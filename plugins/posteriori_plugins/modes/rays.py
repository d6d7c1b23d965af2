"""Probing far along rays from a mode, for mass or moments that never stop adding up."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.toolkit import check_noise, infinite_moment, remaining
from posteriori_plugins.modes.degeneracy import FLAT, chief_labels, improper

# How far a ray goes, in sds of a linear coordinate, or in the log or logit of any other.
FARTHEST_SDS, FARTHEST_LOG = 1e12, 60.0
# A far point stands for nothing if its share of the mass, or of a moment, has a lower log.
NEGLIGIBLE = -7.0
# A term that falls by less than this from the middle of a ray to its end does not converge.
LEAST_DECAY = 0.02
# A value whose log distance grows by less than this has stopped at a bound, or is carried along.
RECEDING = 4.0
# The offset of a ray's origin alone may lower a flat ray this far.
NEAR_THE_TOP = 0.2
# The points of a ray, as shares of its length in the log.
SHARES = np.array([1 / 8, 1 / 4, 1 / 2, 1])[:, None]
# A ray is left where its part in a variance has a lower log than this, which a likelihood that is
# somewhat higher there than at the mode does not make up for.
HOPELESS = -30.0
# Noise at the end of a ray is measured over steps of this share of its length. Rounding can be a
# staircase, which shorter steps would find smooth.
NOISE_STEP = 1e-4
# Cones pair each of so many scales with each of so many linear parameters, and with all of them.
MOST_SCALES, MOST_BLOCKS = 4, 3
# The power of the width that a scale may be: an sd, a variance or a precision.
SCALE_POWERS = (1, 2, -2)


class Rays(NamedTuple):
    """Ever further points on each of several paths from a mode, `(len(SHARES), paths, dim)`.

    `log_volumes` is the room that each point stands for, over the room at the mode.
    """

    points: po.Array
    log_volumes: po.Array

    @classmethod
    def out_of(cls, space: po.Space, gaussian: po.Gaussian) -> Rays:
        # An offset keeps every ray out of the massless neck of a funnel.
        oblique = gaussian.root @ np.cos(np.arange(space.dim) ** 2) / space.dim**0.5
        origin = gaussian.mean + oblique / 4
        parts = [_lines(space, gaussian, origin)]
        if space.dim > 1:
            parts += [_cones(space, origin, oblique / 2, block) for block in _linear_blocks(space)]
        return cls(*(np.concatenate(fields, axis=1) for fields in zip(*parts, strict=True)))


def _lines(space: po.Space, gaussian: po.Gaussian, origin: po.Array) -> Rays:
    """Both ways along each coordinate: with the others following it, and alone."""
    steps = (gaussian.root / gaussian.sds[:, None]) @ gaussian.root.T
    if space.dim > 1:
        steps = np.concatenate([np.diag(gaussian.conditional_sds), steps])
    steps = np.concatenate([steps, -steps])
    log_steps = np.abs(steps[:, ~space.linear]).max(1, initial=1e-300)
    reach = np.minimum(FARTHEST_LOG / log_steps, FARTHEST_SDS)
    along_a_log = reach < FARTHEST_SDS
    lengths = np.where(along_a_log, reach * SHARES, reach**SHARES)
    return Rays(origin + lengths[..., None] * steps, np.log(np.where(along_a_log, reach, lengths)))


def _linear_blocks(space: po.Space) -> list[po.Array]:
    """Masks of the coordinates that may widen together: all the linear, and each parameter's."""
    blocks = []
    for columns in space.columns.values():
        block = np.zeros(space.dim, dtype=bool)
        block[columns] = space.linear[columns]
        if block.any():
            blocks.append(block)
    return [space.linear, *blocks[:MOST_BLOCKS]] if len(blocks) > 1 else blocks


def _cones(space: po.Space, origin: po.Array, direction: po.Array, block: po.Array) -> Rays:
    """Widening in a block of linear coordinates, alone or as one scale keeps pace with them."""
    growth = SHARES * np.log(FARTHEST_SDS)
    scales = np.eye(space.dim)[~space.linear & ~space.boxed][:MOST_SCALES]
    paces = np.vstack([np.zeros(space.dim), *(power * scales for power in SCALE_POWERS)])
    points = origin + np.exp(growth)[..., None] * direction * block + growth[..., None] * paces
    return Rays(points, np.repeat(block.sum() * growth, len(paces), axis=1))


def _diverges(terms: po.Array) -> po.Array:
    middle, far = terms
    return np.asarray((far > NEGLIGIBLE) & (far > middle - LEAST_DECAY))


def _log_distances(space: po.Space, gaussian: po.Gaussian, points: po.Array) -> po.Array:
    """How far each natural entry is from the mode's, in its own spreads."""
    here = space.natural(gaussian.mean[None])
    spread = np.abs(space.natural(gaussian.mean + gaussian.root.T) - here).max(0) + 1e-300
    there = space.natural(points.reshape(-1, space.dim)).reshape(*points.shape[:-1], -1)
    return np.asarray(np.log(np.abs(there - here) / spread + 1e-300))


def _allowed_by_prior(target: po.Target, mode: po.LocalMode, rays: Rays) -> Rays:
    """The rays at whose ends the prior alone leaves a part in the mass or in a variance."""
    if (log_prior := getattr(target, "log_prior", None)) is None:
        return rays
    heights = log_prior(np.vstack([mode.point, rays.points[-1]]))
    farthest = _log_distances(target.space, mode.gaussian, rays.points[-1]).max(1, initial=0)
    allowed = heights[1:] - heights[0] + rays.log_volumes[-1] + 2 * farthest > HOPELESS
    return Rays(rays.points[:, allowed], rays.log_volumes[:, allowed])


def _heights(target: po.Target, mode: po.LocalMode, rays: Rays, order: Iterable[int]) -> po.Array:
    """The log density over the mode's at the points in this order, until each ray is too low."""
    heights = np.full(rays.log_volumes.shape, -np.inf)
    high = np.ones(heights.shape[1], dtype=bool)
    for at in order:
        if not 0 < high.sum() <= remaining(target):
            break
        heights[at, high] = target.log_density(rays.points[at, high]) - mode.log_density
        # A second moment gains at most this much from distance.
        high &= heights[at] + rays.log_volumes[-1] + 2.5 * FARTHEST_LOG > NEGLIGIBLE
    return heights


def check_tails(target: po.Target, mode: po.LocalMode) -> list[po.Diagnostic]:
    """Name what diverges: the mass, unless the prior is proper, or else the means and variances."""
    space, proper = target.space, getattr(target, "normalised", False)
    rays = _allowed_by_prior(target, mode, Rays.out_of(space, mode.gaussian))
    # Only a density with no proper prior can fall and then rise again without end.
    heights = _heights(target, mode, rays, range(len(SHARES)) if proper else (-1, -2))
    # Each ray is judged by its last two points with density, since a formula may fail further out.
    last = np.where(heights > -np.inf, np.arange(len(SHARES))[:, None], 0).max(0)
    for path in np.flatnonzero((last > 1) & proper):
        end = rays.points[last[path], path]
        noisy = check_noise(target, end, NOISE_STEP * (mode.point - end), LEAST_DECAY)
        # A high value among the noise makes the target itself give up on that place.
        if noisy or (remaining(target) > 0 and target.log_density(end[None])[0] == -np.inf):
            last[path] -= 1
    paths = np.flatnonzero((last > 0) & (heights[last - 1, np.arange(len(last))] > -np.inf))
    pairs = np.stack([last[paths] - 1, last[paths]]), paths
    points, heights = rays.points[pairs], heights[pairs]
    masses = heights + rays.log_volumes[pairs]
    if not proper and (unbounded := _diverges(masses)).any():
        ray = np.where(unbounded, heights[1], -np.inf).argmax()
        moved = (points[1, ray] - mode.point) / mode.gaussian.sds
        labels = chief_labels(space, moved)
        level = np.ptp(heights[:, ray]) < FLAT and abs(heights[1, ray]) < NEAR_THE_TOP
        # Flat in one log is a pole or a slow tail, not a parameter that does nothing.
        one_log = len(labels) == 1 and not space.linear[abs(moved).argmax()]
        return [improper(labels, flat=bool(level and not one_log))]
    return _missing_moments(space, mode.gaussian, points, masses)


def _missing_moments(
    space: po.Space, gaussian: po.Gaussian, points: po.Array, log_masses: po.Array
) -> list[po.Diagnostic]:
    """A diagnostic for each entry without a moment, or one for a parameter that is all such."""
    if not log_masses.size:
        return []
    distance = _log_distances(space, gaussian, points)
    receding = (distance[1] > distance[0] + RECEDING) & (distance[1] > 2 * RECEDING)
    no_mean, no_variance = (
        (_diverges(log_masses[..., None] + order * distance) & receding).any(0) for order in (1, 2)
    )
    found = []
    for order, missing in ((1, no_mean), (2, no_variance & ~no_mean)):
        for name, columns in space.layout.columns.items():
            labels = itertools.compress(space.layout.labels[columns], missing[columns])
            named = [name] if missing[columns].all() else labels
            found += [infinite_moment(label, order) for label in named]
    return found
