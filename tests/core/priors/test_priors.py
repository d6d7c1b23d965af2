"""Priors of every kind: densities against SciPy, draws against densities, and bad input."""

import math
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from scipy import integrate, special, stats

import posteriori as po
from posteriori._priors.families import FAMILIES
from posteriori._priors.joint import Priors

SHAPES = {
    "truncnorm": [(-1, 2), (30, np.inf), (-np.inf, -12)],
    "lognorm": [(0.7,)],
    "loguniform": [(1e-3, 50)],
    "gamma": [(0.4,), (1,), (250,)],
    "invgamma": [(0.5,), (3,)],
    "beta": [(0.6, 2), (1, 1), (300, 20)],
    "t": [(1.5,), (1e9,), (np.inf,)],
    "vonmises": [(0.5,), (900,)],
}
CLOSED = [
    getattr(stats, name)(*shapes, loc=loc, scale=scale)
    for name in FAMILIES
    for shapes in SHAPES.get(name, [()])
    for loc, scale in [(0, 1), (-3, 0.25)]
]
LEVELS = np.array([1e-6, 0.01, 0.3, 0.5, 0.8, 0.999, 1 - 1e-6])
MATRIX = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
HISTOGRAM = stats.rv_histogram(([1.0, 3.0, 2.0], [0.0, 1.0, 2.0, 3.0]))

KINDS = {
    "classic": lambda: stats.weibull_min(1.5, scale=2),
    "histogram": lambda: HISTOGRAM,
    "modern": lambda: stats.Normal(mu=[1, -2], sigma=0.5),
    "modern uniform": lambda: stats.Uniform(a=-1, b=3),
    "transformed": lambda: stats.exp(0.5 * stats.Normal() + 1),
    "made": lambda: stats.make_distribution(stats.gamma)(a=3),
    "array arguments": lambda: stats.gamma([2, 5], scale=[1, 0.1]),
    "list": lambda: [stats.norm(1, 2), stats.expon(), stats.beta(2, 3)],
    "iid": lambda: po.iid(stats.halfnorm(scale=3), (2, 2)),
    "iid vectors": lambda: po.iid(stats.dirichlet([2, 3, 4]), 2),
    "list of vectors": lambda: [stats.dirichlet([2, 3]), stats.dirichlet([9, 2])],
    "ordered": lambda: po.iid(stats.norm(1, 2), 3, ordered=True),
    "ordered positive": lambda: po.iid(stats.gamma(3), 2, ordered=True),
    "normal": lambda: stats.multivariate_normal([1, 2, 3], MATRIX),
    "t": lambda: stats.multivariate_t([1, 2, 3], MATRIX, df=5),
    "dirichlet": lambda: stats.dirichlet([2, 1, 5]),
    "wishart": lambda: stats.wishart(6, MATRIX),
    "invwishart": lambda: stats.invwishart(7, MATRIX),
    "lkj": lambda: po.lkj(4, 2.5),
    "lkj uniform": lambda: po.lkj(3),
    "truncate": lambda: stats.truncate(stats.Normal(), lb=1),
    "truncated normal": lambda: po.truncated(stats.norm(0, 0.1), 5),
    "truncated tail": lambda: po.truncated(stats.gamma(2), 60, [61, np.inf]),
    "truncated twice": lambda: po.truncated(po.truncated(stats.t(3), 0), upper=2),
    "truncated mixture": lambda: po.truncated(po.mixture([stats.norm(), stats.expon()]), -1, 1),
    "Mixture": lambda: stats.Mixture([stats.Normal(), stats.Normal(mu=2)], weights=[0.2, 0.8]),
    "mixture": lambda: po.iid(po.mixture([stats.norm(), stats.laplace(1, 2)], [1, 3]), 2),
    "joint mixture": lambda: po.mixture([stats.dirichlet([2, 2, 2]), stats.dirichlet([5, 2, 3])]),
    "circle": lambda: stats.vonmises(2, loc=3),
    "circles": lambda: po.mixture([stats.vonmises(2, loc=-1), stats.uniform(0, 2 * np.pi)]),
}


