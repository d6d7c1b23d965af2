"""Confirming a mode from products of the Hessian with vectors, where the matrix is too large."""

import math

import numpy as np
lazy from scipy.sparse import linalg

import posteriori as po
from posteriori.toolkit import precision
from posteriori_plugins.optimization.limited_memory import evaluate

# Conjugate gradients stop at this residual. While every curvature that they meet is positive they
# cannot shrink a part of the right side that has none, so a standard normal one hides a saddle or
# a flat direction about once in 10,000 times.
RESIDUAL = 1e-4
# A difference of gradients moves no coordinate by more than this many of its sds, times the cube
# root of the precision: 0.0006 sds in float64.
DIFFERENCE_STEP = 100.0
# At this many sds each way, the density must have fallen as the quadratic says, within this factor.
REACH, LEEWAY = 0.1, 2.0
# The most that Newton's step may promise at a mode, which is then 0.0014 sd away.
MOST_GAIN = 1e-6


class _NotConcave(Exception):
    """The curvature along some direction is not positive."""


def _falls_as_a_quadratic(
    target: po.Target, point: po.Array, value: float, direction: po.Array, information: float
) -> bool:
    offset = REACH * direction / math.sqrt(information)
    falls = (value - target.log_density(point + np.outer([1, -1], offset))) / (REACH**2 / 2)
    return bool(((falls > 1 / LEEWAY) & (falls < LEEWAY)).all())


def _newton_step(
    target: po.Target, point: po.Array, gradient: po.Array, sds: po.Array, max_iterations: int
) -> po.Array | None:
    """The inverse information times `gradient`, or None if no such step was found.

    `sds` are rough, and precondition the conjugate gradients.
    """
    step = DIFFERENCE_STEP * precision(target) ** (1 / 3)

    def information_times(vector: po.Array) -> po.Array:
        length = step / np.abs(vector).max()
        values, ends = evaluate(target, point + np.outer([-length, length], sds * vector))
        product = sds * (ends[0] - ends[1]) / (2 * length)
        if not (values.min() > -np.inf and product @ vector > 0):
            raise _NotConcave
        return np.asarray(product)

    scaled = sds * gradient
    operator = linalg.LinearOperator((len(point),) * 2, information_times, dtype=float)
    try:
        solution, unfinished = linalg.cg(
            operator, scaled, rtol=RESIDUAL / math.sqrt(len(point)), maxiter=max_iterations
        )
    except _NotConcave:
        return None
    return None if unfinished else sds * solution


def is_regular_mode(
    target: po.Target,
    point: po.Array,
    value: float,
    gradient: po.Array,
    sds: po.Array,
    rng: np.random.Generator,
    max_iterations: int,
) -> bool:
    """Whether the density is concave here, and falls as a quadratic where it is most in doubt.

    That is along the step for a random gradient, which the flattest directions rule, and along
    the step for the real one, which points up any slope that levels off without end.
    """
    for pull in rng.standard_normal(len(point)) / sds, gradient:
        if not pull.any():
            continue
        step = _newton_step(target, point, pull, sds, max_iterations)
        if step is None or (pull is gradient and step @ pull / 2 > MOST_GAIN):
            return False
        if not _falls_as_a_quadratic(target, point, value, step, float(step @ pull)):
            return False
    return True
