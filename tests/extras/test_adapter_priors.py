"""Which priors the adapters vouch for, and which they refuse."""

import math

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import posteriori as po
from posteriori.adapters import _numpyro_priors, _pymc_priors, from_numpyro, from_pymc

EYE, ZEROS, CHAIN = np.eye(2), np.zeros(2), np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
COV, HALVES = np.array([[1, 0.4], [0.4, 0.8]]), np.array([0.5, 0.5])
COORDS = {"g": ["a", "b", "c"], "h": [1, 2]}


def pymc_model(declare):
    with pm.Model(coords=COORDS) as model:
        declare()
    return model


def numpyro_of(distribution):
    return from_numpyro(lambda: numpyro.sample("x", distribution()))


def along(dim, values):
    return pmd.as_xtensor(np.array(values, dtype=float), dims=(dim,))


def assert_integrates_to_one(target):
    dim, n = target.space.dim, 2**13
    levels = stats.qmc.Sobol(dim, rng=0).random(n) + 2.0**-31
    points = special.stdtrit(3, levels)
    weights = np.exp(target.log_density(points) - stats.t.logpdf(points, 3).sum(1))
    assert target.proper
    assert weights.std() / math.sqrt(n) < 0.03
    assert weights.mean() == pytest.approx(1, abs=min(0.05, 0.003 + 4 * weights.std() / n**0.5))


