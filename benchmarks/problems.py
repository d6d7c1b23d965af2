"""Posteriors on simulated data, each written once for NumPy and JAX.

A builder returns supports by name and `log_density(b, **values)`, where `b` is a Backend and the
values are natural ones with any leading batch axes, or none.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

import posteriori as po


@dataclass(frozen=True)
class Backend:
    """An array library. `fold(step, state, items)` runs a recurrence and gives its last state."""

    np: Any
    special: Any
    fold: Callable[..., Any]

    def column(self, value):
        """A parameter with a new last axis, to meet a vector of data."""
        return self.np.asarray(value)[..., None]

    def normal(self, value, mean, sd):
        """The normal log density, up to a constant."""
        return -0.5 * ((value - mean) / sd) ** 2 - self.np.log(sd)


NUMPY = Backend(np, special, lambda step, state, items: functools.reduce(step, items, state))


def jax_backend():
    import jax
    import jax.scipy.special

    jax.config.update("jax_enable_x64", True)

    def fold(step, state, items):
        return jax.lax.scan(lambda state, item: (step(state, item), None), state, items)[0]

    return Backend(jax.numpy, jax.scipy.special, fold)


@dataclass(frozen=True)
class Problem:
    """Each support is `po.real`, `po.positive` or a finite `po.interval`."""

    name: str
    tier: str
    supports: dict[str, Any]
    log_density: Callable[..., Any]

    @property
    def dim(self):
        return sum(support.dim for support in self.supports.values())

    def target(self, vectorized=True):
        log_density = functools.partial(self.log_density, NUMPY)
        return po.from_log_density(log_density, self.supports, vectorized=vectorized)

    def free_log_density(self, b, points):
        """For peers: the density on posteriori's free coordinates, with none of its code."""
        values, log_jacobian, at = {}, 0.0, 0
        for name, support in self.supports.items():
            value = free = points[..., at : at + support.dim]
            lower, upper, at = support.lower[0], support.upper[0], at + support.dim
            if math.isfinite(upper):
                value = lower + (upper - lower) * b.special.expit(free)
                log_slope = math.log(upper - lower) + free - 2 * b.np.logaddexp(0, free)
                log_jacobian += log_slope.sum(-1)
            elif math.isfinite(lower):
                value = lower + b.np.exp(free)
                log_jacobian += free.sum(-1)
            values[name] = value.reshape(points.shape[:-1] + support.shape)
        return self.log_density(b, **values) + log_jacobian


def predictors(rng, rows, dim, correlation):
    """`(dim, rows)`, each row of predictors correlated with its neighbours."""
    lags = np.abs(np.subtract.outer(np.arange(dim), np.arange(dim)))
    return np.linalg.cholesky(correlation**lags) @ rng.standard_normal((dim, rows))


def truncated_counts(rng):
    """Poisson counts of which the zeros go unrecorded."""
    counts = rng.poisson(1.3, 25)
    total, seen = counts.sum(), np.count_nonzero(counts)

    def log_density(b, rate):
        return total * b.np.log(rate) - seen * b.np.log(b.np.expm1(rate)) - rate / 5

    return {"rate": po.positive()}, log_density


def survival(rng):
    """Weibull lifetimes, censored when the study ends."""
    lifetimes = 14 * rng.weibull(1.6, 40)
    log_time, died = np.log(np.minimum(lifetimes, 18)), lifetimes < 18

    def log_density(b, shape, scale):
        log_hazard = b.column(shape) * (log_time - b.column(b.np.log(scale)))
        fit = (died * log_hazard - b.np.exp(log_hazard)).sum(-1) + died.sum() * b.np.log(shape)
        return fit - shape / 3 - scale / 30

    return {"shape": po.positive(), "scale": po.positive()}, log_density


