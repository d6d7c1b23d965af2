"""Rough Newton climbs from many starts at once, two calls to an iteration.

They locate each mode to a fraction of an sd and measure its shape, which is all that an
integrator needs. The exact optimisers are `Newton` and `BFGS`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.toolkit import remaining
from posteriori_plugins.modes.chords import SHARES, along_chords, read_chords
from posteriori_plugins.modes.climbers import Climbers, is_endless, is_same_mode
from posteriori_plugins.optimization.bounded_steps import too_far
from posteriori_plugins.optimization.newton_step import newton_axes, slopes_along

MOST_ITERATIONS = 80
# The multiples of Newton's step that are tried. They shrink by the factor after each failure.
STEP_LENGTHS, RETREAT, MOST_FAILURES = np.array([0.02, 0.12, 0.4, 1, 1.8, 3.5, 8, 24]), 0.01, 3
# A climb has settled when a step promises less than this, a third of an sd from the mode.
SETTLED_GAIN = 0.05
# Beside a known mode it must promise less than this. Just off a bent ridge the curvature along it
# is inflated, so any point there can pass the first test.
CONFIRMED_GAIN = 1e-4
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
# A climber may join a mode, or another climber, that is lower than it by this much.
LOWER_GOAL = 0.1
# Beside a known mode whose shape they borrow, climbers first take so many cheap, diagonal steps.
DIAGONAL_STEPS = 2
# Level ground that is not concave is accepted only after so many iterations.
PATIENCE = 3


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
    lengths = found.slope * shortening
    # At a saddle the slope is no guide, and the way up is along the most convex axis.
    saddles = np.flatnonzero(
        full & smooth & (promised < SETTLED_GAIN) & (found.eigenvalues.min(1) < -LEAST_EIGENVALUE)
    )
    convex = found.eigenvalues[saddles].argmin(1)
    lengths[saddles, convex] = np.copysign(1, lengths[saddles, convex])
    newton = np.clip(lengths, -longest, longest)[:, None] @ climbers.axes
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


class Climbs(NamedTuple):
    """The new modes, and for each start the index of its mode among the known and then the new."""

    modes: list[po.LocalMode]
    ends: po.Array


def climb(
    target: po.Target,
    points: po.Array,
    values: po.Array,
    known: Sequence[po.LocalMode] = (),
    axes: po.Array | None = None,
) -> Climbs:
    """Climb from each start to a new mode, or until it is seen to be in a known one's basin.

    `axes`, `(n, dim, dim)`, are a guess at each start's own, such as those of a mode nearby.
    """
    space, dim, until_full = target.space, target.space.dim, DIAGONAL_STEPS
    if axes is None:
        lengths = FIRST_LENGTH + FIRST_SHARE * np.abs(points) * space.linear
        axes, until_full = np.eye(dim) * lengths[:, None], 0
    climbers, modes = Climbers.at(points, values, axes), [*known]
    # The index of a start's mode or, as -1 - i, that it has joined the climb from start i.
    ends = np.zeros(len(points), dtype=int)
    cheap_hessian = getattr(target, "gradient", None) or dim <= MOST_DIM_FOR_HESSIANS
    period = 1 if cheap_hessian else dim // 8
    for iteration in range(1, MOST_ITERATIONS + 1):
        full = until_full <= 0
        until_full = period - 1 if full else until_full - 1
        step, before = _step(target, climbers, full), climbers.values
        lost_mass = climbers.note_mass(step.has_width)
        may_join = iteration > 1 + (not known) and (len(before) > 1 or bool(modes))
        goals = _goals(climbers, modes) if may_join else None
        joined = _advance(target, climbers, step, goals)
        if goals:
            ends[climbers.starts[joined]] = goals.indices[joined]
        useful = climbers.values - before > np.minimum(USEFUL_SHARE * step.promised, SETTLED_GAIN)
        climbers.failures = np.where(
            useful | (step.rescaling > OUT_OF_SCALE), 0, climbers.failures + 1
        )
        nearly_over = (step.promised < 10 * SETTLED_GAIN) | ~useful
        if nearly_over.any() if not full else iteration == 1 and not step.is_concave.all():
            until_full = 0
        is_stuck = (iteration > PATIENCE) & (climbers.values - before < SETTLED_GAIN)
        settled = step.is_level & (step.is_concave | is_stuck)
        if modes:
            settled &= (step.promised < CONFIRMED_GAIN) | ~step.is_concave | step.is_flat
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
            same = (i for i, other in enumerate(modes) if is_same_mode(mode, other))
            ends[climbers.starts[row]] = index = next(same, len(modes))
            if index == len(modes):
                modes.append(mode)
        if (over := done | joined).all():
            break
        if over.any():
            climbers = climbers.keep(~over)
    while (following := ends < 0).any():
        ends[following] = ends[-1 - ends[following]]
    return Climbs(modes[len(known) :], ends)


def iteration_cost(dim: int) -> int:
    """The most evaluations that one step of one climb takes."""
    return dim * (dim + 3) // 2 + len(STEP_LENGTHS) + 1 + len(SHARES)


class _Goals(NamedTuple):
    """What each climber may join. Its index is as in `climb`, and a `smooth` one is no funnel."""

    points: po.Array
    values: po.Array
    indices: po.Array
    smooth: po.Array


def _goals(climbers: Climbers, modes: Sequence[po.LocalMode]) -> _Goals:
    """For each climber the nearest higher mode or, if there is none, the nearest higher climber."""
    points, values = climbers.points, climbers.values
    offsets = (points - points[:, None]) / np.abs(climbers.axes).max(1, keepdims=True)
    gaps = np.where(values > values[:, None], np.square(offsets).sum(2), np.inf)
    nearest = np.where(gaps.min(1) < np.inf, gaps.argmin(1), np.arange(len(points)))
    goals = _Goals(points[nearest], values[nearest], -1 - climbers.starts[nearest], nearest >= 0)
    if modes:
        tops = np.array([mode.log_density for mode in modes])
        gaps = np.array([mode.gaussian.distances(points) for mode in modes]).T
        gaps[tops < values[:, None] - LOWER_GOAL] = np.inf
        some = gaps.min(1) < np.inf
        goals.indices[some] = nearest = gaps.argmin(1)[some]
        goals.points[some] = np.array([mode.point for mode in modes])[nearest]
        goals.values[some] = tops[nearest]
        goals.smooth[some] = np.array([mode.is_quadratic for mode in modes])[nearest]
    return goals


def _advance(target: po.Target, climbers: Climbers, step: _Step, goals: _Goals | None) -> po.Array:
    """Move each climber by the best of its moves. Returns which have joined their goals."""
    n, count, dim = step.moves.shape
    trials = climbers.points[:, None] + step.moves
    trials[too_far(target, trials, climbers.points)] = np.nan
    if goals:
        paths = along_chords(target.space, goals.points, climbers.points)
        trials = np.concatenate([trials, paths[:, :-1]], axis=1)
    found = target.log_density(trials.reshape(-1, dim)).reshape(n, -1)
    rows, best = np.arange(n), found[:, :count].argmax(1)
    if step.exact_gain is not None:
        # If the last move gains just what it promised, it has solved the locations for good.
        solved = np.abs((found[:, count - 1] - climbers.values) / step.exact_gain - 1) < 0.1
        best[solved & (step.exact_gain > 2 * dim)] = count - 1
    reached, joined = found[rows, best], np.zeros(n, dtype=bool)
    if goals:
        heights = np.column_stack([goals.values, found[:, count:], climbers.values])
        chords = read_chords(target, goals.points, paths, heights)
        joined = ~chords.has_valley & (chords.is_concave | ~goals.smooth)
        joined &= goals.values > np.maximum(climbers.values, reached) - LOWER_GOAL
        # The highest has only itself to join.
        joined &= goals.indices != -1 - climbers.starts
    better = reached > climbers.values
    climbers.points = np.where(better[:, None], trials[rows, best], climbers.points)
    climbers.values = np.where(better, reached, climbers.values)
    return joined
