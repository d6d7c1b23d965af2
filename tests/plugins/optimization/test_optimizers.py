"""maximize: right modes and sds, on bounds too, and a plain reason wherever there is none."""

import math
import warnings

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import posteriori as po
from posteriori_plugins.optimization.bfgs import BFGS
from posteriori_plugins.optimization.newton import Newton

INF = math.inf
Y = np.array([2.68, 1.19, -0.97, -0.98, -1.03])


@pytest.fixture(params=["newton", "bfgs"])
def method(request):
    return request.param


def line(f, lower=-INF, upper=INF, **options):
    return po.from_log_density(f, {"x": po.interval(lower, upper)}, **options)


def plane(f, lower=-INF, upper=INF, **options):
    return po.from_log_density(f, dict.fromkeys("xy", po.interval(lower, upper)), **options)


def binomial(y, n):
    return line(lambda x: special.xlogy(y, x) + special.xlog1py(n - y, -x), 0, 1)


def rosenbrock(x, y):
    return -100 * (y - x * x) ** 2 - (1 - x) ** 2


def flat(named):
    return np.concatenate([np.ravel(part) for part in named.values()])


def normal_model():
    return po.from_log_density(
        lambda mu, sigma: -5 * np.log(sigma) - ((Y - mu) ** 2).sum() / (2 * sigma**2),
        {"mu": po.real(), "sigma": po.interval(0, 10)},
    )


REGULAR = {
    "normal": (normal_model(), [Y.mean(), Y.std()], [Y.std() / 5**0.5, Y.std() / 10**0.5]),
    "binomial": (binomial(3, 10), 0.3, math.sqrt(0.021)),
    "one in a billion": (binomial(1, 10**9), 1e-9, 1e-9),
    "curved valley": (plane(rosenbrock, start=[-1.2, 1]), [1, 1], [0.5**0.5, 2.005**0.5]),
    "convex at the start": (line(lambda x: -np.log1p((x - 3) ** 2), start=1e5), 3, 0.5**0.5),
    "wild scales": (
        plane(lambda x, y: -((1000 * (x - 2.45e6)) ** 2 + (y / 1000) ** 2) / 2),
        [2.45e6, 0],
        [1e-3, 1e3],
    ),
    "from an absurdly steep start": (line(lambda x: -np.exp(x * x), start=20.0), 0, 0.5**0.5),
    "tiny": (line(lambda x: -((1e20 * x - 3) ** 2) / 2), 3e-20, 1e-20),
    "huge": (line(lambda x: -((1e-20 * x - 3) ** 2) / 2), 3e20, 1e20),
    "domain error": (line(lambda x: 2 * math.log(x) - x), 2, 2**0.5),
    "overflow": (line(lambda x: 3 * x - math.exp(x)), math.log(3), 3**-0.5),
    "beside a cliff": (line(lambda x: -((x - 0.999) ** 2) / 2 if x < 1 else -INF), 0.999, 1),
    "beside a sentinel": (line(lambda x: -x * x / 2 if x < 0.5 else -1e300), 0, 1),
    "simplex": (
        po.from_log_density(lambda p: [3, 2, 5] @ np.log(p), po.simplex(3)),
        [0.3, 0.2, 0.5],
        np.sqrt([0.021, 0.016, 0.025]),
    ),
    "past the seam": (
        po.from_log_density(lambda x: 4 * np.cos(x - 0.1), po.circular(), start=6.0),
        0.1,
        0.5,
    ),
    "from a saturated start": (line(lambda x: -((x - 2) ** 2) / 2, 0, start=1e-200), 2, 1),
}


@pytest.mark.parametrize("name", REGULAR)
def test_the_mode_and_its_sds_are_right(name, method):
    target, values, sds = REGULAR[name]
    mode = po.maximize(target, method=method, rng=0)
    assert mode.converged
    assert not mode.on_bound
    assert np.abs((flat(mode.values) - values) / sds).max() < 1e-5
    np.testing.assert_allclose(flat(mode.sd), sds, rtol=1e-4)


@pytest.mark.parametrize("start", [None, 5.0])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda value, x: value - 1e9,
        lambda value, x: np.float32(value - 1000),
        lambda value, x: value + 1e-6 * math.sin(1e12 * x),
    ],
)
def test_rounding_is_allowed_for(spoil, start, method):
    target = line(lambda x: spoil(20 * np.log(x) - 10 * x, x), 0, start=start)
    mode = po.maximize(target, method=method, rng=0)
    assert mode.values["x"] == pytest.approx(2, abs=2e-3)
    assert mode.sd["x"] == pytest.approx(0.2**0.5, rel=0.01)


