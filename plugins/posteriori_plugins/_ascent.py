"""One careful climb to a mode, shared by Newton and BFGS."""

from __future__ import annotations

import math

import attrs
import numpy as np

import posteriori as po

# Past these, a climb is running off to infinity.
HUGE_VALUE, HUGE_POINT = 1e30, 1e100
FEW_AXES = 12


@attrs.define(eq=False)
class Ascent:
    """Where a climb has got to.

    Attributes
    ----------
    axes
        The rows along which differences and steps are taken, each about one sd long. Coordinates
        that are held on a bound have no row, and zero columns.
    roughness
        Rounding error that was measured, beyond what formulas predict.
    """

    target: po.Target
    point: po.Array
    value: float
    axes: po.Array
    iterations_left: int
    roughness: float = 0.0
    shrunk: float = 1.0
    room: object = np.inf

    @property
    def runaway(self) -> bool:
        return self.value > HUGE_VALUE or np.abs(self.point).max() > HUGE_POINT

    def noise(self) -> float:
        return max(self.roughness, po.rounding_noise(self.target, self.point, self.value, self.axes))

    def measure_roughness(self) -> None:
        self.roughness = po.rounding_noise(
            self.target, self.point, self.value, self.axes, measure=True
        )

    def derivatives(self, noise: float, cross: bool, precise: bool) -> tuple[po.Array, po.Array]:
        """The gradient and Hessian along the axes, which shrink first if they reach over a cliff."""
        step = po.difference_step(self.value, noise)
        for last in (False, False, False, True):
            slope, second = po.derivatives(
                self.target, self.point, self.value, self.axes, step, cross=cross, precise=precise
            )
            if np.isfinite(slope.sum() + second.sum()):
                break
            long = ~np.isfinite(slope + second.diagonal())
            if last or not long.any():
                return np.where(np.isfinite(slope), slope, 0), np.where(
                    np.isfinite(second), second, -np.eye(len(slope))
                )
            self.axes = np.where(long, 0.05, 1)[:, None] * self.axes
        return slope, second

    def best_of(self, steps: po.Array, slack: float = 0.0) -> int | None:
        """Take the best of several steps, given along the axes, unless none of them climbs."""
        moves = steps @ self.axes
        room = X.get("cap", 1) * np.abs(self.point) + self.room
        excess = np.maximum(1, (np.abs(moves) / room).max(1, keepdims=True))
        points = self.point + moves / excess
        values = self.target.log_density(points)
        best = int(values.argmax())
        if not values[best] > self.value - slack:
            return None
        self.point, self.value = points[best], float(values[best])
        self.shrunk = float(excess[best, 0])
        if self.shrunk > 1:
            self.room = self.room * X.get("grow", 1)
        return best


RETREAT = 4.0 ** -np.arange(1, 9)


def _bent_steps(slope: po.Array, information: po.Array, radii: po.Array) -> po.Array:
    """For each radius, the step of that length that climbs most on a concave quadratic."""
    shift = np.maximum((np.abs(slope) / radii[:, None] - information).max(1), 0)
    for _ in range(3):
        total = information + shift[:, None]
        squares = np.square(slope / total)
        length = squares.sum(1)
        # Newton's method on the secular equation, which it approaches from below.
        shift = np.maximum(shift + length / (squares / total).sum(1) * (length**0.5 / radii - 1), 0)
    return np.asarray(slope / (information + shift[:, None]))


X = {}


def newton_steps(state: Ascent, count: int) -> bool:
    """Trust-region Newton steps in the basis that whitens the last Hessian, many radii to a call."""
    for _ in range(min(count, state.iterations_left)):
        state.iterations_left -= 1
        noise = state.noise()
        slope, second = state.derivatives(noise, cross=True, precise=len(state.axes) <= FEW_AXES)
        signed, turn = np.linalg.eigh(-second)
        state.axes, slope = turn.T @ state.axes, slope @ turn
        size = np.abs(signed)
        information = np.maximum(size, 1e-12 * size.max() + 1e-8)
        newton = slope / information
        gain, length = float(slope @ newton) / 2, math.hypot(*newton)
        if not 0 < length < math.inf:
            return True
        if final := gain < 1e-7 + noise:
            state.best_of(newton[None], slack=4 * noise)
        else:
            radii = length * np.array([0.5, 0.15, 0.04, 0.01])
            steps = [np.outer([0.5, 1, 2, 4], newton), _bent_steps(slope, information, radii)]
            final = state.best_of(np.concatenate(steps)) is None and (
                state.best_of(_bent_steps(slope, information, radii[-1] * RETREAT)) is None
            )
        silent = (size < 1e-4) & (np.abs(slope) < 1e-9 + 1e3 * noise)
        state.axes = np.where(silent, 1, np.maximum(size, 1e-4) ** -0.5)[:, None] * state.axes
        if final or state.runaway:
            return True
    return False


def secant_steps(state: Ascent, count: int) -> bool:
    """BFGS steps. The axes are a square root of its matrix, so the step is the gradient itself."""
    noise = state.noise()
    slope = state.derivatives(noise, cross=False, precise=False)[0]
    for _ in range(min(count, state.iterations_left)):
        state.iterations_left -= 1
        if not 2e-13 + noise / 10 < slope @ slope < math.inf:
            return True
        sizes = np.array([0.1, 0.4, 1.0, 2.0, 4.0])
        if (best := state.best_of(np.outer(sizes, slope))) is None:
            sizes = 0.1 * RETREAT
            if (best := state.best_of(np.outer(sizes, slope))) is None:
                return True
        if state.runaway:
            return True
        step, axes, noise = sizes[best] / state.shrunk * slope, state.axes, state.noise()
        new = state.derivatives(noise, cross=False, precise=len(axes) <= FEW_AXES)[0]
        change = slope - new
        bend, length = float(step @ change), math.hypot(*step)
        if state.axes is axes and bend > 1e-10 * length * math.hypot(*change):
            lever = step / (length * math.sqrt(bend)) - change / bend
            state.axes = axes + np.outer(lever, step @ axes)
            new = new + lever * (step @ new)
        slope = new
    return False
