"""Probing far along rays from a mode, for mass or moments that never stop adding up."""

from typing import NamedTuple

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import infinite_moment, remaining
from posteriori_plugins.hierarchy.conditional import (
    conditional_axes,
    hyperparameter_steps,
    log_widths,
)
from posteriori_plugins.modes.batched_newton import climb, is_endless
from posteriori_plugins.modes.pattern_search import pattern_search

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


def flat_ridge(target: po.Target, mode: po.LocalMode) -> list[po.Diagnostic]:
    """A direction in which the climb found no end, or no curvature at all."""
    space, (mean, root) = target.space, (mode.point, mode.gaussian.root)
    if (runaway := ~space.linear & (mean > ENDLESS_LOG)).any():
        # A density that ignores a positive parameter rises for ever in its log.
        ends = po.WithoutJacobian(target).log_density(np.stack([mean, mean * ~runaway]))
        return [improper(_listed(space, runaway), flat=bool(np.ptp(ends) < 0.01))]
    if not mode.is_quadratic and (sunk := ~space.linear & (mean < -ENDLESS_LOG)).any():
        return [improper(_listed(space, sunk), flat=False)]
    if mode.log_density > 1e100 or np.abs(mean).max() > 1e100:
        return [improper(_listed(space, mean), flat=False)]
    if is_endless(root):
        return [improper(_listed(space, np.minimum(np.abs(root).max(1), 1e40)), flat=True)]
    # How many times wider each coordinate is than when the others are held still.
    inflation = np.linalg.norm(root, axis=1) * np.linalg.norm(mode.gaussian.whitener, axis=1)
    if inflation.max() > 1e10:
        return [improper(_listed(space, np.minimum(inflation, 1e8)), flat=True)]
    return []


def curved_ridge(target: po.Target, modes: list[po.LocalMode]) -> list[po.Diagnostic]:
    """A line of equally high modes that goes on far beyond those found, as along a * b = 1."""
    space, top = target.space, max(mode.log_density for mode in modes)
    level = np.array([mode.point for mode in modes if mode.log_density > top - 0.05])
    if len(level) < 3:
        return []
    spread = np.ptp(level, axis=0) * space.linear
    moving = np.flatnonzero(spread > 3 / np.linalg.norm(modes[0].gaussian.whitener, axis=1))[:4]
    starts = level[np.abs(level[:, moving]).argmax(0)] + 0.0
    starts[np.arange(len(moving)), moving] *= 1e5
    values = target.log_density(starts)
    if not (alive := values > -np.inf).any():
        return []
    for mode in climb(target, starts[alive], values[alive], [], wary=True)[0]:
        far = np.abs(mode.point - level[0]) > 10 * spread
        if mode.log_density > top - 0.5 and far[moving].any():
            return [improper([*dict.fromkeys(space.labels[i] for i in moving)], flat=True)]
    return []


class Rays(NamedTuple):
    """A middling and a far point on each of several paths from a mode, `(2, paths, dim)`.

    `log_volumes` is the room that each point stands for, over the room at the mode.
    """

    points: po.Array
    log_volumes: po.Array

    @classmethod
    def out_of(cls, space: po.Space, mode: po.LocalMode) -> Rays:
        root, dim = mode.gaussian.root, space.dim
        # An offset keeps every ray out of the massless neck of a funnel.
        oblique = root @ np.cos(np.arange(dim) ** 2) / dim**0.5
        origin = mode.point + oblique / 4
        # One sd along each coordinate: alone, and with the others following.
        steps = (root / np.linalg.norm(root, axis=1, keepdims=True)) @ root.T
        if dim > 1:
            steps = np.concatenate([np.diag(mode.gaussian.conditional_sds), steps])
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
    target: po.Target, mode: po.LocalMode, rays: Rays, far_values: po.Array
) -> list[po.Diagnostic]:
    """Name what diverges, given the log density at the far point of each ray."""
    space, centre = target.space, mode.point
    # A second moment gains at most this much from distance, so lower rays need no second look.
    suspect = far_values - mode.log_density + rays.log_volumes[1] + 2.5 * FARTHEST_LOG > NEGLIGIBLE
    if not suspect.any():
        return []
    points = rays.points[:, suspect]
    heights = np.stack([target.log_density(points[0]), far_values[suspect]]) - mode.log_density
    masses = heights + rays.log_volumes[:, suspect]

    def diverges(terms: po.Array) -> po.Array:
        return np.asarray((terms[1] > NEGLIGIBLE) & (terms[1] > terms[0] - 0.02))

    if (unbounded := diverges(masses)).any():
        ray = np.where(unbounded, heights[1], -np.inf).argmax()
        moved = (points[1, ray] - centre) / mode.gaussian.sds
        labels = _listed(space, moved)
        level = np.ptp(heights[:, ray]) < 0.01 and abs(heights[1, ray]) < 0.2
        # Flat in one log is a pole or a slow tail, not a parameter that does nothing.
        return [
            improper(labels, bool(level and (len(labels) > 1 or space.linear[abs(moved).argmax()])))
        ]
    here = space.natural(centre[None])
    spread = np.abs(space.natural(centre + mode.gaussian.root.T) - here).max(0) + 1e-300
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
        mode = po.LocalMode(
            gaussian, float(target.log_density(gaussian.mean[None])[0]), is_quadratic=True
        )
        if flat := flat_ridge(target, mode):
            return flat
        rays = Rays.out_of(target.space, mode)
        return check_tails(target, mode, rays, target.log_density(rays.points[1]))


