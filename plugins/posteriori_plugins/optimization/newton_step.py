"""One Newton step at many points at once, along axes that each step whitens further."""

import numpy as np

import posteriori as po
from posteriori.toolkit import differences, precision


def slopes_along(
    target: po.Target, points: po.Array, values: po.Array, axes: po.Array, cross: bool
) -> tuple[po.Array, po.Array]:
    """The slope and minus the curvature along the axes, each about one sd long."""
    noise = precision(target) * np.abs(values)
    step = np.maximum(0.05, np.sqrt(np.minimum(1e5 * noise, 1e-3 * np.abs(values))))[:, None]
    steps = axes * step[:, None]
    if gradient := getattr(target, "gradient", None):
        stencil = points[:, None] + np.concatenate([0 * steps[:, :1], steps], axis=1)
        slopes = gradient(stencil.reshape(-1, points.shape[1])).reshape(stencil.shape)
        slopes = slopes @ steps.mT
        first, second = slopes[:, 0], slopes[:, 1:] - slopes[:, :1]
        second = (second + second.mT) / 2
    else:
        first, second = differences(target, points, values, steps, cross=cross)
    return first / step, -second / np.square(step)[:, None]


def newton_axes(slope: po.Array, information: po.Array, axes: po.Array) -> tuple[po.Array, ...]:
    """New whitening axes, the slope along them, and the eigenvalues that they came from."""
    if not np.isfinite(information).all():
        # An axis that meets a cliff keeps its length, or shrinks if both of its ends do.
        blocked = ~np.isfinite(information.diagonal(axis1=1, axis2=2))
        lengths = np.where(np.isfinite(slope), 1.0, 400.0) * blocked
        information = np.where(np.isfinite(information), information, 0)
        information += lengths[:, None] * np.eye(slope.shape[1])
    slope = np.where(np.isfinite(slope), slope, 0)
    # Equalising the diagonal first keeps small eigenvalues from drowning in large ones.
    scale = 1 / np.sqrt(np.maximum(np.abs(information.diagonal(axis1=1, axis2=2)), 1e-4))
    scaled = np.clip(information * scale[:, None] * scale[..., None], -1e8, 1e8)
    eigenvalues, vectors = np.linalg.eigh(scaled)
    change = vectors.mT * scale[:, None] / np.sqrt(np.maximum(np.abs(eigenvalues), 1e-5))[..., None]
    return change @ axes, (change @ slope[..., None])[..., 0], eigenvalues, scale
