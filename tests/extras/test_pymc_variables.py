"""What `from_pymc` keeps of a model's variables, against PyMC's own functions."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytest
from adapted_parts import assert_density_is_priors_plus_terms
from handmade import errors_off
from scipy import stats

import posteriori as po
from posteriori.adapters import from_pymc

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

Y = np.random.default_rng(0).normal(size=(3, 2))
GAPPED = np.where([[0, 0], [1, 0], [0, 0]], np.nan, Y)
COORDS = {"day": pd.date_range("2020-01-01", periods=3), "site": ["north", "south"]}


def built(declare):
    with pm.Model(coords=COORDS) as model:
        declare()
    return model


def labelled():
    mu = pm.Normal("mu", 0, pm.HalfNormal("tau"), dims="site")
    pm.Normal("y", mu, observed=Y, dims=("day", "site"))


def several():
    mu = pm.Normal("mu")
    pm.Normal("y", mu, observed=pm.Data("data", Y[:, 0]))
    pm.Poisson("count", pm.math.exp(mu), observed=3)


def vectors():
    pm.MvNormal("y", pm.Normal("mu", dims="site"), np.eye(2), observed=Y, dims=("day", "site"))


def imputed():
    pm.Normal("y", pm.Normal("mu"), observed=GAPPED[:, 0], dims="day")


def series():
    pm.AR("y", pm.Normal("rho", shape=1), init_dist=pm.Normal.dist(), observed=Y.T)


def nested():
    with pm.Model("inner"):
        several()


def named():
    mu = pmd.Normal("mu", 0, pmd.HalfNormal("tau"), dims="site")
    pmd.Deterministic("twice", 2 * mu)
    pmd.Normal("y", mu, observed=pmd.as_xtensor(Y, dims=("day", "site")), dims=("day", "site"))


def sorted_means():
    mu = pm.Normal("mu", shape=2, transform=pm.distributions.transforms.ordered)
    pm.NormalMixture("y", [0.5, 0.5], mu, observed=Y[:, 0])


TERMS = {
    labelled: {"y": (3, 2)},
    several: {"y": (3,), "count": ()},
    vectors: {"y": (3,)},
    imputed: {"y_observed": (2,)},
    series: {"y": (2,)},
    nested: {"inner::y": (3,), "inner::count": ()},
    named: {"y": (3, 2)},
    sorted_means: {"y": (3,)},
}


@pytest.mark.parametrize("declare", TERMS)
def test_the_density_is_the_priors_and_pymcs_terms(declare):
    target = from_pymc(model := built(declare))
    assert_density_is_priors_plus_terms(target)
    assert target.annotations.terms == TERMS[declare]
    post = po.infer(target, rng=0, tol=0.05)
    assert "undefined" not in post.details
    data = post.to_arviz(5, rng=0)
    options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    theirs = pm.compute_log_likelihood(data, model=model, extend_inferencedata=False, **options)
    for name in TERMS[declare]:
        np.testing.assert_allclose(data.log_likelihood[name], theirs[name])


@pytest.mark.parametrize("declare", [labelled, named])
def test_labels_survive_a_file(declare, tmp_path):
    post = po.infer(from_pymc(built(declare)), rng=0, tol=0.05)
    post.save(tmp_path / "fit")
    for data in (post.to_arviz(5), po.load(tmp_path / "fit").to_arviz(5)):
        assert data.posterior["mu"].sel(site="south").shape == (1, 5)
        assert data.observed_data["y"].sel(day="2020-01-02", site="south") == Y[1, 1]


PRIORS = {
    "hierarchy": labelled,
    "named": named,
    "vector": lambda: pm.MvNormal("mu", pm.Normal("m", shape=2), np.eye(2), shape=(3, 2)),
    "broadcast": lambda: pm.Gamma("mu", pm.Gamma("a", 9, 3, shape=(3, 1)), [1, 2]),
    "simplex": lambda: pm.Dirichlet("mu", 1 + pm.Exponential("a", 1, shape=3)),
    "walk": lambda: pm.GaussianRandomWalk(
        "mu", sigma=pm.HalfNormal("s"), init_dist=pm.Normal.dist(), steps=2
    ),
    "truncated": lambda: pm.Truncated("mu", pm.Gamma.dist(2, 1), lower=1),
    "covariance": lambda: pm.LKJCholeskyCov("mu", n=2, eta=2, sd_dist=pm.Gamma.dist(3, 3)),
    "zero sum": lambda: pm.ZeroSumNormal("mu", pm.HalfNormal("s"), shape=3),
    "counts": lambda: pm.Binomial("mu", pm.Poisson("n", 9), pm.Beta("p", 2, 2)),
    "label": lambda: pm.Categorical("mu", pm.Dirichlet("p", np.arange(1.0, 4)), shape=2),
}


@pytest.mark.parametrize("kind", PRIORS)
def test_prior_draws_are_pymcs(kind):
    model, n = built(PRIORS[kind]), 500
    ours = from_pymc(model).priors.sample(n, np.random.default_rng(0))["mu"]
    theirs = pm.draw(model["mu"], n, random_seed=1, mode="FAST_COMPILE")
    assert ours.shape == theirs.shape
    last = (drawn.reshape(n, -1)[:, -1] for drawn in (ours, theirs))
    assert stats.ks_2samp(*last, method="asymp").pvalue > 1e-4


def test_an_ordered_prior_is_drawn_in_order():
    prior = po.prior(from_pymc(built(sorted_means)), rng=0)
    assert errors_off(prior.mean("mu[1]"), np.pi**-0.5) < 4


def test_a_hierarchy_has_parents():
    parts = from_pymc(built(labelled)).priors.parts
    assert {name: part.parents for name, part in parts.items()} == {"tau": [], "mu": ["tau"]}


def test_a_partly_missing_vector_is_no_observation():
    model = built(lambda: pm.MvNormal("y", pm.Normal("mu", shape=2), np.eye(2), observed=GAPPED))
    target, rows = from_pymc(model), np.ones((1, 3))
    whole = target.pointwise(rows).sum(1) + target.remainder(rows)
    assert whole == pytest.approx(target.log_density(rows))
    data = po.infer(target, rng=0).to_arviz(5)
    expected = stats.norm.logpdf(Y[[0, 2]], data.posterior["mu"].values[:, :, None]).sum(-1)
    np.testing.assert_allclose(data.log_likelihood["y_observed"], expected)


def test_new_data_reach_a_new_fit_and_leave_an_old_one_alone():
    with pm.Model():
        x, y, b = pm.Data("x", Y[:, 0]), pm.Data("data", Y[:, 1]), pm.Normal("b")
        pm.Normal("y", pm.Deterministic("mu", b * x), observed=y)
        old = po.infer(target := from_pymc(), rng=0)
        pm.set_data({"x": np.ones(4), "data": np.full(4, 5.0)})
    new = po.infer(target, rng=0)
    assert errors_off(new.mean("mu"), np.full(4, 4.0)) < 4
    assert new.to_arviz(5).log_likelihood["y"].shape == (1, 5, 4)
    with pytest.warns(UserWarning, match="left out the log_likelihood. The model has changed"):
        data = old.to_arviz(20_000)
    np.testing.assert_allclose(data.posterior["mu"][..., 0], data.posterior["b"] * Y[0, 0])
    np.testing.assert_array_equal(data.observed_data["y"], Y[:, 1])


def test_odd_deterministics_do_not_lose_the_fit():
    with pm.Model():
        x = pm.Normal("x")
        pm.Deterministic("root", pm.math.sqrt(x))
        pm.Deterministic("noisy", x + pm.Normal.dist())
        pm.Deterministic("constant", pytensor.tensor.ones(2))
        powers = pytensor.scan(lambda last, x: last * x, None, x, x, 2, return_updates=False)
        pm.Deterministic("powers", powers)
        post = po.infer(from_pymc(), rng=0)
    assert post.converged
    assert set(post.details["undefined"]) == {"root", "noisy"}
    assert errors_off(post.mean("powers[0]"), 1) < 4
    assert post.mean("constant").value == pytest.approx([1, 1])
