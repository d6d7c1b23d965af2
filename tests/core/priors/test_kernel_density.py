"""A `gaussian_kde` as a prior, and likelihoods that leave out hyperparameters."""

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po


@pytest.mark.parametrize("dim", [1, 2, 4])
def test_a_kde_is_the_mixture_of_its_kernels(dim):
    rng = np.random.default_rng(dim)
    kde = stats.gaussian_kde(1e6 + rng.normal(size=(dim, 300)), weights=rng.random(300))
    y = np.full(dim, 1e6 + 0.5)
    target = po.from_likelihood(
        lambda x: stats.norm.logpdf(y, x.reshape(len(x), dim)).sum(1), {"x": kde}, vectorized=True
    )
    post = po.infer(target, rng=0)
    terms = stats.multivariate_normal(y, kde.covariance + np.eye(dim)).logpdf(kde.dataset.T)
    assert post.converged
    assert (
        abs(post.log_evidence.value - special.logsumexp(terms, b=kde.weights))
        < 4 * post.log_evidence.error
    )
    mean = po.prior(target, rng=0).mean("x")
    assert np.all(np.abs(mean.value - kde.dataset @ kde.weights) < 4 * mean.error)


def test_a_kde_can_be_cut_at_a_bound():
    kde = stats.gaussian_kde(np.random.default_rng(0).exponential(size=200))
    target = po.from_likelihood(lambda x: 0 * x, {"x": po.truncated(kde, 0)}, vectorized=True)
    truth = kde.integrate_box_1d(0, 1) / kde.integrate_box_1d(0, np.inf)
    for result in (po.infer(target, rng=0), po.prior(target, rng=0)):
        found = result.probability(lambda x: x < 1, vectorized=True)
        assert abs(found.value - truth) < 4 * found.error


HIERARCHY = {
    "scale": 2.0,
    "mu": stats.norm(),
    "x": po.iid(lambda mu, scale: stats.norm(mu, scale), 2),
}


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("gradient", [None, lambda x: 1 - x, lambda x: {"x": 1 - x}])
def test_a_likelihood_need_not_name_its_hyperparameters(gradient, vectorized):
    target = po.from_likelihood(
        lambda x: -0.5 * ((x - 1) ** 2).sum(-1), HIERARCHY, vectorized=vectorized, gradient=gradient
    )
    mean = po.infer(target, rng=0).mean("mu")
    assert abs(mean.value - 2 / 7) < 4 * mean.error


def test_any_other_parameter_that_it_leaves_out_is_a_slip():
    with pytest.raises(po.TargetError, match="sigma"):
        po.from_likelihood(lambda x: 0.0, HIERARCHY | {"sigma": stats.expon()})
