"""The search for modes, on models whose mass is hard to find."""

import warnings

import attrs
import numpy as np
import pytest
import rugged
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from scipy import special, stats

import posteriori as po
from posteriori.methods import Auto, GlobalSearch, Importance, Laplace, MultiStart

SLOW = [rugged.change_point, rugged.spectral_line, rugged.step_in_a_trend]


def seeded(examples):
    checks = list(HealthCheck)
    quick = settings(
        deadline=None,
        derandomize=True,
        max_examples=examples,
        phases=[Phase.generate],
        suppress_health_check=checks,
    )
    return lambda test: quick(given(seed=st.integers(0, 2**31))(test))


def quietly(target, **options):
    with warnings.catch_warnings(action="ignore", category=po.ConvergenceWarning):
        return po.infer(target, **options)


def codes(result):
    return [doubt.code for doubt in result.diagnostics]


def two_modes(dim=5):
    return rugged.round_normals([0.7, 0.3], [np.full(dim, -2), np.full(dim, 2)], [0.3, 0.3])


@pytest.mark.parametrize("family", [family for family in rugged.FAMILIES if family not in SLOW])
@seeded(4)
def test_all_the_mass_is_found(family, seed):
    known = family(np.random.default_rng(seed))
    known.assert_matches(po.infer(known.target, rng=seed))


@pytest.mark.parametrize("family", SLOW)
@seeded(2)
@pytest.mark.slow
def test_a_rugged_model_is_right(family, seed):
    known = family(np.random.default_rng(seed))
    known.assert_matches(po.infer(known.target, rng=seed, tol=0.03))


def test_a_plateau_beyond_a_cliff_keeps_its_variance():
    """A thousandth of this posterior's mass says that nothing changed, at any time."""
    known = rugged.change_point(np.random.default_rng(902))
    known.assert_matches(po.infer(known.target, rng=902, tol=0.03))


def test_the_modes_are_listed_with_their_shares_and_saved(tmp_path):
    post = po.infer(two_modes().target, rng=0)
    post.save(tmp_path / "post.npz")
    for result in (post, po.load(tmp_path / "post.npz")):
        assert [mode.share for mode in result.modes] == pytest.approx([0.7, 0.3], abs=0.02)
        assert [mode.values["x"][0] for mode in result.modes] == pytest.approx([-2, 2], abs=0.02)
        assert "2 modes found by" in str(result)


def test_one_evident_mode_costs_few_evaluations_and_search_scales_them():
    target = rugged.round_normals([1.0], np.ones((1, 6)), [0.2]).target
    usual, thorough = (po.infer(target, rng=0, search=search) for search in (1, 8))
    assert len(usual.modes) == len(thorough.modes) == 1
    assert usual.evaluations < 8000 < thorough.evaluations - usual.evaluations


@pytest.mark.parametrize("search", [0, -1, np.nan, "more"])
def test_a_senseless_search_is_refused(search):
    with pytest.raises((TypeError, ValueError), match="search"):
        po.infer(two_modes().target, search=search)


@pytest.mark.parametrize("method", ["newton", "bfgs"])
@pytest.mark.parametrize("seed", range(8))
def test_maximize_finds_the_higher_mode(method, seed):
    known = rugged.round_normals([0.5, 0.5], [np.full(4, -2), np.full(4, 2)], [0.6, 0.45])
    found = po.maximize(known.target, method=method, rng=seed)
    assert found.converged
    assert found.values["x"] == pytest.approx(2, abs=0.05)


def test_a_search_that_ends_while_modes_keep_coming_says_so():
    stages = (MultiStart(global_search=None), *Auto().stages[1:])
    post = quietly(
        rugged.period(np.random.default_rng(0)).target, method=Auto(stages=stages), rng=0
    )
    assert codes(post)[0] == "unfinished_search"


@pytest.mark.parametrize("seed", range(3))
def test_the_global_search_works_alone(seed):
    known = rugged.period(np.random.default_rng(seed))
    method = Auto(stages=(GlobalSearch(), *Auto().stages[1:]))
    known.assert_matches(po.infer(known.target, method=method, rng=seed))


def test_a_normal_proposal_is_joined_by_the_modes_that_it_misses():
    known = two_modes()
    known.assert_matches(po.infer(known.target, method=Importance(proposal=Laplace()), rng=0))


def test_a_fixed_proposal_that_misses_a_mode_is_in_doubt_unless_it_is_trusted():
    method = Importance(proposal=po.Gaussian(np.full(5, -2.0), 0.35 * np.eye(5)))
    assert codes(quietly(two_modes().target, method=method, rng=0)) == ["uncovered"]
    assert po.infer(two_modes().target, method=attrs.evolve(method, modes=None), rng=0).converged


@pytest.mark.parametrize("seed", range(3))
def test_a_ridge_that_winds_across_two_seams_keeps_its_mass(seed):
    def log_likelihood(a, b, x):
        return 200 * (np.cos(a - b - 2.5) - 1) + np.cos(a - 3) + rugged.normal(x, 0, 1)

    priors = {"a": stats.vonmises(0), "b": stats.vonmises(0), "x": stats.norm()}
    post = po.infer(po.from_likelihood(log_likelihood, priors, vectorized=True), rng=seed)
    truth = np.log(special.i0e(200) * special.i0(1)) + rugged.normal(0, 0, 2**0.5)
    assert post.converged
    assert "tempering" not in post.details["route"]
    assert abs(post.log_evidence.value - truth) < 5 * post.log_evidence.error