def test_an_ill_conditioned_regression_matches_its_exact_information(method):
    t = np.linspace(0, 1.2, 24)
    rates, weights = np.array([1.0, 3.0, 5.0]), np.array([0.1, 0.9, 1.5])
    y, noise = weights @ np.exp(-np.outer(rates, t)), 1e-6

    def log_density(b):
        fitted = (b[:, :3, None] * np.exp(-b[:, 3:, None] * t)).sum(1)
        return -(((y - fitted) / noise) ** 2).sum(1) / 2

    target = po.from_log_density(log_density, po.real(shape=6), vectorized=True)
    mode = po.maximize(target, method=method, start=[0.3, 1.2, 1.0, 0.8, 3.5, 6.0])
    decays = np.exp(-np.outer(t, rates))
    inverse = np.linalg.pinv(np.hstack([decays, -decays * weights * t[:, None]]) / noise)
    sds = np.linalg.norm(inverse, axis=1)
    assert np.abs((mode.values["x"] - np.r_[weights, rates]) / sds).max() < 1e-3
    np.testing.assert_allclose(mode.sd["x"], sds, rtol=0.01)


@pytest.mark.parametrize("with_gradient", [False, True])
def test_sixty_dimensions_cost_a_few_hessians(with_gradient, method):
    rng = np.random.default_rng(0)
    design = rng.standard_normal((200, 60)) / 4
    target = po.from_log_density(
        lambda b: -np.logaddexp(0, b @ design.T).sum(1) - (b**2).sum(1) / 2,
        po.real(shape=60),
        vectorized=True,
        gradient=(lambda b: -special.expit(b @ design.T) @ design - b) if with_gradient else None,
    )
    mode = po.maximize(target, method=method, rng=0)
    climbed = po.maximize(
        target, method={"newton": Newton, "bfgs": BFGS}[method](modes=None), rng=0
    )
    chance = special.expit(design @ mode.values["x"])
    covariance = np.linalg.inv((design.T * chance * (1 - chance)) @ design + np.eye(60))
    assert np.abs(chance @ design + mode.values["x"]).max() < 1e-5
    np.testing.assert_allclose(mode.covariance, covariance, atol=1e-4)
    assert climbed.converged
    assert climbed.log_density == pytest.approx(mode.log_density)
    assert climbed.evaluations < (1000 if with_gradient else 4 * 60 * 63 / 2)
    assert mode.evaluations < (2600 if with_gradient else 10_000)


def test_with_the_jacobian_it_is_the_mode_of_the_free_coordinates(method):
    mode = po.maximize(binomial(3, 10), method=method, jacobian=True, rng=0)
    assert mode.values["x"] == pytest.approx(4 / 12)


def test_without_a_start_a_higher_peak_across_a_valley_is_preferred(method):
    def two_peaks(x):
        return np.logaddexp(-((x + 3) ** 2) / 2, 1 - 8 * (x - 4) ** 2)

    for seed in range(5):
        mode = po.maximize(line(two_peaks, -10, 10), method=method, rng=seed)
        assert mode.values["x"] == pytest.approx(4)
    nearest = po.maximize(line(two_peaks, -10, 10), method=method, start=-3.5)
    assert nearest.values["x"] == pytest.approx(-3)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 2**32),
    dim=st.integers(1, 5),
    offset=st.sampled_from([0, 1e3, -1e9]),
    bounded=st.booleans(),
    name=st.sampled_from(["newton", "bfgs"]),
)
def test_at_any_scale_it_is_right_or_flagged(seed, dim, offset, bounded, name):
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.standard_normal((dim, dim)))[0]
    root = 10 ** rng.uniform(-6, 6, (dim, 1)) * turn * 10 ** rng.uniform(-1, 1, dim)
    sds, whiten = np.linalg.norm(root, axis=1), np.linalg.inv(root).T
    centre = sds * 10 ** rng.uniform(-1, 3, dim)
    target = po.from_log_density(
        lambda x: offset - np.hypot(1, (x - centre) @ whiten).sum(1),
        po.positive(shape=dim) if bounded else po.real(shape=dim),
        vectorized=True,
    )
    with warnings.catch_warnings(record=True, action="always") as warned:
        mode = po.maximize(target, method=name, rng=seed)
    assert bool(warned) != mode.converged
    if mode.converged:
        assert np.abs((mode.values["x"] - centre) / sds).max() < 0.01
        np.testing.assert_allclose(mode.sd["x"], sds, rtol=0.05)


