import itertools

import numpy as np
import pytest
from figures import offscreen, texts  # noqa: F401
from handmade import DESIGNS, RATE, TARGET, from_draws, independent
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats

import posteriori as po
from posteriori._analysis.plots.ticks import linear_ticks

pytestmark = pytest.mark.filterwarnings("error")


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


def test_many_entries_drop_the_pairs_and_too_many_are_thinned_or_refused():
    rng = np.random.default_rng(0)
    assert len(from_draws(rng.normal(size=(200, 13))).plot().axes) == 13
    post = from_draws(rng.normal(size=(200, 101)))
    assert len(post.plot(["x[3]", "x[7]", "x[9]"]).axes) == 6
    assert len(post.plot().axes) == 16
    with pytest.raises(po.TargetError, match="Choose some"):
        post.plot([f"x[{i}]" for i in range(25)], pairs=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": "nu"}, "no parameter"),
        ({"names": independent(1, 50)}, "overlay="),
        ({"overlay": 3}, "Posterior or an Approximation"),
        ({"overlay": from_draws(np.arange(9.0))}, "has none of"),
        ({"mass": 95}, "between 0 and 1"),
        ({"levels": [1, 2]}, "between 0 and 1"),
        ({"levels": []}, "1 to 6 levels"),
        ({"labels": ["a", "b"]}, "dict by name"),
        ({"labels": {"rat": "r"}}, "In labels.*Did you mean 'rate'"),
        ({"labels": {"mu": r"$\oops$"}}, "cannot set the label"),
        ({"truths": {"mu": [1, 2]}}, "must be a number"),
        ({"truths": {"mu": np.inf}}, "must be finite"),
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


def share_inside(region, points):
    rings = region.get_paths()[0].to_polygons()
    return sum(pyplot.Polygon(ring).get_path().contains_points(points) for ring in rings) % 2


def test_each_contour_holds_its_level_whatever_the_intervals_hold():
    draws = np.random.default_rng(0).normal(size=(20_000, 2))
    figure = from_draws(draws).plot(mass=0.5, levels=[0.39, 0.99, 0.86])
    held = [share_inside(region, draws).mean() for region in figure.axes[-1].collections]
    assert held == pytest.approx([0.99, 0.86, 0.39], abs=0.02)
    assert "39%, 86% and 99%" in texts(figure)


def test_labels_and_truths_go_by_name_or_entry():
    post = from_draws(np.random.default_rng(0).normal(size=(500, 2)))
    figure = post.plot(labels={"x[1]": "in $", "x": r"$\beta$"}, truths={"x": [0.5, 0], "x[1]": 30})
    pair = figure.axes[-1]
    assert (pair.get_xlabel(), pair.get_ylabel()) == (r"$\beta$[0]", "in $")
    assert pair.xaxis.label.get_parse_math()
    assert (pair.lines[0].get_xdata()[0], pair.lines[1].get_ydata()[0]) == (0.5, 30)
    assert pair.get_ylim()[1] > 30


@pytest.mark.parametrize(
    ("distribution", "truth", "scale"),
    [
        (stats.loguniform(1e-4, 10), None, "log"),
        (stats.loguniform(1e-4, 10), 0, "linear"),
        (stats.expon(), None, "linear"),
        (stats.cauchy(), None, "linear"),
    ],
)
def test_only_a_positive_entry_that_spans_decades_gets_a_log_axis(distribution, truth, scale):
    post = from_draws(distribution.rvs(4000, random_state=1))
    assert post.plot(truths={"x": truth}).axes[0].get_xscale() == scale


def test_on_a_log_axis_the_area_is_still_the_mass():
    x, density = from_draws(np.geomspace(1e-4, 10, 4000)).plot().axes[0].lines[0].get_data()
    assert x[[0, -1]] == pytest.approx([1e-4, 10], rel=0.05)
    assert density == pytest.approx(1 / 5, rel=0.02)


@pytest.mark.parametrize("pairs", [True, False])
def test_no_text_collides_or_leaves_the_page_and_each_axis_has_a_scale(pairs):
    z = np.random.default_rng(0).normal(size=(2000, 5))
    draws = z * [0.03, 1e-3, 1e200, 0.01, 30] + [2459030.14, -1.7e9, 0, 17, 0]
    draws[:, 4] = np.exp(draws[:, 4])
    figure = from_draws(draws).plot(pairs=pairs)
    assert f"x[0] \N{MINUS SIGN} 2459030\n{np.median(draws[:, 0]) % 1:.3f} (" in texts(figure)
    parts = [*figure.texts]
    for axes in figure.axes:
        assert len(axes.get_xticks()) > 1
        parts += [axes.title, axes.xaxis.label, axes.yaxis.label]
        parts += [*axes.get_xticklabels(), *axes.get_yticklabels()]
    figure.draw_without_rendering()
    boxes = [part.get_window_extent() for part in parts if part.get_text()]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_ticks_say_what_their_places_are():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        span = 10 ** rng.uniform(-30, 30)
        first = span * rng.choice([-1, 1]) * 10 ** rng.uniform(-2, 10)
        ticks = linear_ticks((first, first + span), room=19, whole=False)
        read = np.array([float(text.replace("\N{MINUS SIGN}", "-")) for text in ticks.texts])
        assert len(read) > 1
        assert np.abs(ticks.offset + read * 10.0**ticks.power - ticks.places).max() < 1e-4 * span


def test_discrete_parameters_are_bars_and_whole_cells():
    priors = {"k": stats.binom(4, 0.3), "z": stats.bernoulli(0.1)}
    post = po.infer(po.from_likelihood(lambda k, z: 0.0, priors), rng=1)
    marginal, _, pair = post.plot(levels=[0.8]).axes
    heights = sum(bars.get_data().values[::2] for bars in marginal.patches)
    assert heights == pytest.approx(priors["k"].pmf(range(5)))
    assert marginal.get_title() == "k\n1 (0, 3)"
    corners = pair.collections[0].get_paths()[0].vertices
    assert [*corners.min(0), *corners.max(0)] == pytest.approx([-0.5, -0.5, 2.5, 0.5])


def test_states_that_share_a_bar_leave_no_ripple():
    (axes,) = from_draws(np.arange(200.0).repeat(5)).plot().axes
    assert sum(bars.get_data().values[::2] for bars in axes.patches) == pytest.approx(1 / 200)
