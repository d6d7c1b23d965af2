"""The steps of one search for a mode, shared by Newton and BFGS."""

import math

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import Curvature

# Past these, a search is running off to infinity.
HUGE_VALUE, HUGE_POINT = 1e30, 1e100
# A second derivative this large, along axes of about one sd, shows that they are far too long.
# They are then shrunk by this factor, until so many tries.
EXPLOSIVE, SHRINK, SHRINK_TRIES = 1e12, 0.05, 4
# Multiples of a full step that one call tries. Those of BACKTRACKING follow if none rises.
NEWTON_LENGTHS = np.array([0.5, 1.0, 2.0, 4.0])
TRUST_RADII = np.array([0.5, 0.15, 0.04, 0.01])
BFGS_LENGTHS = np.array([0.1, 0.4, 1.0, 2.0, 4.0])
BACKTRACKING = 4.0 ** -np.arange(1, 9)
# `max_step` grows by this whenever the best step was cut to it.
STEP_GROWTH = 4
# Newton's method stops after a step that promises less than this.
LAST_GAIN = 1e-7
# Eigenvalues are raised to a share of the largest, plus a constant, to keep a step finite.
RELATIVE_FLOOR, ABSOLUTE_FLOOR = 1e-12, 1e-8
# An axis is flat below this curvature, and idle if its gradient is also below the second.
FLAT_CURVATURE, FLAT_GRADIENT = 1e-4, 1e-9
# Squared gradients at which BFGS has converged, and at which it is worth extra steps to finish.
CONVERGED, NEARLY_CONVERGED = 1e-11, 1e-6
# The curvature condition: the least cosine between a step and the gradient's fall over it.
LEAST_COSINE = 1e-10
BFGS_INNER_ITERATIONS = 25


def runs_off(space: po.Space, point: po.Array, value: float) -> bool:
    """Whether a search that has got here is running off to infinity."""
    if value > HUGE_VALUE:
        return True
    if np.abs(point).max() < math.log(HUGE_POINT):  # Not even its exponential is huge.
        return False
    return bool(np.abs(space.natural(point[None])).max() > HUGE_POINT)


@attrs.define(eq=False)
class OptimizerState:
    """Where a search has got to.

    Attributes
    ----------
    axes
        The rows along which differences and steps are taken, each about one sd long. Coordinates
        that are held on a bound have no row, and zero columns.
    roughness
        Rounding error that was measured, beyond what formulas predict.
    max_relative_step, max_step
        No step moves a coordinate by more than the first times its size, plus the second. The
        longest steps that rise tend to land on a plateau where part of the model has died out.
    """

    target: po.Target
    point: po.Array
    value: float
    axes: po.Array
    iterations_left: int
    roughness: float = 0.0
    max_relative_step: float = 1.0
    max_step: po.Array | float = math.inf
    outer_iterations: int = 0

    @property
    def runaway(self) -> bool:
        return runs_off(self.target.space, self.point, self.value)

    @property
    def held(self) -> po.Array:
        return np.asarray(~self.axes.any(0))

    def reset_axes(self, held: po.Array | None = None) -> None:
        """Measure an axis along each coordinate that is not held."""
        axes = po.find_axes(self.target, self.point, self.value)
        self.axes = axes if held is None else axes[~held]

    def noise(self, measure: bool = False) -> float:
        found = po.rounding_noise(self.target, self.point, self.value, self.axes, measure=measure)
        if measure:
            self.roughness = found
        return max(self.roughness, found)

    def derivatives(self, noise: float, cross: bool) -> tuple[po.Array, po.Array]:
        """The gradient and Hessian along the axes, which shrink if they reach past the support."""
        step, few = po.difference_step(self.value, noise), len(self.axes) <= Curvature.FEW_AXES
        for tries_left in reversed(range(SHRINK_TRIES)):
            gradient, hessian = po.derivatives(
                self.target, self.point, self.value, self.axes, step, cross=cross, precise=few
            )
            if np.abs(hessian).max() < EXPLOSIVE and math.isfinite(gradient.sum()):
                return gradient, hessian
            long = ~((np.abs(hessian.diagonal()) < EXPLOSIVE) & np.isfinite(gradient))
            if not (tries_left and long.any()):
                break
            self.axes = np.where(long, SHRINK, 1)[:, None] * self.axes
        hessian = np.where(np.abs(hessian) < HUGE_POINT, hessian, -np.eye(len(hessian)))
        return np.where(np.isfinite(gradient), gradient, 0), hessian

    def best_of(self, steps: po.Array, slack: float = 0.0) -> po.Array | None:
        """Take the best of several steps along the axes, unless it falls by more than `slack`."""
        moves = steps @ self.axes
        allowed = self.max_relative_step * np.abs(self.point) + self.max_step
        excess = (np.abs(moves) / allowed).max(1)
        cut = np.maximum(excess, 1)[:, None]
        points = self.point + moves / cut
        values = self.target.log_density(points)
        best = int(values.argmax())
        if not values[best] > self.value - slack:
            return None
        self.point, self.value = points[best], float(values[best])
        if excess[best] > 1:
            self.max_step = STEP_GROWTH * self.max_step
        return np.asarray(steps[best] / cut[best])


