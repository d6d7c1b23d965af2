"""Why a search has stopped at a point that its Hessian does not confirm as a mode."""

import numpy as np

import posteriori as po
from posteriori.toolkit import Curvature
from posteriori_plugins.optimization.steps import OptimizerState, bfgs_steps

# Distances along an axis, in sds: from rounding to far past any mode's own width.
REACHES = 4.0 ** np.arange(-26, 7)
# A message names up to so many parameters, each moved by this share of the most moved.
MOST_NAMED, NAMED_SHARE = 5, 0.05
MOST_DOUBTFUL_AXES = 8
# Past this, a log or a logit is about to run out of floats.
LARGEST_LOG = 300
# Changes in the log density, beyond rounding, that are worth a step, that count as a rise, and
# that count as a real difference in height.
LEAST_GAIN, LEAST_RISE, LEAST_DIFFERENCE = 1e-11, 1e-9, 1e-6
# A flat log density below this is likely to stand for zero.
LIKELY_STAND_IN = -1e7
# From one reach to the next a quadratic's fall grows 16-fold, and a kink's 4-fold.
KINK_GROWTH = 10
# A fall that sets in with this growth is the edge of a plateau.
PLATEAU_GROWTH = 1e3
# A ridge is a fall of which so many BFGS steps leave less than this share.
RIDGE_STEPS, RIDGE_SHARE = 50, 0.02
# Rounding this coarse hides a third of an sd.
MOST_NOISE = 0.05
IDENTIFY = "Give it a proper prior, fix it at a number, or remove it."
STAND_IN = " If this log density stands for zero, give start= values where it is positive."


def names(space: po.Space, direction: po.Array, axes: po.Array) -> str:
    """The parameters that a direction moves most, each in units of its conditional sd."""
    moved = axes.any(0)
    share = np.zeros(space.dim)
    share[moved] = np.abs(direction[moved]) * np.abs(np.linalg.pinv(axes[:, moved], 0)).max(1)
    most_moved = np.argsort(-share)[:MOST_NAMED]
    chief = [space.labels[i] for i in most_moved if share[i] >= NAMED_SHARE * share.max()]
    return " and ".join(sorted(set(chief), key=space.labels.index))


def _rises(state: OptimizerState, axes: po.Array) -> po.Array:
    """The rise at each reach, both ways along each axis: `(axes, 2, reaches)`."""
    offsets = axes[:, None, None] * np.outer([1, -1], REACHES)[..., None]
    points = state.point + offsets.reshape(-1, len(state.point))
    logs = ~state.target.space.linear & (np.abs(state.point) < LARGEST_LOG)
    found = state.target.log_density(points)
    # Where a log has run out of floats, the density tells nothing of the model.
    found[(np.abs(points[:, logs]) > LARGEST_LOG).any(1)] = state.value
    return np.asarray(found.reshape(offsets.shape[:-1]) - state.value)


def _doubtful(found: Curvature) -> po.Array:
    """The few axes that are most in doubt."""
    order = np.lexsort((-np.abs(found.slope), found.information, found.regular))
    return order[: np.clip(np.count_nonzero(~found.regular), 1, MOST_DOUBTFUL_AXES)]


def escape(state: OptimizerState, found: Curvature) -> bool:
    """Move to a higher point, by Newton's step or along a doubtful axis, if there is one."""
    lines = np.concatenate([np.eye(len(found.axes))[_doubtful(found)], found.slope[None]])
    steps = (lines[:, None, None] * np.outer([1, -1], REACHES)[..., None]).reshape(-1, len(lines.T))
    if state.best_of(steps, slack=-LEAST_GAIN - 2 * found.noise) is None:
        return False
    if not found.regular.all():
        state.reset_axes(found.held)
    return True