def hill_curve(rng):
    """A response that saturates with the dose."""
    dose = np.repeat(np.geomspace(0.5, 200, 10), 3)
    response = 85 / (1 + (12 / dose) ** 1.4) + rng.normal(0, 5, len(dose))

    def log_density(b, top, half, slope, sigma):
        curve = b.column(top) / (1 + (b.column(half) / dose) ** b.column(slope))
        prior = b.normal(top, 100, 50) - half / 50 - slope / 2 - sigma / 10
        return b.normal(response, curve, b.column(sigma)).sum(-1) + prior

    return dict.fromkeys(["top", "half", "slope", "sigma"], po.positive()), log_density


def state_space(rng):
    """An autoregression seen through noise, by the Kalman filter."""
    path = [0.0]
    for shock in rng.normal(0, 0.8, 200):
        path.append(0.85 * path[-1] + shock)
    series = 3 + np.array(path[1:]) + rng.normal(0, 1, 200)

    def log_density(b, level, memory, drift, noise):
        def step(state, observed):
            mean, variance, total = state
            surprise, spread = observed - level - mean, variance + noise**2
            gain = variance / spread
            return (
                memory * (mean + gain * surprise),
                memory**2 * variance * (1 - gain) + drift**2,
                total - 0.5 * (surprise**2 / spread + b.np.log(spread)),
            )

        start = 0 * level, drift**2 / (1 - memory**2), 0 * level
        prior = b.normal(level, 0, 10) + b.np.log(drift * noise) - drift - noise
        return b.fold(step, start, series)[2] + prior

    scales = dict.fromkeys(["drift", "noise"], po.positive())
    return {"level": po.real(), "memory": po.interval(-1, 1)} | scales, log_density


def mixture(rng):
    """Two normal components, told apart by their order."""
    y = np.where(rng.random(300) < 0.35, rng.normal(1, 0.7, 300), rng.normal(5, 1.2, 300))

    def log_density(b, share, low, gap, sds):
        first = b.column(b.np.log(share)) + b.normal(y, b.column(low), sds[..., :1])
        second = b.column(b.np.log1p(-share)) + b.normal(y, b.column(low + gap), sds[..., 1:])
        prior = b.normal(low, 0, 5) - gap / 5 + (b.np.log(sds) - sds).sum(-1)
        return b.np.logaddexp(first, second).sum(-1) + prior

    supports = {"share": po.interval(0, 1), "low": po.real(), "gap": po.positive()}
    return supports | {"sds": po.positive(2)}, log_density


def robust_regression(rng):
    """Student's t errors with four degrees of freedom."""
    x = predictors(rng, 80, 5, 0.4)
    y = rng.normal(0, 2, 5) @ x + 1.5 * rng.standard_t(4, 80)

    def log_density(b, beta, sigma):
        misfit = b.np.log1p(((y - beta @ x) / b.column(sigma)) ** 2 / 4).sum(-1)
        return -2.5 * misfit - len(y) * b.np.log(sigma) + b.normal(beta, 0, 5).sum(-1) - sigma / 5

    return {"beta": po.real(5), "sigma": po.positive()}, log_density


def poisson_regression(rng, dim=9, rows=250):
    x = predictors(rng, rows, dim, 0.3)
    counts = rng.poisson(2 * np.exp(rng.normal(0, 0.7 / math.sqrt(dim), dim) @ x))

    def log_density(b, beta):
        log_rate = beta @ x
        return (counts * log_rate - 2 * b.np.exp(log_rate)).sum(-1) - (beta**2).sum(-1) / 2

    return {"beta": po.real(dim)}, log_density


def study_effects(rng):
    """Estimates from ten studies of one effect, and their standard errors."""
    errors = rng.uniform(0.15, 0.5, 10)
    return rng.normal(rng.normal(0.4, 0.25, 10), errors), errors


def non_centred_hierarchy(rng):
    estimates, errors = study_effects(rng)

    def log_density(b, mu, tau, z):
        fit = b.normal(estimates, b.column(mu) + b.column(tau) * z, errors)
        return (fit - z**2 / 2).sum(-1) + b.normal(mu, 0, 2) + b.normal(tau, 0, 0.5)

    return {"mu": po.real(), "tau": po.positive(), "z": po.real(10)}, log_density