def test_it_leaves_a_saddle(method):
    target = plane(lambda x, y: -((x * x - 1) ** 2) - y * y, start=[0, 0])
    assert abs(po.maximize(target, method=method).values["x"]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("target", "value", "sd"),
    [
        (binomial(0, 10), 0, 10**-0.5),
        (binomial(10, 10), 1, 10**-0.5),
        (line(lambda x: -x * x / 8, 0), 0, 2),
        (line(lambda x: -((x - 7) ** 2) / 2, upper=5), 5, 1),
        (line(lambda x: -3 * x, 0), 0, math.nan),
    ],
)
def test_a_map_on_a_bound(target, value, sd, method):
    mode = po.maximize(target, method=method, rng=0)
    assert mode.on_bound == ("x",)
    assert mode.values["x"] == pytest.approx(value, abs=1e-12)
    assert mode.values["x"] != value
    assert mode.sd["x"] == pytest.approx(sd, rel=1e-3, nan_ok=True)


def test_some_entries_on_a_bound_and_some_off_it(method):
    rng = np.random.default_rng(0)
    design = rng.standard_normal((30, 6)) + rng.standard_normal((30, 1))
    y = design @ [1, -1, 0.5, 0, -0.2, 2] + rng.standard_normal(30)
    target = po.from_log_density(lambda b: -((y - design @ b) ** 2).sum() / 2, po.positive(shape=6))
    mode, exact = po.maximize(target, method=method, rng=0), optimize.nnls(design, y)[0]
    np.testing.assert_allclose(mode.values["x"], exact, atol=1e-7)
    assert mode.on_bound == tuple(f"x[{i}]" for i in np.flatnonzero(exact == 0))
    np.testing.assert_allclose(mode.covariance, np.linalg.inv(design.T @ design), atol=1e-5)


def test_a_bound_is_found_with_exact_derivatives(method):
    target = po.from_likelihood(
        lambda p: 10 * np.log1p(-p),
        {"p": stats.uniform()},
        gradient=lambda p: -10 / (1 - p),
        hessian=lambda p: -10 / (1 - p) ** 2,
    )
    mode = po.maximize(target, method=method, rng=0)
    assert mode.on_bound == ("p",)
    assert mode.sd["p"] == pytest.approx(10**-0.5, rel=1e-3)


@pytest.mark.parametrize("counts", [[3, 0, 5], [5, 3, 0], [5, 0, 0]])
def test_empty_cells_of_a_multinomial(counts, method):
    target = po.from_log_density(lambda p: counts @ np.log(p), {"p": po.simplex(3)})
    mode = po.maximize(target, method=method, rng=0)
    np.testing.assert_allclose(mode.values["p"], np.divide(counts, sum(counts)), atol=1e-7)
    assert mode.on_bound == tuple(f"p[{i}]" for i in range(3) if not counts[i])


@pytest.mark.parametrize("f", [lambda x: -((x - 0.3) ** 4), lambda x: -abs(x - 0.3)])
def test_a_mode_without_curvature_has_no_sd(f, method):
    mode = po.maximize(line(f), method=method, rng=0)
    assert mode.values["x"] == pytest.approx(0.3, abs=0.01)
    assert math.isnan(mode.sd["x"])


DOSE = np.array([-2.0, -1.0, 1.0, 2.0])
NO_MODE = {
    "wrong sign": (line(lambda x: x * x / 2), "unbounded", "sign"),
    "saddle": (plane(lambda x, y: x * x - y * y, start=[0, 0]), "unbounded", "as x runs"),
    "slow growth": (line(lambda x: np.log(x), 0), "unbounded", "infinity"),
    "pole at 0": (line(lambda x: -np.log(x) / 2 - x, 0), "unbounded", "x nears its bound"),
    "pole at 1": (line(lambda x: -np.log1p(-x) / 2, 0, 1), "unbounded", "x nears its bound"),
    "unused": (plane(lambda x, y: -x * x / 2), "unidentified", "along y at"),
    "unused and bounded": (plane(lambda x, y: -((x - 1) ** 2), 0), "unidentified", "along y at"),
    "ridge": (plane(lambda x, y: -((x + y) ** 2)), "unidentified", "x and y"),
    "curved ridge": (plane(lambda x, y: -((x * y - 2) ** 2)), "unidentified", "x and y"),
    "circle": (plane(lambda x, y: -((x * x + y * y - 1) ** 2)), "unidentified", "flat"),
    "separation": (
        plane(lambda x, y: -np.logaddexp(0, -np.sign(DOSE) * (x + y * DOSE)).sum()),
        "unidentified",
        "no single mode",
    ),
    "wall": (line(lambda x: -((x - 2) ** 2) if x < 1 else -INF), "wall", "po.interval"),
    "kink": (plane(lambda x, y: -abs(x - 0.3) - (y - x) ** 2), "kink", "kink"),
    "rounding": (line(lambda x: -1e16 - x * x / 2), "rounding", "constants"),
}


@pytest.mark.parametrize("name", NO_MODE)
def test_it_says_why_there_is_no_mode(name, method):
    target, code, words = NO_MODE[name]
    with pytest.warns(po.ConvergenceWarning, match=words):
        mode = po.maximize(target, method=method, rng=0)
    assert not mode.converged
    assert [doubt.code for doubt in mode.diagnostics] == [code]
    assert np.isnan(flat(mode.sd)).all()
    assert repr(mode).startswith("NOT CONVERGED")
    assert mode.evaluations < 20_000