PYMC = {
    "asymmetric laplace": lambda: pm.AsymmetricLaplace("x", kappa=2, mu=0, b=1),
    "ar": lambda: pm.AR("x", [0.5], init_dist=pm.Normal.dist(), steps=1),
    "beta": lambda: pm.Beta("x", 2, 3),
    "cauchy": lambda: pm.Cauchy("x", 0, 1),
    "dirichlet": lambda: pm.Dirichlet("x", [2, 2, 3]),
    "sde": lambda: pm.EulerMaruyama(
        "x", 0.5, lambda x, a: (-a * x, 1.0), (1.0,), init_dist=pm.Normal.dist(), steps=1
    ),
    "exgaussian": lambda: pm.ExGaussian("x", mu=0, sigma=1, nu=1),
    "exponential": lambda: pm.Exponential("x", 1),
    "garch": lambda: pm.GARCH11("x", 0.5, 0.2, 0.3, 1.0, steps=1),
    "gamma": lambda: pm.Gamma("x", 3, 2),
    "gumbel": lambda: pm.Gumbel("x", 0, 1),
    "halves": lambda: (pm.HalfCauchy("x", 1), pm.HalfNormal("y"), pm.HalfStudentT("z", 4)),
    "interpolated": lambda: pm.Interpolated("x", np.arange(4.0), np.array([1, 3, 2, 1.0])),
    "inverse gamma": lambda: pm.InverseGamma("x", 3, 2),
    "kronecker": lambda: pm.KroneckerNormal("x", ZEROS, covs=[COV, np.eye(1)]),
    "kumaraswamy": lambda: pm.Kumaraswamy("x", 2, 3),
    "lkj": lambda: pm.LKJCorr("x", n=3, eta=2),
    "lkj covariance": lambda: pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=pm.Gamma.dist(3, 3)),
    "lkj uniform": lambda: pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=pm.Uniform.dist(0, 2)),
    "laplace": lambda: pm.Laplace("x", 0, 1),
    "logs": lambda: (pm.LogNormal("x"), pm.Logistic("y")),
    "logit normal": lambda: pm.LogitNormal("x"),
    "matrix normal": lambda: pm.MatrixNormal("x", np.zeros((2, 1)), rowcov=COV, colcov=np.eye(1)),
    "mixture": lambda: pm.NormalMixture("x", HALVES, mu=[-1, 1]),
    "moyal": lambda: pm.Moyal("x"),
    "multivariate t": lambda: pm.MvStudentT("x", 5, mu=ZEROS, scale=COV),
    "normal": lambda: pm.MvNormal("x", ZEROS, COV),
    "precision": lambda: pm.MvNormal("x", ZEROS, tau=COV),
    "pareto": lambda: pm.Pareto("x", 3, 1),
    "walk": lambda: pm.GaussianRandomWalk("x", init_dist=pm.Normal.dist(), steps=1),
    "rice": lambda: pm.Rice("x", nu=1, sigma=1),
    "skews": lambda: (pm.SkewNormal("x", alpha=2), pm.SkewStudentT("y", a=3, b=2)),
    "sticks": lambda: pm.StickBreakingWeights("x", alpha=2, K=2),
    "student": lambda: pm.StudentT("x", 4),
    "bounded": lambda: (pm.Triangular("x", 0, 1, 0.3), pm.Uniform("y"), pm.VonMises("z", 0, 1)),
    "truncated": lambda: (
        pm.Truncated("x", pm.Gamma.dist(2, 1), lower=0.2, upper=3),
        pm.TruncatedNormal("y", lower=0),
    ),
    "wald": lambda: pm.Wald("x", 1, 2),
    "weibull": lambda: pm.Weibull("x", 2, 1),
    "wishart": lambda: pm.Wishart("x", 3, EYE / 2),
    "zero sum": lambda: pm.ZeroSumNormal("x", shape=3),
    "symbolic": lambda: pm.CustomDist("x", dist=lambda size: 1 + 2 * pm.Normal.dist(size=size)),
    "dims": lambda: pmd.Normal("x", pmd.Normal("mu", sigma=0.5), pmd.Gamma("sd", 9, 9), dims="h"),
    "dims bounds": lambda: pmd.Uniform("x", along("h", [0, 1]), 3, dims="h"),
    "dims simplex": lambda: pmd.Dirichlet("x", along("g", [2, 2, 3]), core_dims="g"),
    "dims simplex first": lambda: pmd.Dirichlet(
        "x", along("g", [2, 2, 3]), core_dims="g", dims=("g", "h")
    ),
    "dims zero sum": lambda: pmd.ZeroSumNormal("x", core_dims="g", dims="g"),
}
NUMPYRO = {
    "AsymmetricLaplace": (0, 1, 2),
    "AsymmetricLaplaceQuantile": (0, 0.3, 0.3),
    "Beta": (2, 3),
    "BetaProportion": (0.4, 5),
    "CAR": (np.zeros(3), 0.5, 1.0, CHAIN),
    "Cauchy": (),
    "Chi2": (3,),
    "CirculantNormal": (np.zeros(3), np.array([1, 0.3, 0.3])),
    "Dagum": (2, 3, 1),
    "Dirichlet": (np.full(3, 2.0),),
    "DoublyTruncatedPowerLaw": (-2.0, 1.0, 5.0),
    "EulerMaruyama": (np.array([0, 0.5]), lambda x, t: (-x, 1 + 0 * x), dist.Normal()),
    "ExpandedDistribution": (dist.Normal(), (2,)),
    "Exponential": (),
    "FoldedDistribution": (dist.Normal(1),),
    "Gamma": (3, 2),
    "GaussianCopula": (dist.Normal(ZEROS), np.array([[1, 0.4], [0.4, 1]])),
    "GaussianCopulaBeta": (2 + ZEROS, 3 + ZEROS, np.array([[1, 0.4], [0.4, 1]])),
    "GaussianRandomWalk": (1.0, 2),
    "GaussianStateSpace": (2, np.eye(1) / 2, np.eye(1)),
    "Gompertz": (1.0,),
    "Gumbel": (),
    "HalfCauchy": (),
    "HalfNormal": (),
    "Independent": (dist.Normal(ZEROS), 1),
    "InverseGamma": (3, 2),
    "InverseWishart": (4.0, 3 * EYE),
    "InverseWishartCholesky": (4.0, 3 * EYE),
    "Kumaraswamy": (2, 3),
    "LKJ": (3, 2.0),
    "LKJCholesky": (3, 2.0),
    "Laplace": (),
    "LeftTruncatedDistribution": (dist.Normal(), 0.5),
    "LeftTruncatedGamma": (dist.Gamma(2.0), 0.5),
    "Levy": (0.0, 0.5),
    "LogNormal": (),
    "LogUniform": (1, 5),
    "Logistic": (),
    "LowRankMultivariateNormal": (ZEROS, HALVES[:, None], HALVES),
    "LowerTruncatedPowerLaw": (-3.0, 1.0),
    "MatrixNormal": (np.zeros((2, 1)), EYE, np.eye(1)),
    "MixtureGeneral": (dist.Categorical(HALVES), [dist.Normal(), dist.Laplace(1)]),
    "MixtureSameFamily": (dist.Categorical(HALVES), dist.Normal(np.array([-1, 1.0]))),
    "MultivariateNormal": (ZEROS, COV),
    "MultivariateStudentT": (5, ZEROS, EYE),
    "Normal": (),
    "Pareto": (1, 3),
    "RelaxedBernoulliLogits": (1.0, 0.3),
    "RightTruncatedDistribution": (dist.Normal(), 0.5),
    "RightTruncatedGamma": (dist.Gamma(2.0), 2.5),
    "SoftLaplace": (0, 1),
    "StudentT": (4,),
    "TransformedDistribution": (dist.HalfNormal(), dist.transforms.AffineTransform(-1, 2)),
    "TwoSidedTruncatedDistribution": (dist.Normal(), -1, 0.5),
    "TwoSidedTruncatedGamma": (dist.Gamma(2.0), 0.5, 3),
    "Uniform": (),
    "VonMises": (0.5, 2.0),
    "Weibull": (1, 2),
    "Wishart": (3.0, EYE / 2),
    "WishartCholesky": (3.0, EYE / 2),
    "ZeroSumNormal": (1.0, (3,)),
}


