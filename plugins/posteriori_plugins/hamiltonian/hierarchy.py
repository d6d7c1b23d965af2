"""A nested Laplace map with several hyperparameters, in time and memory linear in the dimension.

Given the hyperparameters, each other coordinate is taken as normal, with a mean and a log sd that
are additive splines in them. Both are fitted to the chains' gradients, so they cost no evaluation,
and for a normal conditional they are exact. The map undoes a centred form where the data are weak
and a non-centred one where they are strong, group by group.
"""

from typing import NamedTuple

import attrs
import numpy as np

import posteriori as po

MOST_HYPERPARAMETERS = 8
# Only a parameter with this few entries can be one, unless every parameter has more.
FEW_ENTRIES = 8
# It is one if its marginal variance is this many times its conditional one.
LEAST_WIDENING = 1.5
# The splines bend at these distances from a hyperparameter's mean, in sds, and then run straight.
KNOTS = np.array([-1.0, 1.0])
ROUNDS, LONGEST_STEP = 3, 0.5
# Coordinates are fitted this many at a time, which bounds the memory.
BLOCK = 2048
LARGEST_LOG_SCALE = 30.0


class Frame(NamedTuple):
    """What the chain rule needs of the map at some points."""

    scales: po.Array
    offsets: po.Array
    slopes: po.Array


@attrs.frozen(eq=False)
class Basis:
    """Splines of the hyperparameters: a constant, then for each kind a column for each of them."""

    axes: po.Array
    centre: po.Array
    widths: po.Array

    def at(self, points: po.Array) -> tuple[po.Array, po.Array]:
        """The columns `(n, 1 + kinds * k)`, and the slopes of the splines, `(n, kinds, k)`."""
        u = ((points[:, self.axes] - self.centre) / self.widths)[:, None]
        shifted = u - KNOTS[:, None]
        bends = np.sqrt(1 + shifted * shifted)
        columns = np.concatenate([u, bends - np.sqrt(2 + KNOTS[:, None] ** 2)], 1).reshape(
            len(u), -1
        )
        slopes = np.concatenate([np.ones_like(u), shifted / bends], 1) / self.widths
        return np.concatenate([np.ones((len(u), 1)), columns], 1), slopes


@attrs.frozen(eq=False)
class HierarchyMap:
    """`x = means(h) + exp(log_scales(h)) * y`, which leaves the hyperparameters h as they are."""

    basis: Basis
    means: po.Array
    log_scales: po.Array
    _totals: po.Array = attrs.field(init=False)

    @_totals.default
    def _summed(self) -> po.Array:
        return np.asarray(self.log_scales.sum(1))

    def forward(self, y: po.Array) -> tuple[po.Array, po.Array, Frame]:
        """The points, and the log of |dx / dy|."""
        columns, slopes = self.basis.at(y)
        scales = np.exp(columns @ self.log_scales)
        offsets = scales * y
        return (
            columns @ self.means + offsets,
            columns @ self._totals,
            Frame(scales, offsets, slopes),
        )

    def inverse(self, points: po.Array) -> tuple[po.Array, Frame]:
        columns, slopes = self.basis.at(points)
        scales, offsets = np.exp(columns @ self.log_scales), points - columns @ self.means
        return offsets / scales, Frame(scales, offsets, slopes)

    def pull(self, gradients: po.Array, frame: Frame) -> po.Array:
        """The gradient by y of the log density plus the log Jacobian."""
        by_column = gradients @ self.means.T + (gradients * frame.offsets) @ self.log_scales.T
        by_column = (by_column + self._totals)[:, 1:].reshape(frame.slopes.shape)
        pulled: po.Array = gradients * frame.scales
        pulled[:, self.basis.axes] += (by_column * frame.slopes).sum(1)
        return pulled


def fit_hierarchy(space: po.Space, points: po.Array, gradients: po.Array) -> HierarchyMap | None:
    """The map, or None if no coordinate acts as a hyperparameter."""
    sds, steepness = points.std(0), gradients.std(0)
    widening = np.square(sds * steepness) * _candidates(space)
    axes = np.argsort(-widening)[: min(MOST_HYPERPARAMETERS, space.dim - 1)]
    if not len(axes := axes[widening[axes] > LEAST_WIDENING]) or not (sds * steepness > 0).all():
        return None
    basis = Basis(axes, points[:, axes].mean(0), sds[axes])
    columns, parts = basis.at(points)[0], []
    for at in range(0, space.dim, BLOCK):
        parts.append(_fitted(columns, points[:, at : at + BLOCK], gradients[:, at : at + BLOCK]))
    means, log_scales = np.concatenate(parts, axis=2)
    means[:, axes] = log_scales[:, axes] = 0
    return HierarchyMap(basis, means, log_scales)


def _candidates(space: po.Space) -> po.Array:
    small = np.zeros(space.dim, dtype=bool)
    for columns in space.columns.values():
        small[columns] = columns.stop - columns.start <= FEW_ENTRIES
    # A location's pull on the others is linear, which the metric takes care of.
    return next(mask for mask in (small & ~space.linear, small, ~small) if mask.any())


def _fitted(columns: po.Array, points: po.Array, gradients: po.Array) -> po.Array:
    """Minimise Fisher's divergence, the sum of `(s g + (x - m) / s) ** 2`, by m and s in turn.

    A coefficient's noise adds up over the coordinates in the hyperparameter's gradient. So each is
    shrunk by as much as its own size, and that of its kind in the others, leave in doubt.
    """
    size, dim = columns.shape[1], points.shape[1]
    products = (columns[:, :, None] * columns[:, None]).reshape(len(columns), -1)
    centre, unit = points.mean(0), np.sqrt(points.std(0) / gradients.std(0))
    x, g = (points - centre) / unit, gradients * unit

    def solved(weights: po.Array, sides: po.Array, ridge: po.Array) -> po.Array:
        matrices = (weights.T @ products).reshape(dim, size, size)
        matrices[:, range(size), range(size)] += ridge.T
        return np.asarray(np.linalg.solve(matrices, sides.T[..., None])[..., 0].T)

    means, log_scales = found = np.zeros((2, size, dim))
    ridges = np.ones((2, size, dim))
    for _ in range(ROUNDS):
        ridges[:, 0] = 1e-9
        variances = np.exp(2 * np.clip(columns @ log_scales, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE))
        means[:] = solved(1 / variances, columns.T @ (x / variances + g), ridges[0])
        residuals = x - columns @ means
        steep, far = variances * g * g, residuals * residuals / variances
        sides = columns.T @ (steep - far) + ridges[1] * log_scales
        log_scales -= np.clip(
            solved(2 * (steep + far), sides, ridges[1]), -LONGEST_STEP, LONGEST_STEP
        )
        noise = np.maximum((steep + far + 2 * g * residuals).mean(0), 1e-6)
        sizes = np.square(found)
        ridges = (
            np.array([1, 2])[:, None, None]
            * noise
            / ((sizes + sizes.mean(2, keepdims=True)) / 2 + 1e-8)
        )
    means *= unit
    means[0] += centre
    log_scales[0] += np.log(unit)
    return found
