"""Maximising until a measured Hessian confirms a mode, or saying why none does."""

from collections.abc import Callable

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import Curvature
from posteriori_plugins.optimization import termination
from posteriori_plugins.optimization.searched import searched_starts
from posteriori_plugins.optimization.starts import initial_points
from posteriori_plugins.optimization.steps import (
    BFGS_INNER_ITERATIONS,
    OptimizerState,
    bfgs_iterations,
)
from posteriori_plugins.optimization.termination import LEAST_DIFFERENCE

# Takes a few steps, and says whether it then has nothing more to gain.
InnerIterations = Callable[[OptimizerState], bool]

# Ways to search, tried in turn: `max_relative_step`, the first `max_step` in sds, and the
# iterations that replace the method's own.
PATHS = ((1.0, 3.0, None), (0.6, 30.0, bfgs_iterations), (0.3, 0.3, None), (3.0, 1e3, None))
# A search of more outer iterations than this may have strayed.
SHORT_SEARCH = 2
# No other path can mend these.
FINAL = {"budget", "iterations", "unbounded"}
# A rough climb to a ridge may end this far below its crest.
RIDGE_DEPTH = 0.01
# A log or a logit is tried on its bound if one outer iteration takes it this much further out and
# past the second; or if the search ends with its sd above the third.
DRIFT, FAR_OUT, HUGE_SD = 3, 5, 10
# Positions of a log or a logit on the way in from its bound, and the fall at which to stop.
INWARD, INWARD_FALL = np.arange(40.0, -40, -1), 1e-3
# Rounding above this can hide a rise off a bound, and above the second it defeats polishing.
HIDING_ROUNDING, POLISHING_ROUNDING = 1e-9, 1e-7
# What a Newton step promises: at a confirmed mode, where polishing helps, and where it is nothing.
CONFIRMED_GAIN, POLISHING_GAINS, NO_GAIN = 1e-10, (1e-15, 1e-4), 1e-20
# Hessians measured after the first, with few axes and with many. The last few are not for polish.
ATTEMPTS, COSTLY_ATTEMPTS, RESERVED_ATTEMPTS = 20, 8, 3


def maximize_and_verify(
    target: po.Target,
    rng: np.random.Generator,
    start: po.Array | None,
    iterate: InnerIterations,
    max_iterations: int,
    finder: po.ModeFinder | str | None,
) -> po.Mode:
    """The mode above the start, or else the highest of those that a search finds."""
    start = getattr(target, "start", None) if start is None else start
    if start is not None:
        return _by_paths(target, *checked_start(target, start), iterate, max_iterations)
    starts, doubts = searched_starts(target, finder, rng)
    starts = starts or [initial_points(target, rng)]
    modes: list[po.Mode] = []
    for points, values in starts:
        if not any(_is_on_ridge(values[0], mode) for mode in modes):
            modes.append(_by_paths(target, points, values, iterate, max_iterations))
    # A rough start that leads no higher is no reason to doubt a mode that was confirmed.
    best = max(modes, key=lambda mode: mode.log_density + LEAST_DIFFERENCE * mode.converged)
    if doubts and best.converged:
        return attrs.evolve(best, converged=False, diagnostics=doubts)
    return best


def _is_on_ridge(value: float, mode: po.Mode) -> bool:
    """Whether a start is level with an unidentified mode, so that a climb would say the same."""
    unidentified = any(doubt.code == "unidentified" for doubt in mode.diagnostics)
    return unidentified and -RIDGE_DEPTH < value - mode.log_density < LEAST_DIFFERENCE


def _by_paths(
    target: po.Target,
    points: po.Array,
    values: po.Array,
    iterate: InnerIterations,
    max_iterations: int,
) -> po.Mode:
    """A search that fails, or is long enough to have strayed, is checked by another path."""
    best, identity = None, np.eye(target.space.dim)
    for path, (max_relative_step, max_step, instead) in enumerate(PATHS):
        at = min(path, len(points) - 1)
        state = OptimizerState(target, points[at], float(values[at]), identity, max_iterations)
        try:
            with np.errstate(all="ignore"):
                state.reset_axes()
                state.max_relative_step = max_relative_step
                state.max_step = max_step * state.axes.diagonal()
                mode = _verified(state, instead or iterate)
        except _Pole as pole:
            mode = _stopped(state, termination.pole(state, pole.args[0]))
        except po.BudgetExhausted:
            mode = _stopped(state, termination.out_of_budget(state.target))
        if best is None:
            best, trusted = mode, not _strayed(state)
        elif abs(mode.log_density - best.log_density) <= LEAST_DIFFERENCE + 10 * state.roughness:
            best, trusted = min(best, mode, key=_remaining_gain), True
        else:
            best, trusted = max(best, mode, key=lambda each: each.log_density), False
        if mode.converged:
            if trusted:
                break
        # Three failures are enough, unless another path shows that there is a mode to improve on.
        elif mode.diagnostics[0].code in FINAL or (path >= 2 and not best.converged):
            break
    assert best is not None
    return best


def _remaining_gain(mode: po.Mode) -> float:
    """How far short of a regular mode it is, if it is known to be near one."""
    found = mode.curvature
    return found.gain if found and mode.converged and found.regular.all() else np.inf


def _strayed(state: OptimizerState) -> bool:
    """Whether the search was long for its few dimensions."""
    return state.outer_iterations > SHORT_SEARCH and len(state.point) <= Curvature.FEW_AXES


def checked_start(target: po.Target, start: po.Array) -> tuple[po.Array, po.Array]:
    """The start as a batch of one, and its log density, which must be finite."""
    points = np.array(start, dtype=float).reshape(1, target.space.dim)
    if (values := target.log_density(points))[0] == -np.inf:
        raise po.TargetError(
            f"The density is zero, NaN or undefined at the start, "
            f"{target.space.describe(points[0])}. Give start= values where it is positive."
        )
    return points, values


