"""A nested Laplace map with several hyperparameters, in time and memory linear in the dimension.

Given the hyperparameters, each other coordinate is taken as normal, with a mean and a log sd that
are additive splines in them. Both are fitted to the chains' gradients, so they cost no evaluation,
and for a normal conditional they are exact. The map undoes a centred form where the data are weak
and a non-centred one where they are strong, group by group.
"""

from typing import NamedTuple

import attrs
import numpy as np
from scipy import special

import posteriori as po

MOST_HYPERPARAMETERS = 8
# Only a parameter with this few entries can be one, unless every parameter has more.
FEW_ENTRIES = 8
# It is one if its marginal variance is this many times its conditional one.
LEAST_WIDENING = 1.5
# The splines bend at these distances from a hyperparameter's mean, in sds, and then run straight.
KNOTS = np.array([-0.5, 1.0])
# A normal's log sd turns from the prior's to the data's over this much of a log scale. A bend is as
# sharp, or for a narrow hyperparameter this many times sharper than its sd.
BEND_WIDTH, LEAST_SHARPNESS = 0.5, 1.5
ROUNDS, LONGEST_STEP = 5, 0.7
# The mean of the log of a standard normal's size.
MEAN_LOG_SIZE = -0.635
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
        sharpness = np.maximum(self.widths / BEND_WIDTH, LEAST_SHARPNESS)
        shifted = sharpness * (u - KNOTS[:, None])
        bends = np.logaddexp(0, shifted) / sharpness
        columns = np.concatenate([u, bends], 1).reshape(len(u), -1)
        slopes = np.concatenate([np.ones_like(u), special.expit(shifted)], 1) / self.widths
        return np.concatenate([np.ones((len(u), 1)), columns], 1), slopes


@attrs.frozen(eq=False)
class HierarchyMap:
    """`x = centres(h) + exp(log_scales(h)) * (shifts(h) + y)`, and h stays as it is.

    The centres are linear in the locations alone. All else shrinks with the scale, so that the map
    stays true far down a funnel's neck, where no chain has been.
    """

    basis: Basis
    centres: po.Array
    shifts: po.Array
    log_scales: po.Array
    _totals: po.Array = attrs.field(init=False)

    @_totals.default
    def _summed(self) -> po.Array:
        return np.asarray(self.log_scales.sum(1))

    def forward(self, y: po.Array) -> tuple[po.Array, po.Array, Frame]:
        """The points, and the log of |dx / dy|."""
        columns, slopes = self.basis.at(y)
        scales = np.exp(columns @ self.log_scales)
        offsets = scales * (columns @ self.shifts + y)
        points = columns[:, : len(self.centres)] @ self.centres + offsets
        return points, columns @ self._totals, Frame(scales, offsets, slopes)

    def inverse(self, points: po.Array) -> tuple[po.Array, Frame]:
        columns, slopes = self.basis.at(points)
        scales = np.exp(columns @ self.log_scales)
        offsets = points - columns[:, : len(self.centres)] @ self.centres
        return offsets / scales - columns @ self.shifts, Frame(scales, offsets, slopes)

    def pull(self, gradients: po.Array, frame: Frame) -> po.Array:
        """The gradient by y of the log density plus the log Jacobian."""
        pulled: po.Array = gradients * frame.scales
        by_column = pulled @ self.shifts.T + (gradients * frame.offsets) @ self.log_scales.T
        by_column[:, : len(self.centres)] += gradients @ self.centres.T
        by_column = (by_column + self._totals)[:, 1:].reshape(frame.slopes.shape)
        pulled[:, self.basis.axes] += (by_column * frame.slopes).sum(1)
        return pulled


