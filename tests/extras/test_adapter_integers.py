"""Discrete latent variables, against exact sums."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pymc.dims as pmd
import pytest
from handmade import errors_off
from scipy import special, stats

import posteriori as po
from posteriori.adapters import _numpyro_priors, _pymc_priors, from_jax, from_numpyro, from_pymc

COUNTS, SHARES = np.array([4, 6, 3, 5, 2, 1, 0, 2]), np.array([0.2, 0.3, 0.5])
DAYS = np.arange(len(COUNTS))


def pymc_model(declare):
    with pm.Model(coords={"g": [1, 2]}) as model:
        declare()
    return model


def change_in_numpyro():
    def model():
        day = numpyro.sample("day", dist.DiscreteUniform(1, 7))
        rates = numpyro.sample("rates", dist.Exponential(np.ones(2)))
        numpyro.deterministic("late", day > 4)
        numpyro.sample("y", dist.Poisson(rates[(day <= DAYS) * 1]), obs=COUNTS)

    return from_numpyro(model)


def change_in_pymc():
    with pm.Model():
        day, rates = pm.DiscreteUniform("day", 1, 7), pm.Exponential("rates", 1, shape=2)
        pm.Deterministic("late", day > 4)
        pm.Poisson("y", pm.math.switch(day > DAYS, rates[0], rates[1]), observed=COUNTS)
        return from_pymc()


def change_in_jax():
    def log_density(day, rates):
        terms = jax.scipy.stats.poisson.logpmf(COUNTS, rates[(day <= DAYS) * 1])
        return -jnp.log(7) - rates.sum(), terms

    params = {"day": po.integer(1, 7), "rates": po.positive(shape=2)}
    return from_jax(log_density, params, pointwise=True)


def log_joint_of_days(kept):
    def log_marginal(y):
        total = y.sum() + 1
        return special.gammaln(total) - total * np.log(len(y) + 1) - special.gammaln(y + 1).sum()

    sides = [(COUNTS[kept & (day > DAYS)], COUNTS[kept & (day <= DAYS)]) for day in range(1, 8)]
    return np.array([sum(map(log_marginal, pair)) for pair in sides]) - np.log(7)


@pytest.mark.parametrize("make", [change_in_numpyro, change_in_pymc, change_in_jax])
def test_a_change_point(make):
    post, joint = po.infer(make(), rng=0), log_joint_of_days(DAYS >= 0)
    assert post.converged
    assert errors_off(post.log_evidence, special.logsumexp(joint)) < 4
    assert errors_off(post.mean("day"), special.softmax(joint) @ np.arange(1, 8)) < 4
    without = [special.logsumexp(log_joint_of_days(day != DAYS)) for day in DAYS]
    assert errors_off(post.loo().pointwise, special.logsumexp(joint) - without) < 4
    assert post.to_arviz(100).posterior["day"].dtype == np.int64


@pytest.mark.parametrize("make", [change_in_numpyro, change_in_pymc])
def test_the_priors_of_a_change_point(make, tmp_path):
    post, joint = po.infer(target := make(), rng=0), log_joint_of_days(DAYS >= 0)
    assert errors_off(po.prior(target, rng=0).probability("late"), 3 / 7) < 4
    post.save(tmp_path / "fit")
    prior = stats.binom(6, 0.6, loc=1)
    expected = special.softmax(joint + prior.logpmf(np.arange(1, 8)))[4:].sum()
    for fit in (post, po.load(tmp_path / "fit")):
        new = fit.with_priors({"day": prior})
        assert new.converged
        assert errors_off(new.probability("late"), expected) < 4
    assert post.sensitivity("day")["day"]["likelihood"].value > 0


def thinned_in_numpyro():
    kept = numpyro.sample("kept", dist.Binomial(numpyro.sample("n", dist.Poisson(4)), 0.5))
    numpyro.sample("y", dist.Normal(kept), obs=3.0)


def thinned_in_pymc():
    pm.Normal("y", pm.Binomial("kept", pm.Poisson("n", 4), 0.5), observed=3.0)


@pytest.mark.parametrize(
    "make",
    [lambda: from_numpyro(thinned_in_numpyro), lambda: from_pymc(pymc_model(thinned_in_pymc))],
)
def test_a_bound_that_moves(make):
    post, values = po.infer(make(), rng=0), np.arange(40)
    joint = stats.poisson.pmf(values, 2) * stats.norm.pdf(3, values)
    assert errors_off(post.log_evidence, np.log(joint.sum())) < 4
    assert errors_off(post.mean("n"), 2 + joint @ values / joint.sum()) < 4


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_missing_count_is_imputed():
    def in_numpyro():
        rate = numpyro.sample("rate", dist.Exponential())
        with numpyro.plate("day", 8):
            numpyro.sample("y", dist.Poisson(rate), obs=COUNTS, obs_mask=DAYS > 0)

    gapped = np.ma.masked_array(COUNTS, DAYS == 0)
    in_pymc = pymc_model(lambda: pm.Poisson("y", pm.Exponential("rate", 1), observed=gapped))
    for target in (from_numpyro(in_numpyro), from_pymc(in_pymc)):
        post = po.infer(target, rng=0)
        assert errors_off(post.mean("y[0]"), (1 + COUNTS[1:].sum()) / 8) < 4
        assert target.pointwise(np.ones((1, 2))).shape == (1, 7)


PYMC = {
    "bernoulli": lambda: pm.Bernoulli("x", 0.3, shape=2),
    "beta binomial": lambda: pm.BetaBinomial("x", n=5, alpha=2, beta=3),
    "binomial": lambda: pm.Binomial("x", [2, 5], 0.3),
    "categorical": lambda: pm.Categorical("x", SHARES),
    "censored": lambda: pm.Censored("x", pm.Poisson.dist(3), lower=1, upper=4),
    "dims": lambda: pmd.Categorical("x", pmd.as_xtensor([0.4, 0.6], dims=("g",)), core_dims="g"),
    "dirichlet multinomial": lambda: pm.DirichletMultinomial("x", 3, SHARES),
    "geometric": lambda: pm.Geometric("x", 0.4),
    "hurdle": lambda: pm.HurdlePoisson("x", psi=0.6, mu=3),
    "hypergeometric": lambda: pm.HyperGeometric("x", N=9, k=6, n=5),
    "multinomial": lambda: pm.Multinomial("x", 3, SHARES),
    "negative binomial": lambda: pm.NegativeBinomial("x", mu=2, alpha=3),
    "ordered": lambda: pm.OrderedLogistic("x", 0.3, [-1, 1], compute_p=False),
    "truncated": lambda: pm.Truncated("x", pm.Poisson.dist(3), lower=1, upper=4),
    "uniform": lambda: pm.DiscreteUniform("x", -2, 3),
    "weibull": lambda: pm.DiscreteWeibull("x", 0.6, 1.5),
    "zero inflated": lambda: pm.ZeroInflatedPoisson("x", psi=0.6, mu=3),
}
NUMPYRO = {
    "BernoulliLogits": (0.3,),
    "BernoulliProbs": (0.3,),
    "BetaBinomial": (2.0, 3.0, 5),
    "BetaNegativeBinomial": (20.0, 10.0, 2.0),
    "BinomialLogits": (0.3, np.array([2, 5])),
    "BinomialProbs": (0.3, 5),
    "CategoricalLogits": (SHARES,),
    "CategoricalProbs": (SHARES,),
    "DirichletMultinomial": (SHARES, 3),
    "DiscreteUniform": (-2, 3),
    "GammaPoisson": (2.0, 1.0),
    "GeometricLogits": (0.3,),
    "GeometricProbs": (0.4,),
    "HurdleLogits": (dist.Poisson(3.0), 0.3),
    "HurdlePoisson": (0.3, 3.0),
    "HurdleProbs": (dist.Poisson(3.0), 0.3),
    "MultinomialLogits": (SHARES, 3),
    "MultinomialProbs": (SHARES, 3),
    "NegativeBinomial2": (2.0, 3.0),
    "NegativeBinomialLogits": (2.0, -0.3),
    "NegativeBinomialProbs": (2.0, 0.4),
    "OrderedLogistic": (0.3, np.array([-1.0, 1])),
    "Poisson": (3.0,),
    "ZeroInflatedLogits": (dist.Poisson(3.0), 0.3),
    "ZeroInflatedPoisson": (0.3, 3.0),
    "ZeroInflatedProbs": (dist.Poisson(3.0), 0.3),
}


def assert_sums_to_one(target):
    support, reach = target.space.supports["x"], 100
    ends = zip(np.maximum(support.lower, -reach), np.minimum(support.upper, reach), strict=True)
    states = np.stack(np.meshgrid(*(np.arange(low, high + 1) for low, high in ends)), axis=-1)
    points = target.space.unconstrain({"x": states.reshape(-1, *support.shape)})
    assert target.normalised
    assert np.exp(target.log_density(points)).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("kind", PYMC)
def test_a_pymc_prior_that_is_vouched_for_sums_to_one(kind):
    assert_sums_to_one(from_pymc(pymc_model(PYMC[kind])))


@pytest.mark.parametrize("kind", sorted(_numpyro_priors.NORMALISED_DISCRETE))
def test_a_numpyro_prior_that_is_vouched_for_sums_to_one(kind):
    assert_sums_to_one(
        from_numpyro(lambda: numpyro.sample("x", getattr(dist, kind)(*NUMPYRO[kind])))
    )


def test_every_pymc_prior_that_is_vouched_for_is_tested():
    laws = [law for f in PYMC.values() for law in _pymc_priors.laws(pymc_model(f)).values()]
    tested = {type(step.owner.op).__name__ for law in laws for step in law.steps}
    assert tested >= _pymc_priors.NORMALISED_DISCRETE


def test_too_many_labels_are_refused():
    in_pymc = from_pymc(pymc_model(lambda: pm.Bernoulli("z", pm.Beta("p", 1, 1), shape=40)))
    in_numpyro = from_numpyro(lambda: numpyro.sample("z", dist.Bernoulli(np.full(40, 0.5))))
    for target, advice in ((in_pymc, "pm.Mixture"), (in_numpyro, "MixtureSameFamily")):
        with pytest.raises(po.TargetError, match=f"joint states.*{advice}"):
            po.infer(target)
