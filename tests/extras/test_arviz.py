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
