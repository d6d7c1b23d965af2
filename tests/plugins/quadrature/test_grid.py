"""The grid: found or given limits, tight tolerances, quantiles, draws and refusals."""

import math

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po
from posteriori.methods import Grid, MonteCarlo

GAMMA = stats.gamma(3)


def batched(f, params):
    return po.from_log_density(f, params, vectorized=True)


def gamma():
    return batched(lambda x: 2 * np.log(x) - x - math.log(2), po.positive())


def normal(dim):
    return batched(lambda x: stats.norm.logpdf(x).sum(1), po.real(dim))


def two_modes(dim):
    def f(x):
        near, far = stats.norm.logpdf(x, 0, 1).sum(1), stats.norm.logpdf(x, 7, 0.3).sum(1)
        return np.logaddexp(math.log(0.7) + near, math.log(0.3) + far)

    return batched(f, po.real(dim))


def curved():
    def f(x):
        return stats.norm.logpdf(x[:, 0]) + stats.norm.logpdf(x[:, 1], x[:, 0] ** 2 / 2, 0.7)

    return batched(f, po.real(2))


def assert_holds(estimate, truth, errors=2):
    assert np.all(np.abs(estimate.value - truth) <= errors * estimate.error), estimate


@pytest.mark.parametrize("method", ["grid", "auto"])
@pytest.mark.parametrize(
    ("target", "mean"),
    [
        (gamma(), 3),
        (batched(lambda x: stats.beta.logpdf(x, 0.7, 4), po.interval(0, 1)), 0.7 / 4.7),
        (batched(lambda x: stats.t.logpdf(x, 6, 1e3, 20), po.real()), 1e3),
        (batched(lambda x: np.log(x) @ [1, 2, 4] + math.log(7560), po.simplex(3)), [0.2, 0.3, 0.5]),
        (curved(), [0, 0.5]),
        (two_modes(1), 2.1),
        (two_modes(2), 2.1),
    ],
)
def test_a_tight_tol_is_met(target, mean, method):
    post = po.infer(target, method=method, tol=1e-8, rng=0)
    assert post.converged
    assert np.all(np.abs(post.mean("x").value - mean) < 1e-8 * post.sd("x").value)
    assert abs(post.log_evidence.value) < 1e-8
    assert_holds(post.mean("x"), mean)
    assert_holds(post.log_evidence, 0)


@pytest.mark.parametrize("dim", [3, 4])
def test_more_dimensions(dim):
    post = po.infer(normal(dim), method="grid", rng=0)
    assert_holds(post.sd("x"), 1)
    assert_holds(post.log_evidence, 0)


@pytest.mark.parametrize("seed", range(6))
def test_errors_hold_at_walls_along_the_axes(seed):
    box = batched(lambda x: np.where((np.abs(x - 4) < 2).all(1), 0, -np.inf), po.real(2))
    post = po.infer(box, method="grid", rng=seed)
    assert_holds(post.mean("x"), 4, errors=3)
    assert_holds(post.log_evidence, math.log(16), errors=3)


@pytest.mark.parametrize("grid", [Grid(), Grid(limits=(0, 25), size=400), Grid(size=300)])
def test_quantiles_and_probabilities_match_ten_thousand_draws(grid):
    post, levels = po.infer(gamma(), method=grid, rng=0), np.array([0.005, 0.1, 0.5, 0.975])
    cuts, chance = GAMMA.ppf(levels), np.sqrt(levels * (1 - levels)) / 100
    quantiles = post.quantile("x", levels)
    assert_holds(quantiles, cuts, errors=3)
    assert np.all(quantiles.error < 1.5 * chance / GAMMA.pdf(cuts))
    below = post.probability(lambda x: x[:, None] < cuts, vectorized=True)
    assert_holds(below, levels, errors=3)
    assert np.all(below.error < 1.5 * chance)


def test_a_derived_probability_in_two_dimensions():
    post = po.infer(normal(2), method="grid", rng=0)
    inside = post.probability(lambda x: (x * x).sum(1) < 3, vectorized=True)
    assert_holds(inside, stats.chi2.cdf(3, 2), errors=3)
    assert inside.error < 0.005


def test_the_users_grid_is_the_midpoint_rule():
    post = po.infer(gamma(), method=Grid(limits={"x": (0, 20)}, size=100), rng=0)
    nodes = np.arange(0.1, 20, 0.2)
    logs = GAMMA.logpdf(nodes)
    assert post.mean("x").value == pytest.approx(special.softmax(logs) @ nodes, rel=1e-12)
    assert post.log_evidence.value == pytest.approx(special.logsumexp(logs, b=0.2), abs=1e-12)


