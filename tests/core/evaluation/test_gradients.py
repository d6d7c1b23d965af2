"""A value and its gradient from one call, through every wrapper."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori import toolkit
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._evaluation.views import Budgeted
from posteriori._runtime.derivative_check import check_derivatives

POINTS = np.array([[1.0, 2.0], [np.nan, 0.0], [0.5, 0.0], [np.inf, 1.0], [-9.0, 0.0]])
VALUES = [-2.5, -np.inf, -0.125, -np.inf, -np.inf]
GRADIENTS = np.where(np.isfinite(VALUES)[:, None], -POINTS, np.nan)


class Apart:
    """A normal in free coordinates, which is NaN far to the left."""

    space = po.Space(po.positive(2))

    def __init__(self):
        self.rows = 0

    def log_density(self, points):
        self.rows += len(points)
        return np.where(points[:, 0] < -8, np.nan, -0.5 * (points**2).sum(1))

    def gradient(self, points):
        return -points


class Together(Apart):
    def value_and_gradient(self, points):
        return self.log_density(points), -points


@pytest.mark.parametrize(("kind", "cost"), [(Apart, 5), (Together, 3)])
@pytest.mark.parametrize("view", [lambda t: t, toolkit.TargetView, lambda t: Budgeted(t, 9)])
def test_points_are_screened_and_counted(kind, cost, view):
    monitored = MonitoredTarget(kind())
    values, gradients = toolkit.value_and_gradient(view(monitored), POINTS)
    np.testing.assert_array_equal(values, VALUES)
    np.testing.assert_array_equal(gradients, GRADIENTS)
    assert (monitored.evaluations, monitored.fault_count, monitored.best[1]) == (cost, 1, -0.125)


def test_a_smaller_budget_is_enforced():
    with pytest.raises(po.BudgetExhausted):
        toolkit.value_and_gradient(Budgeted(MonitoredTarget(Together()), 2), POINTS)


class Doubled(toolkit.TargetView):
    def log_density(self, points):
        return 2 * self.target.log_density(points)

    def gradient(self, points):
        return 2 * self.target.gradient(points)


@pytest.mark.parametrize("view", [Doubled, po.WithoutJacobian])
def test_a_view_that_changes_the_density_is_obeyed(view):
    target, points = view(MonitoredTarget(Together())), POINTS[[0, 2]]
    values, gradients = toolkit.value_and_gradient(target, points)
    np.testing.assert_array_equal(values, target.log_density(points))
    np.testing.assert_array_equal(gradients, target.gradient(points))


class Scoring:
    def approximate(self, target, *, rng):
        gradients = toolkit.value_and_gradient(target, rng.normal(size=(50, 2)))[1]
        return po.Approximation(distribution=po.Gaussian(gradients.mean(0), np.eye(2)))


def test_workers_and_a_replay_give_the_same_bits(tmp_path):
    def run(**options):
        target = Together()
        fit = po.approximate(target, method=Scoring(), rng=0, batch_size=8, **options)
        return fit.distribution.mean.tolist(), target.rows

    with ThreadPoolExecutor(2) as executor:
        assert run(executor=executor, checkpoint=tmp_path / "run") == (alone := run())
    mean, rows = run(checkpoint=tmp_path / "run")
    assert mean == alone[0]
    assert rows == 4


def test_only_a_model_with_a_gradient_may_be_wide():
    with pytest.raises(po.TargetError, match="from_jax"):
        po.from_log_density(lambda x: -x @ x / 2, po.real(2001))
    target = po.from_log_density(lambda x: -x @ x / 2, po.real(100_000), gradient=lambda x: -x)
    with pytest.raises(po.UnsupportedTarget, match="100,000 by 100,000"):
        po.maximize(target)


def test_a_wide_gradient_is_checked_in_few_evaluations():
    dim, calls = 5000, []

    def check(slopes):
        target = po.from_log_density(
            lambda x: calls.append(0) or -x @ x / 2, po.real(dim), gradient=lambda x: slopes * x
        )
        check_derivatives(MonitoredTarget(target))

    check(-1)
    assert len(calls) < 500
    with pytest.raises(po.TargetError, match=r"in x\[3125\] to x\[3436\], at"):
        check(np.where(np.arange(dim) == 3333, 1, -1))


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_function_may_return_its_gradient_too(vectorized):
    def value(rate):
        return 3 * np.log(rate) - rate

    def slope(rate):
        return {"rate": 3 / rate - 1}

    priors, points = {"rate": stats.expon()}, np.array([[0.3], [np.nan], [800], [-1]])
    apart = po.from_likelihood(value, priors, vectorized=vectorized, gradient=slope)
    together = po.from_likelihood(
        lambda rate: (value(rate), slope(rate)), priors, vectorized=vectorized, gradient=True
    )
    expected = toolkit.value_and_gradient(MonitoredTarget(apart), points)
    for target in (together, monitored := MonitoredTarget(together)):
        for ours, theirs in zip(toolkit.value_and_gradient(target, points), expected, strict=True):
            np.testing.assert_allclose(ours, theirs)
    assert monitored.evaluations == 2
    assert po.maximize(together, rng=0).values["rate"] == pytest.approx(1.5)


def test_a_function_that_returns_no_pair_is_told_so():
    with pytest.raises(TypeError, match="must return a pair"):
        po.maximize(po.from_log_density(lambda x: -x * x, po.real(), gradient=True))


def test_a_nan_that_such_a_function_hides_is_found():
    class Drawing:
        def sample(self, target, n, *, rng):
            target.value_and_gradient(points := rng.normal(size=(n, 2)))
            return points

    priors = {"mu": stats.norm(), "x": lambda mu: stats.norm(mu)}
    target = po.from_likelihood(
        lambda x: (np.nansum([np.sqrt(x) * 0 + 5]), {"x": 0.0}), priors, gradient=True
    )
    with pytest.warns(po.ConvergenceWarning, match="makes a NaN"):
        po.sample(target, 20, method=Drawing(), rng=0)
