import functools

import numpy as np
import pytest
from figures import offscreen, texts  # noqa: F401
from handmade import MU, from_draws, independent
from matplotlib import pyplot
from scipy import stats

import posteriori as po

pytestmark = pytest.mark.filterwarnings("error")
POST = independent(1)
X = np.array([2.0, 0.0, 1.0])


def line(t, mu):
    return mu * t


def edges_at(band, x):
    vertices = band.get_paths()[0].vertices
    heights = vertices[vertices[:, 0] == x, 1]
    return [heights.min(), heights.max()]


def test_the_bands_are_the_curve_s_intervals():
    figure = POST.plot_curve(
        lambda t, mu: mu[:, None] * t,
        X,
        grid=[2, 0],
        levels=[0.5, 0.9],
        n=20_000,
        rng=1,
        vectorized=True,
    )
    (axes,) = figure.axes
    assert axes.lines[0].get_ydata() == pytest.approx([0, 2 * MU.median()], abs=0.1)
    for band, mass in zip(axes.collections, [0.9, 0.5], strict=True):
        assert edges_at(band, 2) == pytest.approx(2 * np.array(MU.interval(mass)), abs=0.15)


def test_a_curve_that_adds_noise_has_the_bands_of_new_data():
    figure = POST.plot_curve(lambda t, rng: rng.normal(t, 3), X, grid=[0, 1], n=4000, rng=1)
    assert edges_at(figure.axes[0].collections[0], 0) == pytest.approx([-5.88, 5.88], abs=0.5)


def test_the_cost_does_not_grow_with_the_data():
    sizes, x = [], np.linspace(0, 1, 100_000)
    figure = POST.plot_curve(lambda t, mu: sizes.append(len(t)) or mu * t, x, x, yerr=0.1)
    assert sizes == [600] * 400
    assert len(figure.axes[0].lines[1].get_xdata()) == len(x)
    assert "one error bar in 50" in texts(figure)


def test_the_data_have_their_error_bars_and_may_have_gaps():
    y = np.ma.array([1, 2, 3], mask=[0, 0, 1])
    (axes,) = POST.plot_curve(line, X, y, yerr=[[0.1] * 3, [0.5] * 3], n=20).axes
    assert np.array_equal(axes.lines[1].get_ydata(), [1, 2, np.nan], equal_nan=True)
    assert axes.collections[-1].get_segments()[0].tolist() == [[2, 0.9], [2, 1.5]]


@pytest.mark.parametrize(
    "curve",
    [
        lambda mu, x: 3 * x,
        lambda t, /, mu: 3 * t,
        lambda t, **values: 3 * t + 0 * values["rate"],
        lambda t: np.multiply(t, 3, out=t),
        functools.partial(lambda mu, t: mu * t, mu=3),
    ],
)
def test_the_places_go_to_the_first_argument_that_names_no_parameter(curve):
    x, y = POST.plot_curve(curve, X, n=5).axes[0].lines[0].get_data()
    assert x[[0, -1]].tolist() == [0, 2]
    assert y == pytest.approx(3 * x)


def test_the_places_take_the_place_of_fixed_data_and_leave_a_lone_parameter_any_name():
    target = po.from_likelihood(lambda t, a: 0.0, {"a": stats.norm(2, 1e-9), "t": X})
    for post, curve in [
        (po.prior(target, rng=1), lambda t, a: a * t),
        (from_draws(np.full(9, 2.0)), lambda x, slope: slope * x),
    ]:
        x, y = post.plot_curve(curve, X, n=5).axes[0].lines[0].get_data()
        assert y == pytest.approx(2 * x)


def test_julian_days_are_written_out_and_a_doubt_is_told():
    figure = POST.annotated(diagnostics="?").plot_curve(lambda t, mu: mu, 2459030 + X, n=20)
    assert {"2459031", "NOT CONVERGED"} <= set(texts(figure).splitlines())


def test_a_wild_curve_leaves_the_data_visible():
    figure = POST.plot_curve(lambda t, mu: np.exp(300 * mu * t), X, [1, 2, 3], rng=1)
    assert figure.axes[0].get_yscale() == "asinh"
    assert "0" in texts(figure).splitlines()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"curve": 3}, "must be a function"),
        ({"curve": lambda mu: mu * X}, "argument for the places"),
        ({"curve": lambda t, nu: t}, "no parameter 'nu'"),
        ({"curve": lambda t, mu: mu * X}, r"shape \(3,\) for 600 places"),
        ({"curve": lambda t, mu: np.sqrt(mu - 9 - t)}, "NaN at mu"),
        ({"curve": lambda t: 1j * t}, "real numbers"),
        ({"x": [[1, 2]]}, "one row"),
        ({"x": [1, 1]}, "two different places"),
        ({"x": np.array([1, 2], "datetime64[D]")}, "real numbers"),
        ({"y": [1, 2]}, "y has shape"),
        ({"y": [1, 2, np.inf]}, "infinite"),
        ({"yerr": 1}, "needs y"),
        ({"y": X, "yerr": -1}, "none negative"),
        ({"y": X, "yerr": [1, 2]}, "3 sizes"),
        ({"levels": [68]}, "between 0 and 1"),
        ({"n": 0}, "whole number"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(po.TargetError, match=message):
        POST.plot_curve(**{"curve": line, "x": X, "n": 5} | options)
    assert not pyplot.get_fignums()
