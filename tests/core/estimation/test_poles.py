"""Derived quantities that pass through infinity, and those that only seem to."""

import numpy as np
import pytest
from handmade import from_draws
from scipy import special

import posteriori as po

POLES = {
    "ratio": lambda x: x[:, 0] / x[:, -1],
    "centred": lambda x: (x[:, 0] - 1) / x[:, -1],
    "unsigned": lambda x: np.abs(x[:, 0] / x[:, -1]),
    "squared": lambda x: x[:, -1] ** -2.0,
}


def fit(log_density, dim, seed=1):
    return po.infer(
        po.from_log_density(log_density, {"x": po.real(dim)}, vectorized=True), rng=seed
    )


def normal(dim, distance, seed=1):
    mean = np.append(np.ones(dim - 1), distance + seed / 1000)
    return fit(lambda x: -np.square(x - mean).sum(1) / 2, dim, seed)


@pytest.mark.parametrize("dim", [2, 5])
@pytest.mark.parametrize("distance", [0, 2, 3])
def test_a_denominator_that_crosses_zero_leaves_no_moments(dim, distance):
    for seed in range(4):
        post = normal(dim, distance, seed).derive(POLES, vectorized=True)
        for name, function in POLES.items():
            assert post.mean(function, vectorized=True).error == np.inf
            assert post.mean(name).error == post.sd(name).error == np.inf


@pytest.mark.parametrize("dim", [2, 5])
def test_a_far_denominator_leaves_both(dim):
    post = normal(dim, 8).derive(POLES, vectorized=True)
    for name in POLES:
        assert post.mean(name).error < 0.05 * post.sd(name).value
        assert post.sd(name).error < 0.1 * post.sd(name).value


def test_a_pole_is_found_beneath_a_larger_term():
    for seed in range(8):
        post = from_draws(np.random.default_rng(seed).normal([0, 3], size=(4000, 2)))
        assert post.mean(lambda x: np.exp(x[:, 0]) + 0.3 / x[:, 1], vectorized=True).error == np.inf


def test_a_pole_in_the_gap_between_two_modes_has_no_mass():
    def log_density(x):
        modes = np.logaddexp(-((x[:, 1] - 9) ** 2) / 2, -((x[:, 1] + 9) ** 2) / 2 - 2)
        return modes - x[:, 0] ** 2 / 2

    assert (
        fit(log_density, 2).mean(lambda x: np.exp(x[:, 0]) / x[:, 1], vectorized=True).error < 0.01
    )


def test_a_weak_singularity_or_a_jump_has_a_mean():
    post = normal(2, 0.3)
    assert post.mean(lambda x: np.abs(x[:, 1]) ** -0.3, vectorized=True).error < 0.05
    cut = post.mean(lambda x: np.exp(x[:, 0]) * (x[:, 1] > 0), vectorized=True)
    assert abs(cut.value - np.exp(1.5) * special.ndtr(0.301)) < 4 * cut.error < np.inf


def test_a_wide_lognormal_keeps_its_mean():
    kept = 0
    for seed in range(20):
        mean = normal(5, 0, seed).mean(lambda x: np.exp(2 * x[:, 0]), vectorized=True)
        assert abs(mean.value - np.exp(4)) < 4 * mean.error
        kept += mean.error < np.inf
    assert kept >= 10


def test_a_quantity_inherits_a_pole_unless_it_tames_it():
    for seed in range(8):
        post = from_draws(np.random.default_rng(seed).normal([1, 3.2], size=(4000, 2)))
        post = post.derive(ratio=POLES["ratio"], vectorized=True)
        assert post.mean(lambda ratio: 100 * ratio, vectorized=True).error == np.inf
        assert post.mean(lambda ratio: np.arcsinh(ratio), vectorized=True).error < 0.02


def test_a_node_may_sit_on_zero_over_zero():
    post = fit(lambda x: -np.square(x).sum(1) / 2, 2)
    assert post.mean(POLES["ratio"], vectorized=True).error == np.inf
    sinc = post.mean(lambda x: np.sin(x[:, 0]) / x[:, 0], vectorized=True)
    assert abs(sinc.value - 0.855624392) < 4 * sinc.error < 0.01
