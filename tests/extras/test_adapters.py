"""Each adapter against the real library: names, constraints, gradients and evidence."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pymc.dims
import pytensor
import pytest
from numpyro.contrib.control_flow import scan
from scipy import special, stats

import posteriori as po
from posteriori.adapters import from_jax, from_numpyro, from_pymc

DOSE, DEATHS = np.array([-0.86, -0.30, -0.05, 0.73]), np.array([0, 1, 3, 5])
Y = np.array([2.68, 1.19, -0.97, -0.98, -1.03])


def jax_bioassay():
    def log_density(alpha, beta, animals):
        logit = alpha + beta * DOSE
        choices = np.log(special.comb(animals, DEATHS))
        fit = choices + DEATHS * logit - animals * jax.nn.softplus(logit)
        return fit.sum() + jax.scipy.stats.norm.logpdf(jnp.array([alpha, beta]), 0, 10).sum()

    return from_jax(log_density, {"alpha": po.real(), "beta": po.real(), "animals": 5})


def numpyro_bioassay():
    def model(dose, deaths=None):
        alpha = numpyro.sample("alpha", dist.Normal(0, 10))
        beta = numpyro.sample("beta", dist.Normal(0, 10))
        logit = numpyro.deterministic("logit", alpha + beta * dose)
        with numpyro.plate("groups", len(dose)):
            numpyro.sample("deaths", dist.Binomial(5, logits=logit), obs=deaths)

    return from_numpyro(model, DOSE, deaths=DEATHS)


def pymc_bioassay():
    with pm.Model():
        alpha, beta = pm.Normal("alpha", 0, 10, initval=1.0), pm.Normal("beta", 0, 10)
        logit = pm.Deterministic("logit", alpha + beta * pm.Data("dose", DOSE))
        pm.Binomial("deaths", n=5, logit_p=logit, observed=DEATHS)
        return from_pymc()


def numpyro_of(distribution):
    return from_numpyro(lambda: numpyro.sample("x", distribution()))


def pymc_of(declare):
    with pm.Model() as model:
        declare()
    return from_pymc(model)


def pymc_minibatch():
    pm.Normal("y", pm.Normal("mu"), observed=pm.Minibatch(Y, batch_size=2), total_size=len(Y))


def assert_gradient_is_exact(target):
    points = np.random.default_rng(0).normal(size=(3, target.space.dim)) / 2
    points = points[np.isfinite(target.log_density(points))]
    steps = 1e-5 * np.eye(target.space.dim)
    slopes = [
        (target.log_density(p + steps) - target.log_density(p - steps)) / 2e-5 for p in points
    ]
    assert len(points)
    np.testing.assert_allclose(target.gradient(points), slopes, rtol=1e-5, atol=1e-6)


def integrates_to_one(target, n=8000):
    proposal = stats.multivariate_t(np.zeros(target.space.dim), df=3, seed=0)
    points = proposal.rvs(n).reshape(n, -1)
    weights = np.exp(target.log_density(points) - proposal.logpdf(points))
    error = weights.std() / math.sqrt(n)
    assert error < 0.04
    return abs(weights.mean() - 1) < 4 * error


@pytest.fixture(scope="module", params=[jax_bioassay, numpyro_bioassay, pymc_bioassay])
def bioassay(request):
    return request.param()


def test_the_bioassay_has_its_means_and_evidence(bioassay):
    post = po.infer(bioassay, rng=1, tol=1e-3)
    assert post.converged
    assert post.mean("alpha").value == pytest.approx(0.956, abs=0.004)
    assert post.mean("beta").value == pytest.approx(8.893, abs=0.015)
    assert post.log_evidence.value == pytest.approx(-5.8851, abs=0.003)


def test_the_density_is_in_float64_at_any_batch_size(bioassay):
    for n in (1, 5, 300):
        alpha, beta = (points := np.random.default_rng(n).normal(size=(n, 2))).T
        chance = special.expit(alpha[:, None] + beta[:, None] * DOSE)
        expected = stats.binom.logpmf(DEATHS, 5, chance).sum(1)
        expected += stats.norm.logpdf(points, 0, 10).sum(1)
        np.testing.assert_allclose(bioassay.log_density(points), expected, rtol=1e-8)
    assert jnp.ones(1).dtype == np.float32


def test_the_gradient_is_exact(bioassay):
    assert_gradient_is_exact(bioassay)


def test_threads_and_copies_give_the_same_values(bioassay):
    batches = np.random.default_rng(0).normal(size=(16, 50, 2))
    expected = [bioassay.log_density(batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(bioassay.log_density, batches)), expected)
    kernel = pickle.loads(cloudpickle.dumps(bioassay.kernel))
    np.testing.assert_array_equal(kernel(batches[0]), expected[0])


def test_jax_traces_once_whatever_the_batch_sizes():
    traces = []
    target = from_jax(lambda x: traces.append(x) or -(x**2).sum(), po.positive(shape=2))
    for n in (1, 7, 1000):
        target.log_density(np.zeros((n, 2)))
    assert_gradient_is_exact(target)
    assert len(traces) == 1


def test_jax_batches_shrink_as_the_data_grow():
    data = np.zeros(1_000_000)
    target = from_jax(lambda mu: -((data - mu) ** 2).sum(), {"mu": po.real()})
    assert target.batch_size == 1
    target.batch_size = 2
    np.testing.assert_allclose(target.log_density(np.ones((3, 1))), -1e6)
    assert from_jax(lambda x: -(x**2), po.real(), batch_size=8).batch_size == 8


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: from_jax(lambda x: -(x**2), po.real(shape=2)), "one real number"),
        (lambda: from_jax(lambda x: None, po.real()), "one real number"),
        (lambda: from_jax(lambda a: a, {"b": po.real()}), "keywords b"),
        (lambda: from_jax(lambda x: x, po.real(), batch_size=0), "batch_size"),
        (lambda: from_jax(lambda x: -(x**2), po.real(), pointwise=True), "a pair"),
        (lambda: from_numpyro(lambda: numpyro.plate("n", 9, subsample_size=3)), "subsamples"),
        (lambda: from_numpyro(lambda: None), "no free parameter"),
        (lambda: from_numpyro(3), "NumPyro model"),
        (lambda: pymc_of(lambda: None), "no free parameter"),
        (lambda: pymc_of(pymc_minibatch), "minibatch"),
        (lambda: from_pymc("model"), "pymc.Model"),
    ],
)
def test_bad_models_are_refused(make, cause):
    with pytest.raises(po.TargetError, match=cause):
        make()


def numpyro_moving_bound():
    numpyro.sample("x", dist.Uniform(0, numpyro.sample("top", dist.Gamma(3, 2))))


def numpyro_walk():
    def step(previous, _):
        return numpyro.sample("x", dist.TruncatedNormal(previous, 1, low=np.array([0.0, -1]))), None

    scan(step, jnp.zeros(2), None, length=2)


def pymc_sorted(family, **arguments):
    return lambda: pymc_of(
        lambda: family("x", transform=pm.distributions.transforms.ordered, **arguments)
    )


PRIORS_ALONE = {
    "numpyro bounds": lambda: numpyro_of(lambda: dist.Uniform(np.array([0.0, 2]), 5)),
    "numpyro simplices": lambda: numpyro_of(lambda: dist.Dirichlet(np.full((2, 3), 2.0))),
    "numpyro circle": lambda: numpyro_of(lambda: dist.VonMises(0.5, 2.0)),
    "numpyro ordered": lambda: numpyro_of(
        lambda: dist.TransformedDistribution(
            dist.Normal().expand([3]), dist.transforms.OrderedTransform()
        )
    ),
    "numpyro correlation": lambda: numpyro_of(lambda: dist.LKJ(3, 2.0)),
    "numpyro factor": lambda: numpyro_of(lambda: dist.LKJCholesky(3, 2.0)),
    "numpyro covariance": lambda: numpyro_of(lambda: dist.Wishart(3.0, np.eye(2) / 2)),
    "numpyro zero sum": lambda: numpyro_of(lambda: dist.ZeroSumNormal(1.0, (3,))),
    "numpyro moving bound": lambda: from_numpyro(numpyro_moving_bound),
    "numpyro scan": lambda: from_numpyro(numpyro_walk),
    "pymc bounds": lambda: pymc_of(lambda: pm.Uniform("x", [0, 2], 5)),
    "pymc half lines": lambda: pymc_of(
        lambda: (pm.TruncatedNormal("x", upper=1), pm.Gamma("y", 3, 2), pm.Beta("z", 2, 3))
    ),
    "pymc untransformed": lambda: pymc_of(lambda: pm.HalfNormal("x", default_transform=None)),
    "pymc simplices": lambda: pymc_of(lambda: pm.Dirichlet("x", np.full((2, 3), 2.0))),
    "pymc circle": lambda: pymc_of(lambda: pm.VonMises("x", 0.5, 2)),
    "pymc normal": lambda: pymc_of(lambda: pm.MvNormal("x", np.zeros(2), [[1, 0.5], [0.5, 1]])),
    "pymc ordered": pymc_sorted(pm.Normal, mu=np.zeros(3)),
    "pymc positive ordered": pymc_sorted(pm.LogNormal, shape=2),
    "pymc lkj": lambda: pymc_of(lambda: pm.LKJCorr("x", n=3, eta=2)),
    "pymc lkj covariance": lambda: pymc_of(
        lambda: pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=pm.Gamma.dist(3, 3))
    ),
    "pymc zero sum": lambda: pymc_of(lambda: pm.ZeroSumNormal("x", shape=3)),
    "pymc moving bound": lambda: pymc_of(lambda: pm.Uniform("x", 0, pm.Gamma("top", 3, 2))),
}


@pytest.mark.parametrize("kind", PRIORS_ALONE)
def test_a_prior_alone_has_an_evidence_of_one(kind):
    target = PRIORS_ALONE[kind]()
    assert target.proper
    assert integrates_to_one(target)
    assert_gradient_is_exact(target)


@pytest.mark.parametrize(
    "make",
    [
        lambda: numpyro_of(lambda: dist.ImproperUniform(dist.constraints.positive, (), ())),
        lambda: numpyro_of(lambda: dist.Normal().mask(False).expand([2])),
        lambda: pymc_of(lambda: pm.HalfFlat("x")),
        lambda: pymc_of(lambda: pm.Normal("x", transform=pm.distributions.transforms.log)),
        pymc_sorted(pm.Normal, mu=[-1, 1]),
    ],
)
def test_a_prior_that_is_not_normalised_is_marked(make):
    assert not make().proper


def test_a_flat_prior_gives_a_posterior_without_evidence():
    target = pymc_of(lambda: pm.Normal("y", pm.Flat("mu"), 1, observed=Y))
    post = po.infer(target, rng=0)
    assert post.log_evidence is None
    assert post.mean("mu").value == pytest.approx(Y.mean(), abs=0.01)


def test_one_invalid_point_does_not_spoil_a_pymc_batch():
    def declare():
        scale = pm.Normal("scale", 2, 1)
        pm.Normal("y", 0, scale, observed=Y)
        pm.Potential("tilt", scale)

    found = pymc_of(declare).log_density(np.array([[2.0], [-1.0]]))
    expected = stats.norm.logpdf(0) + stats.norm.logpdf(Y, 0, 2).sum() + 2
    assert found.tolist() == [pytest.approx(expected), -np.inf]


def test_a_covariance_model_has_one_posterior_in_both_libraries():
    pairs = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 1.2], [1.2, 4]], size=30)

    def in_numpyro():
        sd = numpyro.sample("sd", dist.HalfNormal(5), sample_shape=(2,))
        root = sd[:, None] * numpyro.sample("factor", dist.LKJCholesky(2, 2.0))
        numpyro.sample("y", dist.MultivariateNormal(0, scale_tril=root), obs=pairs)

    def in_pymc():
        root, _, _ = pm.LKJCholeskyCov("packed", n=2, eta=2, sd_dist=pm.HalfNormal.dist(5))
        pm.MvNormal("y", 0, chol=root, observed=pairs)

    first = po.infer(from_numpyro(in_numpyro), rng=0).mean(lambda sd, factor: sd[1] * factor[1])
    second = po.infer(pymc_of(in_pymc), rng=0).mean(lambda packed: packed[1:])
    assert (np.abs(first.value - second.value) < 4 * np.hypot(first.error, second.error)).all()


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize("jitted", [True, False])
def test_float32_traces_of_the_same_array_neither_round_ours_nor_break(ours_first, jitted):
    dates = 2459000.5 + np.random.default_rng(0).normal(size=20) / 100

    def log_density(x):
        return -jnp.sum((jnp.asarray(dates) - 2459000.5 - x) ** 2) / 2e-4 + 0 * (dates * x).sum()

    theirs = jax.jit(log_density)
    if not ours_first:
        theirs(0.0)
    target = from_jax(theirs if jitted else log_density, po.real())
    found = po.infer(target, rng=0).mean("x")
    assert found.value == pytest.approx(dates.mean() - 2459000.5, abs=1e-5)
    assert theirs(0.0).dtype == np.float32


def cube_root_by_iteration(x):
    return jax.lax.while_loop(
        lambda r: abs(r**3 + r - x) > 1e-12 * (1 + abs(x)),
        lambda r: r - (r**3 + r - x) / (3 * r * r + 1),
        jnp.cbrt(x),
    )


def black_box_in_pymc():
    square = pytensor.compile.ops.wrap_py([pytensor.tensor.dscalar], [pytensor.tensor.dscalar])(
        lambda x: np.asarray(-x * x / 2)
    )
    pm.Potential("box", square(pm.Flat("x")))


@pytest.mark.parametrize(
    "make",
    [
        lambda: from_jax(
            lambda x: -(((r := cube_root_by_iteration(x)) ** 3 + r) ** 2) / 2, po.real()
        ),
        # The branch that is not taken makes the gradient NaN.
        lambda: from_jax(lambda x: -x * x / 2 - jnp.where(x < 99, 0, jnp.sqrt(x - 99)), po.real()),
        lambda: pymc_of(black_box_in_pymc),
    ],
)
def test_a_model_without_a_usable_gradient_is_fitted(make):
    post = po.infer(make(), rng=0)
    assert post.converged
    assert post.sd("x").value == pytest.approx(1, abs=0.002)


def test_a_pymc_model_with_named_dimensions():
    with pm.Model(coords={"g": ["a", "b", "c"]}) as model:
        mu = pymc.dims.Normal("mu", dims="g")
        pymc.dims.Normal("y", mu, observed=pymc.dims.as_xtensor(Y[:3], dims=("g",)))
    assert_gradient_is_exact(target := from_pymc(model))
    post = po.infer(target, rng=0)
    np.testing.assert_allclose(post.mean("mu").value, Y[:3] / 2, atol=0.02)
    assert post.log_evidence.value == pytest.approx(
        stats.norm.logpdf(Y[:3], 0, 2**0.5).sum(), abs=0.02
    )
