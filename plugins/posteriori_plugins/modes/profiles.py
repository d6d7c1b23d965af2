"""Following a bent ridge or a funnel's neck, which no straight ray can, to see whether it ends.

One coordinate is moved in long steps, and the others are maximised at each.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

import posteriori as po
from posteriori_plugins.hierarchy.conditional import (
    ConditionalLaplace,
    conditional_modes,
    hyperparameter_steps,
)
from posteriori_plugins.modes.degeneracy import chief_labels, improper

RIDGE_STEPS, NECK_STEPS = 5, 6
# Along a ridge a coordinate's distance grows by this factor a step, and a log by the log of it.
LEAP = 12.0
# Climbs may have ended on a ridge if they are within this of the highest and so many widths apart.
LEVEL, APART = 0.5, 3.0
# A ridge has ended when its height has fallen by this much.
RIDGE_FALL = 2.0
MOST_FOLLOWED = 4
# A search that settles where a width is this small has gone far down a neck.
NECK_WIDTH = 1e-3
# Over the steps, a bottomless neck's log mass changes by less than the first of these while its
# log height, which the width makes up for, changes by more than the second.
NECK_MASS_CHANGE, NECK_HEIGHT_CHANGE = 0.3, 3.0


def _profile(
    target: po.Target, mode: po.LocalMode, axis: int, positions: po.Array
) -> Iterator[ConditionalLaplace]:
    """The conditional mode at each position of one coordinate, for as long as there is one."""
    held = np.eye(target.space.dim)[axis]
    point, axes = mode.point, np.diag(mode.gaussian.conditional_sds)[held == 0][None]
    for position in positions:
        found = conditional_modes(target, np.where(held, position, point)[None], axes)
        if found.log_masses[0] == -np.inf:
            return
        yield found
        point, axes = found.points[0], found.axes


def check_ridge(target: po.Target, endpoints: Sequence[po.LocalMode]) -> list[po.Diagnostic]:
    """A line of equally high points that goes on far beyond those found, as along a * b = 1."""
    space, natural = target.space, po.WithoutJacobian(target)
    if (
        space.dim == 1
        or getattr(target, "normalised", False)
        or all(mode.neck for mode in endpoints)
        or (len(endpoints) == 1 and endpoints[0].is_quadratic)
    ):
        return []
    points = np.array([mode.point for mode in endpoints])
    heights = np.array([mode.log_density for mode in endpoints]) - space.log_jacobian(points)
    level = np.flatnonzero(heights > heights.max() - LEVEL)
    top = endpoints[int(heights.argmax())]
    if len(level) == 1 and top.is_quadratic:
        return []
    spread = np.ptp(points[level], axis=0) if len(level) > 1 else top.gaussian.sds
    if len(level) > MOST_FOLLOWED:  # Leaps from the few furthest would end in mere rounding.
        spread = np.subtract(*np.quantile(points[level], [0.75, 0.25], axis=0))
    widths = np.array([mode.gaussian.conditional_sds for mode in endpoints])[level].min(0)
    moving = (spread > APART * widths) & ~space.boxed
    steps = np.arange(1, RIDGE_STEPS + 1)
    for axis in np.flatnonzero(moving)[:MOST_FOLLOWED].tolist():
        offsets = spread[axis] * LEAP ** (steps - 1) if space.linear[axis] else steps * np.log(LEAP)
        innermost = endpoints[int(level[np.abs(points[level, axis]).argmin()])]
        outwards = math.copysign(1, innermost.point[axis]) if space.linear[axis] else 1
        profile = _profile(target, innermost, axis, innermost.point[axis] + outwards * offsets)
        high = itertools.takewhile(
            lambda found: natural.log_density(found.points)[0] > heights.max() - RIDGE_FALL, profile
        )
        if len([*high]) == RIDGE_STEPS:
            return [improper(chief_labels(space, moving), flat=True)]
    return []


def check_neck(target: po.Target, mode: po.LocalMode) -> list[po.Diagnostic]:
    """A neck that holds as much mass at every depth, as under a 1 / tau prior for a group scale."""
    if (
        mode.is_quadratic
        or target.space.dim == 1
        or mode.gaussian.conditional_sds.min() > NECK_WIDTH
    ):
        return []
    step = hyperparameter_steps(target, mode.gaussian)[0]
    axis = int(np.abs(step).argmax())
    positions = mode.point[axis] + np.sign(step[axis]) * np.arange(NECK_STEPS)
    if len(profile := [*_profile(target, mode, axis, positions)]) < NECK_STEPS:
        return []
    # The deepest may be at the limit of what floats can resolve.
    points, _, log_masses = ConditionalLaplace.concatenate(profile[NECK_STEPS // 3 :])
    if (
        np.ptp(log_masses) < NECK_MASS_CHANGE
        and np.ptp(target.log_density(points)) > NECK_HEIGHT_CHANGE
    ):
        return [improper([target.space.labels[axis]], flat=False)]
    return []