def explain(state: OptimizerState, found: Curvature) -> po.Diagnostic | None:
    """What is wrong here, or None at a true mode that merely has no usable curvature."""
    space, doubtful = state.target.space, _doubtful(found)
    where, visible = space.describe(state.point), LEAST_RISE + 30 * found.noise
    for axis, rise in zip(doubtful, _rises(state, found.axes[doubtful]), strict=True):
        line = found.axes[axis]
        moved = names(space, line, found.axes)
        changed = np.abs(rise) > 1e3 * visible
        first = rise[[0, 1], changed.argmax(1)] * changed.any(1)  # On each side, or 0.
        falls = np.isfinite(first) & (first < 0)
        sloping = (np.isfinite(rise) & (rise < -visible)).any(1)
        if ((first == -np.inf) & sloping[::-1]).any():
            return po.Diagnostic(
                f"The density is highest at an edge in {moved}, past which it is zero or NaN: "
                f"{where}.",
                "Declare that edge as a bound, as with po.interval or po.positive.",
                fault="model",
                code="wall",
            )
        highest, alone = rise.max() <= visible, len(found.axes) == 1
        if not alone and falls.all() and _is_kink(rise, visible):
            return po.Diagnostic(
                f"The density has a kink or is noisy along {moved} at {where}, so derivatives "
                "cannot confirm a mode.",
                "Smooth it, or use po.infer, which needs no mode.",
                code="kink",
            )
        sides = () if alone or found.regular[axis] else zip((line, -line), rise, strict=True)
        if highest and (not falls.all() or any(_is_ridge(state, found, *side) for side in sides)):
            shape = "levels off for ever on one side" if falls.sum() == 1 else "is flat"
            stand_in = state.value <= LIKELY_STAND_IN and not falls.any()
            return po.Diagnostic(
                f"The density {shape} along {moved} at {where}, so there is no single mode: "
                "that direction is unidentified.",
                IDENTIFY + STAND_IN if stand_in else IDENTIFY,
                fault="model",
                code="unidentified",
            )
        level = found.gain < LEAST_DIFFERENCE + visible and found.information[axis] >= 0
        if not (highest and (alone or (level and not found.regular[axis]))):
            return po.Diagnostic(
                f"The density may still rise along {moved} at {where}, which is no mode.",
                "Check that the posterior is proper and the density smooth, or try another start=.",
                code="no_mode",
            )
    return too_rough(found)


def _is_kink(rise: po.Array, visible: float) -> bool:
    """Whether the fall begins more slowly than in proportion to the square of the distance."""
    fall = -rise.sum(0)
    at = min(int((fall > 10 * visible).argmax()), len(fall) - 2)
    if at and rise.max() <= visible and fall[at] > PLATEAU_GROWTH * fall[at - 1]:
        return False
    return bool(fall[at + 1] < KINK_GROWTH * fall[at])


def _is_ridge(state: OptimizerState, found: Curvature, direction: po.Array, rise: po.Array) -> bool:
    """Whether a fall in this direction is made good by the other coordinates: a flat profile."""
    fallen = -rise > LEAST_DIFFERENCE + 1e3 * found.noise
    if not fallen.any() or rise[at := int(fallen.argmax())] == -np.inf:
        return True
    away = REACHES[at] * direction
    point, value = state.point + away, state.value + rise[at]
    axes, others = po.find_axes(state.target, point, value), ~state.held
    others[np.abs(away / axes.diagonal()).argmax()] = False
    again = OptimizerState(state.target, point, value, axes[others], RIDGE_STEPS, found.noise)
    bfgs_steps(again, RIDGE_STEPS)
    return bool(state.value - again.value < -RIDGE_SHARE * rise[at])


def too_rough(found: Curvature) -> po.Diagnostic | None:
    if found.noise < MOST_NOISE:
        return None
    return po.Diagnostic(
        f"Rounding in the log density is about {found.noise:.1g}, too coarse to place a mode.",
        "Compute it in float64 and drop large constants from it.",
        fault="model",
        code="rounding",
    )


def unbounded(space: po.Space, point: po.Array, value: float) -> po.Diagnostic:
    return po.Diagnostic(
        f"The density keeps growing as {space.labels[np.abs(point).argmax()]} runs "
        f"off to infinity: the log density is {value:.3g} at {space.describe(point)}.",
        "Check its sign (a log density is maximised, a loss is not) and that it is proper.",
        fault="model",
        code="unbounded",
        lasting=True,
    )


def pole(state: OptimizerState, axis: int) -> po.Diagnostic:
    return po.Diagnostic(
        f"The density grows without limit as {state.target.space.labels[axis]} nears its bound, "
        "so it has no MAP.",
        "The posterior may still be proper: pass jacobian=True, or use po.infer.",
        fault="model",
        code="unbounded",
        lasting=True,
    )


def out_of_budget(target: po.Target) -> po.Diagnostic:
    or_gradient = "" if getattr(target, "gradient", None) else " or a gradient"
    return po.Diagnostic(
        "The budget of evaluations ran out before a mode was confirmed.",
        f"Raise max_evaluations, or give a nearer start={or_gradient}.",
        code="budget",
    )


def out_of_iterations() -> po.Diagnostic:
    return po.Diagnostic(
        "The density was still rising after the last iteration allowed.",
        "Raise max_iterations or give a nearer start=, and check that the posterior is proper.",
        code="iterations",
    )
