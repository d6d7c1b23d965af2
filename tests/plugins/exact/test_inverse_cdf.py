import math

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po
from posteriori_plugins.exact.inverse_cdf import InverseCDF

REAL, UNIT = po.real(), po.interval(0, 1)


def target_of(log_density, support):
    return po.from_log_density(log_density, support, vectorized=True)


class Recorder:
    """A generator that keeps its latest uniform draws."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __getattr__(self, name):
        return getattr(self.rng, name)

    def random(self, *shape):
        self.levels = self.rng.random(*shape)
        return self.levels


def two_modes(x):
    return np.logaddexp(stats.norm.logpdf(x) + math.log(9), stats.norm.logpdf(x, 20, 0.1))


@pytest.mark.parametrize("n", [500, 50_000])
@pytest.mark.parametrize(
    ("exact", "support"),
    [
        (stats.norm(1000, 0.01), REAL),
        (stats.gamma(3), po.positive()),
        (stats.beta(0.5, 0.7), UNIT),
        (stats.cauchy(), REAL),
        (stats.t(0.5), REAL),
        (stats.expon(2), REAL),
        (stats.uniform(2, 3), REAL),
        (stats.laplace(0.3), REAL),
    ],
    ids=["narrow", "skewed", "poles", "cauchy", "heavier", "wall", "box", "kink"],
)
def test_draws_invert_the_distribution_function(exact, support, n):
    target, rng = target_of(exact.logpdf, support), Recorder()
    draws = InverseCDF().sample(target, n, rng=rng)
    assert np.abs(exact.cdf(target.space.constrain(draws.points)["x"]) - rng.levels).max() < 1e-9
    assert abs(draws.log_evidence.value) < 3 * draws.log_evidence.error < 1e-8
    assert not draws.diagnostics


def test_a_narrow_far_mode_gets_its_share():
    x = po.sample(target_of(two_modes, REAL), 100_000, rng=0)["x"]
    assert (x > 10).mean() == pytest.approx(0.1, abs=0.004)


def test_mass_within_an_ulp_of_a_pole_is_extrapolated():
    target = target_of(lambda x: -0.9 * (np.log(x) + np.log1p(-x)), UNIT)
    evidence = InverseCDF().sample(target, 10, rng=np.random.default_rng(0)).log_evidence
    assert abs(evidence.value - special.betaln(0.1, 0.1)) < 2 * evidence.error < 1e-6
    x = po.sample(target, 200_000, rng=0)["x"]
    assert 0 < x.min() <= x.max() < 1
    assert (x > 1 - 1e-12).mean() == pytest.approx(stats.beta(0.1, 0.1).cdf(1e-12), abs=0.0015)


def test_evaluations_do_not_grow_with_the_draws():
    counts = []

    def log_density(x):
        counts.append(len(x))
        return -(x**2) / 2

    po.sample(target_of(log_density, REAL), 300_000, rng=0)
    assert sum(counts) < 2000


@pytest.mark.parametrize(
    "quantile",
    [
        stats.expon.ppf,
        stats.expon(),
        lambda u: -math.log1p(-u),
        lambda u: -np.log(u),
    ],
    ids=["function", "distribution", "scalar", "mirrored"],
)
def test_the_users_quantile_function_is_taken_in_any_usual_form(quantile):
    target = target_of(lambda x: -x, po.positive())
    x = po.sample(target, 5000, method=InverseCDF(quantile=quantile), rng=0)["x"]
    assert stats.kstest(x, stats.expon.cdf).pvalue > 1e-3


def test_a_wrong_quantile_function_is_named():
    target = target_of(lambda x: -x, po.positive())
    with pytest.warns(po.ConvergenceWarning, match="not that of the density"):
        po.sample(target, 10, method=InverseCDF(quantile=stats.expon(0, 1.1).ppf), rng=0)
    with pytest.raises(po.TargetError, match="outside the support of x"):
        po.sample(target, 10, method=InverseCDF(quantile=stats.norm.ppf), rng=0)
    with pytest.raises(po.TargetError, match="function of the level"):
        InverseCDF(quantile=0.5)


def test_a_density_too_rough_for_the_budget_warns():
    def noisy(x):
        return -(x**2) / 2 + 0.05 * np.sin(1e7 * x)

    with pytest.warns(po.ConvergenceWarning, match="draws are inexact"):
        po.sample(target_of(noisy, REAL), 100_000, max_evaluations=20_000, rng=0)


@pytest.mark.parametrize("log_density", [np.zeros_like, np.square])
def test_an_improper_density_warns(log_density):
    with pytest.warns(po.ConvergenceWarning, match="improper"):
        po.sample(target_of(log_density, REAL), 10, max_evaluations=20_000, rng=0)


def test_two_dimensions_are_declined():
    target = target_of(lambda x: -(x**2).sum(-1), po.real(shape=2))
    with pytest.raises(po.UnsupportedTarget, match="rejection"):
        po.sample(target, 10, method="inverse_cdf")
