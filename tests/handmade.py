"""One conjugate model, and its Posterior from each constructor with no plugin involved.

mu ~ Normal(0, 3^2) and rate ~ Gamma(2) give mu ~ Normal(0.9, 0.9) and rate ~ Gamma(5, rate 3).
"""

import math

import numpy as np
from scipy import signal, special, stats
from scipy.stats import qmc

import posteriori as po

MU, RATE = stats.norm(0.9, math.sqrt(0.9)), stats.gamma(5, scale=1 / 3)
LOG_EVIDENCE = stats.norm(0, math.sqrt(10)).logpdf(1) + special.gammaln(5) - 5 * math.log(3)
CENTRE, SCALE = np.array([0.9, 0.4]), np.array([1.1, 0.55])
PROPOSAL = stats.t(6)


def log_likelihood(mu, rate):
    return -0.5 * (mu - 1) ** 2 - 0.5 * math.log(2 * math.pi) + 3 * np.log(rate) - 2 * rate


TARGET = po.from_likelihood(
    log_likelihood, {"mu": stats.norm(0, 3), "rate": stats.gamma(2)}, vectorized=True
)


def weighted(z, target=TARGET):
    points = CENTRE + SCALE * z
    log_proposal = PROPOSAL.logpdf(z).sum(-1) - np.log(SCALE).sum()
    return points, target.log_density(points).reshape(z.shape[:-1]) - log_proposal


def independent(seed, n=10_000, target=TARGET):
    z = np.random.default_rng(seed).standard_t(6, (n, 2))
    return po.Posterior.from_samples(target, *weighted(z, target))


def replicated(seed, n=512):
    rng = np.random.default_rng(seed)
    uniform = (qmc.Sobol(2, scramble=False).random(n) + rng.random((16, 1, 2))) % 1
    return po.Posterior.from_replicates(TARGET, *weighted(PROPOSAL.ppf(uniform)))


def chained(seed, steps=5000, memory=0.5):
    noise = np.random.default_rng(seed).standard_normal((steps + 200, 4, 2))
    z = signal.lfilter([math.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)[200:]
    ladder = np.linspace(-6, 6, 2001)
    log_rate = np.interp(z[..., 1], ladder, np.log(RATE.ppf(special.ndtr(ladder))))
    return po.Posterior.from_chains(TARGET, np.stack([0.9 + MU.std() * z[..., 0], log_rate], -1))


def ruled(seed, size=49):
    """The trapezoid rule, against the one of twice its step, with exact points between nodes."""
    shift = np.random.default_rng(seed).random() / 10
    axes = np.linspace(-6, 8, size) + shift, np.linspace(-4.5, 2.6, size) + shift
    index = np.indices((size, size)).reshape(2, -1)
    points = np.column_stack([axis[i] for axis, i in zip(axes, index, strict=True)])
    logs = TARGET.log_density(points) + sum(math.log(axis[1] - axis[0]) for axis in axes)
    coarse = np.where((index % 2 == 0).all(0), logs + math.log(4), -np.inf)

    def fill(replicates, size, rng):
        n = replicates * size
        # Each replicate is a Latin hypercube, as evenly spread as the built-in rules' points.
        strata = rng.permuted(np.tile(np.arange(size), (2, replicates, 1)), axis=2)
        levels = (strata.reshape(2, n) + rng.random((2, n))) / size
        between = np.column_stack([MU.ppf(levels[0]), np.log(RATE.ppf(levels[1]))])
        return between, np.zeros(n), np.zeros((1, n))

    return po.Posterior.from_rule(TARGET, points, logs, coarse, fill=fill)


DESIGNS = [independent, replicated, chained, ruled]


def errors_off(estimate, truth):
    """The largest miss, in units of the reported error, which must be finite."""
    assert np.isfinite(estimate.error).all(), estimate
    return np.max(np.abs(estimate.value - np.asarray(truth)) / (estimate.error + 1e-300))


def same(a, b):
    return all(
        np.array_equal(x, y, equal_nan=True) for x, y in [(a.value, b.value), (a.error, b.error)]
    )


def from_draws(draws, support=None):
    """A Posterior of one array, named x, from exact draws."""
    target = po.from_log_density(lambda x: 0.0, support or po.real(np.shape(draws)[1:]))
    return po.Posterior.from_samples(target, target.space.unconstrain({"x": draws}))
