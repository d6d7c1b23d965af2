"""A user's gradient and Hessian: the chain rule, the forms they may take, and their check."""

import math

import cloudpickle
import numpy as np
import pytest
from scipy import special, stats

import posteriori as po


class Softplus:
    """A third party's support, with nothing but the protocol."""

    shape, dim = (2,), 2

    def constrain(self, free):
        return np.logaddexp(0, free)

    def unconstrain(self, values):
        return np.log(np.expm1(values))

    def log_jacobian(self, free):
        return special.log_expit(free).sum(1)


SUPPORTS = {
    "real": po.real(shape=3),
    "positive": po.positive(shape=(2, 2)),
    "mixed": po.interval([-np.inf, 1, -2, -np.inf], [3, np.inf, 5, np.inf]),
    "circular": po.circular(shape=2),
    "simplex": po.simplex(4),
    "ordered": po.ordered(3),
    "ordered above": po.ordered(3, lower=1),
    "covariance": po.covariance(2),
    "correlation": po.correlation(3),
    "third party": Softplus(),
}


def wavy(support, vectorized, gradient=True, hessian=True):
    """sin(w.x) - |x|^2 / 2 over the flattened entries."""
    size = math.prod(support.shape)
    w = np.linspace(0.3, 0.9, size)

    def flat(x):
        return x.reshape(len(x), size) if vectorized else x.ravel()

    def f(x):
        return np.sin(flat(x) @ w) - (flat(x) ** 2).sum(-1) / 2

    def g(x):
        return (np.cos(flat(x) @ w)[..., None] * w - flat(x)).reshape(x.shape)

    def h(x):
        return -np.sin(flat(x) @ w)[..., None, None] * np.outer(w, w) - np.eye(size)

    given = {"gradient": g if gradient else None, "hessian": h if hessian else None}
    return po.from_log_density(f, support, vectorized=vectorized, **given)


def differenced(function, points, step=1e-5):
    shifts = step * np.eye(points.shape[1])
    return np.stack([function(points + s) - function(points - s) for s in shifts], 1) / (2 * step)


def assert_derivatives_hold(target, points):
    slope = differenced(target.log_density, points)
    second = differenced(lambda z: differenced(target.log_density, z, 1e-4), points, 1e-4)
    if target.gradient:
        np.testing.assert_allclose(target.gradient(points), slope, rtol=1e-6, atol=1e-7)
    if target.hessian:
        np.testing.assert_allclose(target.hessian(points), second, rtol=1e-4, atol=1e-4)


def some_points(target, n=3):
    return 0.6 * np.random.default_rng(1).standard_normal((n, target.space.dim))


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("name", SUPPORTS)
def test_the_chain_rule_holds_on_every_support(name, gradient, vectorized):
    target = wavy(SUPPORTS[name], vectorized, gradient)
    assert_derivatives_hold(target, some_points(target))
    assert_derivatives_hold(po.WithoutJacobian(target), some_points(target))


