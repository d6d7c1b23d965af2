"""Laplace, and what an Approximation offers."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po
from posteriori_plugins.approximation.laplace import Laplace
from posteriori_plugins.optimization.bfgs import BFGS

MEAN, COVARIANCE = np.array([3.0, -1e3]), np.array([[4.0, 0.019], [0.019, 1e-4]])


def gaussian():
    density = stats.multivariate_normal(MEAN, COVARIANCE).logpdf
    return po.from_log_density(lambda x: density(x) + 7, po.real(shape=2))


def gamma(shape):
    return po.from_log_density(lambda x: (shape - 1) * np.log(x) - x, {"x": po.positive()})


class Simplest:
    """A third party's optimizer, which gives no curvature."""

    def __init__(self, point, converged=True):
        self.point, self.converged = np.array(point, dtype=float), converged

    def maximize(self, target, *, rng, start=None):
        value = target.log_density(self.point[None])[0]
        return po.Mode(point=self.point, log_density=value, converged=self.converged)


@pytest.mark.parametrize(
    "method",
    [
        "laplace",
        Laplace(optimizer=BFGS()),
        Laplace(optimizer="bfgs"),
        Laplace(optimizer=Simplest(MEAN)),
    ],
)
def test_it_is_exact_on_a_gaussian(method):
    fit = po.approximate(gaussian(), method=method, rng=0)
    assert fit.log_evidence == pytest.approx(7, abs=1e-5)
    np.testing.assert_allclose(fit.distribution.mean, MEAN, atol=1e-6)
    np.testing.assert_allclose(fit.distribution.covariance, COVARIANCE, rtol=1e-4)
    assert fit.diagnostics == ()


def test_inflation_widens_it_and_keeps_the_evidence():
    fit = po.approximate(gaussian(), method=Laplace(inflation=3), rng=0)
    np.testing.assert_allclose(fit.distribution.covariance, 9 * COVARIANCE, rtol=1e-4)
    assert fit.log_evidence == pytest.approx(7, abs=1e-5)


def test_both_forms_give_stirlings_formula():
    free = po.approximate(gamma(30), rng=0)
    textbook = po.approximate(gamma(30), method=Laplace(jacobian=False), rng=0)
    assert free.log_evidence == pytest.approx(30 * math.log(30) - 30 + math.log(math.tau / 30) / 2)
    assert textbook.log_evidence == pytest.approx(
        29 * math.log(29) - 29 + math.log(math.tau * 29) / 2
    )
    natural = textbook.summary()["x"]
    assert (natural["mean"], natural["sd"]) == pytest.approx((29, 29**0.5), rel=1e-3)
    exact = stats.lognorm(30**-0.5, scale=30)
    wanted = [exact.mean(), exact.std(), *exact.ppf([0.025, 0.5, 0.975])]
    assert list(free.summary()["x"].values()) == pytest.approx(wanted, rel=1e-3)


def test_the_textbook_form_on_a_simplex_is_a_density_over_its_first_entries():
    counts = np.array([300, 200, 500])
    target = po.from_log_density(lambda p: counts @ np.log(p), {"p": po.simplex(3)})
    fit = po.approximate(target, method=Laplace(jacobian=False), rng=0)
    exact = special.gammaln(counts + 1).sum() - special.gammaln(1003)
    assert fit.log_evidence == pytest.approx(exact, abs=0.01)
    shares = fit.draws(5, rng=0)["p"]
    points, p = target.space.unconstrain(shares), counts[:2] / 1000
    np.testing.assert_allclose(
        fit.distribution.log_density(points) - target.space.log_jacobian(points),
        stats.multivariate_normal(p, (np.diag(p) - np.outer(p, p)) / 1000).logpdf(shares[:, :2]),
        atol=1e-4,
    )


def test_draws_are_natural_values_inside_the_support():
    fit = po.approximate(gamma(2), method=Laplace(jacobian=False), rng=0)
    draws = fit.draws(4000, rng=1)["x"]
    assert draws.shape == (4000,)
    assert stats.kstest(draws, stats.truncnorm(-1, np.inf, 1, 1).cdf).pvalue > 1e-3
    np.testing.assert_array_equal(draws, fit.draws(4000, rng=1)["x"])
    assert "15.9% of it lies outside" in str(fit)
    with pytest.raises(po.TargetError, match="whole number"):
        fit.draws(0)


def test_it_prints_natural_values_and_no_error_bar():
    text = str(po.approximate(gamma(30), rng=0))
    assert "not measured" in text
    assert "±" not in text
    assert text.splitlines()[2].split()[:2] == ["x", "30.5"]


def test_the_textbook_form_refuses_a_map_on_a_bound():
    with pytest.raises(po.UnsupportedTarget, match="x is on a bound"):
        po.approximate(gamma(1), method=Laplace(jacobian=False), rng=0)


@pytest.mark.parametrize(
    ("f", "method", "words"),
    [
        (lambda x: -(x**4), "laplace", "no steady curvature"),
        (lambda x: 0.0, "laplace", "unidentified"),
        (lambda x: x * x, "laplace", "infinity"),
        (lambda x: -x * x, Laplace(optimizer=Simplest([1.0])), "short of a mode"),
        (lambda x: -x * x, Laplace(optimizer=Simplest([0.0], False)), "short of a mode"),
    ],
)
def test_without_a_regular_mode_it_warns_and_gives_no_evidence(f, method, words):
    with pytest.warns(po.ConvergenceWarning, match=words):
        fit = po.approximate(po.from_log_density(f, po.real()), method=method, rng=0)
    assert fit.log_evidence is None
    assert np.isfinite(fit.draws(3, rng=0)["x"]).all()
    assert "IN DOUBT" in str(fit)


def test_near_the_budget_it_gives_a_rough_fit():
    with pytest.warns(po.ConvergenceWarning, match="max_evaluations"):
        fit = po.approximate(gaussian(), max_evaluations=140, rng=0)
    assert fit.log_evidence is None
    assert fit.evaluations <= 140


def test_a_flat_prior_gives_no_evidence():
    target = po.from_likelihood(lambda x: -x * x / 2, {"x": po.flat()})
    assert po.approximate(target, rng=0).log_evidence is None


def test_it_costs_what_its_optimizer_does():
    mode = po.maximize(gaussian(), jacobian=True, rng=0)
    assert po.approximate(gaussian(), rng=0).evaluations == mode.evaluations


def test_the_binomial_example_closes_on_the_beta():
    rows = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "binomial.py"))["main"]()
    for row in rows:
        assert row["MAP"] == pytest.approx(0.2)
        assert row["information"] == pytest.approx(row["by formula"], rel=1e-5)
    distances = [row["distance"] for row in rows]
    assert distances == sorted(distances, reverse=True)
    assert distances[-2] / distances[-1] == pytest.approx(10**0.5, rel=0.05)
    assert abs(rows[-1]["evidence miss"]) < 1e-3
