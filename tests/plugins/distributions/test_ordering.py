"""Causes come before their effects."""

import numpy as np
import pytest
from scipy import special

import posteriori as po
from posteriori_plugins.distributions.ordering import by_residuals


@pytest.mark.parametrize("cause", range(4))
def test_the_residuals_of_a_normal_show_which_coordinate_scales_the_others(cause):
    space = po.from_log_density(lambda x: 0.0, po.real(4)).space
    gaussian = po.Gaussian(np.zeros(4), np.eye(4))
    points = gaussian.sample(1000, np.random.default_rng(0))
    log_sds, others = 0.15 * points[:, [cause]], np.delete(points, cause, axis=1)
    log_ratios = (others**2 * (1 - np.exp(-2 * log_sds)) / 2 - log_sds).sum(1)
    root = by_residuals(space, gaussian, points, special.softmax(log_ratios) - 1e-3).root
    assert np.abs(root[:, 0]).argmax() == cause