def _stopped(state: OptimizerState, diagnostic: po.Diagnostic) -> po.Mode:
    # The axes, none of them regular, are still a guess for whoever must make do without a mode.
    unknown = np.zeros(len(state.axes))
    return po.Mode(
        point=state.point,
        log_density=state.value,
        converged=False,
        diagnostics=[diagnostic],
        curvature=Curvature(state.axes, unknown, unknown, unknown > 0, state.roughness),
    )


class _Pole(Exception):
    """The density grows without limit towards the bound of the coordinate `args[0]`."""


def _slide(state: OptimizerState, movable: po.Array) -> bool:
    """Put coordinates on their bounds, or take them off. Says whether that changed anything."""
    target, held = state.target, state.held
    if not (isinstance(target, po.WithoutJacobian) and (movable & ~target.space.linear).any()):
        return False
    slid = target.slide_to_bounds(state.point, state.value, movable)
    now_held = slid.held | (held & ~movable)
    changed = (now_held != held).any() or (slid.point != state.point)[~now_held].any()
    state.point, state.value = slid.point, slid.value
    if slid.pole is not None:
        raise _Pole(slid.pole)
    if changed:
        state.reset_axes(now_held)
    return bool(changed)


def _ascend(state: OptimizerState, iterate: InnerIterations) -> None:
    """Climb until there is nothing to gain, on the bounds or off them."""
    while state.iterations_left > 0 and not state.runaway:
        before = state.point
        state.outer_iterations += 1
        finished = not len(state.axes) or iterate(state)
        outward = np.abs(state.point) - np.abs(before)
        drifting = (outward > DRIFT) & (np.abs(state.point) > FAR_OUT)
        if finished:
            drifting |= state.held | (np.abs(state.axes).max(0, initial=0) > HUGE_SD)
        if _slide(state, drifting):
            state.iterations_left -= 1
        elif finished:
            return
        else:
            state.noise(measure=True)


def _leave_a_bound(state: OptimizerState) -> bool:
    """Step off a bound and let the other coordinates follow, if that climbs.

    Where they are closely correlated, coarse rounding hides the rise along one coordinate alone.
    """
    for axis in np.flatnonzero(state.held) if len(state.axes) else ():
        points = np.tile(state.point, (len(INWARD), 1))
        points[:, axis] = np.sign(state.point[axis]) * INWARD
        values = state.target.log_density(points)
        at = int((values < state.value - INWARD_FALL - 100 * state.roughness).argmax())
        if not (at and values[at] > -np.inf):
            continue
        trial = attrs.evolve(state, point=points[at], value=float(values[at]))
        trial.iterations_left = BFGS_INNER_ITERATIONS
        bfgs_iterations(trial)
        if trial.value > state.value + 10 * state.roughness:
            held = state.held
            held[axis] = False
            state.point, state.value = trial.point, trial.value
            state.reset_axes(held)
            return True
    return False


def _polish(state: OptimizerState, found: Curvature) -> bool:
    """Near a mode, take Newton's step on the measured curvature, which is finer than the search's.

    In a sharply curved valley it may fall a little, which the next one makes good.
    """
    least, most = POLISHING_GAINS
    if not ((found.information > 0).all() and least < found.gain < most):
        return False
    return state.best_of(found.slope[None], slack=4 * found.noise + 100 * found.gain) is not None


def _verified(state: OptimizerState, iterate: InnerIterations) -> po.Mode:
    """Ascend and measure the curvature, until it confirms a mode or nothing else can be tried."""
    dim, polished, rescaled = len(state.point), False, False
    attempts = ATTEMPTS if dim <= Curvature.FEW_AXES else COSTLY_ATTEMPTS
    for attempts_left in range(attempts, -1, -1):
        if not polished:
            _ascend(state, iterate)
        if state.runaway:
            doubt = termination.unbounded(state.target.space, state.point, state.value)
            return _stopped(state, doubt)
        found = po.curvature(state.target, state.point, state.value, state.axes)
        state.axes, state.roughness = found.axes, found.noise
        regular, rounding, polished = found.regular.all(), 4 * found.noise, False
        if regular and found.gain < CONFIRMED_GAIN + rounding:
            # A long search suggests a curved valley, where the information changes within 1e-4 sd.
            curved = _strayed(state) and rounding < POLISHING_ROUNDING
            polished = curved and attempts_left > RESERVED_ATTEMPTS and _polish(state, found)
            if polished or (rounding > HIDING_ROUNDING and _leave_a_bound(state)):
                continue
            # The last Newton step is too small to change the curvature, or to see in the density.
            if found.gain > NO_GAIN + found.noise**2:
                state.best_of(found.slope[None], slack=rounding)
            return _concluded(state, found, termination.too_rough(found))
        if state.iterations_left <= 0:
            break
        if attempts_left:
            if not regular and _slide(state, np.ones(dim, dtype=bool)):
                continue
            polished = _polish(state, found)
            if polished or termination.escape(state, found):
                continue
            if not (rescaled or found.information.all()):
                # Axes that date from a far steeper place are too short to show any curvature.
                state.reset_axes(state.held)
                rescaled = True
                continue
        return _concluded(state, found, termination.explain(state, found))
    return _stopped(state, termination.out_of_iterations())


def _concluded(
    state: OptimizerState, found: Curvature, diagnostic: po.Diagnostic | None
) -> po.Mode:
    if diagnostic:
        return _stopped(state, diagnostic)
    return po.Mode(point=state.point, log_density=state.value, converged=True, curvature=found)
