"""A MAP on a bound of the support, which free coordinates reach only at infinity."""

import itertools

import attrs
import numpy as np

from posteriori._base.types import Array
from posteriori._evaluation.monitored import precision
from posteriori._model.protocols import Target
from posteriori._numerics.curvature import Curvature, quotients
from posteriori._space.space import Space
from posteriori._space.supports import Circular, Simplex

# In a log or a logit, this far out is as near to the bound as rounding allows.
FAR = 40.0
POSITIONS = np.append(np.arange(-FAR, FAR + 1, 2), [50, 60, 80, 110, 150, 200, 300, 450, 700])
# A natural value has a limit if it moves by less than this between a free 150 and a free 300.
LIMIT_TOLERANCE = 1e-3
# Log densities this close, beyond rounding, are level.
LEVEL = 1e-11
# A share of a simplex below this is rounding.
EMPTY_SHARE = 1e-15
# Floats tell a position apart if it survives a round trip to within this.
RESOLUTION = 0.02
# Towards a pole the log density rises at no less than this rate, and keeps this share of its pace.
POLE_RATE, POLE_PACE = 1e-6, 0.8
# Steps in from a bound, in sds, from which the information there is extrapolated.
INWARD_STEPS = 1 / 8, 1 / 16, 1 / 32
# The information must exceed its error by these factors: on its diagonal, and in every direction.
DIAGONAL_MARGIN, EIGENVALUE_MARGIN = 10, 5


@attrs.frozen(eq=False)
class Slid:
    """A point after sliding, the coordinates that rest on a bound, and any that met a pole."""

    point: Array
    value: float
    held: Array
    pole: int | None = None


def _along(point: Array, axis: int, positions: Array) -> Array:
    points = np.tile(point, (len(positions), 1))
    points[:, axis] = positions
    return points


def _bounded_sides(space: Space, point: Array, axis: int) -> list[float]:
    """The directions, nearer first, in which a free coordinate leads to a finite limit."""
    with np.errstate(all="ignore"):
        rows = space.natural(_along(point, axis, np.array([-300.0, -150, 150, 300])))
        still = (np.abs(rows[[0, 3]] - rows[[1, 2]]) < LIMIT_TOLERANCE).all(1)
    sides = [side for side, bounded in zip((-1.0, 1.0), still, strict=True) if bounded]
    return sides[::-1] if point[axis] > 0 else sides


def slide_to_bounds(target: Target, point: Array, value: float, movable: Array) -> Slid:
    """Move each movable coordinate on to its bound if the density is highest there.

    Positions along its whole range are compared, so a coordinate that has overshot into the flat
    far end of its log or logit comes back.
    """
    space, held = target.space, np.zeros(len(point), dtype=bool)
    for axis in map(int, np.flatnonzero(movable & ~space.linear)):
        if not (sides := _bounded_sides(space, point, axis)):
            continue
        slack = LEVEL + 8 * precision(target) * abs(value)
        if abs(point[axis]) < FAR / 4:
            end = target.log_density(_along(point, axis, FAR * np.array(sides[:1])))[0]
            if end < value - slack:
                continue
        points = _along(point, axis, sides[0] * POSITIONS)
        values = target.log_density(points)
        beyond = sides[0] * point[axis] > POSITIONS[-1] and values[-1] > -np.inf
        if not (beyond or values.max() >= value - slack):
            continue
        rows, finite = space.natural(points), np.flatnonzero(values > -np.inf)
        level = finite[values[finite] >= values.max() - slack]
        # A share of a simplex that has none left to take changes nothing, and may as well rest.
        idle = np.abs(rows - rows[0]).max() < EMPTY_SHARE
        if level[0] == 0 and not idle and len(level) == len(finite):
            continue
        best = level[0]
        if level[-1] == finite[-1] and POSITIONS[finite[-1]] >= FAR:
            best, held[axis] = level[POSITIONS[level] >= FAR][0], True
            if _rises_for_ever(space, points[finite], values[finite], axis):
                return Slid(points[best], float(values[best]), held, axis)
        elif values[best] <= value + slack:
            continue
        point, value = points[best], float(values[best])
    return Slid(point, value, held)


