"""One Newton step at many points at once, along axes that each step whitens further."""

from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.toolkit import differences, precision

# The step of a difference, in sds. It grows where rounding, this many times over, would swamp it,
# but only until its second difference is this share of the value.
SHORTEST_STEP, ROUNDING_MARGIN, LARGEST_SHARE = 0.05, 1e5, 1e-3
# The curvature given to an axis that meets a cliff at both ends, which shrinks it twentyfold.
BOXED_IN = 400.0
# Floors on a diagonal entry and on an eigenvalue, so that a flat axis grows by a bounded factor.
LEAST_DIAGONAL, LEAST_EIGENVALUE = 1e-4, 1e-5


class NewtonAxes(NamedTuple):
    """Axes that whiten the curvature, and the slope along them, which is Newton's step.

    `scale` is what each old axis was multiplied by to make the curvature's diagonal 1, and
    `eigenvalues` are those of the curvature after that.
    """

    axes: po.Array
    slope: po.Array
    eigenvalues: po.Array
    scale: po.Array


def slopes_along(
    target: po.Target, points: po.Array, values: po.Array, axes: po.Array, cross: bool
) -> tuple[po.Array, po.Array]:
    """The slope and minus the curvature along the axes, each about one sd long."""
    share = min(ROUNDING_MARGIN * precision(target), LARGEST_SHARE)
    step = np.maximum(SHORTEST_STEP, np.sqrt(share * np.abs(values)))[:, None]
    steps = axes * step[:, None]
    if gradient := getattr(target, "gradient", None):
        stencil = points[:, None] + np.concatenate([0 * steps[:, :1], steps], axis=1)
        slopes = gradient(stencil.reshape(-1, points.shape[1])).reshape(stencil.shape) @ steps.mT
        first, second = slopes[:, 0], slopes[:, 1:] - slopes[:, :1]
        second = (second + second.mT) / 2
    else:
        first, second = differences(target, points, values, steps, cross=cross)
    return first / step, -second / np.square(step)[:, None]


def newton_axes(slope: po.Array, information: po.Array, axes: po.Array) -> NewtonAxes:
    """Whiten the axes by the size of the curvature along them, whatever its sign."""
    if not np.isfinite(information).all():
        blocked = ~np.isfinite(information.diagonal(axis1=1, axis2=2))
        stand_ins = np.where(np.isfinite(slope), 1.0, BOXED_IN) * blocked
        information = np.where(np.isfinite(information), information, 0)
        information += stand_ins[:, None] * np.eye(slope.shape[1])
    slope = np.where(np.isfinite(slope), slope, 0)
    # Equalising the diagonal first keeps small eigenvalues from drowning in large ones.
    scale = np.maximum(np.abs(information.diagonal(axis1=1, axis2=2)), LEAST_DIAGONAL) ** -0.5
    scaled = np.clip(information * scale[:, None] * scale[..., None], -1e8, 1e8)
    eigenvalues, vectors = np.linalg.eigh(scaled)
    lengths = np.maximum(np.abs(eigenvalues), LEAST_EIGENVALUE) ** -0.5
    change = vectors.mT * scale[:, None] * lengths[..., None]
    return NewtonAxes(change @ axes, (change @ slope[..., None])[..., 0], eigenvalues, scale)
