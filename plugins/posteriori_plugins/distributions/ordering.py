"""Choosing the root of a Gaussian, which sets the coordinates that come first in a triangular map.

Causes should come before their effects, as a hyperparameter does before its group.
"""

import numpy as np

import posteriori as po
from posteriori.toolkit import match_moments
from posteriori_plugins.distributions.fit_density import WeightedPoints

# Quantiles serve even where there is no mean. These lie 2.25 sds apart in a normal distribution.
LEVELS, SDS_APART = (0.13, 0.87), 2.25
# Points are clipped at this many sds, so that a few cannot rule a third moment. A target that is
# far from normal has its shape further out.
CLIP, WIDE_CLIP = 4, 6
# How many times likelier a constrained parameter is to be a hyperparameter than a real one.
SCALE_ODDS = 6
# Shares of the mean and of the largest influence that all get, so that prior odds settle ties.
FLOOR_OF_MEAN, FLOOR_OF_LARGEST = 0.1, 0.3


def standardised(gaussian: po.Gaussian, sample: WeightedPoints) -> po.Gaussian:
    """The Gaussian moved and stretched along its own axes to fit the points."""
    u = np.ascontiguousarray(gaussian.whiten(sample.points).T)
    low, high = np.quantile(u, LEVELS, axis=1, weights=sample.weights, method="inverted_cdf")
    shift, sds = (low + high) / 2, (high - low) / SDS_APART + 1e-9
    return po.Gaussian(gaussian.mean + gaussian.root @ shift, gaussian.root * sds)


def likely_causes(space: po.Space) -> po.Array:
    """Prior odds that each coordinate is a hyperparameter, as scales and lone scalars tend to be.

    Third moments need this help, as they cannot tell cause from effect.
    """
    lengths = np.concatenate([[s.dim] * s.dim for s in space.supports.values()])
    return np.asarray(np.where(space.linear, 1, SCALE_ODDS) / lengths**2)


def in_order(space: po.Space, gaussian: po.Gaussian, influence: po.Array) -> po.Gaussian:
    """The same Gaussian, by the Cholesky root in which coordinates come in order of influence."""
    order = np.argsort(-influence * likely_causes(space), kind="stable")
    directions = gaussian.root / gaussian.sds[:, None]
    return po.Gaussian(gaussian.mean, gaussian.root @ np.linalg.qr(directions[order].T)[0])


def by_residuals(
    space: po.Space, gaussian: po.Gaussian, points: po.Array, excess: po.Array
) -> po.Gaussian:
    """Led by the coordinates that most bend or scale the others, for a target close to normal.

    `excess` is the points' weight under the target less their weight under the Gaussian.
    """
    z = np.clip(gaussian.whiten(points), -CLIP, CLIP)
    along = z @ (gaussian.root / gaussian.sds[:, None]).T
    scaling = (along.T * excess) @ (np.square(z) - 1)
    bending = ((np.square(along) - 1).T * excess) @ z
    influence = np.square(scaling).sum(1) + np.square(bending).sum(1)
    return in_order(space, gaussian, influence + FLOOR_OF_MEAN * influence.mean())


def by_causality(space: po.Space, gaussian: po.Gaussian, sample: WeightedPoints) -> po.Gaussian:
    """Led by the coordinates that best predict the others, for a target far from normal."""
    offsets = sample.points - sample.weights @ sample.points
    sds = np.sqrt(sample.weights @ np.square(offsets)) + 1e-300
    y = np.clip(offsets / sds, -WIDE_CLIP, WIDE_CLIP)
    influence = np.nan_to_num(_causality(y, sample.weights))
    return in_order(space, gaussian, influence + FLOOR_OF_LARGEST * influence.max() + 1e-9)


def by_third_moments(gaussian: po.Gaussian, sample: WeightedPoints) -> po.Gaussian:
    """The points' own Gaussian, along the principal directions of their third moments."""
    matched, weights = match_moments(gaussian, sample.points, sample.weights), sample.weights
    z = np.clip(matched.whiten(sample.points), -WIDE_CLIP, WIDE_CLIP)
    thirds = np.array([((z.T * (weights * column)) @ z).ravel() for column in z.T])
    rotation = np.linalg.eigh(thirds @ thirds.T)[1]
    order = np.argsort(-_causality(z @ rotation, weights))
    return po.Gaussian(matched.mean, matched.root @ rotation[:, order])


def _causality(y: po.Array, weights: po.Array) -> po.Array:
    """How much better each standardised column predicts the others than they predict it."""
    squares = np.square(y) - weights @ np.square(y)
    squares /= np.sqrt(weights @ np.square(squares))
    # What row k gains in log likelihood as a predictor of column j's mean, or of its scale. The
    # 0.99 and the 0.05 keep the logs finite.
    bending = -np.log1p(-np.minimum(np.square((squares.T * weights) @ y), 0.99)) / 2
    scaling = np.square((y.T * weights) @ np.log(np.square(y) + 0.05)) / 4
    gains = np.maximum(bending, scaling)
    return np.asarray(np.maximum(gains - gains.T, 0).sum(1))
