"""Probing far along rays from a peak, for mass or moments that never stop adding up."""

from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.toolkit import infinite_moment
from posteriori_plugins.modes.batched_newton import LocalMode, climb, is_endless
from posteriori_plugins.optimization.starts import remaining

FARTHEST_SDS = 1e12
FARTHEST_LOG = 60.0
ENDLESS_LOG = 300.0
NEGLIGIBLE = -7.0
RECEDING = 4.0


def _listed(space: po.Space, weights: po.Array) -> list[str]:
    """The labels of the coordinates that take a real part in a direction."""
    chosen = np.flatnonzero(np.abs(weights * 1.0) > 0.1 * np.abs(weights * 1.0).max())
    return list(dict.fromkeys(space.labels[i] for i in chosen))[:8]


def improper(labels: list[str], flat: bool) -> po.Diagnostic:
    """The diagnostic for a density that does not fade along these parameters."""
    names = " and ".join(labels)
    if flat and len(labels) > 1:
        cause = f"{names} are not identified: the density is flat along a combination of them"
    elif flat:
        cause = f"The density does not change with {names}, which is unused or not identified"
    else:
        cause = f"The density does not fall off fast enough along {names}"
    return po.Diagnostic(
        f"{cause}, so the posterior is improper as far out as it was probed.",
        f"Give {names} a proper prior or bounds"
        + (", or fix or remove a parameter." if flat else ", and check the log density's sign."),
        fault="model",
        code="unidentified" if flat else "improper",
    )


def flat_ridge(target: po.Target, peak: LocalMode) -> list[po.Diagnostic]:
    """A direction in which the climb found no end, or no curvature at all."""
    space, (mean, root) = target.space, (peak.gaussian.mean, peak.gaussian.root)
    if (runaway := ~space.linear & (mean > ENDLESS_LOG)).any():
        # A density that ignores a positive parameter rises for ever in its log.
        ends = po.WithoutJacobian(target).log_density(np.stack([mean, mean * ~runaway]))
        return [improper(_listed(space, runaway), flat=bool(np.ptp(ends) < 0.01))]
    if not peak.regular and (sunk := ~space.linear & (mean < -ENDLESS_LOG)).any():
        return [improper(_listed(space, sunk), flat=False)]
    if peak.log_density > 1e100 or np.abs(mean).max() > 1e100:
        return [improper(_listed(space, mean), flat=False)]
    if is_endless(root):
        return [improper(_listed(space, np.minimum(np.abs(root).max(1), 1e40)), flat=True)]
    # How many times wider each coordinate is than when the others are held still.
    inflation = np.linalg.norm(root, axis=1) * np.linalg.norm(peak.whitener, axis=1)
    if inflation.max() > 1e10:
        return [improper(_listed(space, np.minimum(inflation, 1e8)), flat=True)]
    return []


def curved_ridge(target: po.Target, peaks: list[LocalMode]) -> list[po.Diagnostic]:
    """A line of equally high peaks that goes on far beyond those found, as along a * b = 1."""
    space, top = target.space, max(peak.log_density for peak in peaks)
    level = np.array([peak.gaussian.mean for peak in peaks if peak.log_density > top - 0.05])
    if len(level) < 3:
        return []
    spread = np.ptp(level, axis=0) * space.linear
    moving = np.flatnonzero(spread > 3 / np.linalg.norm(peaks[0].whitener, axis=1))[:4]
    starts = level[np.abs(level[:, moving]).argmax(0)] + 0.0
    starts[np.arange(len(moving)), moving] *= 1e5
    values = target.log_density(starts)
    if not (alive := values > -np.inf).any():
        return []
    for peak in climb(target, starts[alive], values[alive], [], wary=True)[0]:
        far = np.abs(peak.gaussian.mean - level[0]) > 10 * spread
        if peak.log_density > top - 0.5 and far[moving].any():
            return [improper([*dict.fromkeys(space.labels[i] for i in moving)], flat=True)]
    return []


