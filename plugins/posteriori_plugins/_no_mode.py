"""Why a climb has stopped at a point that its Hessian does not confirm as a mode."""

from __future__ import annotations

import numpy as np

import posteriori as po
from posteriori_plugins._ascent import Ascent, secant_steps

REACHES = 4.0 ** np.arange(-14, 7)
IDENTIFY = "Give it a proper prior, fix it at a number, or remove it."


def names(space: po.Space, direction: po.Array, axes: po.Array) -> str:
    """The parameters that a direction moves most, each in units of its conditional sd."""
    moved = axes.any(0)
    share = np.zeros(space.dim)
    share[moved] = np.abs(direction[moved]) * np.abs(np.linalg.pinv(axes[:, moved], 0)).max(1)
    chief = [space.labels[i] for i in np.argsort(-share)[:5] if share[i] >= 0.05 * share.max()]
    return " and ".join(dict.fromkeys(chief))


def _profiles(state: Ascent, axes: po.Array) -> po.Array:
    """The rise at each reach, both ways along each axis: `(axes, 2, reaches)`."""
    offsets = axes[:, None, None] * np.outer([1, -1], REACHES)[..., None]
    found = state.target.log_density(state.point + offsets.reshape(-1, len(state.point)))
    return np.asarray(found.reshape(offsets.shape[:-1]) - state.value)


def _doubtful(found: po.Curvature) -> po.Array:
    """The few axes that are most in doubt."""
    order = np.lexsort((-np.abs(found.slope), found.information, found.regular))
    return order[: np.clip(np.count_nonzero(~found.regular), 1, 8)]


def escape(state: Ascent, found: po.Curvature) -> bool:
    """Move to a higher point, by Newton's step or along a doubtful axis, if there is one."""
    lines = np.concatenate([np.eye(len(found.axes))[_doubtful(found)], found.slope[None]])
    steps = (lines[:, None, None] * np.outer([1, -1], REACHES)[..., None]).reshape(-1, len(lines.T))
    if state.best_of(steps, slack=-1e-11 - 2 * found.noise) is None:
        return False
    if not found.regular.all():
        state.axes = po.find_axes(state.target, state.point, state.value)[found.axes.any(0)]
    return True


def explain(state: Ascent, found: po.Curvature) -> po.Diagnostic | None:
    """What is wrong here, or None at a true mode that merely has no usable curvature."""
    space, doubtful = state.target.space, _doubtful(found)
    where, visible = space.describe(state.point), 1e-9 + 30 * found.noise
    for axis, rise in zip(doubtful, _profiles(state, found.axes[doubtful]), strict=True):
        moved = names(space, found.axes[axis], found.axes)
        changed = np.abs(rise) > 1e3 * visible
        first = rise[[0, 1], changed.argmax(1)] * changed.any(1)
        if not found.regular[axis] and (first == -np.inf).any() and rise[:, :14].min() == -np.inf:
            return po.Diagnostic(
                f"The density is highest at an edge in {moved}, past which it is zero or NaN: "
                f"{where}.",
                "Declare that edge as a bound, as with po.interval or po.positive.",
                fault="model",
                code="wall",
            )
        if rise.max() > visible or found.information[axis] < 0:
            return po.Diagnostic(
                f"The density still rises along {moved} at {where}, which is no mode.",
                "Check that the posterior is proper and the density smooth, or try another start=.",
                code="saddle" if found.information[axis] < 0 else "no_mode",
            )
        falls = np.isfinite(first) & (first < 0)
        if not falls.all() or _is_ridge(state, found, axis, rise):
            shape = "levels off for ever on one side" if falls.sum() == 1 else "is flat"
            return po.Diagnostic(
                f"The density {shape} along {moved} at {where}, so there is no single mode: "
                "that direction is unidentified.",
                IDENTIFY,
                fault="model",
                code="unidentified",
            )
        if len(found.axes) > 1 and (found.regular[axis] or _is_kink(rise, visible)):
            return po.Diagnostic(
                f"The density has a kink or is noisy along {moved} at {where}, so derivatives "
                "cannot confirm a mode.",
                "Smooth it, or use po.infer, which needs no mode.",
                code="kink",
            )
    return too_rough(found)


def _is_kink(rise: po.Array, visible: float) -> bool:
    """Whether the fall begins more slowly than in proportion to the square of the distance."""
    fall = -rise.sum(0)
    at = min(int((fall > 10 * visible).argmax()), len(fall) - 2)
    return bool(fall[at + 1] < 10 * fall[at])


def _is_ridge(state: Ascent, found: po.Curvature, axis: int, rise: po.Array) -> bool:
    """Whether most of a small fall along a straight line is made good along the other axes."""
    others = np.delete(found.axes, axis, axis=0)
    if found.regular[axis] or not len(others):
        return False
    at = int((-rise[0] > 1e-6 + 1e3 * found.noise).argmax())
    point, value = state.point + REACHES[at] * found.axes[axis], state.value + rise[0, at]
    moved = Ascent(state.target, point, value, others, 30, roughness=found.noise)
    secant_steps(moved, 30)
    return bool(state.value - moved.value < -0.1 * rise[0, at])


def too_rough(found: po.Curvature) -> po.Diagnostic | None:
    if found.noise < 0.05:
        return None
    return po.Diagnostic(
        f"Rounding in the log density is about {found.noise:.1g}, too coarse to place a mode.",
        "Compute it in float64 and drop large constants from it.",
        fault="model",
        code="rounding",
    )


def unbounded(state: Ascent) -> po.Diagnostic:
    space = state.target.space
    return po.Diagnostic(
        f"The density grows without limit as {space.labels[np.abs(state.point).argmax()]} runs "
        f"off to infinity: the log density is {state.value:.3g} at {space.describe(state.point)}.",
        "Check its sign (a log density is maximised, a loss is not) and that it is proper.",
        fault="model",
        code="unbounded",
    )


def pole(state: Ascent, axis: int) -> po.Diagnostic:
    return po.Diagnostic(
        f"The density grows without limit as {state.target.space.labels[axis]} nears its bound, "
        "so it has no MAP.",
        "The posterior may still be proper: pass jacobian=True, or use po.infer.",
        fault="model",
        code="unbounded",
    )


def out_of_budget() -> po.Diagnostic:
    return po.Diagnostic(
        "The budget of evaluations ran out before a mode was confirmed.",
        "Raise max_evaluations, or give a gradient or a nearer start=.",
        code="budget",
    )


def out_of_iterations() -> po.Diagnostic:
    return po.Diagnostic(
        "The density was still rising after the last iteration allowed.",
        "Raise max_iterations or give a nearer start=, and check that the posterior is proper.",
        code="iterations",
    )
