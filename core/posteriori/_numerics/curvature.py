"""Derivatives that find their own scale, and the curvature of a target at a point.

Everything here is measured along *axes*: the rows of a `(k, dim)` matrix, each about one sd long.
"""

import functools
import math
from typing import ClassVar

import attrs
import numpy as np

from posteriori._base.errors import BudgetExhausted
from posteriori._base.types import Array
from posteriori._evaluation.monitored import DOUBLE, precision
from posteriori._evaluation.views import remaining
from posteriori._model.limits import refuse_if_too_wide
from posteriori._model.protocols import Target
from posteriori._numerics.differences import differences

# The relative accuracy that is sought in a Hessian, and the one that will do.
ACCURACY, ENOUGH_ACCURACY = 1e-4, 1e-3
# A change in log density matters if it is this share of the value, and this many times the noise.
RELATIVE_CHANGE, NOISE_MARGIN = 1e-6, 1e4
# Noise is what a quartic leaves of so many values. Their spacing widens until most of them differ.
NOISE_POINTS, NOISE_SPACINGS = 12, (1, 30, 1000)
# The search for a scale: its rounds, the most that one multiplies a step by, and the log of the
# factor by which a second difference may miss its goal.
SCALE_ROUNDS, MOST_RESCALING, SCALE_TOLERANCE = 16, 1e3, 2.5
EXTRAPOLATION_ROUNDS, WHITENING_ROUNDS, CHECKED_LINES = 5, 4, 6
# An eigenvalue has a sign if its relative error is below the first, and a size if below the second.
SIGN_ERROR, SIZE_ERROR = 0.25, 0.05
# Whitening again helps only where it changes the log of an axis's length by more than this.
WORTHWHILE_RESCALING = 0.7
# The curvature must hold, to a factor of two, over this many Newton steps, within these sds.
STEADY_STEPS, STEADY_REACH = 30, (1e-5, 0.1)


@attrs.frozen(eq=False)
class Curvature:
    """The log density near a point, along the principal axes of its Hessian.

    Attributes
    ----------
    axes
        One to a row. Each is one sd long wherever its curvature could be measured.
    slope
        The first derivative along each axis.
    information
        Minus the second derivative along each axis: 1, -1, or 0 where none could be measured.
    regular
        For each axis, whether the density falls as the quadratic says, well past the distance
        to that quadratic's own maximum. It fails on ridges, plateaus, kinks and boundaries.
    noise
        The rounding error of the log density here.
    """

    # Up to this many axes a call costs more than its points, so stencils may be generous.
    FEW_AXES: ClassVar[int] = 12

    axes: Array
    slope: Array
    information: Array
    regular: Array
    noise: float

    @property
    def root(self) -> Array:
        """The inverse of the observed information is `root @ root.T`, if every axis is regular."""
        return self.axes.T

    @property
    def held(self) -> Array:
        """Which coordinates no axis moves, as when they rest on a bound."""
        return np.asarray(~self.axes.any(0))

    @property
    def gain(self) -> float:
        """The rise that a Newton step along the axes of positive information promises."""
        return float(np.square(self.slope[self.information > 0]).sum() / 2)


def rises(target: Target, point: Array, value: float, offsets: Array) -> Array:
    """The change in log density at offsets `(..., dim)`."""
    found = target.log_density(point + offsets.reshape(-1, len(point)))
    return np.asarray(found.reshape(offsets.shape[:-1]) - value)


def _unit(value: float, noise: float) -> float:
    """A change in log density that matters, and stands well clear of rounding."""
    return max(1.0, RELATIVE_CHANGE * abs(value), NOISE_MARGIN * noise)


def difference_step(value: float, noise: float, power: float = 1 / 4) -> float:
    """The step, in sds, that balances rounding against a formula's own error."""
    unit = _unit(value, noise)
    return float(math.sqrt(unit) * (noise / unit) ** power)


