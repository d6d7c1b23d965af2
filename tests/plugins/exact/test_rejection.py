import math

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po
from posteriori_plugins.exact.rejection import Rejection

BINOMIAL = po.from_log_density(
    lambda theta: 2 * np.log(theta) + 8 * np.log1p(-theta),
    {"theta": po.interval(0, 1)},
    vectorized=True,
)
PEAK = 0.2**2 * 0.8**8


def target_of(log_density, shape=()):
    return po.from_log_density(log_density, po.real(shape=shape), vectorized=True)


@pytest.mark.parametrize("bound", [{"envelope": 2 * PEAK}, {"log_envelope": math.log(2 * PEAK)}])
def test_the_users_proposal_and_envelope_are_in_natural_coordinates(bound):
    post = po.infer(BINOMIAL, method=Rejection(proposal=stats.uniform(), **bound), rng=0)
    assert post.details["acceptance_rate"] == pytest.approx(special.beta(3, 9) / (2 * PEAK), 0.04)
    assert abs(post.mean("theta").value - 0.25) < 4 * post.mean("theta").error
    assert abs(post.log_evidence.value - special.betaln(3, 9)) < 4 * post.log_evidence.error


def test_the_envelope_is_found_for_a_proposal_that_overruns_the_support():
    method = Rejection(proposal={"theta": stats.norm(0.3, 0.4)})
    theta = po.sample(BINOMIAL, 20_000, method=method, rng=0)["theta"]
    assert stats.kstest(theta, stats.beta(3, 9).cdf).pvalue > 1e-3


def test_an_envelope_that_is_too_low_is_an_error():
    method = Rejection(proposal=stats.uniform(), envelope=0.98 * PEAK)
    with pytest.raises(po.TargetError, match=r"envelope is violated.*theta=0\.[12]"):
        po.sample(BINOMIAL, 5, method=method, rng=0)


def test_a_proposal_that_misses_part_of_the_support_is_an_error():
    with pytest.raises(po.TargetError, match="must cover"):
        po.sample(BINOMIAL, 5, method=Rejection(proposal=stats.uniform(0, 0.5)), rng=0)


def test_tails_heavier_than_the_users_proposal_are_never_cut_in_silence():
    target = target_of(stats.t(3).logpdf)
    with pytest.raises(po.TargetError, match="envelope is violated"):
        po.sample(target, 10, method=Rejection(proposal=stats.norm(0, 2), envelope=10), rng=0)
    with pytest.raises(po.UnsupportedTarget, match="at least as heavy"):
        po.sample(target, 10, method=Rejection(proposal=stats.norm(0, 2)), rng=0)


@pytest.mark.parametrize("proposal", [None, "laplace"])
def test_its_own_proposal_covers_a_cauchy_tail(proposal):
    target = target_of(lambda x: -1.5 * np.log1p((x**2).sum(-1)), shape=2)
    x = po.sample(target, 100_000, method=Rejection(proposal=proposal), rng=0)["x"][:, 0]
    assert stats.kstest(x, stats.cauchy.cdf).pvalue > 1e-3
    assert (np.abs(x) > 100).mean() == pytest.approx(2 * stats.cauchy.sf(100), rel=0.15)


def test_a_violation_found_late_is_repaired():
    # The step is too narrow for the probes, so only the proposals themselves meet it.
    def log_density(x):
        return -(x**2) / 2 + math.log(8) * (np.abs(x - 1.2345) < 5e-5)

    x = po.sample(target_of(log_density), 200_000, method="rejection", rng=0)["x"]
    expected = len(x) * 8e-4 * stats.norm.pdf(1.2345)
    assert abs((np.abs(x - 1.2345) < 5e-5).sum() - expected) < 3.5 * math.sqrt(expected)


def test_it_is_the_default_sampler_in_twelve_skewed_dimensions():
    shapes = np.linspace(2, 9, 12)
    target = po.from_log_density(
        lambda x: ((shapes - 1) * np.log(x) - x).sum(-1), po.positive(shape=12), vectorized=True
    )
    levels = stats.gamma(shapes).cdf(po.sample(target, 3000, rng=0)["x"])
    assert stats.kstest(levels.ravel(), "uniform").pvalue > 1e-3


def test_near_the_budget_an_integral_is_returned_and_a_sample_is_refused():
    with pytest.warns(po.ConvergenceWarning, match="max_evaluations"):
        post = po.infer(BINOMIAL, method="rejection", max_evaluations=6000, rng=0)
    assert abs(post.mean("theta").value - 0.25) < 4 * post.mean("theta").error
    with pytest.raises(po.BudgetExhausted, match="draws need about"):
        po.sample(BINOMIAL, 10**6, method="rejection", max_evaluations=6000, rng=0)


@pytest.mark.parametrize(
    "options",
    [
        {"envelope": 2.0},
        {"proposal": "laplace", "envelope": 2.0},
        {"proposal": stats.norm(), "envelope": -1},
        {"proposal": stats.norm(), "log_envelope": math.nan},
        {"proposal": stats.norm(), "envelope": 1, "log_envelope": 0},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(po.TargetError, match="envelope"):
        Rejection(**options)
