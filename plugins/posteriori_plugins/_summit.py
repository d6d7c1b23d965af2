"""Climbing until a measured Hessian confirms a mode, or saying why none does."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import posteriori as po
from posteriori_plugins import _no_mode
from posteriori_plugins._ascent import Ascent
from posteriori_plugins._scan import scan

# Takes a few steps, and says whether it then has nothing more to gain.
Leg = Callable[[Ascent], bool]

STARTS = 3
CONFIRMATIONS = 8


def climb(
    target: po.Target,
    rng: np.random.Generator,
    start: po.Array | None,
    leg: Leg,
    max_iterations: int,
) -> po.Mode:
    """Climb from the start; without one, from the best points of a scan until one leads to a mode."""
    start = getattr(target, "start", None) if start is None else start
    if start is None:
        points, values = scan(target, rng)
    else:
        points = np.array(start, dtype=float).reshape(1, target.space.dim)
        if (values := target.log_density(points))[0] == -np.inf:
            raise po.TargetError(
                f"The density is zero, NaN or undefined at the start, "
                f"{target.space.describe(points[0])}. Give start= values where it is positive."
            )
    tried = []
    for point, value in zip(points[:STARTS], values[:STARTS], strict=True):
        state = Ascent(target, point, float(value), np.eye(len(point)), max_iterations)
        try:
            with np.errstate(all="ignore"):
                mode = _from_one_start(state, leg)
        except po.BudgetExhausted:
            mode = _stopped(state, _no_mode.out_of_budget())
        tried.append(mode)
        if mode.converged or mode.diagnostics[0].code in {"budget", "iterations", "unbounded"}:
            break
    best = max(tried, key=lambda found: found.log_density)
    return mode if mode.converged and mode.log_density > best.log_density - 1e-6 else best


def _stopped(state: Ascent, doubt: po.Diagnostic) -> po.Mode:
    return po.Mode(point=state.point, log_density=state.value, converged=False, diagnostics=[doubt])


class _Pole(Exception):
    """The density grows without limit towards the bound of the coordinate `args[0]`."""


def _slide(state: Ascent, movable: po.Array) -> bool:
    """Put coordinates on their bounds, or take them off. Says whether that changed anything."""
    target, held = state.target, ~state.axes.any(0)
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


def _from_one_start(state: Ascent, leg: Leg) -> po.Mode:
    state.axes = po.find_axes(state.target, state.point, state.value)
    from posteriori_plugins._ascent import X
    state.room = X.get('r', 3) * state.axes.diagonal()
    try:
        return _confirmed(state, leg)
    except _Pole as pole:
        return _stopped(state, _no_mode.pole(state, pole.args[0]))


def _confirmed(state: Ascent, leg: Leg) -> po.Mode:
    target, everything = state.target, np.ones(len(state.point), dtype=bool)
    for attempts_left in range(CONFIRMATIONS, -1, -1):
        _ascend(state, leg)
        if state.runaway:
            return _stopped(state, _no_mode.unbounded(state))
        found = po.curvature(target, state.point, state.value, state.axes)
        state.axes, state.roughness = found.axes, found.noise
        settled = found.gain < 1e-10 + 4 * found.noise
        if not (found.regular.all() or not attempts_left) and _slide(state, everything):
            continue
        if found.regular.all() and settled:
            # The last Newton step is too small to change the curvature, or to see in the density.
            if found.gain > 1e-20 + found.noise**2:
                state.best_of(found.slope[None], slack=4 * found.noise)
            doubt = _no_mode.too_rough(found)
        elif state.iterations_left <= 0:
            doubt = _no_mode.out_of_iterations()
        elif attempts_left and _no_mode.escape(state, found):
            continue
        elif attempts_left > CONFIRMATIONS - 2 and (found.information > 0).all():
            # In a sharply curved valley the curvature is steady only very near the mode.
            state.best_of(found.slope[None], slack=4 * found.noise)
            continue
        else:
            doubt = _no_mode.explain(state, found)
        if doubt:
            return _stopped(state, doubt)
        return po.Mode(point=state.point, log_density=state.value, converged=True, curvature=found)
    raise AssertionError("The last attempt always returns.")


def _ascend(state: Ascent, leg: Leg) -> None:
    """Climb until there is nothing to gain, on the bounds or off them."""
    from posteriori_plugins._ascent import X
    legs, stride = 0, None
    while state.iterations_left > 0 and not state.runaway:
        before, height, axes = state.point, state.value, state.axes
        legs += 1
        if legs > X.get("leap", 3) and stride is not None:
            ahead = before + X.get("a", 2) * stride
            if (value := float(state.target.log_density(ahead[None])[0])) > -np.inf:
                state.point, state.value = ahead, value
        finished = not len(state.axes) or leg(state)
        if state.value < height - 1e-6 - 10 * state.roughness:
            state.point, state.value, state.axes, stride = before, height, axes, None
            continue
        stride = state.point - before
        held = ~state.axes.any(0)
        drifting = (np.abs(state.point - before) > 3) & (np.abs(state.point) > 5)
        if _slide(state, held | drifting if finished else drifting):
            state.iterations_left -= 1
        elif finished:
            return
        else:
            state.measure_roughness()