def rounding_noise(
    target: Target, point: Array, value: float, axes: Array, *, measure: bool = False
) -> float:
    """The error of the log density near a point, from the rounding of its value and its argument.

    With `measure`, twelve evaluations also find noise that no formula knows of, such as
    cancellation or an ODE solver's (More and Wild 2011, SIAM J. Sci. Comput. 33(3), 1292-1314).
    """
    rounding, moved = precision(target), axes.any(0)
    noise = rounding * max(1.0, abs(value))
    try:
        steepness = np.abs(np.linalg.inv(axes[:, moved])).max(1)
    except np.linalg.LinAlgError:
        steepness = 1 / np.abs(axes[:, moved]).max(0)
    noise += DOUBLE * float(np.abs(point[moved]) @ steepness)
    if measure:
        direction = np.cos(np.arange(len(axes))) @ axes / math.sqrt(len(axes))
        spots, rough = _roughness_filter()
        offsets = 0.1 * difference_step(value, noise) * spots[:, None] * direction
        # Values that repeat were rounded more coarsely than these steps can show.
        for stretch in NOISE_SPACINGS:
            rise = rises(target, point, value, stretch * offsets)
            if len(np.unique(rise)) > NOISE_POINTS // 2:
                break
        noise = max(noise, precision(target) * abs(value))
        if np.isfinite(rise).all():
            noise = max(noise, float(np.abs(rough @ rise).max()))
    return noise


@functools.cache
def _roughness_filter() -> tuple[Array, Array]:
    """Uneven spots on one side of a point, and the matrix that removes a quartic from values."""
    index = np.arange(NOISE_POINTS)
    spots = index + 1 + 0.4 * np.cos(index**2)
    smooth = np.linalg.qr(np.vander(spots - NOISE_POINTS / 2, 5))[0]
    return spots, np.eye(NOISE_POINTS) - smooth @ smooth.T


def find_axes(target: Target, point: Array, value: float) -> Array:
    """A diagonal matrix of each free coordinate's own scale at a point: about one conditional sd.

    It searches for the step whose second difference is 1, or up to `1e-6 |value|` on a steep slope,
    and stops short of a support boundary.
    """
    refuse_if_too_wide(len(point), "Measuring curvature")
    dim, noise = len(point), precision(target) * abs(value)
    least, most = _unit(0, noise), _unit(value, noise)
    steps = np.where(point == 0, 1.0, np.maximum(0.1 * np.abs(point), 1e-3))
    best, miss = steps.copy(), np.full(dim, np.inf)
    short, long = np.zeros(dim), np.full(dim, np.inf)
    todo = np.arange(dim)
    for _ in range(SCALE_ROUNDS):
        step, offsets = steps[todo], np.zeros((len(todo), dim))
        offsets[np.arange(len(todo)), todo] = step
        up, down = rises(target, point, value, np.stack([offsets, -offsets]))
        with np.errstate(all="ignore"):
            goal = np.clip(1e-3 * np.abs(up - down), least, most)
            size = np.maximum(np.abs(up + down) / goal, 1e-4 * np.abs(up - down) / most)
            off = np.abs(np.log(size))
            short[todo] = np.where(size < 1, step, short[todo])
            long[todo] = np.where(size < 1, long[todo], step)
            factor = np.nan_to_num(size, nan=np.inf) ** -0.5
            guess = step * np.clip(factor, 1 / MOST_RESCALING, MOST_RESCALING)
            bracketed = (guess > 1.5 * short[todo]) & (guess < long[todo] / 1.5)
            middle = np.sqrt(short[todo] * long[todo])
        better, close = off < miss[todo], off < SCALE_TOLERANCE
        scale = step / np.sqrt(goal * np.where(close, size, 1))
        best[todo[better]], miss[todo[better]] = scale[better], off[better]
        steps[todo] = np.where(bracketed | ~np.isfinite(middle) | (middle == 0), guess, middle)
        todo = todo[~close & (long[todo] > 3 * short[todo])]
        if not len(todo):
            break
    return np.diag(best)


def derivatives(
    target: Target,
    point: Array,
    value: float,
    axes: Array,
    step: float,
    *,
    cross: bool = True,
    precise: bool = True,
) -> tuple[Array, Array]:
    """The gradient `(k,)` and Hessian `(k, k)` along axes, in one call.

    Exact derivatives are used where the target has them. Entries that met zero density are NaN.

    Parameters
    ----------
    step
        In units of the axes; see `difference_step`.
    cross
        Without it, the Hessian has only what comes free with the gradient, and is 0 elsewhere.
    precise
        A fourth-order gradient and a second-order Hessian, for twice the evaluations.
    """
    gradient, hessian = getattr(target, "gradient", None), getattr(target, "hessian", None)
    if gradient and cross and not hessian:
        shifts = step * axes
        slopes = gradient(point + np.concatenate([0 * shifts[:1], shifts, -shifts])) @ axes.T
        second = (slopes[1 : len(axes) + 1] - slopes[len(axes) + 1 :]) / (2 * step)
        return slopes[0], (second + second.T) / 2
    if gradient:
        slope, second = axes @ gradient(point[None])[0], np.zeros((len(axes), len(axes)))
    else:
        multiples = np.array([1.0, -2.0] if precise else [1.0]) * step
        slopes, seconds = quotients(target, point, value, axes, multiples, cross and not hessian)
        slope, second = slopes[0], seconds[0]
        if precise:
            finer = (4 * slope - slopes[1]) / 3
            slope, second = np.where(np.isnan(finer), slope, finer), (2 * second + seconds[1]) / 3
            np.fill_diagonal(second, (4 * seconds[0].diagonal() - seconds[1].diagonal()) / 3)
    if hessian and cross:
        second = axes @ hessian(point[None])[0] @ axes.T
    return slope, second


