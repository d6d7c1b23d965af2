import math

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori_plugins.distributions.fit_draws import fit_to_draws, standardising
from posteriori_plugins.mcmc.kernels import HMC
from posteriori_plugins.mcmc.particles import Particles
from posteriori_plugins.smc.tempering import Tempering
from posteriori_plugins.smc.trace import Trace, confinement


def assert_near(estimate, truth):
    assert np.all(np.abs(estimate.value - truth) <= 4.5 * estimate.error)


def funnel(x):
    v, rest = x[:, 0], x[:, 1:]
    return stats.norm.logpdf(v, 0, 1.5) + stats.norm.logpdf(rest, 0, np.exp(v / 2)[:, None]).sum(-1)


def funnel_gradient(x):
    pull = x[:, 1:] * np.exp(-x[:, :1])
    return np.column_stack([-x[:, 0] / 2.25 + (x[:, 1:] * pull - 1).sum(-1) / 2, -pull])


def test_a_funnel_is_explored_to_its_neck():
    target = po.from_log_density(funnel, po.real(shape=10), vectorized=True)
    post = po.infer(target, method="tempering", rng=0)
    assert_near(post.mean("x"), 0)
    assert_near(post.log_evidence, 0)
    assert_near(post.probability(lambda x: x[:, 0] < -3.5, vectorized=True), stats.norm.cdf(-7 / 3))
    assert post.evaluations < 400_000


def hierarchy(groups):
    """A centred model with a scale for each group; the scales' exact means; the log evidence."""
    y = np.random.default_rng(0).normal(0, 1.25, (groups, 6))

    def log_density(theta, tau):
        spread = stats.norm.logpdf(theta, 0, tau[..., None]) + stats.norm.logpdf(y, theta)
        return spread.sum((1, 2)) - tau.sum(1)

    params = {"theta": po.real(shape=y.shape), "tau": po.positive(shape=groups)}
    tau = (np.arange(4000) + 0.5) / 200
    mass = np.exp(stats.norm.logpdf(y[:, None], 0, np.hypot(1, tau)[:, None]).sum(-1) - tau) / 200
    target = po.from_log_density(log_density, params, vectorized=True)
    return target, mass @ tau / mass.sum(1), np.log(mass.sum(1)).sum()


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.slow
def test_a_centred_hierarchy_agrees_with_its_marginal_integral(groups):
    target, means, log_evidence = hierarchy(groups)
    post = po.infer(target, method="tempering", rng=0)
    assert_near(post.mean("tau"), means)
    assert_near(post.log_evidence, log_evidence)


@pytest.mark.slow
def test_a_neck_beyond_reach_is_flagged():
    with pytest.warns(po.ConvergenceWarning, match="did not mix"):
        po.infer(hierarchy(3)[0], method="tempering", tol=0.03, max_evaluations=600_000, rng=0)


def test_the_far_end_of_a_curved_ridge_is_reached():
    target = po.from_log_density(
        lambda x, y: stats.norm.logpdf(x) + stats.norm.logpdf(y, x**2, 0.2),
        {"x": po.real(), "y": po.real()},
        vectorized=True,
    )
    post = po.infer(target, method="tempering", rng=0)
    assert_near(post.mean("y"), 1)
    assert_near(post.sd("y"), math.sqrt(2.04))


def test_modes_are_weighed_from_a_start_that_knows_neither():
    def log_density(x):
        light, heavy = stats.norm.logpdf(x, -4, 0.3).sum(-1), stats.norm.logpdf(x, 4, 0.6).sum(-1)
        return np.logaddexp(light, heavy + math.log(3))

    target = po.from_log_density(log_density, po.real(shape=3), vectorized=True)
    post = po.infer(target, method=Tempering(start=po.Gaussian(np.zeros(3), 6 * np.eye(3))), rng=0)
    assert_near(post.probability(lambda x: x[:, 0] < 0, vectorized=True), 0.25)
    assert_near(post.log_evidence, math.log(4))


def test_a_hundred_dimensions_from_an_approximator():
    sds = np.geomspace(0.01, 10, 100)
    target = po.from_log_density(
        lambda x: -((x / sds - 1) ** 2).sum(-1) / 2, po.real(shape=100), vectorized=True
    )
    post = po.infer(target, method=Tempering(start="laplace"), tol=0.02, rng=0)
    assert_near(post.mean("x"), sds)
    assert_near(post.log_evidence, np.log(sds).sum() + 50 * math.log(2 * math.pi))


class Metropolis:
    """A kernel that uses only what the protocol documents."""

    steps = 0

    def cost(self, target):
        return 1

    def step(self, particles, path, tuning, rng):
        self.steps += 1
        noise = rng.standard_normal(particles.points.shape) @ tuning.preconditioner.root.T
        proposed = path.at(particles.points + 3 * tuning.step_sizes[:, None] * noise)
        return path.accept(particles, proposed, rng)


