import io

import numpy as np
import pytest
from handmade import DESIGNS, RATE, TARGET, from_draws, independent
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import posteriori as po

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def offscreen():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def texts(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return "\n".join(text.get_text() for text in figure.findobj(Text))


@pytest.mark.parametrize("make", DESIGNS)
def test_the_curve_and_the_shading_are_the_posterior_s(make):
    figure = make(1).plot("rate", mass=0.8)
    assert isinstance(figure, Figure)
    (axes,) = figure.axes
    x, density = axes.lines[0].get_data()
    assert np.abs(density - RATE.pdf(x)).max() < 0.05
    shaded = axes.collections[0].get_paths()[0].vertices[:, 0]
    assert [shaded.min(), shaded.max()] == pytest.approx(RATE.interval(0.8), abs=0.05)


def test_a_density_keeps_its_height_at_a_bound():
    x, density = (
        from_draws(stats.expon.rvs(size=20_000, random_state=1)).plot().axes[0].lines[0].get_data()
    )
    assert x[0] > 0
    assert density[0] > 0.88


def test_the_outer_contour_holds_the_mass():
    draws = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 20_000)
    (pair,) = (axes for axes in from_draws(draws).plot(mass=0.9).axes if not axes.lines)
    outline = pair.collections[0].get_paths()[0].to_polygons()
    held = max(pyplot.Polygon(ring).get_path().contains_points(draws).mean() for ring in outline)
    assert held == pytest.approx(0.9, abs=0.025)


def test_overlays_show_the_entries_that_they_have():
    post = independent(1).derive(twice=lambda mu: 2 * mu, vectorized=True)
    overlay = {"_laplace": po.approximate(TARGET, rng=1), "$other": post}
    figure = post.plot(overlay=overlay)
    assert [len(axes.lines) for axes in figure.axes if axes.lines] == [3, 3, 2]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["posterior", *overlay]
    assert "NOT CONVERGED" not in texts(figure)
    assert "NOT CONVERGED: overlay" in texts(
        post.plot("mu", overlay=post.annotated(diagnostics="?"))
    )


def test_names_stay_text():
    names = ["$\\oops{$", "_<b>θ"]
    params = dict.fromkeys(names, po.real())
    target = po.from_log_density(
        lambda **v: -sum(x**2 for x in v.values()), params, vectorized=True
    )
    post = independent(1, 1000, target).annotated(diagnostics=[names[0]])
    for figure in (post.plot(), post.plot_diagnostics()):
        shown = texts(figure)
        assert all(name in shown for name in names)


def test_awkward_quantities():
    post = independent(1, 2000).derive(
        constant=lambda: 3, event=lambda mu: mu > 2, pole=lambda mu: 1 / mu,
        partly=lambda mu: np.inf if mu > 2 else mu, never=lambda: np.inf, far=lambda mu: 1e9 + mu,
    )  # fmt: skip
    figure = post.plot(["constant", "event", "pole", "partly", "never", "far"], overlay=post)
    assert "never" in texts(figure)
    assert all(np.ptp(axes.get_xlim()) < 100 for axes in figure.axes)


def test_many_entries_drop_the_pairs_and_too_many_are_refused():
    rng = np.random.default_rng(0)
    assert len(from_draws(rng.normal(size=(200, 13))).plot().axes) == 13
    post = from_draws(rng.normal(size=(200, 101)))
    assert len(post.plot(["x[3]", "x[7]", "x[9]"]).axes) == 6
    with pytest.raises(po.TargetError, match="Choose some"):
        post.plot()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": "nu"}, "no parameter"),
        ({"names": independent(1, 50)}, "overlay="),
        ({"overlay": 3}, "Posterior or an Approximation"),
        ({"overlay": from_draws(np.arange(9.0))}, "has none of"),
        ({"mass": 95}, "between 0 and 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(po.TargetError, match=message):
        independent(1, 50).plot(**options)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("make", DESIGNS)
def test_diagnostics_show_the_verdict_and_the_errors(make):
    post = make(1).annotated(diagnostics=["A mode may be missing."])
    figure = post.plot_diagnostics()
    assert "A mode may be missing." in figure.get_suptitle()
    largest = max(post.mean(name).error / post.sd(name).value for name in ("mu", "rate"))
    assert figure.axes[0].collections[0].get_offsets()[0, 0] == pytest.approx(largest)