def density(prior, values):
    return Priors(prior).log_density({"x": np.asarray(values, dtype=float)})


def assert_draws_follow_density(priors, n=20_000):
    """The density integrates to one, and its means and squares are those of the draws."""
    rng, target = np.random.default_rng(0), po.from_likelihood(lambda *x, **_: 0.0, priors)
    drawn = target.from_unit_cube(rng.random((n, target.space.dim)))
    centre, spread = drawn.mean(0), np.atleast_2d(np.cov(drawn.T))
    proposal = stats.multivariate_t(centre, spread, df=3)
    points = proposal.rvs(n, random_state=rng).reshape(n, -1)
    weights = np.exp(target.log_prior(points) - proposal.logpdf(points))

    def features(free):
        z = np.tanh((free - centre) / np.sqrt(np.diag(spread)))
        return np.column_stack([np.ones(n), z, z**2, z * np.roll(z, 1, axis=1)])

    ours, theirs = features(drawn), weights[:, None] * features(points)
    error = np.sqrt((ours.var(0) + theirs.var(0)) / n)
    assert error.max() < 0.02
    assert (np.abs(ours.mean(0) - theirs.mean(0)) < 4.5 * error).all()


@pytest.mark.parametrize("frozen", CLOSED, ids=lambda d: f"{d.dist.name}{d.args}{d.kwds['loc']}")
def test_closed_forms_agree_with_scipy(frozen):
    quantiles = frozen.ppf(LEVELS)
    # A quantile that rounds on to a pole has no density to compare.
    inside = quantiles[quantiles > frozen.support()[0]]
    values = np.append(inside, [inside[0] - 100, inside[-1] + 100])
    np.testing.assert_allclose(density(frozen, values), frozen.logpdf(values), 1e-9, 1e-9)
    drawn = Priors(frozen).from_unit_cube(LEVELS[:, None])["x"]
    np.testing.assert_allclose(drawn, quantiles, 1e-8, 1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_normalised_and_drawn_from(kind):
    assert_draws_follow_density(KINDS[kind]())


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_survives_far_points_empty_batches_and_cloudpickle(kind):
    target = po.from_likelihood(lambda x: 0.0, KINDS[kind]())
    points = np.random.default_rng(1).normal(size=(8, target.space.dim))
    points *= np.array([0, 1, 1, 10, 40, 800, 1e6, 1e150])[:, None]
    found = target.log_density(points)
    assert np.isfinite(found[:3]).all()
    assert (found < np.inf).all()
    assert target.log_density(points[:0]).shape == (0,)
    np.testing.assert_array_equal(
        pickle.loads(cloudpickle.dumps(target)).log_density(points), found
    )


@pytest.mark.parametrize("kind", ["normal", "t", "dirichlet", "wishart", "invwishart"])
def test_multivariate_densities_agree_with_scipy(kind):
    frozen = KINDS[kind]()
    values = frozen.rvs(5, random_state=2)
    np.testing.assert_allclose(density(frozen, values), [frozen.logpdf(v) for v in values])


def test_the_uniform_lkj_density_is_one_over_the_volume_of_the_elliptope():
    np.testing.assert_allclose(density(po.lkj(3), [np.eye(3)]), -math.log(math.pi**2 / 2))


@pytest.mark.parametrize(
    ("prior", "outside"),
    [
        (stats.expon(), -1),
        (stats.dirichlet([1, 1]), [0.5, 0.6]),
        (stats.dirichlet([1, 1]), [-0.5, 1.5]),
        (stats.wishart(3, np.eye(2)), [[1, 2], [2, 1]]),
        (stats.invwishart(3, np.eye(2)), [[1, 0.5], [0, 1]]),
        (po.lkj(2), [[2, 0], [0, 2]]),
        (po.iid(stats.norm(), 2, ordered=True), [1, 0]),
        (po.truncated(stats.norm(), 0, 1), 1.5),
        (po.truncated(stats.cauchy(), 0, 1), -0.5),
        (po.flat(po.positive()), -1),
    ],
)
def test_there_is_no_density_outside_the_support(prior, outside):
    assert density(prior, [outside])[0] == -np.inf


def test_truncation_keeps_its_bounds_exactly_and_renormalises():
    for whole in (stats.norm(0.3, 0.7), stats.gumbel_r(0.3, 0.7)):
        priors = Priors(po.truncated(whole, 0, 1.1))
        assert (priors.space.supports["x"].lower, priors.space.supports["x"].upper) == (0, 1.1)
        expected = whole.logpdf(0.5) - math.log(integrate.quad(whole.pdf, 0, 1.1)[0])
        assert priors.log_density({"x": [0.5]})[0] == pytest.approx(expected)


@pytest.mark.parametrize("prior", [stats.gumbel_r(), stats.norm(), stats.exp(stats.Normal())])
def test_the_ends_of_the_unit_cube_stay_finite(prior):
    target = po.from_likelihood(lambda x: 0.0, prior)
    points = target.from_unit_cube(np.array([[1e-300], [1 - 2.0**-53]]))
    assert np.isfinite(target.log_prior(points)).all()
    assert points[1, 0] > 8


def test_vague_priors_whose_draws_underflow_stay_inside():
    priors = {"a": stats.gamma(1e-3), "b": stats.invgamma(1e-3), "c": stats.beta(1e-3, 1e-3)}
    target = po.from_likelihood(lambda a, b, c: 0.0, priors)
    assert np.isfinite(target.from_unit_cube(np.random.default_rng(0).random((200, 3)))).all()


def test_a_subclass_with_a_familiar_name_keeps_its_own_density():
    class Ramp(stats.rv_continuous):
        def _pdf(self, x):
            return 2 * x

    assert density(Ramp(a=0, b=1, name="uniform")(), [0.25])[0] == pytest.approx(math.log(0.5))


def test_a_von_mises_prior_is_on_a_circle():
    assert repr(Priors(stats.vonmises(2)).space.supports["x"]).startswith("circular(-3.14")


@pytest.mark.parametrize("prior", [po.flat(po.positive()), po.positive()])
def test_a_flat_prior_adds_only_the_jacobian_and_is_improper(prior):
    target = po.from_likelihood(lambda a, b: -a, {"a": prior, "b": stats.norm()})
    assert target.log_density([[1.0, 0.0]])[0] == pytest.approx(1 - math.e + stats.norm.logpdf(0))
    assert not target.priors.proper
    assert target.from_unit_cube is None


def test_numbers_and_arrays_fix_parameters():
    priors = Priors({"a": 2, "b": np.float32(1), "c": np.ones(2), "d": stats.norm()})
    assert list(priors.space.fixed) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        (lambda: stats.poisson(-3), "invalid arguments"),
        (lambda: stats.poisson, "family of distributions"),
        (lambda: stats.poisson(3, loc=0.5), "not whole numbers"),
        (lambda: stats.rv_discrete(values=([0.5, 1], [0.5, 0.5])), "not whole numbers"),
        (lambda: stats.multinomial(3, [0.5, 0.5]), "not among the priors"),
        (lambda: [stats.norm(), stats.bernoulli(0.5)], "discrete"),
        (lambda: stats.norm, "norm is a family"),
        (lambda: stats.gamma, "gamma is a family"),
        (lambda: stats.Normal, "Normal is a family"),
        (lambda: stats.dirichlet, "dirichlet is a family"),
        (lambda: stats.norm(0, -1), "scale=-1.0. has invalid arguments"),
        (lambda: stats.norm(np.nan, 1), "invalid arguments"),
        (lambda: stats.norm(0, np.inf), "invalid arguments"),
        (lambda: stats.uniform(1, 0), "invalid arguments"),
        (lambda: stats.gamma([1, -1]), "invalid arguments"),
        (lambda: stats.Normal(sigma=-1), "invalid arguments"),
        (lambda: stats.multivariate_normal(cov=np.ones((2, 2)), allow_singular=True), "singular"),
        (lambda: stats.uniform_direction(3), "not among the priors"),
        (lambda: po.truncated(stats.norm(0, -1), 0), "invalid arguments"),
        (lambda: po.truncated(stats.expon(), upper=-1), "no mass"),
        (lambda: po.truncated(stats.norm(), 2, 1), "no mass"),
        (lambda: po.mixture([stats.norm(), stats.norm()], [1, -1]), "weights"),
        (lambda: po.mixture([stats.norm(), stats.norm(0, -1)]), "invalid arguments"),
        (lambda: po.mixture([stats.norm(), stats.vonmises(1)]), "one circle"),
        (lambda: [stats.norm(), stats.dirichlet([1, 1])], "one shape"),
        (lambda: (0, 1), "not a distribution"),
        (lambda: "normal", "not a distribution"),
        (lambda: None, "not a distribution"),
    ],
)
def test_bad_priors_are_refused_by_name(prior, cause):
    with pytest.raises(po.TargetError, match=f"prior of rate.*{cause}"):
        po.from_likelihood(lambda rate: 0.0, {"rate": prior()})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: po.flat(stats.norm()), "takes a support"),
        (lambda: po.iid(stats.norm(), 0), "at least one"),
        (lambda: po.iid(stats.norm([0, 0]), 3), "shape"),
        (lambda: po.iid(stats.norm([0, 1]), 2, ordered=True), "one distribution"),
        (lambda: po.truncated(stats.dirichlet([1, 1]), 0), "univariate"),
        (lambda: po.truncated(lambda mu: stats.norm(mu), 0), "one function"),
        (lambda: po.mixture([stats.norm()], [1, 1]), "one weight for each"),
        (lambda: po.mixture([stats.norm(), po.flat()]), "proper"),
        (lambda: po.lkj(3, 0), "positive"),
        (lambda: po.given(stats.norm()), "takes a function"),
    ],
)
def test_bad_building_blocks_are_refused(make, cause):
    with pytest.raises(po.TargetError, match=cause):
        make()


