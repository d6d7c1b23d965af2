"""Exact draws: `inverse_cdf` beside SciPy, and how `grid` and `rejection` grow with n."""

import math

import numpy as np
from scipy.stats import sampling
from timing import best_of, print_table

import posteriori as po

MILLION = 1_000_000
# Each has its log density, in terms of `math` or `numpy`; its bounds; and its mode, for SciPy.
DENSITIES = {
    "beta(3, 9)": (lambda x, m: 2 * m.log(x) + 8 * m.log1p(-x), (0, 1), 0.2),
    "gamma(2.5)": (lambda x, m: 1.5 * m.log(x) - x, (0, math.inf), 1.5),
    "Student's t(3)": (lambda x, m: -2 * m.log1p(x * x / 3), (-math.inf, math.inf), 0.0),
    "quartic": (lambda x, m: -(x**4) / 4 + x, (-math.inf, math.inf), 1.0),
}


class ForSciPy:
    """One point at a time, in plain floats, which is the fastest form that SciPy takes."""

    def __init__(self, log_density, bounds):
        self.log_density, self.bounds = log_density, bounds

    def logpdf(self, x):
        return self.log_density(x, math) if self.bounds[0] < x < self.bounds[1] else -math.inf


def inversion(name, log_density, bounds, mode):
    def ours():
        support = po.interval(*bounds)
        target = po.from_log_density(lambda x: log_density(x, np), support, vectorized=True)
        return po.sample(target, MILLION, method="inverse_cdf", rng=0, progress=False)

    def theirs():
        density = ForSciPy(log_density, bounds)
        sampler = sampling.NumericalInversePolynomial(density, center=mode, domain=bounds)
        return sampler.rvs(MILLION, random_state=np.random.default_rng(0))

    mine, scipy = best_of(ours), best_of(theirs)
    return name, 1e3 * mine, 1e3 * scipy, mine / scipy


def growth(method):
    def log_density(mu, sigma):
        return -13 * np.log(sigma) - (6 * (mu - 1) ** 2 + 20) / sigma**2

    params = {"mu": po.real(), "sigma": po.positive()}
    target = po.from_log_density(log_density, params, vectorized=True)
    seconds = [
        best_of(lambda n=n: po.sample(target, n, method=method, rng=0, progress=False), 2)
        for n in (MILLION // 100, MILLION // 10, MILLION)
    ]
    return method, *(1e3 * each for each in seconds), seconds[2] / seconds[1]


def main():
    print_table(
        ["A million draws, with set-up", "inverse_cdf, ms", "SciPy's PINV, ms", "Ratio"],
        (inversion(name, *rest) for name, rest in DENSITIES.items()),
    )
    print_table(
        ["Two dimensions", "10,000 draws, ms", "100,000", "1,000,000", "Last over previous"],
        map(growth, ["grid", "rejection"]),
    )


if __name__ == "__main__":
    main()
