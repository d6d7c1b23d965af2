"""Spaces, the two target constructors, and whole fits under priors of each kind."""

import math

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po

SPACE = po.Space({"mu": po.real(), "k": 3, "shares": po.simplex(3), "r": po.correlation(2)})
Y = np.array([2.68, 1.19, -0.97, -0.98, -1.03])


def assert_within_error(estimate, truth):
    assert (np.abs(estimate.value - truth) <= 4 * estimate.error + 1e-9).all()


@pytest.mark.parametrize("batch", [(), (1,), (4,), (2, 3)])
def test_a_space_keeps_any_batch_shape(batch):
    points = np.random.default_rng(0).normal(size=(*batch, SPACE.dim))
    values = SPACE.constrain(points)
    shapes = {"mu": batch, "shares": (*batch, 3), "r": (*batch, 2, 2)}
    assert {name: value.shape for name, value in values.items()} == shapes
    assert SPACE.log_jacobian(points).shape == batch
    np.testing.assert_allclose(SPACE.unconstrain(values), points)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"mu": 0, "r": np.eye(2)}, "No value was given for shares"),
        ({"mu": 0, "shares": [0.5, 0.5], "r": np.eye(2)}, "shares has shape"),
        ({"mu": [0, 1], "shares": [0.2, 0.3, 0.5], "r": np.eye(2)}, "do not fit"),
        (np.zeros(3), "Expected values for"),
    ],
)
def test_a_space_refuses_values_that_do_not_fit(values, cause):
    with pytest.raises(po.TargetError, match=cause):
        SPACE.unconstrain(values)


def test_a_third_party_support_works_in_a_density_and_as_a_flat_prior():
    class Cubed:
        shape, dim = (), 1

        def constrain(self, free):
            return free[:, 0] ** 3 + free[:, 0]

        def unconstrain(self, values):
            return (2 / 3**0.5 * np.sinh(np.arcsinh(1.5 * 3**0.5 * values) / 3))[:, None]

        def log_jacobian(self, free):
            return np.log(3 * free[:, 0] ** 2 + 1)

    for make in (po.from_log_density, po.from_likelihood):
        target = make(lambda x: -x, {"x": Cubed()})
        assert target.log_density([[1.0]])[0] == pytest.approx(math.log(4) - 2)


@pytest.mark.parametrize("vectorized", [False, True])
def test_priors_and_a_likelihood_make_the_same_target_as_one_density(vectorized):
    def log_likelihood(mu, sigma, weight):
        z = (Y - np.asarray(mu)[..., None]) / np.asarray(sigma)[..., None]
        return weight * (-0.5 * (z**2).sum(-1) - len(Y) * np.log(sigma))

    def log_density(mu, sigma, weight):
        return log_likelihood(mu, sigma, weight) + stats.norm.logpdf(mu, 0, 100) - math.log(10)

    priors = {"mu": stats.norm(0, 100), "sigma": stats.uniform(0, 10), "weight": 0.5}
    params = {"mu": po.real(), "sigma": po.interval(0, 10), "weight": 0.5}
    points = np.random.default_rng(0).normal(size=(5, 2))
    np.testing.assert_allclose(
        po.from_likelihood(log_likelihood, priors, vectorized=vectorized).log_density(points),
        po.from_log_density(log_density, params, vectorized=vectorized).log_density(points),
    )