GROUP, COVARIATE = np.array([0, 2, 1, 1]), np.array([-1.0, 0.5, 2.0, 3.0])
PARENTS = {"mu": stats.norm(1, 2), "tau": stats.gamma(4), "v": po.iid(stats.norm(), 3), "k": 2.0}
# Each function, the shape of its parameter, and whether it can take a whole batch.
CONDITIONALS = {
    "scalar": (lambda mu, tau: stats.norm(mu, tau), (), True),
    "broadcast": (lambda mu, tau: stats.norm(mu, scale=tau), (7,), True),
    "matrix": (lambda v, tau: stats.norm(v, tau), (3, 3), True),
    "covariate": (lambda mu, tau, k: stats.t(k, mu * COVARIATE, tau), (4,), True),
    "indexed": (lambda v, tau: stats.norm(v[GROUP], tau), (4,), True),
    "first entry": (lambda v: stats.norm(v[0], 1), (), True),
    "modern": (lambda mu, tau: stats.Normal(mu=mu, sigma=tau), (2,), True),
    "default": (lambda mu, width=3: stats.laplace(mu, width), (), True),
    "sum": (lambda v: stats.norm(v.sum(), 1), (3,), False),
    "centred": (lambda v: stats.norm(v - v.mean(), 1), (3,), False),
    "reversed": (lambda v, mu: stats.norm(v[::-1] + mu * COVARIATE[:3], 1), (3,), False),
    "branch": (lambda mu: stats.norm(mu, 1 if mu > 0 else 2), (), False),
    "math": (lambda mu: stats.norm(0, math.exp(mu)), (2,), False),
    "joint": (lambda v, tau: stats.multivariate_normal(v, tau * MATRIX), (3,), False),
}