def bottomless(target: po.Target, mode: po.LocalMode) -> list[po.Diagnostic]:
    """A neck that holds as much mass at every depth, as under a 1 / tau prior for a group scale."""
    frame, space = mode.gaussian, target.space
    narrowest = 1 / np.linalg.norm(mode.gaussian.whitener, axis=1).max()
    if (
        mode.is_quadratic
        or space.dim == 1
        or narrowest > 1e-3
        or remaining(target) < 400 * space.dim
    ):
        return []
    stride = hyperparameter_steps(target, frame)[0]
    axes = conditional_axes(space, frame, stride[None])
    stations = frame.mean + np.outer([0, 1.8, 3.6, 5.4], stride / (np.abs(stride).max() + 1e-300))
    values, log_sds = log_widths(target, stations, axes)
    level = np.ptp(values + log_sds.sum(1)) < 0.3 and np.ptp(log_sds.sum(1)) > 3
    return [improper([space.labels[np.abs(stride).argmax()]], flat=False)] if level else []


LEAP, LEAPS = 12.0, 6


def endless_ridge(target: po.Target, modes: list[po.LocalMode]) -> list[po.Diagnostic]:
    """A level ridge of the natural density that can be followed in ever longer leaps.

    Along a + b = 1 with b positive the ridge is bent in free coordinates, and climbs stall on it.
    """
    space = target.space
    if len(modes) < 3 or space.layout.size != space.dim or remaining(target) < 1000 * space.dim:
        return []
    points = np.array([mode.point for mode in modes])
    heights = np.array([mode.log_density for mode in modes]) - space.log_jacobian(points)
    if (level := heights > heights.max() - 0.5).sum() < 3:
        return []
    nudges = 1 / np.linalg.norm([mode.gaussian.whitener for mode in modes], axis=2)
    rows = space.natural(points[level])
    widths = np.abs(space.natural((points + nudges)[level]) - rows).min(0)
    moving = (np.ptp(rows, axis=0) > 3 * widths) & ~space.boxed
    if moving.sum() < 2:
        return []
    behind, ahead = rows[np.argsort(np.abs(rows[:, moving]).max(1))[[0, -1]]]
    for _ in range(LEAPS):
        leap = LEAP * (ahead - behind) * moving
        point = ahead + leap
        value = po.WithoutJacobian(target).log_density(space.unconstrain(point[None]))[0]
        axes = np.diag(np.maximum(widths, 1e-9 * np.abs(leap)))[moving]
        point, value = pattern_search(target, point, value, axes, 0.2, natural=True)
        if not value > heights.max() - 2 or np.abs(point - ahead).max() < np.abs(leap).max() / 3:
            return []
        ahead = point
    return [improper(list(np.array(space.labels)[moving])[:8], flat=True)]


@attrs.frozen
class ProprietyCheck:
    """Test that the mass, the means and the variances are finite."""

    @np.errstate(all="ignore")
    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        if state.modes is None:
            raise po.UnsupportedTarget("The propriety check starts from modes.")
        modes = [*(state.modes.endpoints or state.modes)]
        doubts = flat_ridge(target, modes[0])
        if not doubts:
            rays = Rays.out_of(target.space, modes[0])
            doubts = check_tails(target, modes[0], rays, target.log_density(rays.points[1]))
        if not any(doubt.improper for doubt in doubts):
            doubts = (
                curved_ridge(target, modes)
                or endless_ridge(target, modes)
                or bottomless(target, modes[0])
                or doubts
            )
        if any(doubt.improper for doubt in doubts):
            state = attrs.evolve(state, modes=po.Modes(modes[:1]))
        return state.with_doubts(doubts)
