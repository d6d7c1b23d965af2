"""Hamiltonian chains, on wide targets with exact answers."""

import tracemalloc
import warnings

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po
from posteriori.methods import Auto, Hamiltonian


def quietly(target, **options):
    with warnings.catch_warnings(action="ignore", category=po.ConvergenceWarning):
        return po.infer(target, **options)


def codes(post):
    return [doubt.code for doubt in post.diagnostics]


def misses(estimate, truth):
    return np.ravel(np.abs(estimate.value - truth) / estimate.error)


def joint(function, params):
    return po.from_log_density(function, params, vectorized=True, gradient=True)


class Groups:
    """Normal groups with one observation each, about zero, with a half-normal prior on their sd."""

    def __init__(self, count, noise, seed=0):
        self.noise = noise
        self.y = np.random.default_rng(seed).normal(0, np.hypot(1, noise), count)
        tau = np.linspace(0, 8, 8001)[1:, None]
        logs = stats.norm.logpdf(self.y, 0, np.hypot(tau, noise)).sum(1) - tau[:, 0] ** 2 / 8
        shares = special.softmax(logs)
        self.tau, self.means = shares @ tau[:, 0], shares @ (tau**2 / (tau**2 + noise**2)) * self.y
        self.log_evidence = special.logsumexp(logs) + np.log(1e-3)

    def target(self, centred=True):
        constant = -len(self.y) * np.log(2 * np.pi * self.noise)

        def function(tau, x):
            scale = tau[:, None]
            z, level = (x / scale, x) if centred else (x, x * scale)
            pull = (self.y - level) / self.noise**2
            value = -(z**2 + (pull * self.noise) ** 2).sum(1) / 2 - tau**2 / 8 + constant
            if not centred:
                return value, {"tau": (pull * z).sum(1) - tau / 4, "x": pull * scale - z}
            by_tau = (z**2 - 1).sum(1) / tau - tau / 4
            return value - len(self.y) * np.log(tau), {"tau": by_tau, "x": pull - z / scale}

        return joint(function, {"tau": po.positive(), "x": po.real(len(self.y))})


def gammas(dim):
    shapes = np.linspace(2, 9, dim)
    target = joint(
        lambda x: (np.log(x) @ (shapes - 1) - x.sum(1), (shapes - 1) / x - 1), po.positive(dim)
    )
    return target, shapes


def test_its_errors_hold_95_times_in_100():
    means, sds, shapes = [], [], np.linspace(2, 9, 120)
    target = joint(lambda x: (x @ shapes - np.exp(x).sum(1), shapes - np.exp(x)), po.real(120))
    for seed in range(4):
        post = po.infer(target, method="hamiltonian", tol=0.02, rng=seed)
        means += [*misses(post.mean("x"), special.digamma(shapes))]
        sds += [*misses(post.sd("x"), special.polygamma(1, shapes) ** 0.5)]
    assert np.mean(np.array(means) < 2) > 0.925
    assert np.mean(np.array(sds) < 2) > 0.92


def test_gradients_are_control_variates_and_their_means_are_saved(tmp_path):
    post = po.infer(gammas(60)[0], method="hamiltonian", tol=0.02, rng=0)
    plain = post.mean(lambda x: x, vectorized=True)
    assert np.median(post.mean("x").error / plain.error) < 0.6
    post.save(tmp_path / "post.npz")
    assert np.array_equal(po.load(tmp_path / "post.npz").mean("x").error, post.mean("x").error)


@pytest.mark.parametrize("beyond", [-np.inf, -1.0], ids=["wall", "step"])
def test_they_are_not_believed_where_the_density_jumps(beyond):
    def function(x):
        return np.where(x[:, 0] < -1.5, beyond, 0) - (x * x).sum(1) / 2, -x

    post = po.infer(joint(function, po.real(6)), method="hamiltonian", tol=0.02, rng=0)
    lost = 1 - np.exp(beyond)
    assert (
        misses(post.mean("x")[0], lost * stats.norm.pdf(1.5) / (1 - lost * stats.norm.sf(1.5))) < 4
    )


@pytest.mark.parametrize("noise", [0.2, 3.0], ids=["strong data", "weak data"])
def test_both_forms_of_a_hierarchy_are_right_and_cost_about_the_same(noise):
    groups = Groups(60, noise)
    posts = [po.infer(groups.target(centred), tol=0.03, rng=0) for centred in (True, False)]
    for post in posts:
        assert post.details["route"] == ("pathfinder", "hamiltonian") or noise < 1
        assert misses(post.mean("tau"), groups.tau) < 4
    assert misses(posts[0].mean("x"), groups.means).max() < 5
    assert max(post.evaluations for post in posts) < 120_000


