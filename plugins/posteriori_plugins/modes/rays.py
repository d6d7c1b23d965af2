"""Probing far along rays from a mode, for mass or moments that never stop adding up."""

from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.toolkit import infinite_moment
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
MOST_CONES = 4
# How many of the entries without moments are named.
MOST_NAMED = 3


class Rays(NamedTuple):
    """A middling and a far point on each of several paths from a mode, `(2, paths, dim)`.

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
        if space.dim > 1 and space.linear.any():
            parts.append(_cones(space, origin, oblique / 2))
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
    lengths = np.stack([np.where(along_a_log, reach / 2, np.sqrt(reach)), reach])
    return Rays(origin + lengths[..., None] * steps, np.log(np.where(along_a_log, reach, lengths)))


def _cones(space: po.Space, origin: po.Array, direction: po.Array) -> Rays:
    """Widening in all linear coordinates at once, alone or as one scale grows with them."""
    growth = np.log([[FARTHEST_SDS**0.5], [FARTHEST_SDS]])
    scales = np.eye(space.dim)[~space.linear & ~space.boxed][:MOST_CONES]
    points = origin + np.exp(growth)[..., None] * direction * space.linear
    points = points + growth[..., None] * np.vstack([np.zeros(space.dim), scales])
    return Rays(points, np.repeat(space.linear.sum() * growth, points.shape[1], axis=1))


def _diverges(terms: po.Array) -> po.Array:
    middle, far = terms
    return np.asarray((far > NEGLIGIBLE) & (far > middle - LEAST_DECAY))


def check_tails(target: po.Target, mode: po.LocalMode) -> list[po.Diagnostic]:
    """Name what diverges: the mass, or else the means and variances."""
    space, rays = target.space, Rays.out_of(target.space, mode.gaussian)
    far_heights = target.log_density(rays.points[1]) - mode.log_density
    # A second moment gains at most this much from distance, so lower rays need no second look.
    suspect = far_heights + rays.log_volumes[1] + 2.5 * FARTHEST_LOG > NEGLIGIBLE
    if not suspect.any():
        return []
    points = rays.points[:, suspect]
    heights = np.stack([target.log_density(points[0]) - mode.log_density, far_heights[suspect]])
    masses = heights + rays.log_volumes[:, suspect]
    if (unbounded := _diverges(masses)).any():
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
    here = space.natural(gaussian.mean[None])
    spread = np.abs(space.natural(gaussian.mean + gaussian.root.T) - here).max(0) + 1e-300
    there = space.natural(points.reshape(-1, space.dim)).reshape(*log_masses.shape, -1)
    distance = np.log(np.abs(there - here) / spread + 1e-300)
    receding = (distance[1] > distance[0] + RECEDING) & (distance[1] > 2 * RECEDING)
    no_mean, no_variance = (
        (_diverges(log_masses[..., None] + order * distance) & receding).any(0) for order in (1, 2)
    )
    entries = [*np.flatnonzero(no_mean), *np.flatnonzero(no_variance & ~no_mean)][:MOST_NAMED]
    return [infinite_moment(space.layout.labels[i], 1 if no_mean[i] else 2) for i in entries]
