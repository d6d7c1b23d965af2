"""A search goes into a prior's tail only by steps."""

import numpy as np
from scipy import stats

import posteriori as po
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori_plugins.optimization.bounded_steps import too_far
from posteriori_plugins.optimization.starts import initial_points


def monitored(prior):
    return MonitoredTarget(po.from_likelihood(lambda x: -x, prior, vectorized=True))


def test_a_step_may_be_longer_from_further_out():
    trials = np.tile([[4.0], [8], [40], [50]], (2, 1, 1))
    far = too_far(monitored(stats.norm()), trials, np.array([[0.0], [30]]))
    assert far.tolist() == [[False, True, True, True], [False, False, False, True]]


def test_the_first_look_leaves_out_an_origin_that_is_far_from_the_prior():
    points, _ = initial_points(monitored(stats.norm(8, 1)), np.random.default_rng(0))
    assert np.abs(points - 8).max() < 5.5