def test_without_the_map_a_funnel_is_in_doubt():
    method = Hamiltonian(nested=False)
    post = quietly(
        Groups(60, 3.0).target(), method=method, tol=0.03, rng=0, max_evaluations=120_000
    )
    assert {"divergent", "not_mixed"} & set(codes(post))


def test_the_evidence_is_bridged_or_else_withheld():
    groups = Groups(60, 1.0)
    post = po.infer(groups.target(), method="hamiltonian", tol=0.04, rng=0)
    assert misses(post.log_evidence, groups.log_evidence) < 4
    skewed = po.infer(gammas(600)[0], method="hamiltonian", tol=0.04, rng=0)
    assert skewed.converged
    assert skewed.log_evidence is None


def test_separate_modes_are_in_doubt():
    def function(x):
        logs = -np.square(x[:, :1] - [-8, 8]) / 2
        slopes = np.array(-x)
        slopes[:, 0] += special.softmax(logs, axis=1) @ [-8, 8]
        return special.logsumexp(logs, axis=1) - (x[:, 1:] ** 2).sum(1) / 2, slopes

    post = quietly(joint(function, po.real(60)), method="hamiltonian", rng=0)
    assert codes(post)[0] == "not_mixed"
    assert post.evaluations < 1_000_000


def test_a_flat_direction_is_in_doubt():
    def function(x):
        gap = x[:, :1] - x[:, 1:2]
        return -(gap[:, 0] ** 2 + (x[:, 2:] ** 2).sum(1)) / 2, np.hstack([-gap, gap, -x[:, 2:]])

    assert not quietly(joint(function, po.real(60)), rng=0, max_evaluations=100_000).converged


def test_auto_keeps_a_nearly_normal_target_for_weights():
    target = joint(lambda x: (-(x * x).sum(1) / 2, -x), po.real(60))
    assert "hamiltonian" not in po.infer(target, rng=0).details["route"]
    assert Auto(stages=Auto().stages[:-1]).shortcut is None


def test_nothing_is_quadratic_in_thousands_of_dimensions():
    groups = Groups(4000, 0.7)
    tracemalloc.start()
    post = po.infer(groups.target(), tol=0.05, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * post.points.nbytes
    assert misses(post.mean("tau"), groups.tau) < 4
    assert np.mean(misses(post.mean("x"), groups.means) < 2) > 0.92


def test_a_separable_hierarchy_needs_no_gradient():
    rng = np.random.default_rng(0)
    trials = rng.integers(15, 50, 50)
    tumours = rng.binomial(trials, rng.beta(2.4, 14.3, 50))
    top = {"mean": stats.uniform(), "size": stats.lognorm(1, scale=10)}

    def marginal(mean, size):
        a, b = (mean * size)[:, None], ((1 - mean) * size)[:, None]
        return (special.betaln(a + tumours, b + trials - tumours) - special.betaln(a, b)).sum(1)

    rates = po.iid(lambda mean, size: stats.beta(mean * size, (1 - mean) * size), 50)
    target = po.from_likelihood(
        lambda rate: np.log(rate) @ tumours + np.log1p(-rate) @ (trials - tumours),
        top | {"rate": rates},
        vectorized=True,
    )
    post = po.infer(target, tol=0.04, rng=0)
    exact = po.infer(po.from_likelihood(marginal, top, vectorized=True), rng=0)
    assert post.details["route"] == ("hamiltonian",)
    assert max(misses(post.mean(name), exact.mean(name).value) for name in top) < 4


def test_any_other_target_without_a_gradient_is_told_how_to_get_one():
    target = po.from_likelihood(lambda x: -(x.sum() ** 2), {"x": po.iid(stats.norm(), 3)})
    with pytest.raises(po.UnsupportedTarget, match="from_jax"):
        po.infer(target, method="hamiltonian")


def test_lbfgs_maximizes_past_the_dense_limit():
    target, shapes = gammas(5000)
    mode = po.maximize(target, method="lbfgs", rng=0)
    assert mode.values["x"] == pytest.approx(shapes - 1, rel=1e-3)
    with pytest.raises(po.UnsupportedTarget, match="2,000"):
        po.maximize(target, rng=0)