@pytest.mark.parametrize(
    ("f", "params", "options", "cause"),
    [
        (3.0, {"a": po.real()}, {}, "must be a function"),
        (lambda a: 0, {"b": po.real()}, {}, "keywords b"),
        (lambda a, b: 0, po.real(shape=2), {}, "one array"),
        (lambda a: 0, {"a": 1.0}, {}, "no free parameter"),
        (lambda: 0, {}, {}, "no free parameter"),
        (lambda a: 0, {"a": (0, 1)}, {}, "a needs a support"),
        (lambda a: 0, {"a": po.real}, {}, "a needs a support"),
        (lambda a: 0, {"a": stats.norm()}, {}, "from_likelihood"),
        (lambda a: 0, {"a": po.iid(stats.norm(), 2)}, {}, "from_likelihood"),
        (lambda a: 0, {0: po.real()}, {}, "names are strings"),
        (lambda x: 0, po.real(shape=5000), {}, "limit"),
        (lambda a: 0, {"a": po.positive()}, {"start": {"a": 0}}, "strictly inside"),
        (lambda a: 0, {"a": po.real()}, {"start": {"b": 0}}, "start names"),
        (lambda x: 0, po.real(shape=2), {"start": [1, 2, 3]}, "shape"),
    ],
)
def test_bad_targets_are_refused(f, params, options, cause):
    with pytest.raises(po.TargetError, match=cause):
        po.from_log_density(f, params, **options)


@pytest.mark.parametrize(
    ("priors", "options", "cause"),
    [
        ({"b": stats.norm()}, {}, "log likelihood takes"),
        ({"a": 1}, {}, "no free parameter"),
        ({"a": stats.expon()}, {"start": {"a": -1}}, "strictly inside"),
    ],
)
def test_bad_likelihood_targets_are_refused(priors, options, cause):
    with pytest.raises(po.TargetError, match=cause):
        po.from_likelihood(lambda a: 0.0, priors, **options)


def test_a_log_prob_written_for_emcee_works_unchanged():
    def log_prob(theta):
        mu, log_sigma = theta
        if not (-50 < mu < 50 and -5 < log_sigma < 5):
            return -np.inf
        return -0.5 * np.sum((Y - mu) ** 2) * np.exp(-2 * log_sigma) - len(Y) * log_sigma

    post = po.infer(po.from_log_density(log_prob, po.real(shape=2)), rng=0)
    expected = (np.log(np.sum((Y - Y.mean()) ** 2) / 2) - special.digamma(2)) / 2
    np.testing.assert_allclose(post.mean("x").value, [Y.mean(), expected], atol=0.03)


def test_a_hierarchy_has_its_closed_form_evidence():
    priors = {"theta": po.iid(lambda mu: stats.norm(mu, 2), 5), "mu": stats.norm(0, 3)}
    target = po.from_likelihood(
        lambda mu, theta: stats.norm.logpdf(Y, theta).sum(-1), priors, vectorized=True
    )
    post = po.infer(target, rng=0)
    assert_within_error(
        post.log_evidence, stats.multivariate_normal(cov=5 * np.eye(5) + 9).logpdf(Y)
    )
    assert_within_error(post.mean("mu"), Y.sum() / 5 / (1 + 1 / 9))


def test_a_covariance_matrix_has_its_conjugate_posterior():
    data = np.random.default_rng(0).normal(size=(20, 2)) @ [[1, 0.5], [0, 2]]

    def log_likelihood(cov):
        misfit = np.einsum("nij,ij->n", np.linalg.inv(cov), data.T @ data)
        return -0.5 * (misfit + len(data) * np.linalg.slogdet(cov)[1])

    priors = {"cov": stats.invwishart(4, np.eye(2))}
    post = po.infer(po.from_likelihood(log_likelihood, priors, vectorized=True), rng=0)
    assert_within_error(post.mean("cov"), stats.invwishart(24, np.eye(2) + data.T @ data).mean())


def test_the_constant_diagonal_of_a_correlation_matrix_does_not_block_convergence():
    target = po.from_likelihood(lambda r: np.zeros(len(r)), {"r": po.lkj(3, 2)}, vectorized=True)
    post = po.infer(target, rng=0)
    assert post.converged
    assert_within_error(post.log_evidence, 0)
    assert_within_error(post.sd("r"), (1 - np.eye(3)) / math.sqrt(6))
    assert "r[0,1]" in str(post)


def test_a_flat_prior_gives_no_evidence():
    post = po.infer(po.from_likelihood(lambda mu: -((mu - 3) ** 2), {"mu": po.flat()}), rng=0)
    assert post.log_evidence is None
    assert_within_error(post.mean("mu"), 3)
