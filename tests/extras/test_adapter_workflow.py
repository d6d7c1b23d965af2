"""The analysis after a fit, on one conjugate regression written in each library."""

import pickle
import tracemalloc

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from handmade import errors_off
from scipy import stats

import posteriori as po
from posteriori.adapters import from_jax, from_numpyro, from_pymc

X = np.append(np.linspace(-1, 1, 11), 6)
# The last point is an outlier of high leverage.
Y = np.append(1 + 2 * X[:-1] + np.random.default_rng(0).normal(size=11), 0)
DESIGN, SCALE = np.c_[np.ones(len(X)), X], 5.0


def in_numpyro(x=X, y=Y, tilt=False):
    def model():
        a = numpyro.sample("a", dist.Normal(0, SCALE))
        b = numpyro.sample("b", dist.Normal(0, SCALE))
        numpyro.deterministic("total", a + b)
        if tilt:
            numpyro.factor("tilt", -(a**2))
        with numpyro.plate("case", len(x)):
            numpyro.sample("y", dist.Normal(numpyro.deterministic("mu", a + b * x)), obs=y)

    return from_numpyro(model)


def in_pymc(x=X, y=Y, tilt=False):
    with pm.Model(coords={"case": range(len(x))}):
        a, b = pm.Normal("a", 0, SCALE), pm.Normal("b", 0, SCALE)
        pm.Deterministic("total", a + b)
        if tilt:
            pm.Potential("tilt", -(a**2))
        mu = pm.Deterministic("mu", a + b * pm.Data("x", x, dims="case"), dims="case")
        pm.Normal("y", mu, observed=y, dims="case")
        return from_pymc()


def in_jax():
    def log_density(a, b):
        normal = jax.scipy.stats.norm.logpdf
        return normal(a, 0, SCALE) + normal(b, 0, SCALE), normal(Y, a + b * X)

    return from_jax(log_density, {"a": po.real(), "b": po.real()}, pointwise=True)


LIBRARIES = [in_numpyro, in_pymc]


def exact_fit(precisions):
    covariance = np.linalg.inv(DESIGN.T @ DESIGN + np.diag(precisions))
    return covariance @ DESIGN.T @ Y


def exact_loo(precisions=(SCALE**-2,) * 2):
    inverse = np.linalg.inv(DESIGN / precisions @ DESIGN.T + np.eye(len(Y)))
    return stats.norm.logpdf(inverse @ Y / np.diag(inverse), 0, np.diag(inverse) ** -0.5)


@pytest.fixture(scope="module", params=LIBRARIES)
def target(request):
    return request.param()


@pytest.fixture(scope="module")
def post(target):
    return po.infer(target, rng=0)


def assert_loo_is_exact(post, **known):
    found = post.loo()
    assert found.converged
    assert len(Y) - 1 in found.refitted
    assert errors_off(found.pointwise, exact_loo(**known)) < 4


def test_loo_refits_the_outlier(post):
    assert_loo_is_exact(post)


def test_loo_of_a_jax_function():
    post = po.infer(in_jax(), rng=0)
    assert_loo_is_exact(post)
    assert post.to_arviz(10).log_likelihood["y"].shape == (1, 10, len(Y))


@pytest.mark.parametrize("make", LIBRARIES)
def test_a_factor_is_no_observation_and_bars_drawing_the_prior(make):
    target = make(tilt=True)
    assert_loo_is_exact(po.infer(target, rng=0), precisions=(SCALE**-2 + 2, SCALE**-2))
    with pytest.raises(po.TargetError, match="tilt may be part of the prior"):
        po.prior(target)


@pytest.mark.parametrize(
    "make", [in_jax, lambda: in_numpyro(tilt=True), lambda: in_pymc(tilt=True)]
)
def test_the_terms_and_the_remainder_make_up_the_density(make):
    target, rows = make(), np.random.default_rng(0).normal(size=(3, 2))
    whole = target.pointwise(rows).sum(1) + target.remainder(rows)
    np.testing.assert_allclose(whole, target.log_density(rows))


