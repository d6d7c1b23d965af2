import math

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori_plugins.hierarchy.conditional import conditional_modes, hyperparameter_steps
from posteriori_plugins.hierarchy.hyperparameter_grid import fit_hyperparameter_grid
from posteriori_plugins.hierarchy.nested_laplace import fit_nested_laplace


def funnels(scales, effects):
    """Standard normal log scales, each with its own effects about 2. The evidence is one."""

    def log_density(v, x):
        spread = stats.norm.logpdf(x, 2, np.exp(v)[..., None])
        return stats.norm.logpdf(v).sum(1) + spread.sum((1, 2))

    params = {"x": po.real(shape=(scales, effects)), "v": po.real(shape=scales)}
    start = po.Gaussian([2.0] * scales * effects + [0.0] * scales, np.eye(scales * (effects + 1)))
    return po.from_log_density(log_density, params, vectorized=True), start


def test_conditional_modes_give_the_marginal_density():
    v = np.array([-3.0, 0.0, 1.0])
    points = np.column_stack([np.full((3, 4), 1.9), v])
    found = conditional_modes(funnels(1, 4)[0], points, np.stack([np.eye(5)[:4]] * 3))
    assert found.points == pytest.approx(np.column_stack([np.full((3, 4), 2), v]))
    assert found.log_masses + 2 * math.log(2 * math.pi) == pytest.approx(stats.norm.logpdf(v))


def test_a_row_with_no_conditional_mode_has_no_mass():
    target = po.from_log_density(lambda x: x[:, 0] * x[:, 1] ** 2, po.real(2), vectorized=True)
    found = conditional_modes(target, np.array([[-1.0, 1], [1, 1]]), np.array([[[0.0, 1]]] * 2))
    assert np.isfinite(found.log_masses).tolist() == [True, False]


def test_the_scale_is_chosen_and_its_step_widens_the_rest():
    (step,) = hyperparameter_steps(*funnels(1, 4), fewest=0)
    assert np.sign(step).tolist() == [0, 0, 0, 0, 1]


def test_a_normal_has_no_hyperparameter():
    target = po.from_log_density(lambda x: -(x * x).sum(1) / 2, po.real(3), vectorized=True)
    assert not len(hyperparameter_steps(target, po.Gaussian(np.zeros(3), np.eye(3)), fewest=0))


def test_the_map_takes_a_normal_to_a_funnel():
    target, start = funnels(1, 4)
    normal, nested = fit_nested_laplace(target, start, hyperparameter_steps(target, start))
    latent = normal.sample(1000, np.random.default_rng(0))
    points, log_det = nested.forward(latent)
    assert np.std(target.log_density(points) - normal.log_density(latent) - log_det) < 0.1
    assert nested.inverse(points)[0] == pytest.approx(latent, abs=1e-6)


def test_the_grid_is_normalised_and_close_to_two_funnels():
    target, start = funnels(2, 3)
    grid = fit_hyperparameter_grid(target, start, hyperparameter_steps(target, start, fewest=2))
    points = grid.sample(20_000, np.random.default_rng(0))
    weights = np.exp(target.log_density(points) - grid.log_density(points))
    assert weights.std() < 1
    assert abs(weights.mean() - 1) < 4.5 * weights.std() / len(weights) ** 0.5