@pytest.mark.parametrize("kind", CONDITIONALS)
def test_a_conditional_prior_means_what_it_does_at_one_point(kind):
    function, shape, batched = CONDITIONALS[kind]
    calls = []

    def counted(**named):
        calls.append(named)
        return function(**named)

    counted.__wrapped__ = function
    priors = Priors({"theta": po.given(counted, po.real(shape)), **PARENTS})
    names = [*priors.parts["theta"].parents, *priors.parts["theta"].fixed]
    # Batches as long as a parameter's axes are where broadcasting goes wrong in silence.
    for n in (1, 2, 3, 4, 7):
        values = priors.sample(n, np.random.default_rng(n))
        rows = [{k: values[k][i] if k in values else PARENTS[k] for k in names} for i in range(n)]
        expected = [
            function(**r).logpdf(x).sum() for r, x in zip(rows, values["theta"], strict=True)
        ]
        calls.clear()
        np.testing.assert_allclose(priors.log_term("theta", values), expected)
        assert len(calls) <= (1 if batched else n)


@pytest.mark.parametrize(
    "theta",
    [
        po.iid(lambda mu, tau: stats.norm(mu, tau), 2),
        lambda mu, tau: po.iid(stats.norm(mu, tau), 2),
        lambda mu, tau: po.truncated(stats.norm(mu, tau), 0),
        lambda mu, tau: po.truncated(stats.logistic(mu, tau), upper=0),
        lambda mu, tau: po.mixture([stats.norm(mu, 1), stats.norm(0, 3)], [tau, 4]),
        lambda tau: stats.uniform(0, tau),
        lambda mu: stats.vonmises(3, loc=mu),
        po.given(lambda mu: stats.vonmises(3, loc=mu), po.interval(0, 2 * np.pi)),
    ],
)
def test_hierarchies_are_normalised_and_drawn_from(theta):
    assert_draws_follow_density({"theta": theta, "mu": stats.norm(1, 2), "tau": stats.gamma(9)})


