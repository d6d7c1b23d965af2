"""Pathfinder: draws in the bulk of a hierarchy, a share for each mode that matters, at low cost."""

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po
from posteriori_plugins.pathfinder.normal import LowRankGaussian
from posteriori_plugins.pathfinder.paths import _apart, search
from posteriori_plugins.pathfinder.refinement import refinements

GROUPS, REPEATS, LEVEL, TAU, SIGMA = 40, 5, 300.0, 12.0, 5.0


def fitted(target, **options):
    return po.approximate(target, method="pathfinder", rng=1, **options)


def centred_hierarchy():
    """Its groups lie far from the origin, and its density has no bound as tau nears zero."""
    levels = stats.norm(LEVEL, TAU).ppf((np.arange(GROUPS) + 0.5) / GROUPS)
    y = np.random.default_rng(0).normal(levels, SIGMA, (REPEATS, GROUPS))

    def log_density(mu, tau, sigma, a):
        groups = np.square(a - mu[:, None]).sum(1) / (2 * tau**2) + GROUPS * np.log(tau)
        data = np.square(y - a[:, None]).sum((1, 2)) / (2 * sigma**2) + y.size * np.log(sigma)
        return -groups - data - (mu**2 + tau**2 + sigma**2) / 2e4

    def gradient(mu, tau, sigma, a):
        offsets, residuals = a - mu[:, None], y - a[:, None]
        return {
            "mu": offsets.sum(1) / tau**2 - mu / 1e4,
            "tau": np.square(offsets).sum(1) / tau**3 - GROUPS / tau - tau / 1e4,
            "sigma": np.square(residuals).sum((1, 2)) / sigma**3 - y.size / sigma - sigma / 1e4,
            "a": residuals.sum(1) / sigma[:, None] ** 2 - offsets / tau[:, None] ** 2,
        }

    params = {"mu": po.real(), "tau": po.positive(), "sigma": po.positive()}
    params["a"] = po.real(shape=GROUPS)
    return po.from_log_density(log_density, params, gradient=gradient, vectorized=True)


def two_modes(log_odds, dim=20):
    """Standard normals, but for a first coordinate near -4 or, at these odds, near 4."""

    def log_density(x):
        return np.logaddexp(-4 * x[:, 0], 4 * x[:, 0] + log_odds) - np.square(x).sum(1) / 2

    def gradient(x):
        found = -x
        found[:, 0] += 8 * special.expit(8 * x[:, 0] + log_odds) - 4
        return found

    params = {"x": po.real(shape=dim)}
    return po.from_log_density(log_density, params, gradient=gradient, vectorized=True)


def test_a_low_rank_normal_is_the_dense_one():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(5, 2)))[0].T
    normal = LowRankGaussian(np.arange(5.0), np.geomspace(0.1, 10, 5), axes, np.array([0.2, 3]))
    root, points = normal.offsets(np.eye(5)), rng.normal(size=(7, 5))
    dense = stats.multivariate_normal(normal.mean, root.T @ root)
    assert normal.log_density(points) == pytest.approx(dense.logpdf(points))
    assert normal.whiten_gradients(points) == pytest.approx(points @ root.T)


def test_draws_lie_in_the_bulk_of_a_centred_hierarchy_far_from_the_origin():
    fit = fitted(centred_hierarchy())
    draws = fit.draws(200, rng=2)
    assert not fit.diagnostics
    assert draws["mu"] == pytest.approx(LEVEL, abs=TAU)
    assert np.log(draws["tau"]) == pytest.approx(np.log(TAU), abs=np.log(2))
    assert np.log(draws["sigma"]) == pytest.approx(np.log(SIGMA), abs=np.log(1.5))
    # A value and a gradient count as one each here.
    assert fit.evaluations < 2 * 3000


