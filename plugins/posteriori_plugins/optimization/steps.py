"""The steps of one careful climb to a mode, shared by Newton and BFGS."""

import math

import attrs
import numpy as np

import posteriori as po

# Past these, a climb is running off to infinity.
HUGE_VALUE, HUGE_POINT = 1e30, 1e100
# Up to this many axes, a call costs more than its points, so stencils may be generous.
FEW_AXES = 12
# A second derivative this large, along axes of about one sd, shows that they are far too long.
EXPLOSIVE = 1e12
NEWTON_LENGTHS = np.array([0.5, 1.0, 2.0, 4.0])
TRUST_RADII = np.array([0.5, 0.15, 0.04, 0.01])
SECANT_LENGTHS = np.array([0.1, 0.4, 1.0, 2.0, 4.0])
RETREAT = 4.0 ** -np.arange(1, 9)


@attrs.define(eq=False)
class OptimizerState:
    """Where a climb has got to.

    Attributes
    ----------
    axes
        The rows along which differences and steps are taken, each about one sd long. Coordinates
        that are held on a bound have no row, and zero columns.
    roughness
        Rounding error that was measured, beyond what formulas predict.
    max_relative_step, room
        No step moves a coordinate by more than `max_relative_step` times its size, plus its `room`. The
        longest steps that climb tend to land on a plateau where part of the model has died out.
    """

    target: po.Target
    point: po.Array
    value: float
    axes: po.Array
    iterations_left: int
    roughness: float = 0.0
    max_relative_step: float = 1.0
    room: po.Array | float = math.inf
    legs: int = 0

    @property
    def runaway(self) -> bool:
        if self.value > HUGE_VALUE or np.abs(self.point).max() < math.log(HUGE_POINT):
            return self.value > HUGE_VALUE
        return bool(np.abs(self.target.space.natural(self.point[None])).max() > HUGE_POINT)

    @property
    def held(self) -> po.Array:
        return np.asarray(~self.axes.any(0))

    def noise(self, measure: bool = False) -> float:
        found = po.rounding_noise(self.target, self.point, self.value, self.axes, measure=measure)
        self.roughness = found if measure else self.roughness
        return max(self.roughness, found)

    def derivatives(self, noise: float, cross: bool) -> tuple[po.Array, po.Array]:
        """The gradient and Hessian along the axes, which shrink if they reach over a cliff."""
        step, few = po.difference_step(self.value, noise), len(self.axes) <= FEW_AXES
        for last in (False, False, False, True):
            slope, second = po.derivatives(
                self.target, self.point, self.value, self.axes, step, cross=cross, precise=few
            )
            if np.abs(second).max() < EXPLOSIVE and math.isfinite(slope.sum()):
                return slope, second
            long = ~((np.abs(second.diagonal()) < EXPLOSIVE) & np.isfinite(slope))
            if last or not long.any():
                break
            self.axes = np.where(long, 0.05, 1)[:, None] * self.axes
        usable = np.abs(second) < HUGE_POINT
        return np.where(np.isfinite(slope), slope, 0), np.where(usable, second, -np.eye(len(slope)))

    def best_of(self, steps: po.Array, slack: float = 0.0) -> po.Array | None:
        """Take the best of several steps along the axes, unless it falls by more than `slack`."""
        moves = steps @ self.axes
        excess = (np.abs(moves) / (self.max_relative_step * np.abs(self.point) + self.room)).max(1)
        cut = np.maximum(excess, 1)[:, None]
        points = self.point + moves / cut
        values = self.target.log_density(points)
        best = int(values.argmax())
        if not values[best] > self.value - slack:
            return None
        self.point, self.value = points[best], float(values[best])
        if excess[best] > 1:
            self.room = 4 * self.room
        return np.asarray(steps[best] / cut[best])


def _trusted_steps(slope: po.Array, information: po.Array, radii: po.Array) -> po.Array:
    """For each radius, the step of that length that climbs most on a concave quadratic."""
    shift = np.maximum((np.abs(slope) / radii[:, None] - information).max(1), 0)
    for _ in range(2):
        total = information + shift[:, None]
        squares = np.square(slope / total)
        length = squares.sum(1)
        # Newton's method on the secular equation, which it approaches from below.
        shift = np.maximum(shift + length / (squares / total).sum(1) * (length**0.5 / radii - 1), 0)
    return np.asarray(slope / (information + shift[:, None]))


def newton_steps(state: OptimizerState, count: int) -> bool:
    """Trust-region Newton steps in the basis that whitens the last Hessian, many radii to a call.

    Says whether there is nothing more to gain.
    """
    for _ in range(min(count, state.iterations_left)):
        state.iterations_left -= 1
        noise = state.noise()
        slope, second = state.derivatives(noise, cross=True)
        signed, turn = np.linalg.eigh(-second)
        state.axes, slope, size = turn.T @ state.axes, slope @ turn, np.abs(signed)
        information = np.maximum(size, 1e-12 * size.max() + 1e-8)
        newton = slope / information
        gain, length = float(slope @ newton) / 2, math.hypot(*newton)
        if not 0 < length < math.inf:
            final = True
        elif final := gain < 1e-7 + noise:
            state.best_of(newton[None], slack=4 * noise)
        else:
            radii = length * TRUST_RADII
            steps = [np.outer(NEWTON_LENGTHS, newton), _trusted_steps(slope, information, radii)]
            final = state.best_of(np.concatenate(steps)) is None and (
                state.best_of(_trusted_steps(slope, information, radii[-1] * RETREAT)) is None
            )
        # An axis with neither slope nor curvature would otherwise grow for ever.
        silent = (size < 1e-4) & (np.abs(slope) < 1e-9 + 1e3 * noise)
        state.axes = np.where(silent, 1, np.maximum(size, 1e-4) ** -0.5)[:, None] * state.axes
        if final or state.runaway:
            return True
    return False


def secant_steps(state: OptimizerState, count: int) -> bool:
    """BFGS steps. The axes are a square root of its matrix, so the step is the gradient itself.

    Says whether there is nothing more to gain.
    """
    noise, height = state.noise(), state.value
    slope = state.derivatives(noise, cross=False)[0]
    for taken in range(min(2 * count, state.iterations_left)):
        # This near the end, a few more steps cost less than whatever would follow them.
        if taken >= count and slope @ slope > 1e-6:
            break
        state.iterations_left -= 1
        if not 1e-11 + noise / 10 < slope @ slope < math.inf:
            return True
        if (step := state.best_of(np.outer(SECANT_LENGTHS, slope))) is None:
            step = state.best_of(np.outer(SECANT_LENGTHS[0] * RETREAT, slope))
        if step is None or state.runaway:
            return True
        axes = state.axes
        # Each estimate inverts the axes, which would cost more than the rest of the step.
        if not 0.5 * abs(height) <= abs(state.value) <= 2 * abs(height):
            noise, height = state.noise(), state.value
        new = state.derivatives(noise, cross=False)[0]
        change = slope - new
        bend, length = float(step @ change), math.hypot(*step)
        if state.axes is axes and bend > 1e-10 * length * math.hypot(*change):
            lever = step / (length * math.sqrt(bend)) - change / bend
            state.axes = axes + np.outer(lever, step @ axes)
            new = new + lever * (step @ new)
        slope = new
    return False


def secant_leg(state: OptimizerState) -> bool:
    return secant_steps(state, 25)
