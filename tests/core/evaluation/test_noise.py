"""Noise is named when it defeats a run, and left alone when it is harmless."""

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori._evaluation.noise import noise_along


def simulated(sd, dim, vectorized=True):
    rng = np.random.default_rng(0)

    def log_likelihood(x):
        return -12.5 * np.square(x - 1).sum(-1) + sd * rng.standard_normal(x.shape[:-1])

    return po.from_likelihood(log_likelihood, po.iid(stats.norm(0, 2), dim), vectorized=vectorized)


@pytest.mark.parametrize(("dim", "vectorized"), [(1, False), (2, False), (2, True), (5, True)])
def test_a_random_likelihood_is_named(dim, vectorized):
    with pytest.warns(po.ConvergenceWarning, match="same random numbers"):
        post = po.infer(simulated(1.5, dim, vectorized), rng=1)
    assert post.diagnostics[0].code == "noisy"
    assert post.evaluations < 100_000


def test_slight_noise_is_named_only_if_the_run_fails():
    assert po.infer(simulated(0.05, 3), rng=1).converged
    with pytest.warns(po.ConvergenceWarning, match="noisy"):
        po.infer(simulated(0.05, 3), tol=1e-4, max_evaluations=30_000, rng=1)


@pytest.mark.parametrize(
    "function",
    [lambda x: 5.0 * (x[:, 0] > 8.5), lambda x: np.abs(x[:, 0] - 8), lambda x: x[:, 0] ** 4],
)
def test_jumps_kinks_and_trends_are_not_noise(function):
    assert noise_along(function, np.zeros(1), np.ones(1)) == 0


def test_maximize_names_it_too():
    with pytest.warns(po.ConvergenceWarning):
        assert po.maximize(simulated(1.0, 2), rng=1).diagnostics[0].code == "noisy"
