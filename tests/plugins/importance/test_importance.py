"""Importance sampling: every kind of proposal and of points, and the checks on its weights."""

import math

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori.methods import BFGS, Importance, Laplace, Mixture, Transport


def batched(f, params):
    return po.from_log_density(f, params, vectorized=True)


def normal_and_gamma():
    def f(mu, rate):
        return stats.norm.logpdf(mu, 2, 0.5) + stats.gamma.logpdf(rate, 4)

    return batched(f, {"mu": po.real(), "rate": po.positive()})


def standard(dim):
    return batched(lambda x: stats.norm.logpdf(x).sum(1), po.real(dim))


def assert_right(post, **means):
    assert post.converged
    assert abs(post.log_evidence.value) < 4 * post.log_evidence.error <= 0.04
    for name, mean in means.items():
        assert np.all(np.abs(post.mean(name).value - mean) < 4 * post.mean(name).error)


@pytest.mark.parametrize("points", ["sobol", "random"])
@pytest.mark.parametrize(
    "proposal",
    [
        "laplace",
        Laplace,
        Laplace(optimizer=BFGS()),
        Mixture(),
        Transport(),
        po.Gaussian(np.array([2, 1.2]), np.diag([0.7, 1.0])),
        {"mu": stats.t(4, 2, 0.6), "rate": stats.gamma(2, scale=2)},
        {"mu": stats.Normal(mu=2, sigma=1), "rate": stats.expon(scale=4)},
        stats.multivariate_t([2, 4], np.diag([0.3, 4]), df=4),
    ],
    ids=lambda proposal: type(proposal).__name__,
)
def test_every_kind_of_proposal(proposal, points):
    method = Importance(proposal=proposal, points=points)
    assert_right(po.infer(normal_and_gamma(), method=method, rng=0), mu=2, rate=4)


def test_an_approximation_made_earlier():
    target = normal_and_gamma()
    method = Importance(proposal=po.approximate(target, rng=0))
    assert_right(po.infer(target, method=method, rng=1), mu=2, rate=4)


def test_sobol_points_need_fewer_evaluations():
    wide = {"x": po.iid(stats.t(5), 2)}
    sobol, random = (
        po.infer(standard(2), method=Importance(proposal=wide, points=p), tol=0.003, rng=0)
        for p in ("sobol", "random")
    )
    assert sobol.evaluations < random.evaluations / 5


def test_the_effective_sample_size_is_kishs():
    post = po.infer(standard(1), method=Importance(proposal=stats.norm(0, 2)), rng=0)
    assert post.ess / len(post.points) == pytest.approx(math.sqrt(7) / 4, rel=0.02)


def test_a_mixture_weighs_modes_by_mass():
    def f(x):
        wide, narrow = stats.norm.logpdf(x, -3, 1).sum(1), stats.norm.logpdf(x, 3, 0.4).sum(1)
        return np.logaddexp(math.log(0.75) + wide, math.log(0.25) + narrow)

    post = po.infer(batched(f, po.interval(-12, 12, 3)), method=Importance(proposal=Mixture), rng=0)
    assert_right(post, x=-1.5)


def test_a_transport_follows_a_curve():
    def f(x):
        return stats.norm.logpdf(x[:, ::2]).sum(1) + stats.norm.logpdf(x[:, 1], x[:, 0] ** 2, 0.3)

    assert_right(po.infer(batched(f, po.real(3)), method="importance", rng=0), x=[0, 1, 0])


@pytest.mark.parametrize("points", ["sobol", "random"])
@pytest.mark.parametrize(
    ("exact", "proposal"),
    [
        (stats.norm(), stats.norm(0, 0.4)),
        (stats.norm(), stats.norm(5, 1)),
        (stats.t(3), stats.norm()),
        (stats.norm(), stats.uniform(-1, 2)),
        (stats.norm(), stats.expon()),
    ],
    ids=["narrow", "misplaced", "light_tailed", "bounded", "one_sided"],
)
def test_a_proposal_that_misses_mass_is_flagged(exact, proposal, points):
    target, method = batched(exact.logpdf, po.real()), Importance(proposal=proposal, points=points)
    with pytest.warns(po.ConvergenceWarning, match="proposal"):
        post = po.infer(target, method=method, max_evaluations=100_000, rng=0)
    assert post.diagnostics[0].fault == "method"


def test_an_improper_target_is_named():
    target = batched(lambda a, b: -((a - b) ** 2), {"a": po.real(), "b": po.real()})
    with pytest.warns(po.ConvergenceWarning, match="a and b are not identified"):
        assert po.infer(target, method="importance", rng=0).evaluations < 200_000


def test_a_level_tail_is_seen_from_laplace():
    target = batched(lambda x: np.logaddexp(-x * x, -12), po.real())
    with pytest.warns(po.ConvergenceWarning, match="improper"):
        po.infer(target, method=Importance(proposal="laplace"), rng=0)


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="sobol"):
        Importance(points="halton")
    with pytest.raises(po.TargetError, match="rate"):
        po.infer(normal_and_gamma(), method=Importance(proposal={"mu": stats.norm()}))
