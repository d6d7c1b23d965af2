"""What the frozen chains do about a place that their step is too long for."""

import numpy as np
import pytest

import posteriori as po
from posteriori_plugins.hamiltonian.coordinates import Coordinates
from posteriori_plugins.hamiltonian.dynamics import Dynamics
from posteriori_plugins.hamiltonian.metric import diagonal_metric
from posteriori_plugins.hamiltonian.sampling import Sampling
from posteriori_plugins.hamiltonian.warmup import Tuned


def funnel(x):
    log_scale, child = x.T
    z = child * np.exp(-log_scale)
    gradient = np.column_stack([z * z - 1 - log_scale, -z * np.exp(-log_scale)])
    return -(log_scale**2 + z * z) / 2 - log_scale, gradient


@pytest.mark.parametrize("has_setbacks", [False, True])
@np.errstate(all="ignore")
def test_chains_leave_a_neck_once_their_errors_have_stopped_shrinking(has_setbacks):
    rng = np.random.default_rng(0)
    target = po.from_log_density(funnel, po.real(2), vectorized=True, gradient=True)
    normal = rng.standard_normal((64, 2))
    dynamics = Dynamics(target, Coordinates(diagonal_metric(normal, -normal)))
    in_the_neck = normal * [0, np.exp(-4.5)] - [4.5, 0]
    chains = dynamics.at(dynamics.coordinates.inverse(in_the_neck)[0])
    sampling, stop = Sampling(Tuned(dynamics, chains, 1.0, 2.0), 0.02), po.Stop()
    for goal in (1, 4, 16, 500):
        sampling.extend(goal, rng, stop)
        sampling.refine_if_caught(2 if has_setbacks else 8 / goal**0.5)
    caught = np.mean(sampling.chains.points[:, 0] < -4)
    assert caught < 0.2 if has_setbacks else caught > 0.8
