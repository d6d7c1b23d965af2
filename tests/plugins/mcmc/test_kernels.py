import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori.toolkit import MixtureDistribution
from posteriori_plugins.distributions.fit_draws import fit_to_draws, standardising
from posteriori_plugins.mcmc.kernel_mixture import run_chains
from posteriori_plugins.mcmc.kernels import HMC, PCN, IndependenceMH, RandomWalk, Tuning
from posteriori_plugins.mcmc.particles import GeometricPath

KERNELS = [IndependenceMH(), PCN(), RandomWalk(), HMC(leapfrog_steps=4)]
STANDARD = po.Gaussian(np.zeros(3), np.eye(3))


def funnel(x):
    v = x[:, 0]
    return -(v**2) / 4.5 - v - (x[:, 1:] ** 2).sum(1) * np.exp(-v) / 2


def funnel_gradient(x):
    pull = x[:, 1:] * np.exp(-x[:, :1])
    return np.column_stack([-x[:, 0] / 2.25 + (x[:, 1:] * pull - 1).sum(-1) / 2, -pull])


def funnel_draws(n, rng):
    v = 1.5 * rng.standard_normal((n, 1))
    return np.column_stack([v, np.exp(v / 2) * rng.standard_normal((n, 2))])


def normal(mean, sd, gradient=True):
    return po.from_log_density(
        lambda x: -np.square((x - mean) / sd).sum(1) / 2,
        po.real(3),
        vectorized=True,
        gradient=(lambda x: (mean - x) / sd**2) if gradient else None,
    )


def moved(kernel, path, points, rng):
    """Points after eight steps, tuned to the wrong draws so that a wrong correction shows."""
    wrong = funnel_draws(4000, rng) * 0.8 + 0.2
    bent, affine = fit_to_draws(wrong, standardising(wrong), rng)
    plain = fit_to_draws(rng.standard_normal((2000, 3)), affine, rng)[0]
    parts = [*bent.components, *plain.components]
    fit = MixtureDistribution(parts, np.ones(len(parts)))
    particles = path.at(points)
    for step in range(8):
        tuning = Tuning(
            step_sizes=rng.uniform(0.05, 0.8, len(points)),
            preconditioner=affine,
            approximation=fit,
            proposal=fit if step % 2 else path.start,
        )
        with np.errstate(all="ignore"):
            particles = kernel.step(particles, path, tuning, rng)
    assert (particles.points != points).any(1).mean() > 0.5
    return particles.points


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_exact_draws_from_a_funnel_stay_exact(kernel):
    rng = np.random.default_rng(0)
    target = po.from_log_density(funnel, po.real(3), vectorized=True, gradient=funnel_gradient)
    v, x, _ = moved(kernel, GeometricPath(target, STANDARD), funnel_draws(10_000, rng), rng).T
    assert stats.kstest(v / 1.5, "norm").pvalue > 1e-3
    assert stats.kstest(x * np.exp(-v / 2), "norm").pvalue > 1e-3


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_exact_draws_from_a_tempered_density_stay_exact(kernel):
    rng = np.random.default_rng(0)
    # The precision is 3/4 + 4/4, and the mean is 4/4 over that.
    path, mean, sd = GeometricPath(normal(1, 0.5), STANDARD, 0.25), 1 / 1.75, 1.75**-0.5
    points = moved(kernel, path, rng.normal(mean, sd, (10_000, 3)), rng)
    assert stats.kstest((points.ravel() - mean) / sd, "norm").pvalue > 1e-3


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_a_kernel_alone_samples_a_target(kernel):
    target = normal(0.5, 0.7)
    post = po.Posterior.from_chains(target, run_chains(target, kernel, STANDARD, rng=0))
    for estimate, truth in ((post.mean("x"), 0.5), (post.sd("x"), 0.7)):
        assert np.all(abs(estimate.value - truth) < 4.5 * estimate.error)
        assert np.all(estimate.error < 0.03)


def test_hmc_is_left_out_without_a_gradient():
    target = normal(0, 1, gradient=False)
    both, one = (run_chains(target, k, STANDARD, steps=5, rng=0) for k in ([HMC(), PCN()], PCN()))
    assert np.array_equal(both, one)
    with pytest.raises(po.UnsupportedTarget, match="gradient"):
        run_chains(target, HMC(), STANDARD)


@pytest.mark.parametrize("kernels", [(), "pcn", PCN, [PCN(), None]])
def test_what_is_not_a_kernel_is_refused(kernels):
    with pytest.raises(TypeError, match="MarkovKernels"):
        run_chains(normal(0, 1), kernels, STANDARD)
