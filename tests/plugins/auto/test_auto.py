"""The default method on shapes that defeat Laplace's approximation, against exact answers."""

import math

import numpy as np
import pytest
from scipy import special

import posteriori as po
from posteriori.methods import AdaptiveImportance, Auto, MultiStart


def normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * math.log(2 * math.pi)


def fit(log_density, params, **options):
    return po.infer(po.from_log_density(log_density, params, vectorized=True), **options)


def assert_near(estimate, truth):
    assert np.all(np.abs(estimate.value - truth) < 5 * estimate.error), (estimate, truth)


def test_a_regular_posterior_takes_the_short_route():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(300), rng.normal(50, 10, (300, 3))])
    y = x @ [900, 3, -2, 0.5] + rng.normal(0, 40, 300)

    def log_density(beta, sigma):
        return normal(y, beta @ x.T, sigma[:, None]).sum(1)

    post = fit(log_density, {"beta": po.real(4), "sigma": po.positive()}, rng=0)
    assert post.details["route"] == ("modes", "importance")
    assert post.evaluations < 6000
    assert_near(post.mean("beta"), np.linalg.lstsq(x, y)[0])


def test_two_dimensions_take_a_grid():
    post = fit(lambda x: normal(x, 3, 2).sum(1), po.real(2), rng=0)
    assert post.details["route"] == ("modes", "grid")
    assert post.evaluations < 2500


def test_a_tighter_tol_costs_far_less_than_plain_monte_carlo_would():
    def log_density(x):
        return (3 * np.log(x) - x).sum(1)

    loose, tight = (fit(log_density, po.positive(5), tol=tol, rng=0) for tol in (0.01, 0.001))
    assert tight.evaluations < 20 * loose.evaluations
    assert_near(tight.mean("x"), 4)


@pytest.mark.parametrize("seed", range(2))
def test_the_neck_of_a_centred_hierarchy_is_not_lost(seed):
    y, noise = np.array([1.2, -0.4, 2.9, 0.3, 1.8, -1.1, 0.9]), 1.3

    def log_density(mu, tau, theta):
        groups = normal(y, theta, noise) + normal(theta, mu[:, None], tau[:, None])
        return groups.sum(1) + normal(mu, 0, 5) + normal(tau, 0, 2)

    def collapsed(mu, tau):
        groups = normal(y, mu[:, None], np.hypot(noise, tau)[:, None])
        return groups.sum(1) + normal(mu, 0, 5) + normal(tau, 0, 2)

    hyper = {"mu": po.real(), "tau": po.positive()}
    post = fit(log_density, hyper | {"theta": po.real(7)}, rng=seed)
    exact = fit(collapsed, hyper, tol=1e-6, rng=0)
    assert_near(post.log_evidence, exact.log_evidence.value)
    assert_near(post.mean("tau"), exact.mean("tau").value)
    assert_near(post.quantile("tau", 0.02), exact.quantile("tau", 0.02).value)


def test_a_rotated_curved_ridge():
    axes = np.linalg.qr(np.random.default_rng(3).normal(size=(5, 5)))[0]

    def log_density(x):
        u = x @ axes
        return normal(u[:, 1], u[:, 0] ** 2, 0.4) + normal(u[:, [0, 2, 3, 4]], 0, 1).sum(1)

    post = fit(log_density, po.real(5), rng=0)
    assert_near(post.mean("x"), axes[:, 1])
    assert_near(post.log_evidence, 0)


def test_heavy_tails():
    post = fit(lambda x: -5 * np.log1p((x * x).sum(1) / 4), po.real(6), rng=0)
    assert_near(post.log_evidence, 3 * math.log(4 * math.pi) + math.lgamma(2) - math.lgamma(5))
    assert_near(post.quantile("x", 0.975), special.stdtrit(4, 0.975))


def test_kinks_at_the_mode():
    post = fit(lambda x: -np.abs(x - 1).sum(1), po.real(8), rng=0)
    assert_near(post.log_evidence, 8 * math.log(2))
    assert_near(post.sd("x"), math.sqrt(2))