def test_a_third_partys_kernel_moves_the_particles():
    target = po.from_log_density(
        lambda x: (3 * np.log(x) - x).sum(1), po.positive(2), vectorized=True
    )
    kernel = Metropolis()
    post = po.infer(target, method=Tempering(kernels=(kernel, HMC())), tol=0.02, rng=0)
    assert kernel.steps > post.details["steps"]
    assert_near(post.mean("x"), 4)
    assert_near(post.log_evidence, 2 * math.log(6))


@pytest.mark.slow
def test_fitting_the_worst_covered_tails_saves_evaluations(monkeypatch):
    target = po.from_log_density(lambda x: -abs(x).sum(1), po.real(8), vectorized=True)

    def evaluations():
        return sum(po.infer(target, method="tempering", rng=seed).evaluations for seed in (0, 1))

    fitted = evaluations()
    monkeypatch.setattr("posteriori_plugins.smc.warmup.TAIL_WEIGHTS", ())
    assert fitted < 0.8 * evaluations()


def test_a_curved_ridge_is_straightened_from_its_draws():
    rng = np.random.default_rng(0)
    # In this many dimensions, there are too few draws to cover the ridge with clusters.
    noise = rng.standard_normal((4000, 20))
    draws = np.column_stack([noise[:, :-1], noise[:, 0] ** 2 + 0.2 * noise[:, -1]])
    fit = fit_to_draws(draws, standardising(draws), rng)[0]
    exact = stats.norm.logpdf(noise).sum(1) - math.log(0.2)
    assert np.mean(exact - fit.log_density(draws)) < 0.5


def test_separate_modes_get_components_of_their_own():
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((4000, 2))
    draws = rng.choice([-10, 10], noise.shape) + noise
    fit = fit_to_draws(draws, standardising(draws), rng)[0]
    exact = stats.norm.logpdf(noise).sum(1) - math.log(4)
    assert np.mean(exact - fit.log_density(draws)) < 0.15


def test_a_gradient_is_used_when_there_is_one():
    rows = []

    def gradient(x):
        rows.append(len(x))
        return funnel_gradient(x)

    target = po.from_log_density(funnel, po.real(shape=4), vectorized=True, gradient=gradient)
    post = po.infer(target, method="tempering", tol=0.02, rng=0)
    assert_near(post.mean("x"), 0)
    assert sum(rows) > post.evaluations / 20


def test_moves_that_do_not_mix_are_named():
    def spiral(x):
        angle = np.arctan2(x[:, 1], x[:, 0]) - 6 * np.linalg.norm(x[:, :2], axis=-1)
        return 3000 * np.cos(angle) - (x**2).sum(-1) / 2

    target = po.from_log_density(spiral, po.real(shape=5), vectorized=True)
    method = Tempering(start=po.Gaussian(np.zeros(5), np.eye(5)))
    with pytest.warns(po.ConvergenceWarning, match="did not mix"):
        post = po.infer(target, method=method, max_evaluations=150_000, rng=0)
    assert post.evaluations <= 150_000


def test_drifting_chains_are_named():
    rng, doubts = np.random.default_rng(0), []
    noise = rng.standard_normal(1024 * 24)
    for slope in (0, 0.01):
        points = rng.standard_normal((1024, 24)) + slope * np.arange(24)
        states = [Particles(column[:, None], column, column) for column in points.T]
        record = Trace(states[0], np.zeros(64), 0.01)
        for state in states[1:]:
            record.add(state)
        doubts.append(
            record.doubts(np.column_stack([points.ravel(), noise]), noise, ["x"], 0.01, "Wait.")
        )
    assert not doubts[0]
    assert "drifting in x" in doubts[1][0].cause


def test_the_record_of_a_long_run_stays_bounded():
    state = Particles(np.zeros((1024, 100)), np.zeros(1024), np.zeros(1024))
    record = Trace(state, np.zeros(64), 1e-6)
    for _ in range(5000):
        record.add(state)
    assert len(record._states) * state.points.size <= 2**23
    assert record.exhausted


@pytest.mark.parametrize(("thickness", "codes"), [(1e-4, ["not_mixed"]), (1, [])])
def test_states_that_fill_only_a_slab_are_in_doubt(thickness, codes):
    target = po.from_log_density(lambda x: -0.5 * (x * x).sum(1), po.real(3), vectorized=True)
    rng = np.random.default_rng(0)
    points = (
        rng.normal(size=(2000, 3)) * [1, 1, thickness] @ stats.ortho_group.rvs(3, random_state=0)
    )
    states = Particles(points, target.log_density(points), np.zeros(len(points)))
    assert [doubt.code for doubt in confinement(target, states, rng, po.Stop())] == codes
