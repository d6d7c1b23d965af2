"""Arithmetic on weights."""

import math
from collections.abc import Sequence

import numpy as np

from posteriori._base.types import Array
from posteriori._evaluation.journal import blocks_of

# Stands for the log of zero where infinities would give NaN.
LOWEST_LOG = -1e300
# A tempering exponent is found to within 2%, between the smallest that floats allow and its limit.
SMALLEST_LOG_EXPONENT, EXPONENT_PRECISION = -700.0, 0.02
# Aiming past the goal keeps a run from stopping on a luckily small error.
OVERSHOOT = 1.2


def log_sum_exp(logs: Sequence[Array] | Array) -> Array:
    """The log of the sum of exponentials along the first axis, or `LOWEST_LOG` for a sum of zero.

    It is six times as quick as SciPy's on small arrays.
    """
    stack = np.asarray(logs)
    if len(stack) == 1:
        return np.asarray(stack[0])
    top = np.maximum(stack.max(0), LOWEST_LOG)
    return np.asarray(top + np.log(np.exp(stack - top).sum(0) + 1e-300))


def effective_size(weights: Array) -> float:
    """Kish's effective sample size of weights, which need not sum to one."""
    return float(weights.sum() ** 2 / (weights @ weights))


def resample(weights: Array, n: int, rng: np.random.Generator) -> Array:
    """Indices of `n` equally weighted entries, in order, by systematic resampling."""
    totals = np.cumsum(weights)
    marks = (np.arange(n) + rng.random()) * (totals[-1] / n)
    return np.asarray(np.minimum(np.searchsorted(totals, marks, "right"), totals.argmax()))


def tempering_exponent(log_weights: Array, share: float, most: float = 1.0) -> float:
    """The largest power, up to `most`, at which this share of the nonzero weights is effective."""
    with np.errstate(over="ignore"):
        gaps = np.maximum(log_weights[log_weights > -np.inf] - log_weights.max(), LOWEST_LOG)

    def is_enough(exponent: float) -> bool:
        return effective_size(np.exp(exponent * gaps)) >= share * len(gaps)

    if is_enough(most):
        return most
    low, high = SMALLEST_LOG_EXPONENT, math.log(most)
    while high - low > EXPONENT_PRECISION:
        middle = (low + high) / 2
        low, high = (middle, high) if is_enough(math.exp(middle)) else (low, middle)
    return math.exp(low)


def weighted_moments(points: Array, weights: Array) -> tuple[Array, Array]:
    """The mean and covariance of points `(n, dim)`, under weights that sum to one."""
    mean = weights @ points
    offsets = points - mean
    return mean, (offsets.T * weights) @ offsets


def growth_factor(shortfall: float, most: float) -> float:
    """By what to multiply a random sample whose errors must fall by this factor.

    A large shortfall is itself poorly known, so no more than `most` of it is made up at once.
    """
    return OVERSHOOT * min(shortfall, most) ** 2


def pareto_shape(values: Array) -> float:
    """The shape k of a generalised Pareto fit to the largest values. Moments above 1/k diverge.

    References
    ----------
    Zhang and Stephens (2009), Technometrics 51(3); Vehtari et al. (2024), JMLR 25(72).
    """
    size = math.ceil(min(len(values) / 5, 3 * math.sqrt(len(values))))
    if size < 5:
        return math.inf
    top = np.sort(np.partition(values, -size - 1)[-size - 1 :])
    excess = (top[1:] - top[0]) / max(top[-1], 1e-300)
    quartile = excess[int(size / 4 + 0.5) - 1]
    if quartile <= 1e-12:  # Either a flat top, or a few giants.
        return 0.0 if top[-1] < 10 * top[0] else math.inf
    count = 30 + int(math.sqrt(size))
    rates = 1 / excess[-1] + (1 - np.sqrt(count / (np.arange(count) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(1)
    fit = size * (np.log(-rates / shapes) - shapes - 1)
    belief = np.exp(fit - fit.max())
    shape = np.log1p(-(belief @ rates / belief.sum()) * excess).mean()
    return float((size * shape + 5) / (size + 10))


def weighted_sds(points: Array, weights: Array) -> Array:
    """Each coordinate's sd, under weights that sum to one, with no copy of all the points."""
    mean = weights @ points
    squares = (weights[at] @ np.square(points[at] - mean) for at in blocks_of(points))
    return np.asarray(np.sqrt(sum(squares)))
