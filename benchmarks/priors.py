"""`from_likelihood` with SciPy priors, beside the same model written as one NumPy density.

Each side builds its target and runs `infer`. The priors are built beforehand, as data are.
"""

import numpy as np
from scipy import special, stats
from timing import best_of, print_table

import posteriori as po


def normal(value, loc, scale):
    return -0.5 * ((value - loc) / scale) ** 2 - np.log(scale) - 0.5 * np.log(2 * np.pi)


def logistic(rng):
    dose = np.linspace(-1, 1, 12)
    deaths = rng.binomial(5, special.expit(0.5 + 3 * dose))

    def log_likelihood(alpha, beta):
        logit = alpha[:, None] + beta[:, None] * dose
        return (deaths * logit - 5 * np.logaddexp(0, logit)).sum(1)

    def log_prior(alpha, beta):
        return normal(alpha, 0, 10) + normal(beta, 0, 10)

    return log_likelihood, log_prior, {"alpha": stats.norm(0, 10), "beta": stats.norm(0, 10)}


def regression(rng, columns=48):
    design = rng.normal(size=(300, columns))
    y = design @ rng.normal(size=columns) + rng.normal(size=300)

    def log_likelihood(level, slopes, sigma):
        misfit = ((y - level[:, None] - slopes @ design.T) ** 2).sum(1)
        return -0.5 * misfit / sigma**2 - len(y) * np.log(sigma)

    def log_prior(level, slopes, sigma):
        return -2 * np.log1p(level**2 / 3) + normal(slopes, 0, 2).sum(1) - np.log1p(sigma**2)

    priors = {
        "level": stats.t(3),
        "slopes": po.iid(stats.Normal(sigma=2), columns),
        "sigma": stats.halfcauchy(),
    }
    return log_likelihood, log_prior, priors


def many_names(rng):
    rates = rng.gamma(9, size=12)
    counts = rng.poisson(5 * rates)

    def log_likelihood(**named):
        values = np.column_stack(list(named.values()))
        return np.log(values) @ counts - 5 * values.sum(1)

    def log_prior(**named):
        return sum(np.log(value) - value / 5 for value in named.values())

    return log_likelihood, log_prior, {f"rate{i}": stats.gamma(2, scale=5) for i in range(12)}


def hierarchy(rng):
    means = rng.normal(0, 2, size=8)

    def log_likelihood(mu, tau, theta):
        return normal(means, theta, 0.3).sum(1)

    def log_prior(mu, tau, theta):
        return normal(mu, 0, 5) + normal(tau, 0, 3) + normal(theta.T, mu, tau).sum(0)

    priors = {
        "mu": stats.norm(0, 5),
        "tau": stats.halfnorm(0, 3),
        "theta": po.iid(lambda mu, tau: stats.norm(mu, tau), 8),
    }
    return log_likelihood, log_prior, priors


def compare(problem):
    log_likelihood, log_prior, priors = problem(np.random.default_rng(0))
    space = po.from_likelihood(log_likelihood, priors).space

    def log_density(**values):
        return log_likelihood(**values) + log_prior(**values)

    def with_priors():
        return po.infer(po.from_likelihood(log_likelihood, priors, vectorized=True), rng=0)

    def as_one():
        return po.infer(po.from_log_density(log_density, space.supports, vectorized=True), rng=0)

    ours, theirs = best_of(with_priors), best_of(as_one)
    name = problem.__name__.replace("_", " ")
    return name, space.dim, 1e3 * ours, 1e3 * theirs, ours / theirs


def main():
    header = ["Model", "Parameters", "from_likelihood, ms", "One density, ms", "Ratio"]
    print_table(header, map(compare, [logistic, hierarchy, many_names, regression]))


if __name__ == "__main__":
    main()
