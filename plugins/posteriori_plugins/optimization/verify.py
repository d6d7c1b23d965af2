"""Climbing until a measured Hessian confirms a mode, or saying why none does."""

from collections.abc import Callable

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import Curvature, remaining
from posteriori_plugins.optimization import termination
from posteriori_plugins.optimization.starts import initial_points
from posteriori_plugins.optimization.steps import FEW_AXES, OptimizerState, secant_leg

# Takes a few steps, and says whether it then has nothing more to gain.
Leg = Callable[[OptimizerState], bool]

# The max_relative_step of each path, and its first room in sds. The second takes secant steps.
PATHS = ((1.0, 3.0), (0.6, 30.0), (0.3, 0.3), (3.0, 1e3))
SHORT_CLIMB = 2
INWARD = np.arange(40.0, -40, -1)
RIVALS, MOST_MODES = 33, 6
FINAL = {"budget", "iterations", "unbounded"}


def climb(
    target: po.Target,
    rng: np.random.Generator,
    start: po.Array | None,
    leg: Leg,
    max_iterations: int,
) -> po.Mode:
    """Climb from the start, or else to the highest mode whose basin a initial_points has touched."""
    points, values = (found[:RIVALS] for found in _starts(target, rng, start))
    modes = [_by_paths(target, points, values, leg, max_iterations)]
    # A initial_points's best point may lie under a lower peak than its next best do.
    while len(points) > 1 and modes[-1].converged and len(modes) < MOST_MODES:
        # Far enough down, even the way to a lone peak has its dips.
        near = 1 + np.flatnonzero(values[1:] > modes[0].log_density - 20 * (2 + len(points.T)))
        points, values = points[near], values[near]
        if not 0 < 2 * len(points) <= remaining(target):
            break
        apart = _across_a_valley(target, points, values, modes[-1])
        if not len(points := points[apart]):
            break
        values = values[apart]
        rival = _by_paths(target, points[:1], values[:1], leg, max_iterations)
        if not rival.converged or any(abs(rival.log_density - m.log_density) < 1e-6 for m in modes):
            break
        modes.append(rival)
    return max(modes, key=lambda mode: mode.log_density)


def _across_a_valley(
    target: po.Target, points: po.Array, values: po.Array, mode: po.Mode
) -> po.Array:
    """For each point, whether the straight way to the mode leads downhill."""
    between = points + np.array([0.3, 0.6])[:, None, None] * (mode.point - points)
    heights = target.log_density(between.reshape(-1, len(mode.point))).reshape(2, -1)
    return np.asarray((heights < np.stack([values, heights[0]]) - 0.5).any(0))


def _by_paths(
    target: po.Target, points: po.Array, values: po.Array, leg: Leg, max_iterations: int
) -> po.Mode:
    """A climb that fails, or is long enough to have strayed, is checked by another path."""
    best = None
    for path, (max_relative_step, room) in enumerate(PATHS):
        at = min(path, len(points) - 1)
        state = OptimizerState(
            target, points[at], float(values[at]), np.eye(len(points.T)), max_iterations
        )
        try:
            with np.errstate(all="ignore"):
                state.axes = po.find_axes(target, state.point, state.value)
                state.max_relative_step, state.room = (
                    max_relative_step,
                    room * state.axes.diagonal(),
                )
                mode = _confirmed(state, secant_leg if path == 1 else leg)
        except _Pole as pole:
            mode = _stopped(state, termination.pole(state, pole.args[0]))
        except po.BudgetExhausted:
            mode = _stopped(state, termination.out_of_budget())
        slack = 1e-6 + 10 * state.roughness
        agreed = best is not None and abs(mode.log_density - best.log_density) <= slack
        if best is None or (
            _distance(mode) < _distance(best) if agreed else mode.log_density > best.log_density
        ):
            best = mode
        easy = not (path or _strayed(state))
        if mode.converged and (easy or agreed):
            break
        # Three failures are enough, unless another path shows that there is a mode to improve on.
        if not mode.converged and (
            mode.diagnostics[0].code in FINAL or (path >= 2 and not best.converged)
        ):
            break
    assert best is not None
    return best


def _distance(mode: po.Mode) -> float:
    """How far short of a regular mode it is, if it is known to be near one."""
    found = mode.curvature
    return found.gain if found and mode.converged and found.regular.all() else np.inf


def _strayed(state: OptimizerState) -> bool:
    """Whether the climb was long for its few dimensions."""
    return state.legs > SHORT_CLIMB and len(state.point) <= FEW_AXES