@pytest.mark.parametrize("kind", PYMC)
def test_a_pymc_prior_that_is_vouched_for_integrates_to_one(kind):
    assert_integrates_to_one(from_pymc(pymc_model(PYMC[kind])))


@pytest.mark.parametrize("kind", sorted(_numpyro_priors.NORMALISED))
def test_a_numpyro_prior_that_is_vouched_for_integrates_to_one(kind):
    assert_integrates_to_one(numpyro_of(lambda: getattr(dist, kind)(*NUMPYRO[kind])))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_an_imputed_entry_keeps_the_evidence():
    model = pymc_model(lambda: pm.MvNormal("y", ZEROS, COV, observed=[0.7, np.nan]))
    evidence = po.infer(from_pymc(model), rng=0).log_evidence
    assert evidence.value == pytest.approx(stats.norm.logpdf(0.7), abs=4 * evidence.error)


def test_every_pymc_prior_that_is_vouched_for_is_tested():
    laws = [law for f in PYMC.values() for law in _pymc_priors.laws(pymc_model(f)).values()]
    tested = {type(step.owner.op).__name__ for law in laws for step in law.steps}
    assert _pymc_priors.NORMALISED - tested == {"PartialObservedRV"}


class Unscaled(dist.Normal):
    def log_prob(self, value):
        return -(value**2)


class OwnExp(dist.transforms.ExpTransform):
    def log_abs_det_jacobian(self, x, y, intermediates=None):
        return 0 * x


def custom(name="x", **options):
    return pm.CustomDist(name, logp=lambda value: -(value**2), **options)


UNKNOWN_CONSTANTS = {
    "car": lambda: pm.CAR("x", mu=np.zeros(3), W=CHAIN, alpha=0.5, tau=1),
    "icar": lambda: pm.ICAR("x", W=CHAIN),
    "custom": custom,
    "custom in a mixture": lambda: pm.Mixture(
        "x", HALVES, [pm.Normal.dist(), pm.CustomDist.dist(logp=lambda value: -(value**2))]
    ),
    "flat start": lambda: pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), steps=2),
    "flat start of an ar": lambda: pm.AR("x", [0.5], init_dist=pm.Flat.dist(), steps=2),
    "signed sds": lambda: pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=pm.Normal.dist()),
    "partly signed sds": lambda: pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=pm.Uniform.dist(-1, 2)),
    "observed car": lambda: pm.CAR(
        "y", mu=pm.Normal("x", shape=3), W=CHAIN, alpha=0.5, tau=1, observed=np.ones(3)
    ),
    "dims flat": lambda: pmd.Flat("x"),
    "dims cut": lambda: pmd.Normal("x", transform=pmd.transforms.log_transform),
}


