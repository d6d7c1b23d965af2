"""Choosing the frame in which a triangular map is fitted: which directions come first."""

import numpy as np

import posteriori as po
from posteriori.toolkit import match_moments
from posteriori_plugins.distributions.fit_density import WeightedPoints


def standardised(frame: po.Gaussian, evidence: WeightedPoints) -> po.Gaussian:
    """The frame moved and stretched along its own axes to fit the points."""
    # Quantiles serve even where there is no mean.
    u = np.ascontiguousarray(frame.whiten(evidence.points).T)
    order = np.argsort(u, axis=1)
    totals, rows = np.cumsum(evidence.weights[order], axis=1), np.arange(len(u))
    low, high = (u[rows, order[rows, (totals < level).sum(1)]] for level in (0.13, 0.87))
    shift, sds = (low + high) / 2, (high - low) / 2.25 + 1e-9
    return po.Gaussian(frame.mean + frame.root @ shift, frame.root * sds)


def axis_frame(
    space: po.Space, shape: po.Gaussian, points: po.Array, excess: po.Array
) -> po.Gaussian:
    """A Cholesky frame of the coordinates themselves, led by those that bend the others most.

    `excess` is the points' weight under the target less their weight under a normal.
    """
    z = np.clip(shape.whiten(points), -4, 4)
    sds = shape.sds
    directions = shape.root / sds[:, None]
    along, squares = z @ directions.T, np.square(z) - 1
    scaling, bending = (along.T * excess) @ squares, ((np.square(along) - 1).T * excess) @ z
    influence = np.square(scaling).sum(1) + np.square(bending).sum(1)
    influence += 0.1 * influence.mean()
    return in_order(space, shape, influence)


def likely_causes(space: po.Space) -> po.Array:
    """Prior odds that each coordinate drives others. In models, scales and lone scalars do.

    Third moments need this help, as they cannot tell cause from effect.
    """
    lengths = np.concatenate([[s.dim] * s.dim for s in space.supports.values()])
    return np.asarray(np.where(space.linear, 1, 6) / lengths**2)


def in_order(space: po.Space, shape: po.Gaussian, influence: po.Array) -> po.Gaussian:
    """The Cholesky frame in which coordinates come in order of influence."""
    order = np.argsort(-influence * likely_causes(space), kind="stable")
    directions = shape.root / np.linalg.norm(shape.root, axis=1, keepdims=True)
    return po.Gaussian(shape.mean, shape.root @ np.linalg.qr(directions[order].T)[0])


def rotated_frame(shape: po.Gaussian, evidence: WeightedPoints) -> po.Gaussian:
    """A frame along the principal directions of the third moments, causes before effects."""
    frame, weights = match_moments(shape, evidence.points, evidence.weights), evidence.weights
    z = np.clip(frame.whiten(evidence.points), -6, 6)
    thirds = np.array([((z.T * (weights * column)) @ z).ravel() for column in z.T])
    rotation = np.linalg.eigh(thirds @ thirds.T)[1]
    order = np.argsort(-_causality(z @ rotation, weights))
    return po.Gaussian(frame.mean, frame.root @ rotation[:, order])


def causal_frame(space: po.Space, shape: po.Gaussian, evidence: WeightedPoints) -> po.Gaussian:
    """A Cholesky frame of the coordinates themselves, for a target that is far from normal."""
    offsets = evidence.points - evidence.weights @ evidence.points
    y = np.clip(offsets / (np.sqrt(evidence.weights @ np.square(offsets)) + 1e-300), -6, 6)
    influence = np.nan_to_num(_causality(y, evidence.weights))
    return in_order(space, shape, influence + 0.3 * influence.max() + 1e-9)


def _causality(y: po.Array, weights: po.Array) -> po.Array:
    """How much better each standardised column predicts the others than they predict it."""
    squares = np.square(y) - weights @ np.square(y)
    squares /= np.sqrt(weights @ np.square(squares))
    # What row k gains in log likelihood as a predictor of column j's mean, or of its scale.
    bending = -np.log1p(-np.minimum(np.square((squares.T * weights) @ y), 0.99)) / 2
    scaling = np.square((y.T * weights) @ np.log(np.square(y) + 0.05)) / 4
    gains = np.maximum(bending, scaling)
    return np.asarray(np.maximum(gains - gains.T, 0).sum(1))