class Rays(NamedTuple):
    """A middling and a far point on each of several paths from a peak, `(2, paths, dim)`.

    `log_volumes` is the room that each point stands for, over the room at the peak.
    """

    points: po.Array
    log_volumes: po.Array

    @classmethod
    def out_of(cls, space: po.Space, peak: LocalMode) -> Rays:
        root, dim = peak.gaussian.root, space.dim
        # An offset keeps every ray out of the massless neck of a funnel.
        oblique = root @ np.cos(np.arange(dim) ** 2) / dim**0.5
        origin = peak.gaussian.mean + oblique / 4
        # One sd along each coordinate: alone, and with the others following.
        steps = (root / np.linalg.norm(root, axis=1, keepdims=True)) @ root.T
        if dim > 1:
            steps = np.concatenate([np.diag(1 / np.linalg.norm(peak.whitener, axis=1)), steps])
        steps = np.concatenate([steps, -steps])
        logs = np.abs(steps[:, ~space.linear]).max(1, initial=1e-300)
        reach = np.minimum(FARTHEST_LOG / logs, FARTHEST_SDS)
        logged = reach < FARTHEST_SDS
        lengths = np.stack([np.where(logged, reach / 2, np.sqrt(reach)), reach])
        points, volumes = (
            origin + lengths[..., None] * steps,
            np.log(np.where(logged, reach, lengths)),
        )
        if dim == 1 or not (count := np.count_nonzero(space.linear)):
            return cls(points, volumes)
        # Cones widen in all linear coordinates at once, alone or as one scale grows with them.
        growth = np.log([[FARTHEST_SDS**0.5], [FARTHEST_SDS]])
        scales = np.eye(dim)[~space.linear & ~space.boxed][:4]
        cones = origin + np.exp(growth)[..., None] * oblique * space.linear / 2
        cones = cones + growth[..., None] * np.concatenate([np.zeros((1, dim)), scales])
        room = np.repeat(count * growth, cones.shape[1], axis=1)
        return cls(np.concatenate([points, cones], 1), np.concatenate([volumes, room], 1))


def check_tails(
    target: po.Target, peak: LocalMode, rays: Rays, far_values: po.Array
) -> list[po.Diagnostic]:
    """Name what diverges, given the log density at the far point of each ray."""
    space, centre = target.space, peak.gaussian.mean
    # A second moment gains at most this much from distance, so lower rays need no second look.
    suspect = far_values - peak.log_density + rays.log_volumes[1] + 2.5 * FARTHEST_LOG > NEGLIGIBLE
    if not suspect.any():
        return []
    points = rays.points[:, suspect]
    heights = np.stack([target.log_density(points[0]), far_values[suspect]]) - peak.log_density
    masses = heights + rays.log_volumes[:, suspect]

    def diverges(terms: po.Array) -> po.Array:
        return np.asarray((terms[1] > NEGLIGIBLE) & (terms[1] > terms[0] - 0.02))

    if (unbounded := diverges(masses)).any():
        ray = np.where(unbounded, heights[1], -np.inf).argmax()
        moved = (points[1, ray] - centre) / np.linalg.norm(peak.gaussian.root, axis=1)
        labels = _listed(space, moved)
        level = np.ptp(heights[:, ray]) < 0.01 and abs(heights[1, ray]) < 0.2
        # Flat in one log is a pole or a slow tail, not a parameter that does nothing.
        return [
            improper(labels, bool(level and (len(labels) > 1 or space.linear[abs(moved).argmax()])))
        ]
    here = space.natural(centre[None])
    spread = np.abs(space.natural(centre + peak.gaussian.root.T) - here).max(0) + 1e-300
    there = space.natural(points.reshape(-1, space.dim)).reshape(*masses.shape, -1)
    distance = np.log(np.abs(there - here) / spread + 1e-300)
    # A value that has stopped at a bound, or is merely carried along, has every moment.
    receding = (distance[1] > distance[0] + RECEDING) & (distance[1] > 2 * RECEDING)
    first, second = ((diverges(masses[..., None] + k * distance) & receding).any(0) for k in (1, 2))
    return [
        infinite_moment(space.layout.labels[i], 1 if first[i] else 2)
        for i in np.flatnonzero(second)[np.argsort(~first[second], kind="stable")][:3]
    ]


def probe_from(target: po.Target, gaussian: po.Gaussian) -> list[po.Diagnostic]:
    """Name what diverges, as seen from a normal approximation that was made without a survey."""
    if remaining(target) < 100 * (target.space.dim + 4):
        return []
    with np.errstate(all="ignore"):
        peak = LocalMode(gaussian, float(target.log_density(gaussian.mean[None])[0]), regular=True)
        if flat := flat_ridge(target, peak):
            return flat
        rays = Rays.out_of(target.space, peak)
        return check_tails(target, peak, rays, target.log_density(rays.points[1]))
