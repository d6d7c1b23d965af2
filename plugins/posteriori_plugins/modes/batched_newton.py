"""Rough Newton climbs from many starts at once, two calls to an iteration.

They locate each mode to a fraction of an sd and measure its shape, which is all that an
integrator needs. The exact optimisers are `Newton` and `BFGS`.
"""

from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.toolkit import precision, remaining
from posteriori_plugins.modes.climbers import Climbers, is_endless, is_same_mode
from posteriori_plugins.optimization.newton_step import newton_axes, slopes_along

MOST_ITERATIONS = 80
# The multiples of Newton's step that are tried. They shrink by the factor after each failure.
STEP_LENGTHS, RETREAT, MOST_FAILURES = np.array([0.02, 0.12, 0.4, 1, 1.8, 3.5, 8, 24]), 0.01, 3
# A climb has settled when a step promises less than this, a third of an sd from the mode.
SETTLED_GAIN = 0.05
# A step is useful if it gains this share of what it promised.
USEFUL_SHARE = 0.02
# The first axes: this share of a linear coordinate's size, plus the second number.
FIRST_SHARE, FIRST_LENGTH = 0.03, 0.1
# A log or logit with a wider sd than this is flat, not normal. No step in one is longer than this.
WIDEST_LOG, LONGEST_LOG_STEP = 4.0, 5.0
# Axes were fit to measure along if their logs then changed by less than the first. After a change
# of more than the second, a failed step says nothing.
IN_SCALE, OUT_OF_SCALE = 2.5, 4.0
# A width is not known from an eigenvalue below this, or along an axis that grew by this factor.
LEAST_EIGENVALUE, MOST_GROWTH = 1e-3, 99.0
# Past this many dimensions, most iterations only rescale the axes of the last full Hessian.
MOST_DIM_FOR_HESSIANS = 32
# Level ground that is not concave is accepted only after so many iterations.
PATIENCE = 3
# Where a path to another mode is sampled, from that end; and how much lower that mode may be.
CROSSINGS, LOWER_GOAL = np.array([0.15, 0.4, 0.7, 0.9]), 0.1
CRAWLS, LONG_CLIMB = 3, 9


def rises_again(target: po.Target, heights: po.Array) -> po.Array:
    """For rows of log densities that lead away from a mode, where they climb out of a valley."""
    lowest = np.minimum.accumulate(heights, axis=-1)
    with np.errstate(invalid="ignore"):
        # A constant added to the density must hide no more than its own rounding.
        noise = 1e-6 * np.abs(heights[..., :1] - heights) + 8 * precision(target) * np.abs(heights)
        return np.asarray(heights - lowest > 0.3 + noise)


def _scales_held(
    space: po.Space, slope: po.Array, information: po.Array, axes: po.Array
) -> tuple[po.Array, po.Array]:
    """Newton's step in the linear coordinates alone, and the gain that it promises.

    Far from the mode a model is seldom concave in its scales and locations together, but it is
    often quadratic in the locations, and this step then saves a long crawl.
    """
    held = np.count_nonzero(~space.linear)
    basis = np.linalg.qr(axes[..., ~space.linear], mode="complete")[0][..., held:].mT
    along = (basis @ slope[..., None])[..., 0]
    reduced, along, *_ = newton_axes(along, basis @ information @ basis.mT, basis @ axes)
    return (along[:, None] @ reduced)[:, 0] * space.linear, np.square(along).sum(1) / 2


class _Step(NamedTuple):
    """For each climber, the moves to try `(n, moves, dim)`, and what the curvature showed."""

    moves: po.Array
    promised: po.Array
    exact_gain: po.Array | None
    rescaling: po.Array
    is_level: po.Array
    is_concave: po.Array
    has_width: po.Array
    is_flat: po.Array


def _step(target: po.Target, climbers: Climbers, full: bool) -> _Step:
    """Measure the slope and the curvature, or only its diagonal, and whiten the climbers' axes."""
    space, old_axes = target.space, climbers.axes
    slope, information = slopes_along(target, climbers.points, climbers.values, old_axes, full)
    smooth = np.isfinite(information).all((1, 2))
    found = newton_axes(slope, information, old_axes)
    log_reach = np.abs(found.axes[..., ~space.linear]).max(-1, initial=0)
    shortening = 1 / np.maximum(log_reach / WIDEST_LOG, 1)
    climbers.axes, is_flat = found.axes * shortening[..., None], shortening.min(1) < 1
    least = np.abs(found.eigenvalues).min(1)
    rescaling = np.abs(np.log(found.scale)).max(1) - np.log(least + 1e-300) / 2
    promised = np.square(found.slope * shortening).sum(1) / 2
    # Along a log the density is often nearly straight, and Newton's step absurdly long.
    longest = LONGEST_LOG_STEP / (log_reach * shortening)
    newton = np.clip(found.slope * shortening, -longest, longest)[:, None] @ climbers.axes
    moves = (STEP_LENGTHS * (RETREAT**climbers.failures)[:, None])[..., None] * newton
    exact_gain = None
    if full and found.eigenvalues.min() < 0 and 0 < space.linear.sum() < space.dim:
        move, exact_gain = _scales_held(space, slope, information, old_axes)
        moves = np.concatenate([moves, move[:, None]], axis=1)
    return _Step(
        moves,
        promised,
        exact_gain,
        rescaling,
        is_level=(promised < SETTLED_GAIN) & ((rescaling < IN_SCALE) | is_flat),
        is_concave=smooth & (found.eigenvalues.min(1) > 0),
        has_width=full & smooth & (least > LEAST_EIGENVALUE) & (found.scale.max(1) < MOST_GROWTH),
        is_flat=is_flat,
    )


