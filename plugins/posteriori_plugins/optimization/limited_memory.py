"""L-BFGS ascent along several paths at once, in time and memory linear in the dimension."""

import functools
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.toolkit import precision, value_and_gradient

# Points to their values and gradients, as `evaluate` gives them.
Objective = Callable[[po.Array], tuple[po.Array, po.Array]]

# Secant pairs kept. More cost as much again in every step, and seldom save steps.
HISTORY = 8
# Armijo's condition: the least share of the rise that the slope promises.
SUFFICIENT_RISE = 1e-4
# Wolfe's condition: a step is too short if it leaves more than this share of the slope.
SLOPE_LEFT = 0.9
# The next step after one that was too short is this much longer.
EXTRAPOLATION = 4.0
# A step that fails is cut to between these shares of itself.
BACKTRACKING = (0.1, 0.5)
# A path has stalled after so many failures in a row.
MOST_FAILURES = 30
# A step moves a log or a logit by at most this, and any other coordinate by this many times its
# size and scale. Longer ones that rise tend to land where part of the model has died out.
LONGEST_MOVE = 2.0
# A log density is taken to be rounded by this many units in its last place.
ROUNDING_UNITS = 8


class Secants(NamedTuple):
    """For each path a step s, the gradient's fall y over it, and 1 / s.y. All zero if unusable."""

    steps: po.Array
    falls: po.Array
    reciprocals: po.Array


def require_gradient(target: po.Target, method: str, alternative: str) -> None:
    if getattr(target, "gradient", None) is None:
        raise po.UnsupportedTarget(
            f"{method} needs a gradient. Give gradient=, write the model in JAX, NumPyro or PyMC "
            f'and use posteriori.adapters, or use method="{alternative}".'
        )


def evaluate(target: po.Target, points: po.Array) -> tuple[po.Array, po.Array]:
    """Log densities and gradients, as -inf and zero wherever either is not finite."""
    values, gradients = value_and_gradient(target, points)
    usable = np.isfinite(values) & np.isfinite(gradients).all(1)
    if usable.all():
        return values, gradients
    return np.where(usable, values, -np.inf), np.where(usable[:, None], gradients, 0)


def _dot(a: po.Array, b: po.Array) -> po.Array:
    """Row by row, as a column."""
    return np.asarray(np.vecdot(a, b)[:, None])


