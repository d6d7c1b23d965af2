"""Closed forms of the commonest SciPy families, at location 0 and scale 1.

A frozen distribution checks its arguments on every call, which costs more than a small model's
whole likelihood. The names and shape arguments here are SciPy's.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy import stats
lazy from scipy.optimize.elementwise import find_root

from posteriori._base.types import Array, Function
from posteriori._space.supports import SMALLEST

LOG_2, LOG_PI = math.log(2), math.log(math.pi)
LOG_ROOT_2PI = (LOG_2 + LOG_PI) / 2


class Family(NamedTuple):
    """`kernel(z, *shapes) - log_volume(*shapes)` is the log density inside the support."""

    kernel: Function
    log_volume: Function
    quantile: Function | None = None


def _log(z: Array) -> Array:
    """The log, kept finite where shifting and scaling has rounded a value on to its bound."""
    return np.asarray(np.log(np.maximum(z, SMALLEST)))


def _log_normal_mass(lower: Array, upper: Array) -> Array:
    # The mirror image in the left tail keeps the digits that 1 - cdf would lose.
    near = special.log_ndtr(np.where(lower > 0, -lower, upper))
    far = special.log_ndtr(np.where(lower > 0, -upper, lower))
    return np.asarray(near + np.log(-np.expm1(far - near)))


def _lognormal(z: Array, s: Array) -> Array:
    log = _log(z)
    return np.asarray(-0.5 * (log / s) ** 2 - log)


def _cauchy(z: Array) -> Array:
    return np.asarray(-2 * np.log(np.hypot(1.0, z)))


def _von_mises_quantile(uniform: Array, kappa: Array) -> Array:
    """All roots at once, where SciPy's `ppf` finds them one at a time."""
    if not np.any(kappa):
        return np.asarray(np.pi * (2 * uniform - 1) + kappa)

    def excess(angle: Array, level: Array, kappa: Array) -> Array:
        return np.asarray(stats.vonmises.cdf(angle, kappa) - level)

    # SciPy's cdf goes on rising past the ends of the circle, so this brackets every level.
    found = find_root(
        excess, (-2 * np.pi, 2 * np.pi), args=(uniform, kappa), tolerances={"xatol": 1e-13}
    )
    return np.asarray(found.x)


FAMILIES = {
    "norm": Family(lambda z: -0.5 * z * z, lambda: LOG_ROOT_2PI, special.ndtri),
    "halfnorm": Family(
        lambda z: -0.5 * z * z,
        lambda: LOG_ROOT_2PI - LOG_2,
        lambda u: math.sqrt(2) * special.erfinv(u),
    ),
    "truncnorm": Family(
        lambda z, a, b: -0.5 * z * z, lambda a, b: LOG_ROOT_2PI + _log_normal_mass(a, b)
    ),
    "lognorm": Family(
        _lognormal, lambda s: LOG_ROOT_2PI + np.log(s), lambda u, s: np.exp(s * special.ndtri(u))
    ),
    "uniform": Family(np.zeros_like, lambda: 0.0, np.asarray),
    "loguniform": Family(
        lambda z, a, b: -_log(z),
        lambda a, b: np.log(np.log(b) - np.log(a)),
        lambda u, a, b: a ** (1 - u) * b**u,
    ),
    "expon": Family(np.negative, lambda: 0.0, lambda u: -np.log1p(-u)),
    "gamma": Family(
        lambda z, a: (a - 1) * _log(z) - z, special.gammaln, lambda u, a: special.gammaincinv(a, u)
    ),
    "invgamma": Family(
        lambda z, a: -(a + 1) * _log(z) - 1 / z,
        special.gammaln,
        lambda u, a: 1 / special.gammainccinv(a, u),
    ),
    "beta": Family(
        lambda z, a, b: (a - 1) * _log(z) + (b - 1) * np.log1p(-np.minimum(z, 1 - 2.0**-53)),
        special.betaln,
        lambda u, a, b: special.betaincinv(a, b, u),
    ),
    "cauchy": Family(
        _cauchy,
        lambda: LOG_PI,
        lambda u: np.sign(u - 0.5) / np.tan(np.pi * np.minimum(u, 1 - u)),
    ),
    "halfcauchy": Family(
        _cauchy,
        lambda: LOG_PI - LOG_2,
        lambda u: np.sin(np.pi / 2 * u) / np.sin(np.pi / 2 * (1 - u)),
    ),
    "t": Family(
        lambda z, df: -(df + 1) / 2 * np.log1p(z * z / df),
        lambda df: special.betaln(0.5, df / 2) + np.log(df) / 2,
    ),
    "laplace": Family(
        lambda z: -np.abs(z),
        lambda: LOG_2,
        lambda u: np.sign(0.5 - u) * np.log(2 * np.minimum(u, 1 - u)),
    ),
    "logistic": Family(
        lambda z: 2 * special.log_expit(np.abs(z)) - np.abs(z), lambda: 0.0, special.logit
    ),
    "vonmises": Family(
        lambda z, kappa: -2 * kappa * np.sin(z / 2) ** 2,
        lambda kappa: LOG_2 + LOG_PI + np.log(special.i0e(kappa)),
        _von_mises_quantile,
    ),
}
