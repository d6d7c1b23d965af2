"""Checking a user's gradient and Hessian against differences, once for each target."""

import itertools
import math
from collections.abc import Iterator

import attrs
import numpy as np

from posteriori._base.errors import DOMAIN_ERRORS, TargetError
from posteriori._base.types import Array
from posteriori._evaluation.monitored import DOUBLE, MonitoredTarget
from posteriori._evaluation.views import TargetView
from posteriori._model.derivatives import FreeDerivative
from posteriori._numerics.curvature import difference_step, find_axes, quotients, rounding_noise
from posteriori._space.space import Space

# Points that are tried, those of every size if none of them has density, and those checked.
TRIED, SCATTERED, CHECKED = 12, 512, 2
# A point is of no use if its log density is lower than the best by this many times the best's size.
ABSURD = 1e3
# The relative disagreement that is allowed, beyond the differences' own error. A small entry is
# judged against this share of the largest.
DOUBLE_TOLERANCE, SINGLE_TOLERANCE, SMALL_ENTRY = 1e-4, 1e-2, 0.01
MOST_NAMED = 5
# Past this many coordinates a check of each would be quadratic in cost, so runs of them move
# together: so many even runs, which are cut again at as many of the parameters' boundaries.
MOST_CHECKED_APART, RUNS = 64, 16


def check_derivatives(target: MonitoredTarget) -> None:
    """Raise TargetError if the user's derivatives disagree with differences.

    It has its own generator and its own counter, so that a target's first run, which is checked,
    gives the same bits and counts as its second.
    """
    model = target.model
    given = (model.gradient, model.hessian) if model else ()
    if not (unchecked := [d for d in given if isinstance(d, FreeDerivative) and not d.checked]):
        return
    apart = MonitoredTarget(target.target, 2**62, target.dispatcher.apart())
    apart.passes_over_errors = True
    with np.errstate(all="ignore"):
        probes = list(_probes(apart))
        for derivative in unchecked if probes else ():
            try:
                _check(derivative, apart, probes)
            except TargetError:
                if not (model and model.automatic_gradient):
                    raise
                for holder in (model, target):
                    holder.gradient = holder.joint = holder.value_and_gradient = None
            derivative.checked = True


@attrs.frozen(eq=False)
class _Probe:
    """A point with density, and the scales on which to take differences there."""

    point: Array
    value: float
    axes: Array
    noise: float