def test_leaves_the_neck_of_a_funnel_where_the_paths_end():
    target = po.from_log_density(
        lambda v, x: -(v**2) / 2 - 15 * v - np.square(x).sum(1) * np.exp(-v) / 2,
        {"v": po.real(), "x": po.real(shape=30)},
        gradient=lambda v, x: (
            -v - 15 + np.square(x).sum(1) * np.exp(-v) / 2,
            -x * np.exp(-v)[:, None],
        ),
        vectorized=True,
    )
    found = search(target, np.random.default_rng(1))
    assert found.ends[0, 0] < -5
    assert found.values == pytest.approx(target.log_density(found.ends))
    assert np.abs(found.mixture.sample(200, np.random.default_rng(2))[:, 0]).max() < 3


def test_a_light_mode_keeps_a_fair_share():
    distribution = fitted(two_modes(np.log(0.02))).distribution
    assert [normal.mean[0] for normal in distribution.components] == pytest.approx([-4, 4], abs=0.1)
    assert distribution.weights == pytest.approx([0.74, 0.26], abs=0.01)


def test_a_negligible_mode_is_dropped():
    found = search(two_modes(-15.0), np.random.default_rng(1))
    assert found.ends[-1, 0] == pytest.approx(4, abs=0.1)
    assert [fit.normal.mean[0] for fit in found.fits] == pytest.approx([-4], abs=0.1)


def test_a_bend_in_a_ridge_is_no_valley_unless_the_path_came_to_rest():
    target = po.from_log_density(
        lambda x, y: -(x**2) / 2 - 2 * (y - x**2) ** 2,
        {"x": po.real(), "y": po.real()},
        gradient=lambda x, y: (8 * x * (y - x**2) - x, -4 * (y - x**2)),
        vectorized=True,
    )
    on_the_ridge, rng = np.array([[3.0, 9.0], [-3.0, 9.0]]), np.random.default_rng(1)
    (fit,) = search(target, rng).fits
    at_a_mode = np.array([True, False])
    assert _apart(target, fit.normal, on_the_ridge, at_a_mode, rng).tolist() == [True, False]


def test_a_normal_that_spills_over_walls_is_narrowed():
    target = po.from_log_density(
        lambda x: np.where(np.abs(x) < 8, -(x**2) / 2, -np.inf),
        {"x": po.real()},
        gradient=lambda x: -x,
        vectorized=True,
    )
    too_wide = LowRankGaussian(np.zeros(1), np.array([1e4]), np.empty((0, 1)), np.empty(0))
    *_, fit = refinements(target, too_wide, np.random.default_rng(1))
    assert fit.settled
    assert fit.elbo == pytest.approx(np.log(2 * np.pi) / 2)


def test_copes_with_nan_over_most_of_the_space():
    target = po.from_log_density(
        lambda x: 399 * np.log(x - 5) - 20 * x,
        {"x": po.real()},
        gradient=lambda x: 399 / (x - 5) - 20,
    )
    draws = fitted(target).draws(2000, rng=2)["x"]
    assert (draws.mean(), draws.std()) == pytest.approx((25, 1), abs=0.1)


def test_reaches_a_mode_that_only_the_start_shows():
    def parts(x):
        return -(x**2) / 2, 30 - (x - 700) ** 2 / 2

    target = po.from_log_density(
        lambda x: np.logaddexp(*parts(x)),
        {"x": po.real()},
        gradient=lambda x: 700 * special.expit(-np.subtract(*parts(x))) - x,
        start=702,
    )
    assert fitted(target).draws(100, rng=2)["x"] == pytest.approx(700, abs=5)


def test_doubts_an_improper_posterior():
    target = po.from_log_density(
        lambda x, y: -(x**2), {"x": po.real(), "y": po.real()}, gradient=lambda x, y: (-2 * x, 0)
    )
    with pytest.warns(po.ConvergenceWarning, match="proper"):
        fitted(target)


def test_declines_a_target_without_a_gradient():
    with pytest.raises(po.UnsupportedTarget, match=r"needs a gradient.*laplace"):
        fitted(po.from_log_density(lambda x: -x * x, {"x": po.real()}))
