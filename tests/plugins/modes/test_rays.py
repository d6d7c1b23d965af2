"""Moments that do not exist are found in any dimension, and get no finite error."""

import numpy as np
import pytest
from scipy import stats

import posteriori as po


def doubted(priors, log_likelihood=lambda **values: np.zeros(len(values["b"]))):
    with pytest.warns(po.ConvergenceWarning):
        return po.infer(po.from_likelihood(log_likelihood, priors, vectorized=True), rng=1)


@pytest.mark.parametrize("power", [1, 0.5])
def test_a_scale_with_no_variance_among_the_values_that_it_governs(power, tmp_path):
    priors = {
        "level": stats.norm(),
        "scale": stats.invgamma(1.8),
        "b": po.iid(lambda scale: stats.norm(0, scale**power), 5),
    }
    post = doubted(priors)
    assert any(d.code == "no_variance" and "of scale" in d.cause for d in post.diagnostics)
    assert post.sd("scale").error == np.inf
    assert np.isfinite([post.mean("scale").error, post.sd("level").error]).all()
    post.save(tmp_path / "post.npz")
    assert po.load(tmp_path / "post.npz").sd("scale").error == np.inf


def test_a_precision_that_leaves_its_values_no_variance():
    post = doubted({"tau": stats.gamma(0.9), "b": po.iid(lambda tau: stats.norm(0, tau**-0.5), 5)})
    assert (post.sd("b").error == np.inf).all()
    assert np.isfinite(post.sd("tau").error)


def test_every_entry_without_a_mean_has_an_infinite_error():
    post = doubted({"b": po.iid(stats.cauchy(), 6)})
    assert (post.mean("b").error == np.inf).all()


@pytest.mark.parametrize("seed", range(8))
def test_noise_at_the_end_of_a_ray_does_not_hide_a_missing_mean(seed):
    counts = np.random.default_rng(2).poisson(6, 30)[:, None]
    target = po.from_likelihood(
        lambda mu, r: stats.nbinom.logpmf(counts, r, r / (r + mu)).sum(0),
        {"mu": stats.expon(0, 10), "r": stats.halfcauchy(0, 5)},
        vectorized=True,
    )
    with pytest.warns(po.ConvergenceWarning, match="no mean"):
        assert po.infer(target, rng=seed).mean("r").error == np.inf


def test_a_ray_that_a_prior_rules_out_is_not_probed():
    farthest = []

    def log_likelihood(a, b):
        farthest.append(np.abs(a).max())
        return -np.square(a) - np.square(b)

    priors = {"a": stats.norm(), "b": po.real()}
    assert po.infer(po.from_likelihood(log_likelihood, priors, vectorized=True), rng=1).converged
    assert max(farthest) < 1e4