def _starts(
    target: po.Target, rng: np.random.Generator, start: po.Array | None
) -> tuple[po.Array, po.Array]:
    start = getattr(target, "start", None) if start is None else start
    if start is None:
        return initial_points(target, rng)
    points = np.array(start, dtype=float).reshape(1, target.space.dim)
    if (values := target.log_density(points))[0] == -np.inf:
        raise po.TargetError(
            f"The density is zero, NaN or undefined at the start, "
            f"{target.space.describe(points[0])}. Give start= values where it is positive."
        )
    return points, values


def _stopped(state: OptimizerState, doubt: po.Diagnostic) -> po.Mode:
    # The axes, none of them regular, are still a guess for whoever must make do without a mode.
    unknown = np.zeros(len(state.axes))
    return po.Mode(
        point=state.point,
        log_density=state.value,
        converged=False,
        diagnostics=[doubt],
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
        state.axes = po.find_axes(target, state.point, state.value)[~now_held]
    return bool(changed)


def _ascend(state: OptimizerState, leg: Leg) -> None:
    """Climb until there is nothing to gain, on the bounds or off them."""
    while state.iterations_left > 0 and not state.runaway:
        before = state.point
        state.legs += 1
        finished = not len(state.axes) or leg(state)
        outward = np.abs(state.point) - np.abs(before)
        drifting = (outward > 3) & (np.abs(state.point) > 5)
        if finished:
            # Near a bound, the sd of a log or a logit becomes huge.
            drifting |= state.held | (np.abs(state.axes).max(0, initial=0) > 10)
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
        at = int((values < state.value - 1e-3 - 100 * state.roughness).argmax())
        if not (at and values[at] > -np.inf):
            continue
        trial = attrs.evolve(state, point=points[at], value=float(values[at]), iterations_left=25)
        secant_leg(trial)
        if trial.value > state.value + 10 * state.roughness:
            moving = ~state.held | (np.arange(len(state.point)) == axis)
            state.point, state.value = trial.point, trial.value
            state.axes = po.find_axes(state.target, state.point, state.value)[moving]
            return True
    return False


def _polish(state: OptimizerState, found: Curvature) -> bool:
    """Near a mode, take Newton's step on the measured curvature, which is finer than the climb's.

    In a sharply curved valley it may fall a little, which the next one makes good.
    """
    near = (found.information > 0).all() and 1e-13 < found.gain < 1e-4
    slack = 4 * found.noise + 100 * found.gain
    return bool(near) and state.best_of(found.slope[None], slack) is not None


def _confirmed(state: OptimizerState, leg: Leg) -> po.Mode:
    dim, polished, rescaled = len(state.point), False, False
    doubt: po.Diagnostic | None = termination.out_of_iterations()
    for attempts_left in range(20 if dim <= FEW_AXES else 8, -1, -1):
        if not polished:
            _ascend(state, leg)
        if state.runaway:
            return _stopped(state, termination.unbounded(state))
        found = po.curvature(state.target, state.point, state.value, state.axes)
        state.axes, state.roughness = found.axes, found.noise
        regular, rounding, polished = found.regular.all(), 4 * found.noise, False
        if regular and found.gain < 1e-10 + rounding:
            # A long climb suggests a curved valley, where the information changes within 1e-4 sd.
            fussy = _strayed(state) and attempts_left > 3 and rounding < 1e-7
            if (polished := fussy and _polish(state, found)) or (
                rounding > 1e-9 and _leave_a_bound(state)
            ):
                continue
            # The last Newton step is too small to change the curvature, or to see in the density.
            if found.gain > 1e-20 + found.noise**2:
                state.best_of(found.slope[None], slack=rounding)
            doubt = termination.too_rough(found)
        elif state.iterations_left <= 0:
            doubt = termination.out_of_iterations()
        elif attempts_left and (
            (not regular and _slide(state, np.ones(dim, dtype=bool)))
            or (polished := _polish(state, found))
            or termination.escape(state, found)
        ):
            continue
        elif attempts_left and not (rescaled or found.information.all()):
            # Axes that date from a far steeper place are too short to show any curvature.
            state.axes = po.find_axes(state.target, state.point, state.value)[~state.held]
            rescaled = True
            continue
        else:
            doubt = termination.explain(state, found)
        break
    if doubt:
        return _stopped(state, doubt)
    return po.Mode(point=state.point, log_density=state.value, converged=True, curvature=found)
