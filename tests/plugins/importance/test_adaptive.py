"""Adaptive importance sampling: as a stage, on a budget, and on shapes that it has rules for."""

import math
import warnings

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori.methods import AdaptiveImportance, Auto, Importance, MultiStart, Transport
from posteriori.toolkit import MixtureDistribution
from posteriori_plugins.approximation.adaptation import ProposalAdaptation
from posteriori_plugins.distributions.triangular import TriangularMap


def normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * math.log(2 * math.pi)


def batched(log_density, params):
    return po.from_log_density(log_density, params, vectorized=True)


def gammas(dim):
    return batched(lambda x: (3 * np.log(x) - x - math.log(6)).sum(1), po.positive(dim))


def ridge(sd):
    def log_density(x):
        return normal(x[:, 1], x[:, 0] ** 2, sd) + normal(x[:, ::2], 0, 1).sum(1)

    return batched(log_density, po.real(3))


def quietly(target, method="adaptive_importance", **options):
    with warnings.catch_warnings(action="ignore", category=po.ConvergenceWarning):
        return po.infer(target, method=method, **options)


def assert_right(post):
    """Every target here is normalised."""
    assert post.converged
    assert abs(post.log_evidence.value) < 5 * post.log_evidence.error


def codes(post):
    return [doubt.code for doubt in post.diagnostics]


class Fixed:
    """An Approximator that ignores the target."""

    def __init__(self, distribution):
        self.distribution = distribution

    def approximate(self, target, *, rng):
        return po.Approximation(distribution=self.distribution)


class OneMode:
    def find_modes(self, target, *, rng):
        return po.Modes([po.LocalMode.at(target, np.full(3, -4.0))])


def two_modes():
    near, far = (po.Gaussian(np.full(3, mean), sd * np.eye(3)) for mean, sd in [(-4, 1), (5, 0.2)])
    mixture = MixtureDistribution([near, far], np.ones(2))
    return batched(mixture.log_density, po.interval(-np.inf, np.inf, 3)), mixture


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("dim", [3, 12])
def test_a_budget_a_little_above_the_need_is_enough(dim, seed):
    needed = po.infer(gammas(dim), rng=seed).evaluations
    assert_right(po.infer(gammas(dim), rng=seed, max_evaluations=int(1.2 * needed)))


@pytest.mark.parametrize("budget", range(700, 2100, 200))
def test_too_small_a_budget_is_spent_and_blamed(budget):
    with pytest.warns(po.ConvergenceWarning, match="Raise max_evaluations"):
        post = po.infer(gammas(3), rng=budget, tol=0.003, max_evaluations=budget)
    # A normal that there was no budget to refit does have heavy weights on these skewed densities.
    assert codes(post) in (["tolerance"], ["heavy_weights", "tolerance"])
    assert all(doubt.remedy.startswith("Raise max_evaluations") for doubt in post.diagnostics)
    assert 0.85 * budget < post.evaluations <= budget
    assert abs(post.log_evidence.value) < 5 * post.log_evidence.error


def test_a_fit_that_the_budget_leaves_poor_is_named():
    post = quietly(ridge(0.01), rng=0, max_evaluations=2000)
    doubt = post.diagnostics[codes(post).index("poor_fit")]
    assert doubt.remedy.startswith("Raise max_evaluations")


def test_a_doubt_about_the_model_is_not_blamed_on_the_fit():
    target = batched(lambda x: -((x[:, 0] - x[:, 1]) ** 2) - x[:, 2] ** 2, po.real(3))
    post = quietly(target, rng=0, max_evaluations=3000)
    assert post.diagnostics[0].improper
    assert "poor_fit" not in codes(post)


def test_it_hands_on_its_proposal_and_its_points():
    target, rng = gammas(3), np.random.default_rng(0)
    state = AdaptiveImportance().run(target, po.State(), rng=rng, stop=po.Stop())
    points, log_densities = state.evaluated
    np.testing.assert_allclose(target.log_density(points), log_densities)
    assert np.median(np.abs(state.proposal.log_density(points) - log_densities)) < 0.3


def test_an_earlier_proposal_supplies_a_mode_that_the_search_missed():
    target, mixture = two_modes()
    stages = (OneMode(), Fixed(mixture), AdaptiveImportance())
    assert_right(po.infer(target, method=Auto(stages=stages), rng=0))


@pytest.mark.parametrize(("mean", "sd"), [(-4, 1), (-4, 1e-4), (0, 100), (50, 1)])
def test_a_poor_earlier_proposal_does_no_harm(mean, sd):
    class BothModes:
        def find_modes(self, target, *, rng):
            return po.Modes([po.LocalMode.at(target, np.full(3, at)) for at in (-4, 5)])

    stages = (BothModes(), Fixed(po.Gaussian(np.full(3, mean), sd * np.eye(3))), AdaptiveImportance)
    assert_right(po.infer(two_modes()[0], method=Auto(stages=stages), rng=0))