@pytest.mark.parametrize("budget", [2, 30, 150])
def test_near_the_budget_it_returns_what_it_has(budget, method):
    with pytest.warns(po.ConvergenceWarning, match="max_evaluations"):
        mode = po.maximize(plane(rosenbrock), method=method, start=[-1, 2], max_evaluations=budget)
    assert mode.evaluations <= budget
    assert mode.log_density == pytest.approx(rosenbrock(**mode.values))
    assert mode.log_density >= rosenbrock(-1, 2)


@pytest.mark.parametrize("kind", [Newton, BFGS])
def test_iterations_are_limited(kind):
    with pytest.warns(po.ConvergenceWarning, match="max_iterations"):
        po.maximize(plane(rosenbrock), method=kind(max_iterations=2), start=[-1.2, 1])


def test_a_start_without_density_is_refused(method):
    with pytest.raises(po.TargetError, match="x=-1"):
        po.maximize(line(lambda x: np.log(x) - x), method=method, start=-1)


def test_a_mode_prints_as_a_table():
    mode = po.maximize(normal_model(), rng=0)
    rows = [row.split() for row in str(mode).splitlines()]
    assert rows[0][0] == "Converged"
    assert rows[2] == ["mu", "0.178", f"{Y.std() / 5**0.5:.4f}"]
    assert isinstance(mode.values["mu"], float)


@attrs.frozen
class Claims:
    """A third party's optimizer, which reports a given point."""

    point: float
    converged: bool = True

    def maximize(self, target, *, rng, start=None):
        point = np.array([self.point])
        value = target.log_density(point[None])[0]
        return po.Mode(point=point, log_density=value, converged=self.converged)


def test_the_core_completes_a_third_partys_mode():
    mode = po.maximize(binomial(3, 10), method=Claims(special.logit(0.3)))
    assert (mode.values["x"], mode.sd["x"]) == pytest.approx((0.3, math.sqrt(0.021)))
    on_bound = po.maximize(binomial(0, 10), method=Claims(-18))
    assert on_bound.sd["x"] == pytest.approx(10**-0.5, rel=1e-3)


@pytest.mark.parametrize("claim", [Claims(2.0), Claims(-30.0), Claims(special.logit(0.3), False)])
def test_a_false_or_unconverged_claim_is_warned_of(claim):
    with pytest.warns(po.ConvergenceWarning, match="Claims stopped"):
        assert not po.maximize(binomial(3, 10), method=claim).converged


def test_a_supplied_curvature_is_not_measured_again():
    spent = []

    class Watched:
        def maximize(self, target, *, rng, start=None):
            mode = Newton().maximize(target, rng=rng)
            spent.append(10_000 - target.remaining)
            return mode

    assert [
        po.maximize(normal_model(), method=Watched(), max_evaluations=10_000).evaluations
    ] == spent


def test_find_axes_finds_each_scale():
    scales = np.array([1e-12, 1e-3, 1, 1e9])
    target = po.from_log_density(lambda x: stats.t.logpdf(x, 9, 0, scales).sum(), po.real(shape=4))
    axes = po.find_axes(target, np.zeros(4), target.log_density(np.zeros((1, 4)))[0])
    assert np.abs(np.log(axes.diagonal() / scales)).max() < math.log(2)


def test_curvature_whitens_a_nearly_singular_hessian():
    target = plane(lambda x, y: -((x + y) ** 2) / 2 - np.cosh(1e-5 * (x - y)))
    found = po.curvature(target, np.zeros(2))
    assert found.regular.all()
    whitened = found.axes @ np.array([[1, 1e-5], [1, -1e-5]])
    np.testing.assert_allclose(whitened @ whitened.T, np.eye(2), atol=1e-3)


def test_a_bound_is_left_where_rounding_hides_the_rise_along_it_alone():
    def f(x, y):
        return -1e9 - ((x - 1) ** 2 - 2 * 0.999999 * (x - 1) * (y - 2) + (y - 2) ** 2) / 4e-6

    params = {"x": po.positive(), "y": po.real()}
    mode = po.maximize(po.from_log_density(f, params, start={"x": 1e-12, "y": -3.0}), rng=0)
    assert mode.values["x"] == pytest.approx(1, abs=0.01)


def test_sds_hold_in_a_sharply_curved_valley(method):
    valley = plane(
        lambda x, y: -((1 - x) ** 2 + 1e6 * (y - x * x) ** 2) / 2, start={"x": -2, "y": 1}
    )
    assert po.maximize(valley, method=method, rng=0).sd["x"] == pytest.approx(1, rel=1e-4)