@pytest.mark.parametrize("kind", UNKNOWN_CONSTANTS)
def test_a_pymc_prior_without_its_constant_gives_no_evidence(kind):
    assert not from_pymc(pymc_model(UNKNOWN_CONSTANTS[kind])).proper


@pytest.mark.parametrize(
    "distribution",
    [
        Unscaled,
        lambda: dist.TruncatedPolyaGamma(),
        lambda: dist.MixtureGeneral(dist.Categorical(HALVES), [dist.Normal(), Unscaled()]),
        lambda: dist.TransformedDistribution(dist.Normal(), OwnExp()),
    ],
)
def test_a_numpyro_prior_without_its_constant_gives_no_evidence(distribution):
    assert not numpyro_of(distribution).proper


def test_a_likelihood_of_the_users_own_keeps_the_evidence_but_not_the_promise():
    def in_numpyro():
        numpyro.sample("y", Unscaled(numpyro.sample("x", dist.Normal())), obs=1.0)

    in_pymc = pymc_model(lambda: (pm.Normal("x"), custom("y", observed=1.0)))
    for target in (from_numpyro(in_numpyro), from_pymc(in_pymc)):
        assert target.proper
        assert not target.normalised


PYMC_ATOMS = {
    "hurdle": lambda: pm.HurdleGamma("x", psi=0.5, alpha=2, beta=1),
    "censored": lambda: pm.Censored("x", pm.Normal.dist(), lower=0, upper=None),
    "dirac": lambda: pm.Mixture("x", HALVES, [pm.Normal.dist(), pm.DiracDelta.dist(0.0)]),
    "clipped": lambda: pm.CustomDist("x", dist=lambda size: pt.clip(pm.Normal.dist(), 0, 1)),
    "rounded": lambda: pm.CustomDist("x", dist=lambda size: pt.round(pm.Normal.dist())),
    "imputed hurdle": lambda: pm.HurdleLogNormal("x", psi=0.5, observed=[0, 1.2, np.nan]),
    "imputed censored": lambda: pm.Censored(
        "x", pm.Normal.dist(), lower=0, upper=None, observed=[0, 1.2, np.nan]
    ),
    "dims": lambda: pmd.Censored("x", pmd.Normal.dist(dim_lengths={}), lower=0),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", PYMC_ATOMS)
def test_a_pymc_latent_variable_with_an_atom_is_refused(kind):
    with pytest.raises(po.TargetError, match=r"variable x\w* has a point mass"):
        from_pymc(pymc_model(PYMC_ATOMS[kind]))


@pytest.mark.parametrize(
    "distribution",
    [
        lambda: dist.Delta(1.0),
        lambda: dist.HurdleGamma(0.3, 2.0, 1.0),
        lambda: dist.HurdleLogNormal(0.3).expand([2]).mask(False),
        lambda: dist.LeftCensoredDistribution(dist.Normal(), True),
        lambda: dist.MixtureGeneral(
            dist.Categorical(HALVES),
            [dist.Normal(), dist.Delta(0.0)],
            support=dist.constraints.real,
        ),
    ],
)
def test_a_numpyro_latent_variable_with_an_atom_is_refused(distribution):
    with pytest.raises(po.TargetError, match="x has a point mass"):
        numpyro_of(distribution)


def test_observed_atoms_are_served():
    y = np.array([0, 0, 1.2, 2, 0, 0.7])

    def in_numpyro():
        gate = numpyro.sample("psi", dist.Beta(2, 1))
        numpyro.sample("y", dist.HurdleGamma(1 - gate, 2.0, 1.0), obs=jnp.asarray(y))

    in_pymc = pymc_model(
        lambda: pm.HurdleGamma("y", psi=pm.Beta("psi", 2, 1), alpha=2, beta=1, observed=y)
    )
    for target in (from_numpyro(in_numpyro), from_pymc(in_pymc)):
        assert target.normalised
        assert po.infer(target, rng=0).mean("psi").value == pytest.approx(5 / 9, abs=0.002)