def quotients(
    target: Target, point: Array, value: float, axes: Array, steps: Array, cross: bool = True
) -> tuple[Array, Array]:
    """Difference quotients for each of several signed steps."""
    n, k, sizes = len(steps), len(axes), steps[:, None, None]
    needed = n * (k * (k + 3) // 2 if cross else 2 * k)
    if needed > remaining(target):
        raise BudgetExhausted(
            f"Differences in {k:,} dimensions need {needed:,} more evaluations, which "
            "max_evaluations does not leave. Raise it"
            + ("." if getattr(target, "gradient", None) else ", or give a gradient.")
        )
    slopes, seconds = differences(
        target, np.tile(point, (n, 1)), np.full(n, value), sizes * axes, cross=cross
    )
    return slopes / sizes[:, 0], seconds / sizes**2


def _central(
    target: Target, point: Array, value: float, axes: Array, steps: Array, noise: float
) -> tuple[Array, Array]:
    """For each step, a second-order gradient stacked on the Hessian; and the rounding."""
    if getattr(target, "gradient", None):
        found = [np.vstack(derivatives(target, point, value, axes, step)) for step in steps]
        return np.stack(found), noise / steps
    slopes, seconds = quotients(target, point, value, axes, np.concatenate([steps, -steps]))
    n = len(steps)
    stacked = np.concatenate([slopes[:n, None], (seconds[:n] + seconds[n:]) / 2], axis=1)
    return stacked, 4 * noise / steps**2


def _extrapolated(
    target: Target, point: Array, value: float, axes: Array, noise: float
) -> tuple[Array, Array, Array]:
    """Halve the step until two estimates agree, or double it while rounding is what parts them."""
    steps = difference_step(value, noise, 1 / 6) * np.array([1, 0.5])
    table, rounding = _central(target, point, value, axes, steps, noise)
    least = np.inf
    for _ in range(EXTRAPOLATION_ROUNDS):
        with np.errstate(invalid="ignore"):
            refined = (4 * table[1:] - table[:-1]) / 3
            gaps = np.abs(table[1:] - table[:-1])[:, 1:]
            gaps[1:] = np.fmin(gaps[1:], np.abs(refined[1:] - refined[:-1])[:, 1:] / 4)
        worst = np.nan_to_num(gaps.max((1, 2)), nan=np.inf) + rounding[1:]
        at = len(worst) - 1 - int(worst[::-1].argmin())
        floor = rounding[at + 1]
        size = max(1.0, float(np.abs(np.nan_to_num(refined[at, 1:])).max()))
        if worst[at] < ACCURACY * size or least / 2 <= worst[at] < np.inf:
            break
        least = worst[at]
        larger = at == 0 and worst[0] < 3 * rounding[1]
        more = steps[0] * np.array([4, 2]) if larger else steps[-1] / np.array([2, 4])
        new = (more, *_central(target, point, value, axes, more, noise))
        steps, table, rounding = (
            np.concatenate([added, old] if larger else [old, added])
            for added, old in zip(new, (steps, table, rounding), strict=True)
        )
    # Rounding hurts a first difference far less, so the gradient can take the finest step.
    finest = refined[-1, 0]
    clearer = np.abs(finest - refined[at, 0]) > 8 * noise / steps[-1]
    return np.where(clearer, finest, refined[at, 0]), refined[at, 1:], gaps[at] + floor


def _checked_cheaply(
    target: Target, point: Array, value: float, axes: Array, noise: float
) -> tuple[Array, Array, Array]:
    """One first-order stencil, whose error is judged along a few oblique lines."""
    step, k = 4 * difference_step(value, noise, 1 / 3), len(axes)
    slope, second = derivatives(target, point, value, axes, step, precise=False)
    lines = np.cos(np.outer(np.arange(1, CHECKED_LINES + 1), np.arange(1, k + 1) ** 2))
    lines *= math.sqrt(2 / k)
    offsets = 8 * step * lines @ axes
    measured = rises(target, point, value, np.stack([offsets, -offsets])).sum(0) / (8 * step) ** 2
    with np.errstate(invalid="ignore"):
        error = np.abs(measured - ((lines @ second) * lines).sum(1)).max()
    return slope, second, np.eye(k) * (error + noise / step**2)


def _measured(
    target: Target, point: Array, value: float, axes: Array, noise: float
) -> tuple[Array, Array, Array]:
    """The gradient, the Hessian and the error of its entries, at the step that serves best."""
    if hessian := getattr(target, "hessian", None):
        step, exact = difference_step(value, noise), hessian(point[None])[0]
        slope = derivatives(target, point, value, axes, step, cross=False)[0]
        rounding = 8 * precision(target) * np.abs(axes) @ np.abs(exact) @ np.abs(axes.T)
        return slope, axes @ exact @ axes.T, rounding
    if len(axes) > Curvature.FEW_AXES:
        found = _checked_cheaply(target, point, value, axes, noise)
        if found[2].max() < ENOUGH_ACCURACY:
            return found
    return _extrapolated(target, point, value, axes, noise)


@np.errstate(all="ignore")
def curvature(
    target: Target, point: Array, value: float | None = None, axes: Array | None = None
) -> Curvature:
    """Measure the observed information at a free point, as a rule a mode.

    Differences are taken in the basis that whitens the last estimate, with steps that shrink until
    two agree, and are then extrapolated. Exact derivatives are used where the target has them.

    Parameters
    ----------
    value
        The log density at the point, if known.
    axes
        A guess at the result's, which saves evaluations. With fewer rows than coordinates, those
        whose columns are zero are held fixed.
    """
    point = np.asarray(point, dtype=float)
    value = float(target.log_density(point[None])[0]) if value is None else value
    axes = find_axes(target, point, value) if axes is None else axes
    if not len(axes):
        nothing = np.empty(0)
        return Curvature(axes, nothing, nothing, nothing > 0, precision(target) * (1 + abs(value)))
    noise = rounding_noise(target, point, value, axes, measure=True)
    for rounds_left in reversed(range(WHITENING_ROUNDS)):
        slope, second, error = _measured(target, point, value, axes, noise)
        broken = ~(np.abs(second) + error < 1e100)
        if cut_off := broken.any():
            blocked = np.where(broken.diagonal().any(), broken.diagonal(), broken.any(0))
            crossed = blocked | blocked[:, None] | broken
            second, error = np.where(crossed, 0.0, second), np.where(crossed, 0.0, error)
        information, rotation = np.linalg.eigh(-second)
        size = np.abs(information)
        error = np.sqrt(((np.square(error) @ np.square(rotation)) * np.square(rotation)).sum(0))
        error += 8 * DOUBLE * size.max()
        known = error < SIGN_ERROR * size
        scale = np.where(known, size, 1.0) ** -0.5
        settled = (error < ENOUGH_ACCURACY * size) | (np.abs(np.log(scale)) < WORTHWHILE_RESCALING)
        done = (known & settled).all() or cut_off or not rounds_left
        if done:
            slope = scale * (np.nan_to_num(slope) @ rotation)
        else:
            scale = np.where(known, scale, np.clip(error, 1e-6, 1e6) ** -0.5)
        axes = scale[:, None] * (rotation.T @ axes)
        if done:
            break
        noise = max(noise, rounding_noise(target, point, value, axes))
    signs = np.where(known, np.sign(information), 0)
    found = Curvature(axes, slope, signs, error < SIZE_ERROR * size, noise)
    return attrs.evolve(found, regular=found.regular & _is_steady(target, point, value, found))


def _is_steady(target: Target, point: Array, value: float, found: Curvature) -> Array:
    """As in Kantorovich's theorem, a small gradient shows a mode only if the curvature holds."""
    least, most = STEADY_REACH
    reach = max(least, min(most, STEADY_STEPS * math.sqrt(found.gain)), 5 * math.sqrt(found.noise))
    offsets = reach * np.stack([found.axes, -found.axes])
    fall = -rises(target, point, value, offsets).sum(0) / reach**2
    return np.asarray((fall > 0.5) & (fall < 2) & (found.information > 0))