@pytest.mark.parametrize("seed", range(4))
def test_a_thin_bent_tail_keeps_its_variance(seed):
    def log_density(size, rest):
        # A thousandth of the mass lies in a tail, where the others turn away and narrow.
        u = np.log(size)
        bulk = np.logaddexp(rugged.normal(u, 0, 0.15), rugged.normal(u, 0, 0.8) + np.log(0.004))
        beyond = np.logaddexp(0, 10 * (u - 0.5))[:, None] / 10
        return bulk - u + rugged.normal(rest, 12 * beyond, 1 / (1 + 4 * beyond)).sum(1)

    params = {"size": po.positive(), "rest": po.real(3)}
    post = po.infer(po.from_log_density(log_density, params, vectorized=True), rng=seed)
    shares, sds = np.array([1, 0.004]) / 1.004, np.array([0.15, 0.8])
    truth = np.sqrt(shares @ np.exp(2 * sds**2) - (shares @ np.exp(sds**2 / 2)) ** 2)
    assert post.converged
    assert abs(post.sd("size").value - truth) < 4 * post.sd("size").error


@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.slow
def test_hopeless_chains_give_up_early_with_a_remedy_that_fits(has_gradient):
    def log_density(x):
        return rugged.normal(np.linalg.norm(x, axis=1), 2, 1e-6)

    def gradient(x):
        radius = np.linalg.norm(x, axis=1, keepdims=True)
        return {"x": (2 - radius) / 1e-12 * x / radius}

    target = po.from_log_density(
        log_density, {"x": po.real(4)}, vectorized=True, gradient=gradient if has_gradient else None
    )
    post = quietly(target, method="tempering", rng=0, max_evaluations=600_000)
    assert "given up" in str(post.diagnostics[0])
    assert post.evaluations < 450_000
    assert ("gradient" in post.diagnostics[0].remedy) != has_gradient
    assert "centred" not in post.diagnostics[0].remedy


@pytest.mark.slow
def test_both_labellings_are_found_on_every_seed():
    """Some seeds climb to the saddle between them, and on some no draw's chord shows the second."""
    y = np.random.default_rng(1).normal(np.repeat([10, 16], [40, 30]))

    def log_density(mu, sigma):
        parts = rugged.normal(y, mu[..., None], sigma[:, None, None])
        return np.logaddexp(*parts.swapaxes(0, 1)).sum(1) + rugged.normal(mu, 12, 10).sum(1) - sigma

    params = {"mu": po.real(2), "sigma": po.positive()}
    target = po.from_log_density(log_density, params, vectorized=True)
    for seed in range(45):
        modes = MultiStart().find_modes(target, rng=np.random.default_rng(seed))
        assert modes.shares[:2] == pytest.approx([0.5, 0.5], abs=0.1)


def test_a_bent_ridge_has_one_mode():
    def log_density(x):
        return rugged.normal(x[:, 1], x[:, 0] ** 2, 0.1) + rugged.normal(x[:, ::2], 0, 1).sum(1)

    target = po.from_log_density(log_density, po.real(3), vectorized=True)
    found = [MultiStart().find_modes(target, rng=np.random.default_rng(seed)) for seed in range(8)]
    assert [sum(mode.is_quadratic for mode in modes) for modes in found] == [1] * 8


@pytest.mark.parametrize("seed", range(6))
def test_a_light_tailed_proposal_is_in_doubt_before_its_weights_show_it(seed):
    target = po.from_log_density(stats.t(3).logpdf, po.real(), vectorized=True)
    method = Importance(proposal=stats.norm())
    assert "heavy_weights" in codes(
        quietly(target, method=method, max_evaluations=30_000, rng=seed)
    )


def test_far_light_modes_keep_their_part_in_the_variance():
    """Aliases with a millionth of the mass hold a twelfth of this frequency's variance."""
    known = rugged.period(np.random.default_rng(73081))
    for seed in range(3):
        known.assert_matches(po.infer(known.target, rng=seed))


def test_a_shell_is_not_taken_for_many_modes():
    def log_density(x):
        return rugged.normal(np.linalg.norm(x, axis=1), 2, 0.01)

    target = po.from_log_density(log_density, po.real(10), vectorized=True)
    for seed in range(3):
        modes = MultiStart().find_modes(target, rng=np.random.default_rng(seed))
        assert "global" not in modes.account
        assert not modes.diagnostics


def test_equally_high_kinks_are_not_taken_for_a_ridge():
    def log_likelihood(x):
        return -8 * np.abs(np.sin(np.pi * x)).sum(1)

    priors = {"x": po.iid(stats.uniform(-2.5, 5), 3)}
    target = po.from_likelihood(log_likelihood, priors, vectorized=True)
    assert "global" in MultiStart().find_modes(target, rng=np.random.default_rng(0)).account


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_switched_labels_with_a_spare_component_need_no_chains(seed):
    known = rugged.spare_component(np.random.default_rng(seed))
    post = po.infer(known.target, rng=seed)
    known.assert_matches(post)
    assert "tempering" not in post.details["route"]


def test_a_median_in_a_gap_between_modes_is_never_far_out_of_its_error():
    target = rugged.round_normals([0.5, 0.5], [[-4, 1], [4, -1]], [0.5, 0.7], prior_sd=1e3).target
    medians = [po.infer(target, rng=seed).quantile("x", 0.5)[0] for seed in range(60)]
    assert max(abs(median.value + 0.67) / median.error for median in medians) < 4.5
