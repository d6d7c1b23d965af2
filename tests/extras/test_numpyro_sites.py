"""What `from_numpyro` keeps of a model's sites, against NumPyro's own functions."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from adapted_parts import assert_density_is_priors_plus_terms
from handmade import errors_off
from numpyro import handlers, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from scipy import stats

import posteriori as po
from posteriori.adapters import from_numpyro

Y = np.random.default_rng(0).normal(size=(3, 2))
SEEN = np.array([True, False, True])


def plates():
    tau = sample("tau", dist.HalfNormal())
    with plate("site", 2):
        mu = sample("mu", dist.Normal(0, tau))
        with plate("day", 3):
            sample("y", dist.Normal(mu), obs=Y)


def several():
    mu = sample("mu", dist.Normal())
    sample("y", dist.Normal(mu), obs=Y[:, 0])
    sample("count", dist.Poisson(jnp.exp(mu)), obs=3)


def vectors():
    mu = sample("mu", dist.Normal().expand([2]).to_event(1))
    with plate("day", 3):
        sample("y", dist.MultivariateNormal(mu, np.eye(2)), obs=Y)


def masked():
    mu = sample("mu", dist.Normal())
    with plate("day", 3), handlers.mask(mask=SEEN):
        sample("y", dist.Normal(mu), obs=np.where(SEEN, Y[:, 0], np.nan))


def imputed():
    mu = sample("mu", dist.Normal())
    with plate("day", 3):
        sample("y", dist.Normal(mu), obs=np.where(SEEN, Y[:, 0], np.nan), obs_mask=SEEN)


def imputed_by_hand():
    mu, gap = sample("mu", dist.Normal()), sample("gap", dist.Normal().mask(False))
    sample("y", dist.Normal(mu), obs=jnp.asarray(Y[:, 0]).at[1].set(gap))


def scaled():
    mu = sample("mu", dist.Normal())
    with handlers.scale(scale=np.array([1, 2, 0.5])):
        sample("y", dist.Normal(mu), obs=Y[:, 0])


def scanned():
    def step(previous, y):
        level = sample("level", dist.Normal(previous))
        numpyro.deterministic("change", level - previous)
        sample("y", dist.Normal(level), obs=y)
        return level, None

    scan(step, sample("first", dist.Normal()), Y[:, 0])


def scoped():
    handlers.scope(several, "inner")()


def decentred():
    handlers.reparam(plates, {"mu": LocScaleReparam(0)})()


TERMS = {
    plates: {"y": (3, 2)},
    several: {"y": (3,), "count": ()},
    vectors: {"y": (3,)},
    masked: {"y": (2,)},
    imputed: {"y_observed": (2,)},
    scaled: {"y": (3,)},
    scanned: {"y": (3,)},
    scoped: {"inner/y": (3,), "inner/count": ()},
    decentred: {"y": (3, 2)},
}


@pytest.mark.parametrize("model", TERMS)
def test_the_density_is_the_priors_and_the_terms(model):
    target = from_numpyro(model)
    assert_density_is_priors_plus_terms(target)
    assert target.annotations.terms == TERMS[model]
    data = po.infer(target, rng=0, tol=0.05).to_arviz(5, rng=0)
    for name, shape in TERMS[model].items():
        assert data.log_likelihood[name.replace("/", "_")].shape == (1, 5, *shape)
        assert np.isfinite(data.observed_data[name.replace("/", "_")]).all()


@pytest.mark.parametrize("model", [plates, vectors, scanned])
def test_terms_and_prior_draws_are_numpyros(model):
    target = from_numpyro(model)
    ours = target.priors.sample(2000, np.random.default_rng(0))
    rows = np.hstack([values.reshape(2000, -1) for values in ours.values()])
    with jax.enable_x64(True):
        terms = np.asarray(numpyro.infer.log_likelihood(model, ours)["y"])
    np.testing.assert_allclose(target.pointwise(rows), terms.reshape(2000, -1), rtol=1e-6)
    theirs = numpyro.infer.Predictive(model, num_samples=2000)(jax.random.key(0))
    for name, values in ours.items():
        last = (np.reshape(drawn, (2000, -1))[:, -1] for drawn in (values, theirs[name]))
        assert stats.ks_2samp(*last).pvalue > 1e-4


def test_plates_name_the_axes_and_a_hierarchy_has_parents():
    target = from_numpyro(plates)
    assert target.annotations.dims == {"mu": ("site",), "y": ("day", "site")}
    assert {k: part.parents for k, part in target.priors.parts.items()} == {
        "tau": [],
        "mu": ["tau"],
    }


@pytest.mark.parametrize("model", [imputed, imputed_by_hand])
def test_a_missing_entry_is_a_parameter_and_no_observation(model):
    post, seen = po.infer(from_numpyro(model), rng=0), Y[SEEN, 0]
    assert errors_off(post.mean("mu"), seen.sum() / 3) < 4
    expected = stats.norm.logpdf(seen, seen[::-1] / 2, 1.5**0.5)
    assert errors_off(post.loo().pointwise, expected) < 4


def test_a_likelihood_that_is_only_a_factor_has_no_terms():
    target = from_numpyro(lambda: numpyro.factor("fit", -(sample("x", dist.Normal()) ** 2)))
    assert target.pointwise is None
    assert set(po.infer(target, rng=0).to_arviz(5).children) == {"posterior"}


def test_a_soft_constraint_is_not_dropped_from_the_prior():
    def model():
        sample("centred", dist.Normal(0, 0.1), obs=sample("x", dist.Normal(np.zeros(3))).sum())

    with pytest.raises(po.TargetError, match="centred may be part of the prior"):
        po.prior(from_numpyro(model))


def test_a_plate_may_have_a_name_that_arviz_keeps():
    def model():
        with plate("draw", 2):
            sample("x", dist.Normal())

    data = po.infer(from_numpyro(model), rng=0).to_arviz(5)
    assert data.posterior["x"].dims == ("chain", "draw", "draw_")


def test_a_scaled_prior_is_not_drawn_from():
    target = from_numpyro(handlers.scale(several, 2.0))
    with pytest.raises(po.TargetError, match="prior of mu cannot be drawn"):
        po.prior(target)


def test_odd_deterministics_do_not_lose_the_fit():
    def model():
        x = sample("x", dist.Normal())
        numpyro.deterministic("root", jnp.sqrt(x))
        numpyro.deterministic("label", "text")
        numpyro.deterministic("positive", x > 0)
        numpyro.deterministic("constant", 2.0)

    post = po.infer(from_numpyro(model), rng=0)
    assert post.converged
    assert list(post.summary()) == ["x", "positive", "constant"]
    assert "NaN at x" in post.details["undefined"]["root"]
    assert errors_off(post.probability("positive"), 0.5) < 4


def test_a_model_that_reads_a_loops_variable_keeps_what_it_read():
    def model():
        sample("y", dist.Normal(sample("x", dist.Normal(centre))), obs=centre)

    centre = 0.0
    target = from_numpyro(model)
    centre = 5.0
    assert target.pointwise(np.zeros((1, 1))) == pytest.approx(stats.norm.logpdf(0))
    with pytest.raises(po.TargetError, match="priors have changed"):
        po.prior(target)


def test_a_refit_is_not_misled_where_a_term_is_huge():
    def model():
        root = sample("root", dist.LKJCholesky(2, 2.0))
        sample("y", dist.MultivariateNormal(0, scale_tril=root), obs=Y)

    found = po.infer(from_numpyro(model), rng=0).loo()
    assert found.refitted
    assert found.converged
