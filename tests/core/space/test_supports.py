"""Every support: round trips, Jacobians against differences, and validity far out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import posteriori as po
from posteriori._priors.multivariate import Repeated


def between(lower, upper):
    return lambda values: ((values > lower) & (values < upper)).all()


def increasing(lower):
    return lambda values: (np.diff(values, prepend=lower) > 0).all()


def is_simplex(values):
    return between(0, 1)(values) and np.allclose(values.sum(-1), 1)


def is_covariance(values):
    return (values == values.mT).all() and np.isfinite(np.linalg.cholesky(values)).all()


def is_correlation(values):
    return is_covariance(values) and (np.diagonal(values, axis1=1, axis2=2) == 1).all()


def everything(values):
    return values


def all_but_last(values):
    return values[..., :-1]


def triangle(offset):
    return lambda values: values[:, np.tri(values.shape[1], k=offset, dtype=bool)]


LOWER, UPPER = np.array([-np.inf, 0, -np.inf, 2]), np.array([np.inf, np.inf, -1, 5])
# Each support, the entries that its density is over, and what holds of all its values.
SUPPORTS = {
    "real": (po.real(), everything, between(-np.inf, np.inf)),
    "positive": (po.positive(shape=(2, 2)), everything, between(0, np.inf)),
    "below": (po.interval(None, 3), everything, between(-np.inf, 3)),
    "interval": (po.interval(-2, 10, shape=2), everything, between(-2, 10)),
    "mixed": (po.interval(LOWER, UPPER), everything, between(LOWER, UPPER)),
    "circular": (po.circular(0, 24), everything, between(0, 24)),
    "pair": (po.simplex(2), all_but_last, is_simplex),
    "simplex": (po.simplex(5), all_but_last, is_simplex),
    "simplices": (Repeated(po.simplex(3), (2,)), all_but_last, is_simplex),
    "ordered": (po.ordered(4), everything, increasing(-np.inf)),
    "ordered above": (po.ordered(3, lower=1), everything, increasing(1)),
    "variance": (po.covariance(1), triangle(0), is_covariance),
    "covariance": (po.covariance(3), triangle(0), is_covariance),
    "one correlation": (po.correlation(2), triangle(-1), is_correlation),
    "correlation": (po.correlation(4), triangle(-1), is_correlation),
    "large correlation": (po.correlation(12), triangle(-1), is_correlation),
}
every_support = pytest.mark.parametrize("name", SUPPORTS)
seeded = settings(max_examples=15, deadline=None, derandomize=True, database=None)


def free_points(support, n, reach):
    return arrays(float, (n, support.dim), elements=st.floats(-reach, reach))


def ordinary_points(support, n):
    # Many strong partial correlations multiply into a matrix that is singular to rounding.
    return free_points(support, n, 2.5 if support.dim < 10 else 0.8)


@every_support
@seeded
@given(data=st.data())
def test_unconstrain_undoes_constrain(name, data):
    support = SUPPORTS[name][0]
    free = data.draw(ordinary_points(support, 3))
    values = support.constrain(free)
    assert isinstance(support, po.Support)
    assert values.shape == (3, *support.shape)
    np.testing.assert_allclose(support.unconstrain(values), free, atol=1e-7)


@every_support
@seeded
@given(data=st.data())
def test_the_jacobian_agrees_with_differences(name, data):
    support, distinct, _ = SUPPORTS[name]
    free, steps = data.draw(ordinary_points(support, 1)), 1e-5 * np.eye(support.dim)
    moves = distinct(support.constrain(free + steps) - support.constrain(free - steps))
    expected = np.linalg.slogdet(moves.reshape(support.dim, support.dim) / 2e-5)[1]
    assert support.log_jacobian(free)[0] == pytest.approx(expected, abs=1e-4)


@every_support
@seeded
@given(data=st.data(), reach=st.sampled_from([10, 40, 1e3, 1e200]))
def test_values_are_valid_however_far_out(name, data, reach):
    support, _, is_valid = SUPPORTS[name]
    free = data.draw(free_points(support, 4, reach))
    before = free.copy()
    assert is_valid(support.constrain(free))
    assert (support.log_jacobian(free) < np.inf).all()
    np.testing.assert_array_equal(free, before)


@pytest.mark.parametrize("k", [2, 5, 30])
def test_nearly_singular_matrices_still_have_a_cholesky_factor(k):
    rng = np.random.default_rng(k)
    for support in (po.correlation(k), po.covariance(k)):
        free = rng.normal(size=(400, support.dim)) * np.geomspace(0.5, 100, 400)[:, None]
        assert is_covariance(support.constrain(free))


@pytest.mark.parametrize(
    ("support", "value"),
    [
        (po.positive(), 0.0),
        (po.interval(0, 1), 1.5),
        (po.simplex(2), [0.5, 0.6]),
        (po.simplex(3), [1.2, -0.1, -0.1]),
        (po.ordered(2), [1.0, 1.0]),
        (po.ordered(2, lower=0), [-1.0, 1.0]),
        (po.covariance(1), [[-1.0]]),
        (po.covariance(2), [[1.0, 2.0], [2.0, 1.0]]),
        (po.covariance(2), [[1.0, 0.5], [0.0, 1.0]]),
        (po.correlation(2), [[2.0, 0.0], [0.0, 2.0]]),
        (po.correlation(3), [[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]]),
    ],
)
def test_a_value_outside_has_no_free_point(support, value):
    assert not np.isfinite(support.unconstrain(np.array([value]))).all()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: po.real(shape=0), "at least one"),
        (lambda: po.real(shape=1.5), "whole number"),
        (lambda: po.interval(1, 1), "below the upper"),
        (lambda: po.interval(0, np.nan), "below the upper"),
        (lambda: po.interval([0, 0], 1, shape=3), "shape"),
        (lambda: po.circular(0, np.inf), "finite"),
        (lambda: po.simplex(1), "at least 2"),
        (lambda: po.ordered(2, lower=np.inf), "lower bound"),
        (lambda: po.covariance(0), "at least one"),
        (lambda: po.covariance((2, 2)), "number of rows"),
        (lambda: po.correlation(1), "2 or more"),
    ],
)
def test_bad_supports_are_refused(make, cause):
    with pytest.raises(po.TargetError, match=cause):
        make()
