"""A proper prior bounds where the likelihood is called and believed, and no mass is lost by it."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import posteriori as po
from posteriori._evaluation.monitored import MonitoredTarget


def batched(f, priors, **options):
    return po.from_likelihood(f, priors, vectorized=True, **options)


def assert_near(estimate, truth, slack=1e-6):
    assert np.all(np.abs(estimate.value - truth) < 4 * estimate.error + slack), (estimate, truth)


@pytest.mark.parametrize("dim", [1, 2, 5])
@pytest.mark.parametrize("centre", [0, 300])
def test_the_likelihood_is_not_called_where_the_prior_rules_a_point_out(dim, centre):
    farthest = []

    def log_likelihood(x):
        farthest.append(np.abs(x - centre).max() / 0.1)
        return -0.5 * np.square((x - centre) / 0.05 - 1).sum(1)

    post = po.infer(batched(log_likelihood, po.iid(stats.norm(centre, 0.1), dim)), rng=1)
    assert_near(post.mean("x"), centre + 0.04)
    assert max(farthest) < 16


@pytest.mark.parametrize("dim", [1, 4])
@pytest.mark.parametrize(("seen", "sd"), [(30, 0.01), (60, 1), (1000, 0.1), (3000, 3)])
def test_data_overwhelm_the_prior(seen, sd, dim):
    target = batched(lambda x: stats.norm.logpdf(seen, x, sd).sum(1), po.iid(stats.norm(), dim))
    post = po.infer(target, rng=1)
    assert_near(post.mean("x"), seen / (1 + sd**2))
    assert_near(post.log_evidence, dim * stats.norm.logpdf(seen, 0, np.hypot(1, sd)))
    assert np.allclose(po.maximize(target, rng=1).values["x"], seen / (1 + sd**2))


@pytest.mark.parametrize("dim", [1, 3])
def test_a_climb_is_followed_to_a_far_mode_that_is_lower_at_the_bound(dim):
    def log_likelihood(x):
        return np.logaddexp(-500 * (x[:, 0] + 1) ** 2, 250 - 8 * (x[:, 0] - 20) ** 2)

    post = po.infer(batched(log_likelihood, po.iid(stats.norm(), dim)), rng=1)
    assert_near(post.mean("x[0]"), 20 * 16 / 17)


@pytest.mark.parametrize("zero", [-np.inf, -1e10])
def test_a_likelihood_that_is_zero_wherever_the_prior_has_mass(zero):
    post = po.infer(batched(lambda x: np.where(x > 20, 0, zero), stats.norm()), rng=1)
    assert_near(post.log_evidence, stats.norm.logsf(20), 1e-3)


def test_a_far_start_is_not_held_back():
    def log_likelihood(x):
        return np.logaddexp(0, 1000 - 5000 * (x - 40) ** 2)

    assert po.infer(batched(log_likelihood, stats.norm(), start=40), rng=1).mean("x").value > 39
    mode = po.maximize(batched(log_likelihood, stats.norm()), start=40, rng=1)
    assert mode.values["x"] > 39


def test_a_tail_that_holds_the_variance_is_kept():
    target = MonitoredTarget(batched(lambda x: 0 * x, stats.lognorm(5)))
    # The second moment's integrand peaks at a log of 2 * 5**2.
    assert np.isfinite(target.log_density(np.array([[0.0], [50], [70]]))).all()
    assert target.log_density(np.array([[-70.0]])) == -np.inf


def test_a_tight_tol_is_met():
    post = po.infer(batched(lambda x: 0.5 * x, stats.norm()), tol=1e-8, rng=1)
    assert_near(post.sd("x"), 1, 1e-10)
    assert_near(post.log_evidence, 0.125, 1e-10)


@pytest.mark.filterwarnings("ignore::posteriori.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(3))
def test_log_gammas_that_cancel_far_out_are_not_believed(seed):
    hits, trials, prior = np.array([1, 9, 3, 14, 5, 7, 2, 11]), 20, stats.halfcauchy(0, 5)

    def log_likelihood(size):
        a = size[:, None] / 3
        return (special.betaln(a + hits, 2 * a + trials - hits) - special.betaln(a, 2 * a)).sum(1)

    logs = np.linspace(-8, 20, 3000)
    density = np.exp(log_likelihood(np.exp(logs)) + prior.logpdf(np.exp(logs)) + logs)
    target = batched(log_likelihood, {"size": prior})
    monitored = MonitoredTarget(target)
    assert np.isfinite(monitored.log_density(np.array([[2.0], [20]]))).all()
    assert monitored.log_density(np.array([[45.0]])) == -np.inf
    post = po.infer(target, rng=seed)
    assert all(doubt.about_moments for doubt in post.diagnostics)
    assert post.sd("size").error == np.inf
    assert_near(post.log_evidence, np.log(integrate.trapezoid(density, logs)))


def test_ordinary_values_beside_a_neck_keep_their_density():
    priors = {"tau": stats.lognorm(3), "b": po.iid(lambda tau: stats.norm(0, tau), 4)}
    target = MonitoredTarget(batched(lambda tau, b: -np.square(b / 1e5 - 1).sum(1), priors))
    # The best point makes its own values ordinary, though the prior's draws are far smaller.
    for log_tau in (12, -5):
        assert np.isfinite(target.log_density(np.array([[log_tau, 1e5, 1e5, 1e5, 1e5]])))