@pytest.mark.parametrize("method", ["newton", "bfgs"])
@pytest.mark.parametrize(("gradient", "hessian"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("name", ["real", "mixed", "simplex", "third party"])
def test_derivatives_leave_the_answer_as_it_was(name, gradient, hessian, method):
    options = {"method": method, "rng": 0, "jacobian": True}
    plain = po.maximize(wavy(SUPPORTS[name], True, False, False), **options)
    exact = po.maximize(wavy(SUPPORTS[name], True, gradient, hessian), **options)
    np.testing.assert_allclose(exact.point, plain.point, atol=1e-6)
    np.testing.assert_allclose(exact.sd["x"], plain.sd["x"], rtol=1e-4)


def test_the_priors_part_is_added():
    priors = {
        "mu": stats.t(3, 1, 2),
        "tau": stats.gamma(3),
        "theta": po.iid(po.given(lambda mu, tau: stats.norm(mu, tau)), 2),
        "shares": stats.dirichlet([2, 3, 4]),
        "level": po.flat(),
    }
    target = po.from_likelihood(
        lambda mu, tau, theta, shares, level: -(level**2) / 2,
        priors,
        gradient=lambda level, **rest: {k: 0 * v for k, v in rest.items()} | {"level": -level},
        hessian=lambda **_: np.diag([0] * 7 + [-1]),
    )
    assert_derivatives_hold(target, some_points(target))


@pytest.mark.parametrize(("centre", "scale"), [(0, 1e-6), (2.45e6, 1e-3), (0, 1e6)])
def test_a_priors_gradient_finds_its_scale(centre, scale):
    target = po.from_likelihood(lambda x: 0.0, stats.cauchy(centre, scale), gradient=lambda x: 0.0)
    point = np.array([[centre + 2 * scale]])
    assert target.gradient(point)[0, 0] * scale == pytest.approx(-0.8, rel=1e-4)


Y = np.array([2.68, 1.19, -0.97, -0.98, -1.03])
NORMAL = {"mu": po.real(), "n": 5.0, "sigma": po.positive()}


def normal(mu, n, sigma):
    return -n * np.log(sigma) - ((Y - mu) ** 2).sum() / (2 * sigma**2)


def by_mu(mu, sigma):
    return (Y - mu).sum() / sigma**2


def by_sigma(mu, sigma):
    return -5 / sigma + ((Y - mu) ** 2).sum() / sigma**3


def normal_hessian(mu, n, sigma):
    mixed = -2 * (Y - mu).sum() / sigma**3
    return np.array(
        [[-n / sigma**2, mixed], [mixed, n / sigma**2 - 3 * ((Y - mu) ** 2).sum() / sigma**4]]
    )


@pytest.mark.parametrize(
    "pack",
    [
        lambda a, b: {"sigma": b, "mu": a},
        lambda a, b: {"mu": a, "n": 99.0, "sigma": np.array([b])},
        lambda a, b: np.array([a, b]),
        lambda a, b: [a, b],
        lambda a, b: (a, b),
        lambda a, b: np.array([a, 99.0, b]),
    ],
)
def test_a_gradient_may_come_in_any_usual_form(pack):
    target = po.from_log_density(
        normal, NORMAL, gradient=lambda mu, n, sigma: pack(by_mu(mu, sigma), by_sigma(mu, sigma))
    )
    mode = po.maximize(target, rng=0)
    assert mode.values == pytest.approx({"mu": Y.mean(), "sigma": Y.std()})
    assert mode.sd == pytest.approx({"mu": Y.std() / 5**0.5, "sigma": Y.std() / 10**0.5})


def test_a_hessian_may_have_rows_for_fixed_parameters():
    def padded(**values):
        return np.insert(np.insert(normal_hessian(**values), 1, 99, axis=0), 1, 99, axis=1)

    for hessian in (normal_hessian, padded):
        target = po.from_log_density(normal, NORMAL, hessian=hessian)
        assert_derivatives_hold(target, some_points(target))


def test_a_simplex_may_be_derived_by_its_first_entries():
    counts = np.array([3.0, 2.0, 5.0])
    target = po.from_log_density(
        lambda p: counts @ np.log(p),
        {"p": po.simplex(3)},
        gradient=lambda p: {"p": counts[:2] / p[:2] - counts[2] / p[2]},
        hessian=lambda p: -np.diag(counts[:2] / p[:2] ** 2) - counts[2] / p[2] ** 2,
    )
    assert_derivatives_hold(target, some_points(target))


@pytest.mark.parametrize(
    ("gradient", "said"),
    [
        (lambda mu, n, sigma: [by_mu(mu, sigma), -by_sigma(mu, sigma)], "in sigma,"),
        (lambda mu, n, sigma: [1.02 * by_mu(mu, sigma), by_sigma(mu, sigma)], "in mu,"),
        (lambda mu, n, sigma: [by_mu(mu, sigma), sigma * by_sigma(mu, sigma)], "in sigma,"),
        (lambda mu, n, sigma: {"mu": by_mu(mu, sigma)}, "no entry for sigma"),
        (lambda mu, n, sigma: {"mu": Y - mu, "sigma": 0.0}, "of mu must have shape"),
        (lambda mu, n, sigma: np.zeros(7), "must have shape"),
        (lambda mu, n, sigma: None, "return"),
        (lambda mu, n, sigma: [math.nan, 0.0], "not finite"),
        (lambda mu, n, sigma: math.log(-1), "ValueError"),
    ],
)
def test_a_wrong_gradient_is_refused_every_time(gradient, said):
    target = po.from_log_density(normal, NORMAL, gradient=gradient)
    for _ in range(2):
        with pytest.raises(po.TargetError, match=said):
            po.maximize(target, rng=0)


@pytest.mark.parametrize(
    ("slip", "said"), [([[1, 1], [1, 1.1]], "in sigma,"), ([[1, 0], [0, 1]], "Hessian disagrees")]
)
def test_a_wrong_hessian_is_refused(slip, said):
    target = po.from_log_density(normal, NORMAL, hessian=lambda **v: normal_hessian(**v) * slip)
    with pytest.raises(po.TargetError, match=said):
        po.approximate(target, rng=0)


def test_a_vectorised_gradient_needs_its_batch_axis_first():
    target = po.from_log_density(
        lambda a, b: -(a**2) - b**2,
        {"a": po.real(), "b": po.real()},
        vectorized=True,
        gradient=lambda a, b: np.array([-2 * a, -2 * b]),
    )
    with pytest.raises(po.TargetError, match="batch axis first"):
        po.maximize(target, rng=0)


@pytest.mark.parametrize("start", [False, True])
@pytest.mark.parametrize(
    ("centre", "scale", "offset", "kind"),
    [
        (0, 1e-9, 0, float),
        (2.45e6, 1e-3, 0, float),
        (3e8, 1e9, 0, float),
        (1, 1, -1e9, float),
        (1, 1, -1e3, np.float32),
    ],
)
def test_right_derivatives_pass_at_awkward_scales(centre, scale, offset, kind, start):
    def build(slip):
        return po.from_log_density(
            lambda x: kind(offset - 3 * np.log1p(((x - centre) / scale) ** 2)),
            po.real(),
            gradient=lambda x: kind(-6 * slip * (x - centre) / (scale**2 + (x - centre) ** 2)),
            hessian=lambda x: (
                -6 * (scale**2 - (x - centre) ** 2) / (scale**2 + (x - centre) ** 2) ** 2
            ),
            start=centre if start else None,
        )

    mode = po.maximize(build(1), rng=0)
    assert mode.values["x"] == pytest.approx(centre, abs=0.01 * scale)
    assert mode.sd["x"] == pytest.approx(scale / 6**0.5, rel=1e-3)
    with pytest.raises(po.TargetError, match="gradient disagrees"):
        po.maximize(build(-1), rng=0)


def test_the_check_runs_once_and_leaves_no_trace():
    calls = []

    def gradient(mu, n, sigma):
        calls.append(mu)
        return [by_mu(mu, sigma), by_sigma(mu, sigma)]

    target = po.from_log_density(normal, NORMAL, gradient=gradient)
    first, checked = po.maximize(target, rng=4), len(calls)
    second = po.maximize(target, rng=4)
    assert len(calls) - checked < checked
    assert first.point.tolist() == second.point.tolist()
    assert first.evaluations == second.evaluations


@pytest.mark.parametrize("with_gradient", [False, True])
def test_every_call_counts_as_one_evaluation(with_gradient):
    calls = []

    def counted(function):
        return lambda **values: calls.append(1) or function(**values)

    def gradient(mu, n, sigma):
        return [by_mu(mu, sigma), by_sigma(mu, sigma)]

    target = po.from_log_density(
        counted(normal),
        NORMAL,
        gradient=counted(gradient) if with_gradient else None,
        hessian=counted(normal_hessian),
    )
    po.maximize(target, rng=0)
    calls.clear()
    assert po.maximize(target, start={"mu": 1, "sigma": 2}).evaluations == len(calls)


@pytest.mark.parametrize("vectorized", [False, True])
def test_points_without_density_give_nan(vectorized):
    def gradient(x):
        if np.any(x < 0):
            raise ValueError("negative")
        return 2 / x - 1

    target = po.from_log_density(
        lambda x: 2 * np.log(x) - x, po.real(), vectorized=vectorized, gradient=gradient
    )
    found = target.gradient(np.array([[1.0], [-1.0], [np.nan], [0.0], [4.0]]))
    np.testing.assert_array_equal(found.ravel(), [1, np.nan, np.nan, np.nan, -0.5])


def test_derivatives_can_be_sent_to_a_worker():
    target = wavy(SUPPORTS["mixed"], True)
    points = some_points(target)
    for function in (target.gradient, target.hessian):
        copy = cloudpickle.loads(cloudpickle.dumps(function))
        np.testing.assert_array_equal(copy(points), function(points))