def _probes(target: MonitoredTarget) -> Iterator[_Probe]:
    """Unremarkable points: at a mode or at round numbers, many a wrong formula is right."""
    rng, dim = np.random.default_rng(0), target.space.dim
    if target.start is not None:
        spread = np.geomspace(1, 1e-6, TRIED)[:, None] * np.maximum(np.abs(target.start) / 10, 0.1)
        points = target.start + spread * rng.standard_normal((TRIED, dim))
    else:
        points = 0.7 * rng.standard_normal((TRIED, dim))
        if target.from_unit_cube:
            points[::2] = target.from_unit_cube(rng.uniform(0.2, 0.8, (TRIED // 2, dim)))
    values = target.log_density(points)
    if values.max() == -np.inf:
        sizes = 10 ** rng.uniform(-2, 3, (SCATTERED, 1)) * rng.choice(
            [-1, 1, 1, 1], (SCATTERED, dim)
        )
        points = np.where(target.space.linear, sizes, 3 * rng.standard_normal((SCATTERED, dim)))
        values = target.log_density(points := points * rng.uniform(0.3, 1, (SCATTERED, dim)))
    # The widest spreads round a start come first, if they are not absurdly worse.
    fair = values > max(values.max() - ABSURD * (1 + abs(values.max())), -np.inf)
    order = np.flatnonzero(fair) if target.start is not None else np.argsort(-values)[: fair.sum()]
    for at in order[:CHECKED]:
        point, value = points[at], float(values[at])
        axes = _axes(target, point, value, rng)
        yield _Probe(point, value, axes, rounding_noise(target, point, value, axes, measure=True))


def _runs(space: Space) -> list[range]:
    """The coordinates that each axis moves."""
    if space.dim <= MOST_CHECKED_APART:
        return [range(at, at + 1) for at in range(space.dim)]
    boundaries = [columns.start for columns in space.columns.values()]
    even = [space.dim * run // RUNS for run in range(RUNS + 1)]
    cuts = sorted({*even, *boundaries[:: math.ceil(len(boundaries) / RUNS)]})
    return [range(*ends) for ends in itertools.pairwise(cuts)]


class _Along(TargetView):
    """A target on the plane through a point that some directions span."""

    def __init__(self, target: MonitoredTarget, point: Array, directions: Array) -> None:
        super().__init__(target)
        self._point, self._directions = point, directions

    def log_density(self, points: Array) -> Array:
        return self.target.log_density(self._point + points @ self._directions)


def _axes(target: MonitoredTarget, point: Array, value: float, rng: np.random.Generator) -> Array:
    """One row for each run, about one sd long. Its weights are random, so that no errors cancel."""
    if len(runs := _runs(target.space)) == len(point):
        return find_axes(target, point, value)
    directions = np.zeros((len(runs), len(point)))
    for direction, run in zip(directions, runs, strict=True):
        direction[run] = rng.uniform(0.5, 1, len(run)) * rng.choice([-1, 1], len(run))
    return find_axes(_Along(target, point, directions), np.zeros(len(runs)), value) @ directions


def _label(space: Space, run: range) -> str:
    return " to ".join(dict.fromkeys([space.labels[run[0]], space.labels[run[-1]]]))


def _slopes(
    target: MonitoredTarget, probe: _Probe, point: Array, step: float
) -> tuple[Array, Array]:
    """The gradient along the axes by differences, and a generous bound on its error."""
    value = probe.value if point is probe.point else float(target.log_density(point[None])[0])
    steps = step * np.array([1, 0.5])
    (coarse, fine), second = quotients(target, point, value, probe.axes, steps, cross=False)
    # Both are NaN beside a support boundary, and differ at a kink.
    wide, narrow = second.diagonal(axis1=1, axis2=2)
    error = 4 * (np.abs(fine - coarse) + step * np.abs(wide - narrow)) + 30 * probe.noise / step
    return (4 * fine - coarse) / 3, error


def _compare_gradient(
    derivative: FreeDerivative, target: MonitoredTarget, probe: _Probe, shrink: float
) -> tuple[Array, Array, Array]:
    step = shrink * difference_step(probe.value, probe.noise)
    # Neither one row nor one for each entry, so that a missing or swapped batch axis shows.
    count = 1
    if derivative.kernel.vectorized:
        count = 4 if target.space.layout.size == 3 else 3
    given = derivative(np.tile(probe.point, (count, 1)))[0]
    return probe.axes @ given, *_slopes(target, probe, probe.point, step)


def _compare_hessian(
    derivative: FreeDerivative, target: MonitoredTarget, probe: _Probe, shrink: float
) -> tuple[Array, Array, Array]:
    """The Hessian times one oblique direction, which has a row for each axis."""
    dim, step = len(probe.axes), shrink * difference_step(probe.value, probe.noise, 1 / 6)
    line = np.random.default_rng(0).uniform(0.5, 1, dim) @ probe.axes / np.sqrt(dim)
    (far, near), errors = np.zeros((2, dim)), np.zeros(dim)
    for total, shift in ((far, step), (far, -step), (near, step / 2), (near, -step / 2)):
        slope, error = _slopes(target, probe, probe.point + shift * line, step / 4)
        total += slope / (2 * shift)
        errors += np.where(np.isfinite(error), 100 * probe.noise / step**2, np.nan)
    given = probe.axes @ derivative(probe.point[None])[0] @ line
    return given, (4 * near - far) / 3, errors + 4 * np.abs(near - far)


def _check(derivative: FreeDerivative, target: MonitoredTarget, probes: list[_Probe]) -> None:
    space, kernel, undefined = target.space, derivative.kernel, []
    tolerance = DOUBLE_TOLERANCE if target.precision == DOUBLE else SINGLE_TOLERANCE
    compare = _compare_gradient if kernel.order == 1 else _compare_hessian
    for probe in probes:
        given, measured, error = compare(derivative, target, probe, 1)
        undefined.append(np.isnan(given).any())
        sizes = np.abs(measured) + SMALL_ENTRY * np.nanmax(np.abs(measured), initial=1)
        allowed = error + tolerance * sizes
        if (np.abs(given - measured) > allowed).any():
            # The differences are to blame if they do not hold at a smaller step.
            allowed += 4 * np.abs(compare(derivative, target, probe, 0.3)[1] - measured)
        if (excess := np.nan_to_num(np.abs(given - measured) / allowed)).max() > 1:
            runs, worst = _runs(space), np.argsort(-excess)[:MOST_NAMED]
            wrong = [_label(space, runs[i]) for i in worst if excess[i] > 1]
            at = excess.argmax()
            scale = np.abs(probe.axes[at]).max() if kernel.order == 1 else 1
            raise TargetError(
                f"The {kernel.role} disagrees with differences of the {target.model.kernel.role} "  # type: ignore[union-attr]
                f"in {', '.join(dict.fromkeys(wrong))}, at {space.describe(probe.point)}: it "
                f"implies {given[at] / scale:.6g} where they give {measured[at] / scale:.6g}. "
                f"It must be the {kernel.role} of that function alone, by the natural values, "
                "in their declared order."
            )
    if all(undefined):
        row, cause = space.natural(probes[0].point[None]), None
        try:
            kernel.raw(row)
        except DOMAIN_ERRORS as error:
            cause = error
        raise TargetError(
            f"The {kernel.role} {f'raised {cause!r}' if cause else 'is not finite'} at "
            f"{kernel.where(row[0])}, where the density is positive."
        ) from cause
