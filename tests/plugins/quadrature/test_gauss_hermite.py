import math

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po


def infer(log_density, support, **options):
    target = po.from_log_density(log_density, support, vectorized=True)
    return po.infer(target, method="gauss_hermite", rng=0, **options)


def assert_near(estimate, truth, largest_error):
    assert np.all(np.abs(estimate.value - truth) <= 3.5 * estimate.error)
    assert np.all(estimate.error <= largest_error)


def test_a_tight_tolerance_is_cheap_on_a_skewed_target():
    post = infer(lambda x: 2 * np.log(x) + 8 * np.log1p(-x), po.interval(0, 1), tol=1e-8)
    assert_near(post.mean("x"), 0.25, 1e-8)
    assert_near(post.log_evidence, special.betaln(3, 9), 1e-8)
    assert post.evaluations < 2000


def test_quantiles_probabilities_and_draws_are_finer_than_the_nodes():
    exact = stats.gamma([4.0, 9.0, 30.0])
    post = infer(lambda x: exact.logpdf(x).sum(-1), po.positive(shape=3))
    assert_near(post.quantile("x", 0.95), exact.ppf(0.95), 0.035 * exact.std())
    total = post.probability(lambda x: x.sum(-1) > 50, vectorized=True)
    assert_near(total, stats.gamma(43).sf(50), 0.005)
    draws = post.draws(4000, rng=0)["x"][:, 0]
    assert len(np.unique(draws)) > 3900
    assert stats.kstest(draws, stats.gamma(4).cdf).pvalue > 1e-3


def test_a_wall_beyond_the_first_nodes_is_in_the_error():
    post = infer(lambda x: np.where(x < 3.2, -(x**2) / 2, -np.inf), po.real())
    assert_near(post.mean("x"), stats.truncnorm(-math.inf, 3.2).mean(), 0.01)


def test_a_target_far_from_normal_is_flagged():
    with pytest.warns(po.ConvergenceWarning, match="too far from normal"):
        infer(stats.expon.logpdf, po.real())


def test_several_modes_and_many_dimensions_are_declined():
    with pytest.raises(po.UnsupportedTarget, match=r"one mode.*auto"):
        infer(lambda x: np.logaddexp(-((x - 6) ** 2), -((x + 6) ** 2)), po.real())
    with pytest.raises(po.UnsupportedTarget, match=r"dimensions.*auto"):
        infer(lambda x: -(x**2).sum(-1), po.real(shape=20), max_evaluations=1)