def test_an_earlier_transport_is_not_fitted_again():
    target, rng = gammas(12), np.random.default_rng(0)
    state = Transport().run(target, po.State(), rng=rng, stop=po.Stop())
    after = AdaptiveImportance().run(target, state, rng=rng, stop=po.Stop(tol=0.05))
    assert after.proposal is state.proposal


def test_importance_draws_from_an_earlier_approximator():
    target = batched(lambda x: stats.norm.logpdf(x).sum(1), po.real(3))
    wide = MixtureDistribution([po.Gaussian(np.ones(3), 2 * np.eye(3))], np.ones(1))
    post = po.infer(target, method=Auto(stages=(MultiStart(), Fixed(wide), Importance())), rng=0)
    assert_right(post)
    np.testing.assert_allclose([post.points.mean(0), post.points.std(0) - 1], 1, atol=0.05)


@pytest.mark.parametrize("split", [True, False])
def test_without_transport_the_components_stay_normal(split):
    method, rng = AdaptiveImportance(transport=False, split=split), np.random.default_rng(0)
    state = method.run(gammas(3), po.State(), rng=rng, stop=po.Stop(tol=0.005))
    assert abs(state.posterior.log_evidence.value) < 5 * state.posterior.log_evidence.error
    assert not any(component.features for component in state.proposal.maps)
    assert (len(state.proposal.maps) > 1) == split


def test_a_poor_normal_gives_way_to_a_nested_map():
    assert np.median([quietly(ridge(0.1), rng=seed).evaluations for seed in range(5)]) < 6000


def test_a_poor_nested_map_gives_way_to_a_normal():
    class Misplaced:
        tried = False

        def transform(self, target, mode):
            self.tried = True
            return TriangularMap(
                gaussian, nested=TriangularMap(po.Gaussian(np.full(3, 3.0), np.eye(3)))
            )

    gaussian, hierarchy = po.Gaussian(np.zeros(3), np.eye(3)), Misplaced()
    state = po.State(modes=po.Modes([po.LocalMode(gaussian, 0, is_quadratic=False, neck=gaussian)]))
    target, rng = batched(gaussian.log_density, po.real(3)), np.random.default_rng(0)
    state = AdaptiveImportance(hierarchy=hierarchy).run(target, state, rng=rng, stop=po.Stop())
    assert hierarchy.tried
    assert state.proposal.maps[0].gaussian is gaussian
    assert state.proposal.maps[0].nested is None


def test_a_tail_that_the_fit_loses_is_not_passed_over():
    def log_density(x):
        links = normal(x[:, 1], x[:, 0] ** 2, 0.3) + normal(x[:, 2], x[:, 1] ** 2, 0.5)
        return normal(x[:, 0], 1, 0.7) + links

    for seed in range(3):
        post = quietly(batched(log_density, po.real(3)), rng=seed, max_evaluations=50_000)
        if post.converged:
            assert_right(post)
        else:
            assert "poor_fit" in codes(post)


@pytest.mark.slow
def test_a_harmless_blur_is_accepted_in_the_end():
    target = batched(stats.multivariate_t(np.zeros(6), df=4).logpdf, po.real(6))
    runs = [quietly(target, rng=seed, max_evaluations=100_000) for seed in range(15)]
    assert sum(post.converged and post.evaluations < 60_000 for post in runs) >= 12


def test_a_target_far_from_normal_is_fitted_twice(monkeypatch):
    first_pilots, improve = [], ProposalAdaptation.improve

    def recorded(self, excess_variance):
        first_pilots.append(self.batches[0].excess_variance)
        improve(self, excess_variance)

    monkeypatch.setattr(ProposalAdaptation, "improve", recorded)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 6)), rng.normal(size=30)
    params = {"beta": po.real(6), "sd": po.positive()}
    target = batched(lambda beta, sd: normal(y, beta @ x.T, sd[:, None]).sum(1), params)
    for seed in range(5):
        first_pilots.clear()
        po.infer(target, rng=seed)
        assert first_pilots[0] > 1
        assert len(first_pilots) > 1


def test_curved_ridges_across_the_axes_can_be_followed():
    axes = np.linalg.qr(np.random.default_rng(3).normal(size=(4, 4)))[0]

    def log_density(x):
        u = x @ axes
        return (normal(u[:, ::2], 0, 1) + normal(u[:, 1::2], u[:, ::2] ** 2, 0.5)).sum(1)

    target = batched(log_density, po.real(4))
    runs = [quietly(target, rng=seed, max_evaluations=100_000) for seed in range(4)]
    converged = [post for post in runs if post.converged]
    assert converged
    for post in converged:
        assert_right(post)
