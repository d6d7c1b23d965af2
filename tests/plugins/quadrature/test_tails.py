"""What a tight tol does for a grid's far quantiles, rare probabilities and derived means."""

import math

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori.methods import Grid

MARGINALS = {
    "skewed": (stats.gumbel_r(), po.real()),
    "positive": (stats.gamma(2.5), po.positive()),
    "bounded": (stats.beta(3, 9), po.interval(0, 1)),
    "normal": (stats.norm(), po.real()),
}


def fit(kind, dim, tol, method="grid"):
    marginal, support = MARGINALS[kind]

    def log_density(x, y=None):
        return marginal.logpdf(x) - (0 if y is None else (y - np.tanh(x)) ** 2 / 2)

    params = {"x": support} if dim == 1 else {"y": po.real(), "x": support}
    target = po.from_log_density(log_density, params, vectorized=True)
    return po.infer(target, method=method, tol=tol, rng=1)


def holds(estimate, truth, share):
    assert (np.abs(estimate.value - truth) < 4 * estimate.error).all()
    assert (estimate.error < share * np.abs(truth)).all()


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("kind", MARGINALS)
def test_one_in_a_million(kind, dim):
    post, marginal = fit(kind, dim, 1e-8), MARGINALS[kind][0]
    levels = np.array([1e-6, 1 - 1e-6])
    low, high = ends = marginal.ppf(levels)
    holds(post.quantile("x", levels), ends, 0.01)
    holds(post.probability(lambda x: x < low, vectorized=True), 1e-6, 0.05)
    holds(post.probability(lambda x: x > high, vectorized=True), 1e-6, 0.05)


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize(("tol", "share"), [(0.01, 0.1), (1e-8, 1e-4)])
def test_a_mean_that_lies_in_a_tail(dim, tol, share):
    mean = fit("normal", dim, tol).mean(lambda x: np.exp(3 * x), vectorized=True)
    holds(mean, math.exp(4.5), share)


def test_mass_past_the_last_nodes_counts_in_a_rare_probability():
    post = fit("normal", 1, 1e-5, Grid(limits=(-5.2, 5.2), size=4000))
    holds(post.probability(lambda x: x > 5, vectorized=True), stats.norm.sf(5), 5)


def test_draws_do_not_favour_the_tails():
    draws = fit("positive", 1, 1e-8).draws(300_000, rng=0)["x"]
    assert stats.kstest(draws, MARGINALS["positive"][0].cdf).pvalue > 0.001
    assert len(np.unique(draws)) > 0.99 * len(draws)
