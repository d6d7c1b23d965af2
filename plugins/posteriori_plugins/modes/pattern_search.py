"""Searching without derivatives, where Newton's steps stall: on slopes, at walls, along ridges."""

import numpy as np

import posteriori as po
from posteriori_plugins.modes.batched_newton import LocalMode, climb, is_endless
from posteriori_plugins.modes.propriety import improper
from posteriori_plugins.optimization.starts import remaining

RUNGS = np.outer([-1, 1], 3.0 ** np.arange(-6, 9)).ravel()
ROUNDS = 28
LEAP, LEAPS = 12.0, 6


def pattern_search(
    target: po.Target,
    point: po.Array,
    value: float,
    axes: po.Array,
    least: float,
    *,
    natural: bool = False,
) -> tuple[po.Array, float]:
    """Move along each row of `axes`, at many scales, for as long as that gains over `least`.

    With `natural`, the point is a row of natural values and the density is theirs.
    """

    def height(rows: po.Array) -> po.Array:
        if natural:
            return po.WithoutJacobian(target).log_density(target.space.unconstrain(rows))
        return target.log_density(rows)

    for _ in range(ROUNDS):
        if len(RUNGS) * len(axes) > remaining(target) / 8:
            break
        moves = RUNGS[:, None, None] * axes
        gains = height((point + moves).reshape(-1, len(point))).reshape(len(RUNGS), -1) - value
        if not least < gains.max() < 1e100:
            break
        useful = gains.max(0)[:, None] > 0.05
        best = np.where(useful, moves[gains.argmax(0), np.arange(len(axes))], 0)
        trials = point + np.stack([best.sum(0), best[gains.max(0).argmax()]])
        heights = height(trials)
        point, value = trials[heights.argmax()], heights.max()
        axes = np.where(useful, best / 4, axes)
    return point, value


def restart_stalled(target: po.Target, peak: LocalMode) -> list[LocalMode]:
    """The peaks far above one where the climb stalled, as on a straight slope or against a wall."""
    linear, mean = target.space.linear, peak.gaussian.mean
    movable = linear | (peak.neck is None)
    if peak.regular or not movable.any():
        return []
    widths = 1 / np.linalg.norm(peak.whitener, axis=1)
    axes = np.diag(np.clip(widths, 1e-6 * np.abs(mean), 1e-3 * np.abs(mean) + 1))[movable]
    point, value = pattern_search(target, mean, peak.log_density, axes, 10.0 if peak.neck else 0.2)
    # Down a true neck the density rises too, but only by the log of the lost width.
    if value < peak.log_density + (5 + len(point)) * (10 if peak.neck else 1):
        return []
    found = climb(target, point[None], np.array([value]), [], wary=True)[0]
    if not peak.neck and (linear.all() or is_endless(peak.gaussian.root)):
        return found
    return [new for new in found if new.log_mass > peak.log_mass]


def endless_ridge(target: po.Target, peaks: list[LocalMode]) -> list[po.Diagnostic]:
    """A level ridge of the natural density that can be followed in ever longer leaps.

    Along a + b = 1 with b positive the ridge is bent in free coordinates, and climbs stall on it.
    """
    space = target.space
    if len(peaks) < 3 or space.layout.size != space.dim or remaining(target) < 1000 * space.dim:
        return []
    points = np.array([peak.gaussian.mean for peak in peaks])
    heights = np.array([peak.log_density for peak in peaks]) - space.log_jacobian(points)
    if (level := heights > heights.max() - 0.5).sum() < 3:
        return []
    nudges = 1 / np.linalg.norm([peak.whitener for peak in peaks], axis=2)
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
