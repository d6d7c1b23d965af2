"""L-BFGS: few steps on wild scales, and no false success where no Hessian can be stored."""

import tracemalloc

import numpy as np
import pytest

import posteriori as po
from posteriori.methods import LBFGS
from posteriori.toolkit import MOST_DENSE_DIM
from posteriori_plugins.optimization.limited_memory import Ascent, evaluate

WIDE = MOST_DENSE_DIM + 1


def normal_but_for_the_first(dim, log_density, slope):
    """Normals of unequal sds around 1, after one coordinate with a density of its own."""
    sds = np.geomspace(0.1, 10, dim - 1)
    return po.from_log_density(
        lambda x: log_density(x[:, 0]) - np.square((x[:, 1:] - 1) / sds).sum(1) / 2,
        {"x": po.real(shape=dim)},
        gradient=lambda x: np.column_stack([slope(x[:, 0]), (1 - x[:, 1:]) / sds**2]),
        vectorized=True,
    )


def normal(dim):
    return normal_but_for_the_first(dim, lambda x: -((x - 1) ** 2) / 2, lambda x: 1 - x)


def climb(target, **options):
    start = np.zeros(target.space.dim)
    return LBFGS(**options).maximize(target, rng=np.random.default_rng(1), start=start)


def test_the_diagonal_learns_scales_that_differ_by_a_hundred():
    target, points = normal(200), np.zeros((1, 200))
    ascent = Ascent(target, points, *evaluate(target, points), np.ones(200))
    ascent.advance(100, 1e-12)
    assert ascent.points == pytest.approx(1, abs=1e-3)


def test_a_path_backs_away_from_nan_while_the_others_go_on():
    target = po.from_log_density(
        lambda x: np.where(x < 1.1, -((x - 1) ** 2), np.nan),
        {"x": po.real()},
        gradient=lambda x: 2 * (1 - x),
        vectorized=True,
    )
    points = np.array([[0.9], [-30.0], [2.0]])
    ascent = Ascent(target, points, *evaluate(target, points), np.array([50.0]))
    ascent.advance(30, 1e-12)
    assert ascent.points[:, 0] == pytest.approx([1, 1, 2])
    assert ascent.values[2] == -np.inf


def test_confirms_a_wide_mode_in_linear_memory():
    dim = 10_000
    target = normal(dim)
    tracemalloc.start()
    mode = climb(target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert mode.converged
    assert mode.point == pytest.approx(1, abs=1e-3)
    assert peak < 200 * 8 * dim


NO_MODE = {
    "saddle": (lambda x: np.square(x) - x**4, lambda x: 2 * x - 4 * x**3, "no_mode"),
    "flat": (np.zeros_like, np.zeros_like, "no_mode"),
    "levels off": (lambda x: -np.exp(-x), lambda x: np.exp(-x), "no_mode"),
    "inflection": (lambda x: (x - 1) ** 3 * (x < 2), lambda x: 3 * (x - 1) ** 2, None),
    "unbounded": (lambda x: x, np.ones_like, "unbounded"),
}


@pytest.mark.parametrize("name", NO_MODE)
def test_claims_no_wide_mode_where_there_is_none(name):
    log_density, slope, code = NO_MODE[name]
    mode = climb(normal_but_for_the_first(WIDE, log_density, slope), max_iterations=300)
    assert not mode.converged
    assert code in (None, mode.diagnostics[0].code)


def test_finds_a_map_on_a_bound():
    target = po.from_log_density(
        lambda p: 10 * np.log1p(-p), {"p": po.interval(0, 1)}, gradient=lambda p: -10 / (1 - p)
    )
    mode = po.maximize(target, method="lbfgs", rng=1)
    assert mode.converged
    assert mode.on_bound == ("p",)


@pytest.mark.parametrize(
    ("method", "budget", "code"),
    [(LBFGS(max_iterations=3), 10_000, "iterations"), (LBFGS(), 150, "budget")],
)
def test_says_which_limit_stopped_it(method, budget, code):
    with pytest.warns(po.ConvergenceWarning):
        mode = po.maximize(normal(50), method=method, max_evaluations=budget, rng=1)
    assert [doubt.code for doubt in mode.diagnostics] == [code]


def test_declines_a_target_without_a_gradient():
    with pytest.raises(po.UnsupportedTarget, match=r"needs a gradient.*bfgs"):
        po.maximize(po.from_log_density(lambda x: -x * x, {"x": po.real()}), method="lbfgs")