def fit_hierarchy(space: po.Space, points: po.Array, gradients: po.Array) -> HierarchyMap | None:
    """The map, or None if no coordinate acts as a hyperparameter."""
    sds, steepness = points.std(0), gradients.std(0)
    widening = np.square(sds * steepness) * _candidates(space)
    axes = np.argsort(-widening)[: min(MOST_HYPERPARAMETERS, space.dim - 1)]
    if not len(axes := axes[widening[axes] > LEAST_WIDENING]) or not (sds * steepness > 0).all():
        return None
    axes = axes[np.argsort(~space.linear[axes], kind="stable")]
    basis = Basis(axes, points[:, axes].mean(0), sds[axes])
    columns, straight = basis.at(points)[0], 1 + int(space.linear[axes].sum())
    blocks = (slice(at, at + BLOCK) for at in range(0, space.dim, BLOCK))
    parts = [_fitted(columns, straight, points[:, at], gradients[:, at]) for at in blocks]
    coefficients = np.hstack(parts)
    coefficients[:, axes] = 0
    return HierarchyMap(basis, *np.split(coefficients, [straight, straight + columns.shape[1]]))


def _candidates(space: po.Space) -> po.Array:
    small = np.zeros(space.dim, dtype=bool)
    for columns in space.columns.values():
        small[columns] = columns.stop - columns.start <= FEW_ENTRIES
    return small if small.any() else ~small


def _fitted(columns: po.Array, straight: int, points: po.Array, gradients: po.Array) -> po.Array:
    """Minimise Fisher's divergence, the sum of `(s g + (x - m) / s) ** 2`, by m and s in turn.

    It gives the coefficients of the centres, which use the first `straight` columns, then of the
    shifts and of the log scales. A coefficient's noise adds up over the coordinates in a
    hyperparameter's gradient. So each is shrunk by as much as its own size, and that of its kind in
    the other coordinates, leave in doubt.
    """
    size, dim = columns.shape[1], points.shape[1]
    products = (columns[:, :, None] * columns[:, None]).reshape(len(columns), -1)
    centre, unit = points.mean(0), np.sqrt(points.std(0) / gradients.std(0))
    x, g, first = (points - centre) / unit, gradients * unit, columns[:, :straight]

    def gram(weights: po.Array) -> po.Array:
        return np.asarray((weights.T @ products).reshape(dim, size, size))

    def solved(matrices: po.Array, sides: po.Array, ridge: po.Array) -> po.Array:
        matrices[:, range(len(ridge)), range(len(ridge))] += ridge.T
        return np.asarray(np.linalg.solve(matrices, sides.T[..., None])[..., 0].T)

    found, ridges = np.zeros((straight + 2 * size, dim)), np.ones((straight + 2 * size, dim))
    means, log_scales = np.split(found, [straight + size])
    # Newton's steps are short where a scale spans decades, so they start from the gradients' sizes.
    log_sizes = columns.T @ (MEAN_LOG_SIZE - np.log(np.abs(g) + 1e-300))
    log_scales[:] = np.linalg.solve(columns.T @ columns + np.eye(size), log_sizes)
    plain = np.broadcast_to(columns.T @ columns, (dim, size, size))
    for left in reversed(range(ROUNDS)):
        ridges[[0, straight + size]] = 1e-9
        scales = np.exp(np.clip(columns @ log_scales, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE))
        aims, mixed = x / scales + scales * g, gram(1 / scales)[:, :straight]
        matrices = np.block([[gram(scales**-2)[:, :straight, :straight], mixed], [mixed.mT, plain]])
        sides = np.vstack([first.T @ (aims / scales), columns.T @ aims])
        means[:] = solved(matrices, sides, ridges[: len(means)])
        if not left:
            break
        steep = scales * g
        far = (x - first @ means[:straight]) / scales - columns @ means[straight:]
        sides = columns.T @ (steep**2 - far**2) + ridges[len(means) :] * log_scales
        step = solved(gram(2 * (steep**2 + far**2)), sides, ridges[len(means) :])
        log_scales -= np.clip(step, -LONGEST_STEP, LONGEST_STEP)
        noise, sizes = np.maximum(np.square(steep + far).mean(0), 1e-6), np.square(found)
        ridges = noise / ((sizes + sizes.mean(1, keepdims=True)) / 2 + 1e-8)
    means[:straight] *= unit
    means[0] += centre
    log_scales[0] += np.log(unit)
    return found
