import math
import re
import tracemalloc

import numpy as np
import pytest
from figures import offscreen, texts  # noqa: F401
from handmade import MU, from_draws, independent
from matplotlib import pyplot
from scipy import stats

import posteriori as po
from posteriori._analysis.plots.predictive import tail_probability

pytestmark = pytest.mark.filterwarnings("error")
POST = independent(1)
Y = np.array([2.5, 0.5, 3.5, 1.5])


def normal(mu, rng):
    return rng.normal(mu, 1, 4)


def tails(figure):
    found = re.findall(r"= (\S+) \(numerical error (\S+)\)", figure.axes[1].get_title("left"))
    return np.array(found, dtype=float)


def test_continuous_data_are_a_distribution_function_among_fifty():
    calls = []
    (axes,) = POST.plot_predictive(lambda mu: calls.append(mu) or mu + Y, Y).axes
    x, shares = axes.lines[0].get_data()
    assert (x[1:].tolist(), shares.tolist()) == (sorted(Y), [0, 0.25, 0.5, 0.75, 1])
    assert [line.get_xdata()[0] - 0.5 for line in axes.lines[1:]] == pytest.approx(calls)
    assert len(calls) == 50


def test_the_tail_probability_is_the_exact_one():
    ((value, error),) = tails(POST.plot_predictive(normal, Y, statistic=np.mean, n=2000, rng=1))
    exact = stats.norm(MU.mean(), math.sqrt(MU.var() + 1 / 4)).sf(Y.mean())
    assert abs(value - exact) < 3 * error < 0.03


def test_the_error_covers_even_when_the_replicates_outnumber_the_points():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        post = from_draws(rng.normal(size=100))
        tail = tail_probability(post._solution, post.draws(1000, rng)["x"] > 1)
        covered.append(abs(tail.value - stats.norm.sf(1)) < 2 * tail.error)
    assert np.mean(covered) > 0.9


def test_a_tail_that_no_replicate_reaches_is_not_certain():
    ((value, error),) = tails(POST.plot_predictive(normal, Y + 50, statistic=np.max, rng=1))
    assert value == 0
    assert 2 * error > 2 / 400


def test_counts_are_bars_and_ties_give_both_tails():
    observed = np.repeat([0, 1, 3], [50, 30, 20])
    figure = POST.plot_predictive(
        lambda rng: rng.binomial(2, 0.5, 100),
        observed,
        statistic=lambda y: np.bincount(y)[1] > 50,
        rng=1,
    )
    assert [bar.get_height() for bar in figure.axes[0].patches] == [50, 30, 0, 20]
    assert figure.axes[0].lines[0].get_ydata() == pytest.approx([25, 50, 25, 0], abs=1)
    (above, _), (below, error) = tails(figure)
    assert above == 1
    assert abs(below - stats.binom.cdf(50, 100, 0.5)) < 3 * error


@pytest.mark.parametrize(
    "simulate", [normal, lambda mu, rng: rng.poisson(np.exp(5 * mu), 4)], ids=["real", "wide"]
)
def test_bars_hide_no_replicates(simulate):
    (axes,) = POST.plot_predictive(simulate, [0, 1, 1, 2], rng=1).axes
    assert (len(axes.patches), len(axes.lines)) == (0, 51)


def test_a_statistic_that_only_rounding_moves_is_tied():
    y = np.random.default_rng(0).exponential(size=99)
    figure = POST.plot_predictive(lambda rng: rng.permutation(y), y, statistic=np.mean, rng=1)
    assert tails(figure)[:, 0].tolist() == [1, 1]


def test_wild_replicates_leave_the_data_visible():
    figure = POST.annotated(diagnostics="?").plot_predictive(
        lambda mu, rng: np.exp(400 * mu) * rng.standard_cauchy(4), Y, statistic=np.std, rng=1
    )
    assert [axes.get_xscale() for axes in figure.axes] == ["asinh"] * 2
    assert "NOT CONVERGED" in texts(figure)
    left_out = int(re.search(r"NaN for (\d+) replicates", figure.axes[1].get_title("left"))[1])
    assert figure.axes[1].patches[0].get_data().values.sum() == 400 - left_out


def test_missing_observations_are_left_out_of_the_replicates():
    observed = np.ma.array([[1.5, 9], [np.nan, 2]], mask=[[0, 1], [0, 0]])
    figure = POST.plot_predictive(
        lambda mu: np.tile([[1, 99], [99, 2]], (len(mu), 1, 1)),
        observed,
        statistic=np.sum,
        n=100,
        vectorized=True,
    )
    assert figure.axes[0].lines[1].get_xdata().tolist() == [1, 1, 2]
    assert figure.axes[1].lines[0].get_xdata()[0] == 3.5


def test_memory_does_not_hold_every_replicate():
    y = np.linspace(0, 1, 100_000)
    tracemalloc.start()
    try:
        POST.plot_predictive(lambda mu: mu + y, y, statistic=np.max, n=200)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200 * y.nbytes / 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"simulate": lambda mu, rng: rng.normal(mu)}, r"shape \(\), but observed has shape \(4,"),
        ({"simulate": lambda mu: np.log(mu - 9 - Y)}, "NaN at mu"),
        ({"simulate": lambda: [*"abcd"]}, "real numbers"),
        ({"simulate": lambda: {"y": Y}}, "dict"),
        ({"simulate": lambda nu: Y}, "no parameter 'nu'"),
        ({"observed": []}, "array of real numbers"),
        ({"observed": [[1], [2, 3]]}, "array of real numbers"),
        ({"observed": {"y": Y}}, "array of real numbers"),
        ({"statistic": "max"}, "must be a function"),
        ({"statistic": np.sort}, "one real number"),
        ({"statistic": lambda y: np.nan}, "observed data is nan"),
        ({"statistic": lambda y: 1 if y[0] == 2.5 else np.nan}, "every replicate"),
        ({"n": 0.5}, "whole number"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(po.TargetError, match=message):
        POST.plot_predictive(**{"simulate": normal, "observed": Y, "n": 5} | options)
    assert not pyplot.get_fignums()
