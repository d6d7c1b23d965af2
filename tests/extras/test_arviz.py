import arviz as az
import numpy as np
import pytest
from scipy import signal, stats

import posteriori as po

TARGET = po.from_log_density(lambda x: -0.5 * (x**2).sum(1), po.real(2), vectorized=True)


def reported(post):
    return float(np.median(az.ess(post.to_arviz(rng=1), method="mean")["x"].values))


def test_names_shapes_and_facts():
    post = po.infer(TARGET, rng=1).derive(outer=lambda x: np.outer(x, x), first=lambda x: x[0])
    data = post.to_arviz(rng=1)
    assert set(data.posterior.data_vars) == {"x", "outer", "first"}
    assert data.posterior["outer"].shape == (1, 4000, 2, 2)
    assert np.array_equal(data.posterior["first"].values, data.posterior["x"].values[..., 0])
    assert stats.kstest(data.posterior["first"].values[0], "norm").statistic < 0.03
    assert data.posterior.attrs["log_evidence"] == post.log_evidence.value
    # These would break to_netcdf.
    assert not any(isinstance(v, dict | bool | None) for v in data.posterior.attrs.values())
    assert post.to_arviz(100).posterior["x"].shape == (1, 100, 2)


@pytest.mark.parametrize("method", ["grid", "importance"])
def test_good_points_look_like_independent_draws(method):
    post = po.infer(TARGET, method=method, rng=1)
    worth = min(post.ess, 4000)
    assert 0.8 * worth < reported(post) < 1.15 * worth


@pytest.mark.parametrize("seed", range(3))
def test_uneven_weights_show(seed):
    points = np.random.default_rng(seed).normal(0, 5, (2500, 2))
    logs = TARGET.log_density(points) - stats.norm(0, 5).logpdf(points).sum(1)
    post = po.Posterior.from_samples(TARGET, points, logs)
    assert post.ess / 3 < reported(post) < 1.2 * post.ess


def test_slow_chains_show():
    noise = np.random.default_rng(0).normal(size=(3000, 4, 2))
    post = po.Posterior.from_chains(TARGET, signal.lfilter([0.31], [1, -0.95], noise, axis=0))
    assert 150 < reported(post) < 1.3 * 12_000 * 0.05 / 1.95


def test_particles_that_are_copies_show():
    points = np.random.default_rng(0).normal(size=(32, 10, 2)).repeat(50, axis=1)
    assert reported(po.Posterior.from_replicates(TARGET, points, np.zeros((32, 500)))) < 1.3 * 320


def test_a_name_that_arviz_keeps_for_itself():
    with pytest.raises(po.TargetError, match="'draw'"):
        po.infer(TARGET, rng=1).derive(draw=lambda x: x).to_arviz()


def test_awkward_names_all_arrive():
    post = po.infer(TARGET, rng=1).derive(
        {"a/b": lambda x: x[0], "a_b": lambda x: x[1], "x_dim_0": lambda x: 2 * x[0]}
    )
    found = post.to_arviz(rng=1).posterior
    assert set(found.data_vars) == {"x", "a_b_", "a_b", "x_dim_0"}
    assert found["a_b_"].attrs["long_name"] == "a/b"
    np.testing.assert_array_equal(found["x_dim_0"], 2 * found["a_b_"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("steps", "chains", "kept"), [(3000, 4, 1000), (50, 3, 50), (40, 200, 20)])
def test_real_chains_stay_apart(steps, chains, kept):
    points = np.random.default_rng(0).normal(size=(steps, chains, 2))
    points[:, 0, 0] += 30
    data = po.Posterior.from_chains(TARGET, points).to_arviz()
    assert data.posterior["x"].shape == (chains, kept, 2)
    assert (data.posterior["x"].values[0, :, 0] > 20).all()
    stuck, mixed = az.rhat(data, method="identity")["x"].values
    assert stuck > 2
    assert mixed < 1.03


@pytest.mark.parametrize("others", [{}, {"x": stats.norm()}])
def test_integers_arrive_as_integers_in_their_proportions(others):
    target = po.from_likelihood(lambda **_: 0.0, {"k": stats.binom(2, 0.3)} | others)
    data = po.infer(target, rng=0).to_arviz(rng=0)
    draws = data.posterior["k"].values
    assert draws.dtype == np.int64
    assert np.bincount(draws[0]) / 4000 == pytest.approx([0.49, 0.42, 0.09], abs=0.03)
    assert az.ess(data, method="mean")["k"] > 1000


def pointwise_fit(y):
    def terms(mu):
        return -0.5 * (y - mu[:, None]) ** 2

    return po.infer(
        po.from_likelihood(terms, {"mu": stats.norm()}, vectorized=True, pointwise=True), rng=0
    )


def test_a_pointwise_likelihood_is_given_at_the_draws():
    post = pointwise_fit(y := np.linspace(-1, 1, 1000))
    data = post.to_arviz(rng=0)
    expected = -0.5 * (y - data.posterior["mu"].values[..., None]) ** 2
    np.testing.assert_array_equal(data.log_likelihood["y"], expected)
    assert set(post.to_arviz(5, log_likelihood=False).children) == {"posterior"}


def test_a_large_likelihood_is_given_only_when_asked_for(monkeypatch):
    monkeypatch.setattr("posteriori._analysis.recomputed.MOST_NUMBERS", 100)
    post = pointwise_fit(np.zeros(3))
    with pytest.warns(UserWarning, match="pass log_likelihood=True"):
        assert set(post.to_arviz(50).children) == {"posterior"}
    assert post.to_arviz(50, log_likelihood=True).log_likelihood["y"].shape == (1, 50, 3)


def test_a_changed_model_costs_only_the_likelihood():
    post = pointwise_fit(y := np.zeros(3))
    y += 1
    with pytest.warns(UserWarning, match="The model has changed"):
        assert set(post.to_arviz(5).children) == {"posterior"}


def test_a_likelihood_that_is_asked_for_must_exist():
    with pytest.raises(po.TargetError, match="pointwise=True"):
        po.infer(TARGET, rng=1).to_arviz(log_likelihood=True)