@pytest.mark.parametrize(
    "grid",
    [Grid(limits=(0, 6), size=200), Grid(limits=(2, 30), size=200), Grid(limits=(0, 30), size=12)],
)
def test_a_short_or_coarse_grid_owns_up(grid):
    with pytest.warns(po.ConvergenceWarning):
        post = po.infer(gamma(), method=grid, rng=0)
    assert_holds(post.mean("x"), 3)
    assert_holds(post.log_evidence, 0)


def test_a_mode_outside_the_limits_is_named():
    with pytest.warns(po.ConvergenceWarning, match="outside the grid's limits"):
        po.infer(two_modes(1), method=Grid(limits=(-5, 5), size=100), rng=0)


def test_a_density_that_rises_for_ever_is_named():
    with pytest.warns(po.ConvergenceWarning, match="improper"):
        po.infer(batched(lambda x: 0.1 * x, po.real()), method="grid", rng=1)


def test_limits_left_out_are_found():
    target = batched(lambda a, b: -a * a / 2 - b, {"a": po.real(), "b": po.positive()})
    post = po.infer(target, method=Grid(limits={"a": (-6, 6)}), rng=0)
    assert_holds(post.mean("b"), 1)


def test_draws_are_continuous():
    draws = po.infer(gamma(), method="grid", rng=0).draws(4000, rng=1)["x"]
    assert len(np.unique(draws)) > 3950
    assert stats.kstest(draws, GAMMA.cdf).pvalue > 1e-3


@pytest.mark.parametrize("grid", ["grid", Grid(limits=(0, 25), size=500)])
def test_as_a_sampler(grid):
    draws = po.sample(gamma(), 20_000, method=grid, rng=0)["x"]
    assert stats.kstest(draws, GAMMA.cdf).pvalue > 1e-3
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.03


def test_as_a_sampler_of_a_curved_target():
    x, y = po.sample(curved(), 10_000, method="grid", rng=0)["x"].T
    assert stats.kstest(y - x * x / 2, stats.norm(0, 0.7).cdf).pvalue > 1e-3


def test_under_monte_carlo():
    post = po.infer(gamma(), method=MonteCarlo(sampler=Grid()), rng=0)
    assert_holds(post.mean("x"), 3, errors=4)


@pytest.mark.parametrize(
    ("grid", "params", "error", "words"),
    [
        (Grid(), po.real(20), po.UnsupportedTarget, "auto"),
        (Grid(size=1000), po.real(3), po.UnsupportedTarget, "smaller size"),
        (Grid(size=50), po.simplex(3), po.UnsupportedTarget, "simplex"),
        (Grid(size=2.5), po.real(), po.TargetError, "whole number"),
        (Grid(size=(9, 9, 9)), po.real(2), po.TargetError, "2 axes"),
        (Grid(limits={"y": (0, 1)}), po.real(), po.TargetError, "'y'"),
        (Grid(limits=(1, 0)), po.real(), po.TargetError, "limits of x"),
        (Grid(limits=(0, np.inf)), po.real(), po.TargetError, "finite"),
    ],
)
def test_refusals_cost_nothing(grid, params, error, words):
    target = po.from_log_density(lambda x: pytest.fail("evaluated"), params)
    with pytest.raises(error, match=words):
        po.infer(target, method=grid)


@pytest.mark.parametrize(("power", "code"), [(0.3, "no_variance"), (-0.6, "improper")])
def test_divergence_along_a_curved_tail_is_named(power, code):
    def f(a, b):  # The marginal of a falls as |a| ** (-2 * power - 2).
        return power * np.log(b) - b - b * a * a / 2

    with pytest.warns(po.ConvergenceWarning):
        post = po.infer(batched(f, {"a": po.real(), "b": po.positive()}), method="grid", rng=0)
    assert [d.code for d in post.diagnostics] == [code]


def test_errors_hold_where_the_support_ends_far_in_a_tail():
    edge = 2.85
    box = batched(
        lambda x: np.where((np.abs(x) < edge).all(1), -(x * x).sum(1) / 2, -np.inf), po.real(2)
    )
    post = po.infer(box, method="grid", rng=0)
    assert_holds(
        post.log_evidence, math.log(2 * math.pi * stats.chi2.cdf(edge**2, 1) ** 2), errors=3
    )


def test_a_tail_is_followed_into_another_modes_share():
    def f(x):
        arms = stats.norm.logpdf(x[:, 0]) + stats.norm.logpdf(x[:, 1], x[:, 0] ** 2, 0.5)
        return np.logaddexp(arms, stats.norm.logpdf(x, [0, 60], 4).sum(1))

    class Known:
        def find_modes(self, target, *, rng):
            return po.Modes([po.LocalMode.at(target, point) for point in ([0, 0], [0, 60])])

    post = po.infer(batched(f, po.real(2)), method=Grid(modes=Known()), tol=1e-5, rng=0)
    assert_holds(post.log_evidence, math.log(2))