class Ascent:
    """L-BFGS paths that advance together, by one evaluation each for every `step`.

    A path whose trial fails backtracks while the others go on. The initial inverse Hessian is a
    diagonal that is updated too, as by Gilbert and Lemaréchal (1989), so scales may differ widely.

    Parameters
    ----------
    points, values, gradients
        Where the paths start, as `evaluate` gives them.
    scales
        A guess at how far each coordinate has to go.
    history
        How many secant pairs are kept.
    objective, linear
        What to climb in place of the target's density, and which of its coordinates are not logs
        or logits.

    Attributes
    ----------
    diagonal, secants
        Each path's inverse Hessian is its diagonal, updated by the pairs in order.
    directions
        The full quasi-Newton steps.
    active
        The paths that have not stalled, and that the caller has not stopped by clearing this.
    """

    def __init__(
        self,
        target: po.Target,
        points: po.Array,
        values: po.Array,
        gradients: po.Array,
        scales: po.Array,
        *,
        history: int = HISTORY,
        objective: Objective | None = None,
        linear: po.Array | None = None,
    ) -> None:
        self.target, self.scales = target, scales
        self._objective = objective or functools.partial(evaluate, target)
        self._linear = target.space.linear if linear is None else linear
        self.points, self.values, self.gradients = points.copy(), values.copy(), gradients.copy()
        # So the first step moves no coordinate by more than its scale.
        sizes = np.abs(gradients)
        self.diagonal = scales / (sizes + np.median(sizes, axis=0) + 1 / scales)
        self.secants: deque[Secants] = deque(maxlen=history)
        self.directions = self.diagonal * gradients
        self.active = values > -np.inf
        self._lengths = np.ones(len(points))
        self._failures = np.zeros(len(points), dtype=int)

    @property
    def gains(self) -> po.Array:
        """The rise that each path's full step promises."""
        return np.asarray(np.vecdot(self.gradients, self.directions) / 2)

    @property
    def rounding(self) -> po.Array:
        """How much of each value may be rounding."""
        return np.asarray(ROUNDING_UNITS * precision(self.target) * (1 + np.abs(self.values)))

    def inverse_hessian_times(self, vectors: po.Array) -> po.Array:
        """Each path's inverse Hessian times its row, by the two-loop recursion."""
        vectors, weights = vectors.copy(), []
        for steps, falls, reciprocals in reversed(self.secants):
            weights.append(reciprocals * _dot(steps, vectors))
            vectors -= weights[-1] * falls
        vectors *= self.diagonal
        for steps, falls, reciprocals in self.secants:
            vectors += (weights.pop() - reciprocals * _dot(falls, vectors)) * steps
        return vectors

    def advance(self, steps: int, least_gain: float) -> None:
        """Take so many steps. A path stops for good when its step promises under `least_gain`."""
        for _ in range(steps):
            self.active &= self.gains > least_gain
            if not self.active.any():
                return
            self.step()

    @np.errstate(all="ignore")
    def step(self) -> None:
        """Try one point on every active path, in one batch."""
        allowed = LONGEST_MOVE * np.where(self._linear, np.abs(self.points) + self.scales, 1)
        lengths = np.minimum(self._lengths, 1 / (np.abs(self.directions) / allowed).max(1))
        trials = self.points + lengths[:, None] * self.directions
        values, gradients = self.values.copy(), self.gradients.copy()
        values[self.active], gradients[self.active] = self._objective(trials[self.active])
        steps = trials - self.points
        slope, end_slope = np.vecdot(steps, self.gradients), np.vecdot(steps, gradients)
        rise = values - self.values
        # Where rounding hides the rise, the slopes still give it (Hager and Zhang 2005).
        rise = np.where(np.abs(rise) < self.rounding, (slope + end_slope) / 2, rise)
        accepted = self.active & (slope > 0) & (rise >= SUFFICIENT_RISE * slope)

        parabola_peak = np.nan_to_num(slope / (2 * (slope - rise)))
        longer = np.where(end_slope > SLOPE_LEFT * slope, EXTRAPOLATION * lengths, 1)
        shorter = lengths * np.clip(parabola_peak, *BACKTRACKING)
        self._lengths = np.where(accepted, np.maximum(longer, 1), shorter)
        self._failures = np.where(accepted, 0, self._failures + 1)
        self.active &= self._failures < MOST_FAILURES
        if not accepted.any():
            return
        curved = accepted & (end_slope < slope)
        self._remember(steps, self.gradients - gradients, curved)
        self._lengths[curved] = 1
        self.points[accepted], self.values[accepted] = trials[accepted], values[accepted]
        self.gradients[accepted] = gradients[accepted]
        self.directions[accepted] = self.inverse_hessian_times(self.gradients)[accepted]

    def _remember(self, steps: po.Array, falls: po.Array, curved: po.Array) -> None:
        """Keep the pairs of the paths that curve down, and update their diagonals."""
        curving, scaled = _dot(steps, falls), steps / self.diagonal
        stretch = _dot(falls * self.diagonal, falls) / curving
        kept = 1 - steps * scaled / _dot(steps, scaled)
        diagonal = 1 / (stretch * kept / self.diagonal + falls * falls / curving)
        usable = curved & (diagonal.min(1) > 0) & (diagonal.max(1) < np.inf)
        self.diagonal[usable] = diagonal[usable]
        pair = Secants(steps, falls, 1 / curving)
        for part in pair:
            part[~usable] = 0
        self.secants.append(pair)
