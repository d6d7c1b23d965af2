"""The state of many Newton climbs, and the modes that they end at."""

import math

import attrs
import numpy as np

import posteriori as po

# No proper density that floats can hold is wider than this.
ENDLESS_WIDTH = 1e40
# A climb is in a funnel's neck once Laplace's mass is this far below the best it saw, as a log.
NECK_DEPTH = 2.5
# It goes on until it has lost so much and its width has shrunk by this factor, which shows the
# neck's shape, or until it has lost the last of these.
DEEP_LOSS, DEEP_SHRINKAGE, TOTAL_LOSS = 10.0, 1e-3, 50.0
# At a kink the measured width collapses too, but the log density does not rise by this much.
NECK_RISE = 2.0
# The thinnest direction of a normal, beside its widest, that floats can invert.
THINNEST = 1e-13
# Two ends are one mode within these distances, in radii of their typical sets. Rough ones need the
# first by one's measure and the second by the other's, and the places in one neck vary widely.
SAME_SMOOTH, SAME_ROUGH, SAME_NECK = 0.1, (1.5, 6.0), 10.0


def is_endless(axes: po.Array) -> po.Array:
    """Whether axes have grown past what any proper density would give."""
    return np.asarray(np.abs(axes).max((-2, -1)) > ENDLESS_WIDTH)


@attrs.define
class Climbers:
    """The climbs that are still going, one to a row.

    Parameters
    ----------
    starts
        Which start each came from.
    failures
        How many steps in a row have gained too little.
    best_mass, best_values, best_points, best_axes
        Where each has seen the most mass. In a funnel the density rises on into a neck without any.
    """

    starts: po.Array
    points: po.Array
    values: po.Array
    axes: po.Array
    failures: po.Array
    best_mass: po.Array
    best_values: po.Array
    best_points: po.Array
    best_axes: po.Array

    @classmethod
    def at(cls, points: po.Array, values: po.Array, axes: po.Array) -> Climbers:
        n = len(points)
        now = np.arange(n), points, values, axes, np.zeros(n)
        return cls(*map(np.array, (*now, np.full(n, -np.inf), values, points, axes)))

    def keep(self, rows: po.Array) -> Climbers:
        return Climbers(*(field[rows] for field in attrs.astuple(self, recurse=False)))

    def note_mass(self, measured: po.Array) -> po.Array:
        """Record Laplace's mass where it was measured. Returns how far each is below its best."""
        mass = self.values + np.linalg.slogdet(self.axes)[1]
        better = measured & (mass > self.best_mass)
        self.best_mass[better], self.best_values[better] = mass[better], self.values[better]
        self.best_points[better], self.best_axes[better] = self.points[better], self.axes[better]
        return np.asarray(self.best_mass - mass)

    def far_down_a_neck(self, lost_mass: po.Array) -> po.Array:
        """Which are deep enough to show a neck's shape, or have lost all mass."""
        if not (deep := lost_mass > DEEP_LOSS).any():
            return deep
        sds = np.linalg.norm(self.best_axes, axis=1, keepdims=True)
        now, best = (np.linalg.norm(a / sds, axis=2).min(1) for a in (self.axes, self.best_axes))
        return np.asarray(deep & ((now < DEEP_SHRINKAGE * best) | (lost_mass > TOTAL_LOSS)))

    def mode(self, row: int, is_quadratic: bool, lost_mass: float) -> po.LocalMode:
        """Where one has ended or, if that is in a neck, where it saw the most mass."""
        here = _invertible(self.points[row], self.axes[row].T)
        if not lost_mass > NECK_DEPTH:
            return po.LocalMode(here, self.values[row], is_quadratic)
        bulk = _invertible(self.best_points[row], self.best_axes[row].T)
        has_risen = is_quadratic or self.values[row] > self.best_values[row] + NECK_RISE
        return po.LocalMode(bulk, self.best_values[row], False, here if has_risen else None)


def _invertible(mean: po.Array, root: po.Array) -> po.Gaussian:
    sds = np.abs(root).max(1, keepdims=True)
    left, sizes, right = np.linalg.svd(root / sds)
    if sizes[-1] < THINNEST:
        root = sds * (left * np.maximum(sizes, THINNEST)) @ right
    return po.Gaussian(np.array(mean), np.array(root))


def is_same_mode(mode: po.LocalMode, other: po.LocalMode) -> bool:
    """Whether two climbs have ended at one place."""
    distances = other.gaussian.distances(mode.point), mode.gaussian.distances(other.point)
    nearer, further, radius = min(distances), max(distances), math.sqrt(len(mode.point))
    if mode.neck and other.neck:
        return bool(nearer < SAME_NECK * radius)
    if mode.is_quadratic and other.is_quadratic:
        return bool(further < 1 + SAME_SMOOTH * radius)
    return bool(nearer < SAME_ROUGH[0] * radius and further < SAME_ROUGH[1] * radius)