def linear_regression(rng):
    """Correlated predictors, neither centred nor on one scale."""
    scales = np.geomspace(0.1, 100, 14)
    x = np.vstack([np.ones(200), scales[:, None] * (3 + predictors(rng, 200, 14, 0.8))])
    y = np.append(20, rng.normal(size=14) / scales) @ x + rng.normal(0, 2, 200)

    def log_density(b, beta, sigma):
        fit = -((y - beta @ x) ** 2).sum(-1) / (2 * sigma**2) - len(y) * b.np.log(sigma)
        return fit + b.normal(beta, 0, 50).sum(-1) - sigma / 10

    return {"beta": po.real(15), "sigma": po.positive()}, log_density


def logistic_regression(rng, dim=24, rows=800, correlation=0.5):
    x = predictors(rng, rows, dim, correlation)
    outcome = rng.logistic(size=rows) < rng.normal(0, dim**-0.5, dim) @ x
    signed = x * np.where(outcome, -1, 1)

    def log_density(b, beta):
        return -b.np.logaddexp(0, beta @ signed).sum(-1) - (beta**2).sum(-1) / 8

    return {"beta": po.real(dim)}, log_density


def mirror_image(rng):
    """Ranges from beacons almost in a line, which leave two places for the receiver."""
    east, north = np.array([-6.0, -2, 3, 7]), np.array([0, 0.08, -0.05, 0.03])
    ranges = np.hypot(1 - east, 4 - north) + rng.normal(0, 0.15, 4)

    def log_density(b, place):
        distance = b.np.hypot(place[..., :1] - east, place[..., 1:] - north)
        return b.normal(ranges, distance, 0.15).sum(-1)

    return {"place": po.interval(-20, 20, 2)}, log_density


def curved_ridge(rng):
    """Growth seen only early, so that the data fix little but ceiling times rate."""
    age = np.linspace(0.2, 3, 15)
    size = 20 * -np.expm1(-0.12 * age) + rng.normal(0, 0.4, len(age))

    def log_density(b, ceiling, rate, sigma):
        curve = -b.column(ceiling) * b.np.expm1(-b.column(rate) * age)
        prior = b.normal(ceiling, 20, 10) + b.normal(rate, 0, 0.5) - sigma
        return b.normal(size, curve, b.column(sigma)).sum(-1) + prior

    supports = {"ceiling": po.positive(), "rate": po.interval(0, 2), "sigma": po.positive()}
    return supports, log_density


def centred_hierarchy(rng):
    """A funnel: the density is highest in the neck, far from the mass."""
    estimates, errors = study_effects(rng)

    def log_density(b, mu, tau, theta):
        fit = b.normal(estimates, theta, errors) + b.normal(theta, b.column(mu), b.column(tau))
        return fit.sum(-1) + b.normal(mu, 0, 2) + b.normal(tau, 0, 0.5)

    return {"mu": po.real(), "tau": po.positive(), "theta": po.real(10)}, log_density


def wide_poisson_regression(rng):
    return poisson_regression(rng, dim=80, rows=1000)


def build(builder, tier="ordinary", **sizes):
    return Problem(builder.__name__, tier, *builder(np.random.default_rng(0), **sizes))


BUILDERS = {
    "ordinary": [
        truncated_counts,
        survival,
        hill_curve,
        state_space,
        mixture,
        robust_regression,
        poisson_regression,
        non_centred_hierarchy,
        linear_regression,
        logistic_regression,
    ],
    "hard": [mirror_image, curved_ridge, centred_hierarchy],
    "large": [wide_poisson_regression],
}
PROBLEMS = [build(builder, tier) for tier, builders in BUILDERS.items() for builder in builders]


def choose(*names):
    """The problems of these names and tiers, or all."""
    known = [*BUILDERS, *(problem.name for problem in PROBLEMS)]
    if unknown := set(names) - set(known):
        raise SystemExit(f"Unknown: {', '.join(sorted(unknown))}. Known: {', '.join(known)}.")
    return [p for p in PROBLEMS if not names or p.name in names or p.tier in names]
