import numpy as np
import pytest
from handmade import DESIGNS, MU, RATE, errors_off, from_draws, independent, ruled, same
from scipy import stats

import posteriori as po


@pytest.mark.parametrize("make", DESIGNS)
def test_names_answer_as_their_functions_do(make):
    plain = make(1)
    functions = {
        "line": lambda mu, rate: mu[:, None] + np.outer(rate, [1, 2]),
        "up": lambda mu: mu > 1,
    }
    post = plain.derive(functions, vectorized=True).derive(gap=lambda line: line[1] - line[0])
    for name, function in functions.items():
        assert np.allclose(post.mean(name).value, plain.mean(function, vectorized=True).value)
        assert same(post.quantile(name, 0.3), plain.quantile(function, 0.3, vectorized=True))
    assert errors_off(post.mean("gap"), RATE.mean()) < 4
    assert errors_off(post.probability("up"), MU.sf(1)) < 4
    assert post.mean("up").error < 0.01
    summary = post.summary()
    assert summary.labels == ["mu", "rate", "line[0]", "line[1]", "up", "gap"]
    assert same(summary["line[1]"]["mean"], post.mean("line")[1])
    draws = post.draws(20_000, rng=0)
    assert np.allclose(draws["gap"], draws["rate"])
    assert (post.ess, po.Stop().shortfall(post)) == (plain.ess, po.Stop().shortfall(plain))
    assert post.cov().value.shape == (2, 2)
    assert "line" not in plain.draws(1)


def test_a_name_can_be_redefined():
    post = independent(1, 500).derive(a=lambda mu: mu, b=lambda rate: rate)
    draws = post.derive(a=lambda mu: [mu, -mu]).draws(10, rng=0)
    assert np.array_equal(draws["a"][:, 1], -draws["mu"])
    assert np.array_equal(draws["b"], draws["rate"])


def test_they_are_computed_only_at_points_with_mass():
    params = {"a": po.real(), "b": po.real()}
    target = po.from_log_density(lambda a, b: -(a**2) - b**2 if a > 0 else -np.inf, params)
    seen = []
    post = independent(1, 2000, target).derive(copy=lambda a: seen.append(a) or a)
    assert min(seen) > 0
    assert len(seen) == len(post.points) < 2000


def test_a_formula_may_fail_where_the_weight_is_nothing():
    target = po.from_log_density(lambda x: 0.0, po.real())
    points = np.linspace(-11, 11, 221)[:, None]
    logs = -0.5 * points[:, 0] ** 2
    post = po.Posterior.from_rule(target, points, logs, logs)
    assert float(post.mean(lambda x: np.log(1 - stats.norm.cdf(x)))) == pytest.approx(-1)


@pytest.mark.parametrize("make", DESIGNS)
@pytest.mark.parametrize("function", [lambda mu, rate: rate / mu, lambda mu: mu**-2.0])
def test_no_mean_gives_no_number(make, function):
    post = make(1).derive(ratio=function, vectorized=True)
    assert post.mean("ratio").error == post.sd("ratio").error == np.inf
    assert post.mean(function, vectorized=True).error == np.inf
    assert post.quantile("ratio", 0.5).error < 0.05
    (row,) = (line.split() for line in repr(post).splitlines() if line.startswith("ratio"))
    assert row[1:3] == ["?", "?"]


def test_a_pole_is_found_though_few_points_come_near_it():
    for seed in range(5):
        draws = np.random.default_rng(seed).normal([1, 3.2], size=(10_000, 2))
        assert from_draws(draws).mean(lambda x: x[:, 0] / x[:, 1], vectorized=True).error == np.inf


@pytest.mark.parametrize("make", DESIGNS)
def test_long_tails_that_have_a_mean_keep_it(make):
    post = make(1)
    assert errors_off(post.mean(lambda mu: np.exp(mu), vectorized=True), np.exp(1.35)) < 4
    assert errors_off(post.mean(lambda mu: (mu - 0.9) ** 3, vectorized=True), 0) < 4
    assert errors_off(post.mean(lambda mu, rate: mu / rate, vectorized=True), 0.9 * 3 / 4) < 4


@pytest.mark.parametrize("make", [independent, ruled])
def test_infinite_values(make):
    post = make(1).derive(wait=lambda mu: np.where(mu > 2, np.inf, mu), vectorized=True)
    assert post.mean("wait").value == post.mean("wait").error == np.inf
    assert errors_off(post.quantile("wait", 0.5), MU.median()) < 4
    assert post.quantile("wait", 0.95).value == np.inf
    assert errors_off(post.hdi("wait", 0.5)[1], MU.ppf(0.75)) < 4
    assert "nan" not in repr(post.summary(hdi=0.95))
    assert same(post.mean("mu"), make(1).mean("mu"))
