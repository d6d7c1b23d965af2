"""Wide models: one compilation, a value with each gradient, and every kind of support."""

import pickle

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import posteriori as po
from posteriori import toolkit
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._runtime.derivative_check import check_derivatives
from posteriori.adapters import from_jax, from_numpyro

GROUPS = 60


def every_support():
    scale = numpyro.sample("scale", dist.HalfNormal(1))
    numpyro.sample("z", dist.Normal(0, scale).expand([GROUPS]))
    numpyro.sample("boxed", dist.Uniform(np.array([0.0, 2]), 5))
    numpyro.sample("below", dist.TruncatedNormal(high=1.0))
    numpyro.sample("effects", dist.ZeroSumNormal(scale, (3, 4)))
    numpyro.sample("factor", dist.LKJCholesky(3, 2.0))
    numpyro.sample("shares", dist.Dirichlet(np.full((2, 3), 2.0)))


def mixed_bounds():
    ends = po.interval([-np.inf, 0, -np.inf, 1], [np.inf, np.inf, 2, 3])
    return from_jax(lambda x, z: jnp.sin(x).sum() - z @ z / 2, {"x": ends, "z": po.real(GROUPS)})


def regression():
    x = np.random.default_rng(0).normal(size=(1200, GROUPS)) / 30
    return from_jax(lambda beta: -jnp.square(x @ beta - 1).sum(), {"beta": po.real(GROUPS)})


@pytest.mark.parametrize("make", [lambda: from_numpyro(every_support), mixed_bounds, regression])
def test_the_joint_call_agrees_with_the_density_and_its_differences(make):
    target = make()
    points = np.random.default_rng(0).normal(size=(37, target.space.dim)) / 2
    points[1], points[-1, 0] = 0, np.inf
    monitored = MonitoredTarget(target)
    values, gradients = toolkit.value_and_gradient(monitored, points)
    assert (monitored.evaluations, values[-1]) == (36, -np.inf)
    np.testing.assert_allclose(values[:-1], target.log_density(points[:-1]), rtol=1e-12)
    np.testing.assert_array_equal(monitored.gradient(points), gradients)
    steps = 1e-5 * np.eye(target.space.dim)
    for at in (0, 1, 35):
        rise = target.log_density(points[at] + steps) - target.log_density(points[at] - steps)
        np.testing.assert_allclose(gradients[at], rise / 2e-5, rtol=1e-5, atol=1e-6)
    copy = pickle.loads(cloudpickle.dumps(target.joint))
    np.testing.assert_array_equal(copy(points)[:, 1:], gradients)


def test_a_wide_model_is_compiled_once_until_densities_repay_another():
    compiled = []

    def listen(event, *_, **__):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        target = mixed_bounds()
        check_derivatives(monitored := MonitoredTarget(target))
        for count in (1, 16, 32, 100):
            points = np.zeros((count, target.space.dim))
            monitored.gradient(points), monitored.log_density(points)
        assert len(compiled) == 1
        monitored.log_density(np.zeros((target.densities_by_joint, target.space.dim)))
        assert len(compiled) == 2
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_faulty_gradient_of_a_wide_model_is_dropped():
    target = from_jax(lambda x: -x @ jax.lax.stop_gradient(x), po.real(GROUPS))
    check_derivatives(monitored := MonitoredTarget(target))
    assert target.gradient is monitored.value_and_gradient is None
    assert monitored.log_density(np.ones((1, GROUPS))) == -GROUPS
