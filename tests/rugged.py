"""Seeded models with many modes or hidden mass, and their exact answers."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import posteriori as po

LOG_ROOT_2PI = math.log(2 * math.pi) / 2


class Known(NamedTuple):
    """A target, its log evidence, and the mean and sd of one parameter."""

    target: po.Target
    log_evidence: float
    name: str
    mean: np.ndarray
    sd: np.ndarray

    def assert_matches(self, post):
        assert post.converged, post
        for estimate, truth, scale in [
            (post.log_evidence, self.log_evidence, 1),
            (post.mean(self.name), self.mean, self.sd),
            (post.sd(self.name), self.sd, self.sd),
        ]:
            assert np.all(abs(estimate.value - truth) <= 5 * estimate.error + 0.005 * scale), post


def pooled(target, name, log_masses, means, variances=0.0):
    total = special.logsumexp(log_masses)
    shares, means = np.exp(log_masses - total), np.asarray(means)
    mean = shares @ means
    return Known(target, total, name, mean, np.sqrt(shares @ (variances + (means - mean) ** 2)))


def normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - LOG_ROOT_2PI


def round_normals(shares, centres, sds, prior_sd=5.0):
    """A likelihood that is a mixture of round normals, under a normal prior."""
    centres, sds = np.asarray(centres, dtype=float), np.asarray(sds, dtype=float)[:, None]

    def log_likelihood(x):
        terms = normal(x[:, None], centres, sds).sum(2) + np.log(shares)
        return np.logaddexp.reduce(terms, axis=1)

    priors = {"x": po.iid(stats.norm(0, prior_sd), centres.shape[1])}
    target = po.from_likelihood(log_likelihood, priors, vectorized=True)
    kept = prior_sd**2 / (prior_sd**2 + sds**2)
    log_masses = np.log(shares) + normal(centres, 0, np.hypot(prior_sd, sds)).sum(1)
    return pooled(target, "x", log_masses, kept * centres, kept * sds**2)


def direction(rng, dim):
    return stats.uniform_direction(dim).rvs(random_state=rng)


def equal_modes(rng):
    dim, count = rng.integers(3, 11), rng.integers(2, 6)
    centres = 8 * np.array([direction(rng, dim) for _ in range(count)])
    return round_normals(rng.dirichlet(np.full(count, 5)), centres, np.full(count, 0.4))


def mode_in_a_flank(rng):
    dim = rng.integers(3, 7)
    centres = [np.zeros(dim), 0.3 * rng.uniform(4, 5.5) * direction(rng, dim)]
    return round_normals([0.6, 0.4], centres, [0.3, 0.15])


def spike_in_a_slab(rng):
    dim = rng.integers(3, 7)
    return round_normals([0.5, 0.5], [np.zeros(dim), 0.35 * direction(rng, dim)], [0.5, 0.06])


def halo(rng):
    dim = rng.integers(8, 17)
    return round_normals([0.85, 0.15], np.ones((2, dim)), [0.05, 0.05 * rng.uniform(5, 12)])


def change_point(rng):
    """The time at which a Poisson process changes its rate, and the two rates."""
    span, at = 100.0, rng.uniform(10, 90)
    counts = rng.poisson([at, rng.uniform(1.5, 3) * (span - at)])
    times = np.sort(np.append(rng.uniform(0, at, counts[0]), rng.uniform(at, span, counts[1])))

    def log_likelihood(when, early, late):
        before = np.searchsorted(times, when)
        events = before * np.log(early) + (len(times) - before) * np.log(late)
        return events - early * when - late * (span - when)

    priors = {"when": stats.uniform(0, span), "early": stats.expon(), "late": stats.expon()}
    when = (np.arange(200_000) + 0.5) * span / 200_000
    before = np.searchsorted(times, when)
    log_masses = sum(
        special.gammaln(count + 1) - (count + 1) * np.log1p(length)
        for count, length in [(before, when), (len(times) - before, span - when)]
    )
    target = po.from_likelihood(log_likelihood, priors, vectorized=True)
    return pooled(target, "when", log_masses - math.log(len(when)), when)


def linear_given(name, prior, columns, y):
    """y is normal about `columns(value) @ weights`, with standard normal weights and noise."""
    values = prior.ppf((np.arange(20_000) + 0.5) / 20_000)
    design = columns(values)
    count = design.shape[2]
    precision, cross = design.mT @ design + np.eye(count), y @ design
    fitted = np.linalg.solve(precision, cross[..., None])[..., 0]
    log_masses = ((cross * fitted).sum(1) - np.linalg.slogdet(precision)[1]) / 2
    log_masses += normal(y, 0, 1).sum() - math.log(len(values))

    def log_likelihood(**given):
        return normal(y, np.matvec(columns(given[name]), given["weights"]), 1).sum(1)

    priors = {name: prior, "weights": po.iid(stats.norm(), count)}
    target = po.from_likelihood(log_likelihood, priors, vectorized=True)
    return pooled(target, name, log_masses, values)


def period(rng):
    """A sinusoid of unknown frequency, seen at uneven times."""
    times = rng.uniform(0, 60, 40)

    def columns(frequency):
        phase = 2 * np.pi * frequency[:, None] * times
        return np.stack([np.cos(phase), np.sin(phase)], axis=2)

    y = columns(rng.uniform(0.1, 0.9, 1))[0] @ [1.5, 1.0] + rng.standard_normal(len(times))
    return linear_given("frequency", stats.uniform(0, 1), columns, y)


def spectral_line(rng):
    """A narrow line somewhere on a sloping background, among bumps of noise."""
    channels = np.linspace(-1, 1, 150)

    def columns(centre):
        line = 3 * np.exp(-0.5 * ((channels - centre[:, None]) / 0.012) ** 2)
        return np.stack(np.broadcast_arrays(line, 1.0, channels), axis=2)

    y = columns(rng.uniform(-0.9, 0.9, 1))[0] @ [1.3, 0.5, -1] + rng.standard_normal(150)
    return linear_given("centre", stats.uniform(-1, 2), columns, y)


def step_in_a_trend(rng):
    """A regression with a jump, whose likelihood is flat between neighbouring times."""
    times = np.sort(rng.uniform(-1, 1, 60))

    def columns(when):
        return np.stack(np.broadcast_arrays(2.0 * (times > when[:, None]), 1.0, times), axis=2)

    y = columns(rng.uniform(-0.8, 0.8, 1))[0] @ [1.2, 0, 1] + rng.standard_normal(60)
    return linear_given("when", stats.uniform(-1, 2), columns, y)


def variable_selection(rng):
    """Regression with a spike-and-slab prior on each coefficient."""
    dim, scales, chances = int(rng.integers(3, 7)), np.array([0.02, 1.5]), np.array([0.7, 0.3])
    design = rng.standard_normal((25, dim))
    y = design @ rng.choice([0, 0.6], dim) + rng.standard_normal(25)
    log_masses, means, variances = [], [], []
    for chosen in map(list, itertools.product([0, 1], repeat=dim)):
        marginal = stats.multivariate_normal(
            cov=design * scales[chosen] ** 2 @ design.T + np.eye(25)
        )
        covariance = np.linalg.inv(design.T @ design + np.diag(scales[chosen] ** -2))
        log_masses.append(marginal.logpdf(y) + np.log(chances[chosen]).sum())
        means.append(covariance @ design.T @ y)
        variances.append(covariance.diagonal())
    prior = po.iid(po.mixture([stats.norm(0, scale) for scale in scales], chances), dim)
    target = po.from_likelihood(
        lambda x: normal(y, x @ design.T, 1).sum(1), {"x": prior}, vectorized=True
    )
    return pooled(target, "x", np.array(log_masses), means, np.array(variances))


def spare_component(rng):
    """Four means for three clusters, so that one is often left with no data."""
    y, sd, prior_sd = np.repeat([-2.5, 0, 2], 2) + 0.4 * rng.standard_normal(6), 0.4, 4.0
    members = np.indices((4,) * 6).reshape(6, -1).T[:, None] == np.arange(4)[:, None]
    variances = 1 / (members.sum(2) / sd**2 + prior_sd**-2)
    means = variances * (members @ y) / sd**2
    log_masses = (means**2 / variances + np.log(variances / prior_sd**2)).sum(1) / 2

    def log_likelihood(x):
        return np.logaddexp.reduce(normal(y, x[..., None], sd), axis=1).sum(1)

    priors = {"x": po.iid(stats.norm(0, prior_sd), 4)}
    target = po.from_likelihood(log_likelihood, priors, vectorized=True)
    return pooled(target, "x", log_masses + normal(y, 0, sd).sum(), means, variances)


FAMILIES = [
    equal_modes,
    mode_in_a_flank,
    spike_in_a_slab,
    halo,
    change_point,
    period,
    spectral_line,
    step_in_a_trend,
    variable_selection,
]