@pytest.mark.parametrize(
    ("function", "support"),
    [
        (lambda tau: stats.norm(0, tau), po.real()),
        (lambda tau: stats.gamma(2, scale=tau * np.ones(3)), po.positive(3)),
        (lambda tau: stats.uniform(1, tau), po.interval(1, None)),
        (lambda tau: stats.uniform(-tau, 2 * tau), po.real()),
        (lambda tau: stats.dirichlet(tau * np.ones(3)), po.simplex(3)),
    ],
)
def test_a_bare_function_gets_a_support_that_holds_it(function, support):
    assert repr(Priors({"tau": stats.expon(), "x": function}).space.supports["x"]) == repr(support)


def test_a_bound_that_moves_only_far_out_is_caught_when_it_does():
    priors = Priors({"a": stats.norm(), "x": lambda a: stats.uniform(0, np.maximum(a, 10))})
    with pytest.raises(po.TargetError, match="does not fit in its support"):
        priors.log_density({"a": [11.0], "x": [1.0]})


def test_a_reduction_that_shows_only_far_from_the_origin_is_not_batched():
    v = po.iid(stats.norm(500, 100), 2)
    priors = Priors({"v": v, "x": lambda v: stats.norm(0, max(100, v.max()))})
    values = {"v": np.array([[400.0, 450], [700, 600]]), "x": np.zeros(2)}
    np.testing.assert_allclose(priors.log_term("x", values), stats.norm.logpdf(0, 0, [450, 700]))


@pytest.mark.parametrize(
    "function", [lambda a: stats.uniform(-a * a, 0.3 + a * a), lambda a: stats.vonmises(1, a)]
)
def test_rounding_in_a_bound_is_not_taken_for_lost_mass(function):
    target = po.from_likelihood(lambda a, x: 0.0, {"a": stats.norm(), "x": function})
    parents = np.geomspace(0.1, 1e20, 200)
    found = target.log_density(np.column_stack([parents, np.full(200, -2.0)]))
    assert np.isfinite(found[:50]).all()


def test_arguments_that_are_invalid_only_in_the_tails_give_zero_density_there():
    priors = Priors({"s": stats.norm(10, 1), "x": lambda s: stats.norm(0, s)})
    found = priors.log_density({"s": [10.0, -1.0], "x": [0.0, 0.0]})
    assert found.tolist() == [pytest.approx(-math.log(20 * math.pi)), -np.inf]