def climb(
    target: po.Target, points: po.Array, values: po.Array, known: list[po.LocalMode], *, wary: bool
) -> tuple[list[po.LocalMode], bool]:
    """The new modes above these starts, and whether the way up was rugged.

    A climber is dropped once a straight uphill path leads from it to a known mode or to a higher
    climber. From far below such paths lead nearly anywhere, so a `wary` one must first come close.
    """
    space, dim = target.space, target.space.dim
    lengths = FIRST_LENGTH + FIRST_SHARE * np.abs(points) * space.linear
    climbers, found = (
        Climbers.at(points, values, np.eye(dim) * lengths[:, None]),
        list[po.LocalMode](),
    )
    record = [values.max()]
    cheap_hessian = getattr(target, "gradient", None) or dim <= MOST_DIM_FOR_HESSIANS
    period, until_full = 1 if cheap_hessian else dim // 8, 0
    for iteration in range(1, MOST_ITERATIONS + 1):
        full = until_full <= 0
        until_full = period - 1 if full else until_full - 1
        step, before = _step(target, climbers, full), climbers.values
        lost_mass = climbers.note_mass(step.has_width)
        joined = _advance(target, climbers, step, known + found, iteration > 1 + (not known), wary)
        record.append(max(record[-1], climbers.values.max()))
        useful = climbers.values - before > np.minimum(USEFUL_SHARE * step.promised, SETTLED_GAIN)
        climbers.failures = np.where(
            useful | (step.rescaling > OUT_OF_SCALE), 0, climbers.failures + 1
        )
        nearly_over = (step.promised < 10 * SETTLED_GAIN) | ~useful
        if nearly_over.any() if not full else iteration == 1 and not step.is_concave.all():
            until_full = 0
        settled = step.is_level & (step.is_concave | (iteration > PATIENCE))
        done = full & (settled | (climbers.failures >= MOST_FAILURES))
        done |= (
            climbers.far_down_a_neck(lost_mass)
            | is_endless(climbers.axes)
            | (climbers.values > 1e100)
        )
        if iteration == MOST_ITERATIONS or 2 * len(done) * iteration_cost(dim) > remaining(target):
            done[:] = True
        is_quadratic = step.is_level & step.is_concave & ~step.is_flat
        for row in np.flatnonzero(done & ~joined).tolist():
            mode = climbers.mode(row, bool(is_quadratic[row]), lost_mass[row])
            if not any(is_same_mode(mode, other) for other in known + found):
                found.append(mode)
        if (over := done | joined).all():
            break
        if over.any():
            climbers = climbers.keep(~over)
    # On a smooth hill Newton's method closes most of the gap at every step, and here it crawled.
    gaps = record[-1] - np.array(record)
    crawls = ((gaps[1:] > 0.4 * gaps[:-1]) & (gaps[1:] > 2)).sum()
    return found, bool(crawls >= CRAWLS * period or (crawls and iteration >= LONG_CLIMB * period))


def iteration_cost(dim: int) -> int:
    """The most evaluations that one step of one climb takes."""
    return dim * (dim + 3) // 2 + len(STEP_LENGTHS) + 1 + len(CROSSINGS)


def _advance(
    target: po.Target,
    climbers: Climbers,
    step: _Step,
    modes: list[po.LocalMode],
    may_join: bool,
    wary: bool,
) -> po.Array:
    """Move each climber by the best of its moves. Returns which have joined another."""
    n, count, dim = step.moves.shape
    trials = climbers.points[:, None] + step.moves
    may_join = may_join and (n > 1 or bool(modes))
    if may_join:
        goals, heights = _goals(climbers, modes)
        path = goals[:, None] + CROSSINGS[:, None] * (climbers.points - goals)[:, None]
        trials = np.concatenate([trials, path], axis=1)
    found = target.log_density(trials.reshape(-1, dim)).reshape(n, -1)
    rows, best = np.arange(n), found[:, :count].argmax(1)
    if step.exact_gain is not None:
        # If the last move gains just what it promised, it has solved the locations for good.
        solved = np.abs((found[:, count - 1] - climbers.values) / step.exact_gain - 1) < 0.1
        best[solved & (step.exact_gain > 2 * dim)] = count - 1
    reached, joined = found[rows, best], np.zeros(n, dtype=bool)
    if may_join:
        profile = np.column_stack([heights, found[:, count:], climbers.values])
        joined = ~rises_again(target, profile).any(1)
        joined &= heights > np.maximum(climbers.values, reached) - LOWER_GOAL
        if wary:
            joined &= heights - reached < dim
        # The highest has only itself to join.
        joined &= (goals != climbers.points).any(1)
    better = reached > climbers.values
    climbers.points = np.where(better[:, None], trials[rows, best], climbers.points)
    climbers.values = np.where(better, reached, climbers.values)
    return joined


def _goals(climbers: Climbers, modes: list[po.LocalMode]) -> tuple[po.Array, po.Array]:
    """For each climber the nearest higher mode or, if there is none, the nearest higher climber."""
    points, values = climbers.points, climbers.values
    offsets = (points - points[:, None]) / np.abs(climbers.axes).max(1, keepdims=True)
    gaps = np.where(values > values[:, None], np.square(offsets).sum(2), np.inf)
    nearest = np.where(gaps.min(1) < np.inf, gaps.argmin(1), np.arange(len(points)))
    goals, heights = points[nearest], values[nearest]
    if modes:
        tops = np.array([mode.log_density for mode in modes])
        gaps = np.array([mode.gaussian.distances(points) for mode in modes]).T
        gaps[tops < values[:, None] - LOWER_GOAL] = np.inf
        nearest, some = gaps.argmin(1), gaps.min(1) < np.inf
        goals[some] = np.array([mode.point for mode in modes])[nearest[some]]
        heights[some] = tops[nearest[some]]
    return goals, heights
