"""Triangular maps, and their fit to a density's values."""

import numpy as np

import posteriori as po
from posteriori_plugins.distributions.features import all_features
from posteriori_plugins.distributions.fit_density import WeightedPoints, fit_map
from posteriori_plugins.distributions.triangular import BEND, ROLES, TriangularMap


def standard(dim):
    return po.Gaussian(np.zeros(dim), np.eye(dim))


def bent(dim, size, rng):
    """A map with a random coefficient for every bend that it may have."""
    features = all_features(dim)
    earlier = np.array([first[0] for first, _ in features]) < np.arange(dim)[:, None]
    coefficients = np.zeros((ROLES, dim, len(features)))
    coefficients[BEND] = size * rng.normal(size=earlier.shape) * earlier
    return TriangularMap(standard(dim), features, coefficients)


def log_density(transform, points):
    latent, log_det = transform.inverse(points)
    return standard(transform.dim).log_density(latent) + log_det


def exact_sample(transform, n, rng):
    points = transform.forward(rng.normal(size=(n, transform.dim)))[0]
    values = log_density(transform, points)
    return WeightedPoints(points, values, np.full(n, 1 / n), -np.log(n) - values)


def test_both_directions_agree_and_give_the_jacobian():
    rng = np.random.default_rng(0)
    curved = bent(4, 0.1, rng)
    curved.coefficients[..., 0] = 0.3 * rng.normal(size=(ROLES, 4))
    gaussian = po.Gaussian(rng.normal(size=4), rng.normal(size=(4, 4)))
    transform = TriangularMap(
        gaussian, curved.features, curved.coefficients, nested=bent(4, 0.05, rng)
    )
    latent = rng.normal(size=(7, 4))
    points, log_det = transform.forward(latent)
    back, same_log_det = transform.inverse(points)
    np.testing.assert_allclose(back, latent, atol=1e-9)
    np.testing.assert_allclose(same_log_det, log_det, atol=1e-9)
    jacobian = (transform.forward(latent[0] + 1e-6 * np.eye(4))[0] - points[0]) / 1e-6
    np.testing.assert_allclose(-np.linalg.slogdet(jacobian)[1], log_det[0], atol=1e-4)


def test_a_crowded_fit_drops_useless_terms():
    rng = np.random.default_rng(0)
    start = bent(7, 0.01, rng)
    fitted = fit_map(start, exact_sample(TriangularMap(standard(7)), 1500, rng), steps=1, goal=0)
    assert np.count_nonzero(fitted.coefficients) < 0.9 * np.count_nonzero(start.coefficients)


def test_a_fit_can_rotate_on_to_a_curved_ridge():
    rng = np.random.default_rng(0)
    sample = exact_sample(bent(2, 0.5, rng), 2000, rng)
    askew = po.Gaussian(np.zeros(2), np.array([[1, 0.2], [-0.2, 1]]))
    fits = [fit_map(TriangularMap(askew, rotates=r), sample, 24, 1e-4) for r in (True, False)]
    free, fixed = (sample.compare(log_density(fit, sample.points))[2] for fit in fits)
    assert free < fixed / 5