@pytest.mark.parametrize(
    ("others", "cause"),
    [
        ({"x": lambda mean: stats.norm(mean)}, "'mean', which is not a parameter"),
        ({"x": lambda x: stats.norm(x)}, "cycle: x -> x"),
        ({"x": lambda y: stats.norm(y), "y": lambda x: stats.norm(x)}, "cycle"),
        ({"x": lambda **kw: stats.norm()}, "name its parameters"),
        ({"x": lambda mu: stats.norm(0, mu)}, "At mu=-.*invalid arguments"),
        ({"x": po.given(lambda mu: stats.poisson(np.exp(mu)), po.real())}, "is on integer"),
        ({"x": lambda mu: -(mu**2)}, "not a distribution"),
        ({"x": po.given(lambda mu: stats.norm(mu), po.positive())}, "po.truncated"),
        ({"x": po.given(lambda mu: stats.norm(mu), po.ordered(2))}, "not on"),
        ({"x": po.given(lambda mu: stats.norm([mu, mu]), po.real())}, "shape"),
        ({"x": po.given(lambda mu: stats.norm([mu, mu]), po.real(3))}, "shape"),
    ],
)
def test_bad_hierarchies_are_refused(others, cause):
    with pytest.raises(po.TargetError, match=cause):
        Priors({"mu": stats.norm(), **others})


def test_replacing_some_priors_keeps_the_rest_and_their_shapes():
    old = Priors({"v": po.iid(stats.norm(), 2), "s": stats.expon(), "k": 3})
    new, values = old.replaced({"v": stats.uniform(0, 4), "k": 3}), {"v": [[1, 2]], "s": [0.5]}
    assert new.log_density(values)[0] == pytest.approx(-math.log(16) - 0.5)
    assert old.log_density(values)[0] == pytest.approx(-math.log(2 * math.pi) - 3)
    tied = old.replaced({"v": lambda s: stats.expon(scale=s)})
    assert tied.log_density(values)[0] == pytest.approx(math.log(4) - 6.5)
    assert not old.replaced({"v": po.flat()}).proper
    assert Priors(stats.norm()).replaced(stats.expon()).space.anonymous


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        ({"share": stats.norm()}, "Did you mean 'shares'"),
        ({"k": stats.norm()}, "new fit"),
        ({"s": 1.0}, "new fit"),
        ({"s": stats.norm([0, 0])}, "new prior of s"),
        ({"shares": stats.uniform()}, "new prior of shares"),
        (stats.norm(), "by name"),
    ],
)
def test_replacing_refuses_another_model(new, cause):
    with pytest.raises(po.TargetError, match=cause):
        Priors({"shares": stats.dirichlet([1, 1]), "s": stats.expon(), "k": 3}).replaced(new)


def test_a_proposal_on_a_circle_covers_it_wherever_it_is_cut():
    proposal = po.toolkit.InFreeCoordinates(po.Space(po.circular()), stats.vonmises(1))
    angles = proposal.space.constrain(proposal.sample(4000, np.random.default_rng(0)))["x"]
    assert np.sin(angles).mean() == pytest.approx(0, abs=0.05)
    assert np.cos(angles).mean() == pytest.approx(special.i1(1) / special.i0(1), abs=0.05)


@pytest.mark.parametrize(
    ("natural", "cause"),
    [(po.flat(po.simplex(3)), "flat"), (po.iid(stats.uniform(), 3), "the model's parameters")],
)
def test_a_proposal_needs_a_density_on_the_space(natural, cause):
    with pytest.raises(po.TargetError, match=cause):
        po.toolkit.InFreeCoordinates(po.Space(po.simplex(3)), natural)


def test_no_heavy_library_is_imported_before_it_is_used():
    program = (
        "import sys, posteriori as po, posteriori.adapters\n"
        "po.from_likelihood(lambda r, m: 0.0, {'r': po.lkj(2), 'm': po.flat()})\n"
        "assert not {'scipy.stats', 'jax', 'numpyro', 'pymc', 'pytensor'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(("library", "args"), [("jax", 2), ("numpyro", 1), ("pymc", 1)])
def test_a_missing_library_gives_the_install_command(library, args, monkeypatch):
    from posteriori import adapters

    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"{library}.numpy", raising=False)
    with pytest.raises(ModuleNotFoundError, match=f"pip install {library}"):
        getattr(adapters, f"from_{library}")(*[None] * args)
