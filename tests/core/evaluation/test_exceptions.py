"""An exception is passed over only if it is due to its point, and that point has no mass."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from costly import Regression, bits, fit
from scipy import stats

import posteriori as po
from posteriori.methods import Auto


class SolverError(Exception):
    pass


def failing_above(limit, vectorized=False, **options):
    def log_likelihood(x):
        if np.any(x[..., 0] > limit):
            raise SolverError("no solution")
        return -50 * np.square(x).sum(-1)

    priors = po.iid(stats.norm(), 2)
    return po.from_likelihood(log_likelihood, priors, vectorized=vectorized, **options)


@pytest.mark.parametrize("vectorized", [False, True])
def test_it_is_counted_and_passed_over_where_there_is_no_mass(vectorized):
    post = po.infer(failing_above(0.8, vectorized), rng=1)
    assert post.log_evidence.value == pytest.approx(-np.log(101), abs=1e-3)
    assert post.details["failed_evaluations"] > 10
    assert po.maximize(failing_above(0.8, vectorized), rng=1).converged


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(("call", "limit"), [(po.infer, 0.15), (po.maximize, -0.1)])
def test_it_comes_through_where_there_is_mass(call, limit, vectorized):
    with pytest.raises(SolverError, match="Raised by the log likelihood"):
        call(failing_above(limit, vectorized), rng=1)


@pytest.mark.parametrize("vectorized", [False, True])
def test_workers_and_a_checkpoint_give_the_same_bits(vectorized, tmp_path):
    target = failing_above(0.8, vectorized)
    alone = bits(po.infer(target, rng=1))
    with ThreadPoolExecutor(2) as threads:
        assert bits(po.infer(target, rng=1, executor=threads)) == alone
    assert bits(po.infer(target, rng=1, workers=2)) == alone
    for _ in range(2):
        assert bits(po.infer(target, rng=1, checkpoint=tmp_path / "run")) == alone


def crash():
    raise SolverError("the licence server is down")


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_crash_that_does_not_repeat_comes_through(vectorized):
    with pytest.raises(SolverError):
        fit(Regression(at=300, trouble=crash), vectorized)


def test_a_lasting_crash_is_not_taken_for_zero_density(tmp_path):
    calls, last = 0, 400

    def log_likelihood(x):
        nonlocal calls
        calls += 1
        if x[0] > 0.8 or calls > last:
            crash()
        return -50 * x @ x

    target = po.from_likelihood(log_likelihood, po.iid(stats.norm(), 2))
    with pytest.raises(SolverError):
        po.infer(target, rng=1, checkpoint=tmp_path / "run")
    assert calls < last + 5
    last = np.inf
    resumed = po.infer(target, rng=1, checkpoint=tmp_path / "run")
    assert bits(resumed) == bits(po.infer(target, rng=1))


def test_a_gradient_may_raise_where_there_is_no_mass():
    def gradient(x):
        if x[0] > 0.8:
            crash()
        return -100 * x

    class Gradients:
        def integrate(self, target, *, rng, stop):
            post = Auto().integrate(target, rng=rng, stop=stop)
            return post.annotated(found=target.gradient(np.array([[0.0, 0], [2, 0]])))

    post = po.infer(failing_above(0.8, gradient=gradient), method=Gradients(), rng=1)
    assert np.isnan(post.details["found"][:, 0]).tolist() == [False, True]