def _trust_region_steps(gradient: po.Array, information: po.Array, radii: po.Array) -> po.Array:
    """For each radius, the step of that length that climbs most on a concave quadratic."""
    shift = np.maximum((np.abs(gradient) / radii[:, None] - information).max(1), 0)
    for _ in range(2):
        total = information + shift[:, None]
        squares = np.square(gradient / total)
        length = squares.sum(1)
        # Newton's method on the secular equation, which it approaches from below.
        shift = np.maximum(shift + length / (squares / total).sum(1) * (length**0.5 / radii - 1), 0)
    return np.asarray(gradient / (information + shift[:, None]))


def _newton_step(
    state: OptimizerState, gradient: po.Array, information: po.Array, noise: float
) -> bool:
    """One step along the Hessian's principal axes. Says whether another is worth taking."""
    newton = gradient / information
    gain, length = float(gradient @ newton) / 2, math.hypot(*newton)
    if not 0 < length < math.inf:
        return False
    if gain < LAST_GAIN + noise:
        state.best_of(newton[None], slack=4 * noise)
        return False
    radii = length * TRUST_RADII
    steps = [np.outer(NEWTON_LENGTHS, newton), _trust_region_steps(gradient, information, radii)]
    if state.best_of(np.concatenate(steps)) is not None:
        return True
    shorter = _trust_region_steps(gradient, information, radii[-1] * BACKTRACKING)
    return state.best_of(shorter) is not None


def newton_steps(state: OptimizerState, count: int) -> bool:
    """Trust-region Newton steps in the basis that whitens the last Hessian, many radii to a call.

    Says whether there is nothing more to gain.
    """
    for _ in range(min(count, state.iterations_left)):
        state.iterations_left -= 1
        noise = state.noise()
        gradient, hessian = state.derivatives(noise, cross=True)
        signed, rotation = np.linalg.eigh(-hessian)
        state.axes, gradient, size = rotation.T @ state.axes, gradient @ rotation, np.abs(signed)
        information = np.maximum(size, RELATIVE_FLOOR * size.max() + ABSOLUTE_FLOOR)
        going_on = _newton_step(state, gradient, information, noise)
        # An axis with neither gradient nor curvature would otherwise grow for ever.
        idle = (size < FLAT_CURVATURE) & (np.abs(gradient) < FLAT_GRADIENT + 1e3 * noise)
        lengths = np.where(idle, 1, np.maximum(size, FLAT_CURVATURE) ** -0.5)
        state.axes = lengths[:, None] * state.axes
        if not going_on or state.runaway:
            return True
    return False


def bfgs_steps(state: OptimizerState, count: int) -> bool:
    """BFGS steps. The axes are a square root of its matrix, so the step is the gradient itself.

    Says whether there is nothing more to gain.
    """
    noise, value_at_noise = state.noise(), state.value
    gradient = state.derivatives(noise, cross=False)[0]
    for taken in range(min(2 * count, state.iterations_left)):
        # This near the end, a few more steps cost less than whatever would follow them.
        if taken >= count and gradient @ gradient > NEARLY_CONVERGED:
            break
        state.iterations_left -= 1
        if not CONVERGED + noise / 10 < gradient @ gradient < math.inf:
            return True
        if (step := state.best_of(np.outer(BFGS_LENGTHS, gradient))) is None:
            step = state.best_of(np.outer(BFGS_LENGTHS[0] * BACKTRACKING, gradient))
        if step is None or state.runaway:
            return True
        axes = state.axes
        # Each estimate inverts the axes, which would cost more than the rest of the step.
        if not 0.5 * abs(value_at_noise) <= abs(state.value) <= 2 * abs(value_at_noise):
            noise, value_at_noise = state.noise(), state.value
        new = state.derivatives(noise, cross=False)[0]
        change = gradient - new
        curving, length = float(step @ change), math.hypot(*step)
        if state.axes is axes and curving > LEAST_COSINE * length * math.hypot(*change):
            lever = step / (length * math.sqrt(curving)) - change / curving
            state.axes = axes + np.outer(lever, step @ axes)
            new = new + lever * (step @ new)
        gradient = new
    return False


def bfgs_iterations(state: OptimizerState) -> bool:
    """The BFGS steps between checks of the bounds and the noise."""
    return bfgs_steps(state, BFGS_INNER_ITERATIONS)