@pytest.mark.parametrize("seed", range(5))
def test_modes_are_weighed_by_their_mass(seed):
    far = np.array([7.0, -6, 5, 4])

    def log_density(x):
        parts = [
            math.log(0.75) + normal(x, -3, 1.2).sum(1),
            math.log(0.25) + normal(x, far, 0.6).sum(1),
        ]
        return np.logaddexp(*parts)

    post = fit(log_density, po.interval(-15, 15, 4), rng=seed)
    assert_near(post.mean("x"), 0.75 * -3 + 0.25 * far)


def test_both_labellings_of_a_mixture_are_found():
    rng = np.random.default_rng(1)
    y = np.concatenate([rng.normal(10, 1, 40), rng.normal(16, 1, 30)])

    def log_density(mu, sigma):
        parts = normal(y, mu[..., None], sigma[:, None, None])
        return np.logaddexp(parts[:, 0], parts[:, 1]).sum(1) + normal(mu, 12, 10).sum(1) - sigma

    post = fit(log_density, {"mu": po.real(2), "sigma": po.positive()}, rng=0)
    assert_near(post.probability(lambda mu: mu[0] < mu[1]), 0.5)


def test_tempering_takes_over_when_no_proposal_fits():
    def log_density(x):
        return normal(x[:, 1], x[:, 0] ** 2, 0.3) + normal(x[:, [0, 2]], 0, 1).sum(1)

    stages = (MultiStart(), AdaptiveImportance(transport=False, split=False), Auto().stages[-1])
    post = fit(log_density, po.real(3), method=Auto(stages=stages), tol=0.03, rng=0)
    assert post.details["route"][-1] == "tempering"
    assert_near(post.mean("x"), [0, 1, 0])


def test_a_neck_that_never_ends_is_called_improper():
    y = np.array([-2.0, -1, 1, 2])

    def log_density(mu, tau, theta):
        groups = normal(y, theta, 2.0) + normal(theta, mu[:, None], tau[:, None])
        return groups.sum(1) - np.log(tau) - tau**2 / 50

    params = {"mu": po.real(), "tau": po.positive(), "theta": po.real(4)}
    with pytest.warns(po.ConvergenceWarning, match="improper"):
        post = fit(log_density, params, rng=0)
    assert post.evaluations < 200_000


def test_groups_that_the_data_part_are_not_pulled_into_a_neck():
    rng = np.random.default_rng(2)
    times = np.linspace(-10, 10, 5)
    y = rng.normal(240, 15, (12, 1)) + rng.normal(6, 0.6, (12, 1)) * times
    y += rng.normal(0, 5, y.shape)

    def log_density(a, b, mean_a, mean_b, sd_a, sd_b, noise):
        fit = normal(y, a[..., None] + b[..., None] * times, noise[:, None, None]).sum((1, 2))
        groups = normal(a, mean_a[:, None], sd_a[:, None]) + normal(
            b, mean_b[:, None], sd_b[:, None]
        )
        return fit + groups.sum(1) - sd_a / 50 - sd_b

    params = {"a": po.real(12), "b": po.real(12), "mean_a": po.real(), "mean_b": po.real()}
    post = fit(log_density, params | dict.fromkeys(["sd_a", "sd_b", "noise"], po.positive()), rng=0)
    # The design is balanced and these priors are flat, so the grand mean is exact.
    assert_near(post.mean("mean_a"), y.mean())


@pytest.mark.parametrize("centred", [True, False])
def test_a_fitted_hierarchy_is_a_normalised_distribution_that_needs_no_correction(centred):
    y = np.array([1.2, -0.4, 2.9, 0.3, 1.8, -1.1, 0.9, 4.0, -2.5])

    def log_density(tau, z):
        scale = tau[:, None]
        effects, sd = (z, scale) if centred else (z * scale, 1)
        return (normal(y, effects, 1) + normal(z, 0, sd)).sum(1) - tau

    params = {"tau": po.positive(), "z": po.real(9)}
    target = po.from_log_density(log_density, params, vectorized=True)
    fitted = po.approximate(target, method="transport", rng=0).distribution
    points = fitted.sample(20_000, np.random.default_rng(0))
    log_weights = target.log_density(points) - fitted.log_density(points)
    post = po.Posterior.from_samples(target, points, log_weights)
    exact = fit(lambda x: normal(y, 0, np.hypot(1, x)[:, None]).sum(1) - x, po.positive(), rng=0)
    assert post.ess > 16_000
    assert_near(post.log_evidence, exact.log_evidence.value)