def _rises_for_ever(space: Space, points: Array, values: Array, axis: int) -> bool:
    """Whether the rise keeps its pace for as long as floats tell the positions apart."""
    with np.errstate(all="ignore"):
        blur = np.abs(space.unconstrain(space.natural(points)) - points)[:, axis]
    distinct = blur < RESOLUTION
    pace = np.diff(values[distinct][-3:]) / np.abs(np.diff(points[distinct, axis][-3:]))
    return len(pace) == 2 and bool(pace[1] > POLE_RATE and pace[1] > POLE_PACE * pace[0])


def labels_on_bounds(space: Space, point: Array, held: Array) -> tuple[str, ...]:
    """The entries that rest on a bound. A circle's seam is no bound."""
    labels: list[str] = []
    for name, support in space.supports.items():
        at = space.columns[name]
        if held[at].any() and isinstance(support, Simplex):
            empty = np.flatnonzero(support.constrain(point[None, at])[0] < EMPTY_SHARE)
            labels += [f"{name}[{i}]" for i in empty]
        elif not isinstance(support, Circular):
            labels += itertools.compress(space.labels[at], held[at])
    return tuple(dict.fromkeys(labels))


@attrs.frozen(eq=False)
class _Tangent:
    """The target at `origin + u @ directions` in natural values, as a function of `u`."""

    target: Target
    origin: Array
    directions: Array

    @property
    def space(self) -> Space:
        return self.target.space

    def log_density(self, points: Array) -> Array:
        free = self.space.unconstrain(self.origin + points @ self.directions)
        found, inside = np.full(len(free), -np.inf), np.isfinite(free).all(1)
        if inside.any():
            found[inside] = self.target.log_density(free[inside])
        return found


def root_on_bounds(
    target: Target, point: Array, value: float, found: Curvature, directions: Array
) -> tuple[Array, Array]:
    """A root of the natural covariance, from the information as the bounds are neared from inside.

    `directions` are the curvature's axes in natural values. Also returns the natural entries that
    rest on a bound where the information gives no sd.
    """
    space, origin = target.space, target.space.natural(point[None])[0]
    inward = []
    for axis in map(int, np.flatnonzero(found.held)):
        points = _along(point, axis, np.sign(point[axis]) * POSITIONS[POSITIONS <= FAR][::-1])
        near = np.logical_and.accumulate(target.log_density(points) > value - 0.5).sum()
        inward.append(space.natural(points[max(near - 1, 0)][None])[0] - origin)
    tangent = _Tangent(target, origin, np.concatenate([inward, directions]))
    count, size = len(inward), len(tangent.directions)
    estimates = []
    for step in INWARD_STEPS:
        centre = np.where(np.arange(size) < count, step, 0.0)
        at_centre = float(tangent.log_density(centre[None])[0])
        inside = step * np.array([0.4, -0.4])
        seconds = quotients(tangent, centre, at_centre, np.eye(size), inside)[1]
        estimates.append(-seconds.mean(0))
    coarse, middle, fine = estimates
    information = (coarse - 6 * middle + 8 * fine) / 3
    error = np.abs(information - 2 * fine + middle) + 1e5 * found.noise
    kept = information.diagonal() > DIAGONAL_MARGIN * error.diagonal()
    kept[count:] = True
    block = information[np.ix_(kept, kept)]
    if not (kept[:count].any() and _clearly_positive(block, error[np.ix_(kept, kept)])):
        kept[:count], block = False, np.eye(size - count)
    root = np.linalg.solve(np.linalg.cholesky(block), tangent.directions[kept]).T
    unknown = (np.array(inward)[~kept[:count]] != 0).any(0)
    return root, unknown & (np.abs(root).max(1, initial=0) < 1e-12)


def _clearly_positive(matrix: Array, error: Array) -> bool:
    if not np.isfinite(matrix + error).all():
        return False
    sds = np.abs(matrix.diagonal()) ** -0.5
    scale = np.outer(sds, sds)
    return bool(np.linalg.eigvalsh(matrix * scale)[0] > EIGENVALUE_MARGIN * (error * scale).max())