def test_deterministics_are_derived_quantities(post):
    mean = exact_fit([SCALE**-2] * 2)
    assert errors_off(post.mean("total"), mean.sum()) < 4
    assert errors_off(post.mean("mu"), DESIGN @ mean) < 4
    draws = post.draws(20_000, rng=0)
    np.testing.assert_allclose(draws["total"], draws["a"] + draws["b"], atol=1e-12)


def test_new_priors_live_and_loaded(post, tmp_path):
    post.save(tmp_path / "fit")
    new = {"a": stats.norm(0, 1)}
    marginal = stats.multivariate_normal(cov=DESIGN * [1, SCALE**2] @ DESIGN.T + np.eye(len(Y)))
    for found in (post.with_priors(new), po.load(tmp_path / "fit").with_priors(new)):
        assert found.converged
        assert errors_off(found.mean("total"), exact_fit([1, SCALE**-2]).sum()) < 4
        assert errors_off(found.log_evidence, marginal.logpdf(Y)) < 4
        data = found.to_arviz(10)
        assert set(data.children) == {"posterior", "observed_data"}
        assert data.posterior["mu"].dims == ("chain", "draw", "case")
        np.testing.assert_array_equal(data.observed_data["y"], Y)


def test_the_prior(target):
    prior = po.prior(target, rng=0)
    assert prior.converged
    assert errors_off(prior.sd("total"), SCALE * 2**0.5) < 4
    assert prior.draws(5, rng=0)["mu"].shape == (5, len(X))
    assert po.prior(target, rng=0).mean("a").value == prior.mean("a").value


def test_sensitivity_is_that_of_the_same_model_in_scipy(post):
    priors = dict.fromkeys("ab", stats.norm(0, SCALE))
    twin = po.from_likelihood(lambda a, b: stats.norm.logpdf(Y, a + b * X).sum(), priors)
    ours, theirs = post.sensitivity(["a", "b"]), po.infer(twin, rng=1).sensitivity()
    for found, expected in ((ours.prior, theirs.prior), (ours.likelihood, theirs.likelihood)):
        assert (abs(found.value - expected.value) < 4 * (found.error + expected.error)).all()


def test_best_fit_and_a_start_from_the_fit(target, post):
    mean = exact_fit([SCALE**-2] * 2)
    np.testing.assert_allclose([*post.best_fit.values.values()], mean, atol=1e-4)
    again = po.infer(target, start=post, rng=1)
    assert errors_off(again.mean("total"), mean.sum()) < 4
    assert again.loo().refitted == post.loo().refitted


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_gets_the_likelihood_at_its_draws(post):
    data = post.to_arviz(rng=0)
    terms = data.log_likelihood["y"]
    assert terms.dims == ("chain", "draw", "case")
    np.testing.assert_allclose(terms, stats.norm.logpdf(Y, data.posterior["mu"]))
    assert az.loo(data, pointwise=True).elpd_i.values[:5] == pytest.approx(exact_loo()[:5], abs=0.1)


def test_a_pickled_fit_keeps_its_quantities(post):
    assert pickle.loads(pickle.dumps(post)).mean("total").value == post.mean("total").value


@pytest.mark.parametrize("make", LIBRARIES)
def test_a_large_deterministic_is_computed_only_on_request(make):
    x = np.linspace(-1, 1, 10_000)
    post = po.infer(target := make(x, x), rng=0)
    assert list(post.summary()) == ["a", "b", "total"]
    assert post.details["too_large"] == {"mu": x.shape}
    tracemalloc.start()
    with pytest.warns(UserWarning, match="GiB. Ask for fewer draws") as caught:
        assert set(post.to_arviz().children) == {"posterior", "observed_data"}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(caught) == 2
    assert peak < 100e6
    draws = post.to_arviz(200).posterior
    np.testing.assert_allclose(draws["mu"][..., -1], draws["total"])
    assert draws["mu"].dims == ("chain", "draw", "case")
    assert post.predict(target.deterministics["mu"], 3).shape == (3, len(x))
