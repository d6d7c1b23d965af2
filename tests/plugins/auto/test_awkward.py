"""Densities as people write them: each gets the right answer, a named doubt or a clear error."""

import decimal
import fractions
import math
import warnings

import numpy as np
import pytest
from scipy import special, stats

import posteriori as po

HALF_LOG_TAU = math.log(2 * math.pi) / 2
LOWEST = np.finfo(float).min
PATIENCE = 200_000


@pytest.fixture
def seed():
    return 0


def log_normal(x, mean=0.0, sd=1.0):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - HALF_LOG_TAU


def batched(f, params, **options):
    return po.from_log_density(f, params, vectorized=True, **options)


def assert_near(estimate, truth, unit):
    miss = np.abs(estimate.value - truth)
    assert np.all(miss < np.minimum(0.05 * unit, 5 * estimate.error + 1e-4 * unit)), estimate


def assert_right(target, seed, mean, sd, log_evidence):
    with warnings.catch_warnings(action="error"):
        post = po.infer(target, rng=seed)
        assert post.converged
        assert_near(post.mean("x"), mean, np.asarray(sd))
        assert np.allclose(post.sd("x").value, sd, rtol=0.1, atol=0)
        assert_near(post.log_evidence, log_evidence, 1)


def assert_flagged(target, seed, words):
    with warnings.catch_warnings(action="error"), pytest.warns(po.ConvergenceWarning, match=words):
        post = po.infer(target, rng=seed)
    assert not post.converged
    assert post.evaluations <= PATIENCE
    assert post.diagnostics[0].fault == "model"


@pytest.mark.parametrize("dim", [1, 2, 4])
@pytest.mark.parametrize("zero", [-np.inf, -9999.0, -1e10, -1e30, LOWEST])
def test_a_wall_through_the_mass(zero, dim, seed):
    def f(x):
        return np.where(x[:, 0] > 6.5, log_normal(x, 7, 2).sum(1), zero)

    cut, others = stats.truncnorm(-0.25, np.inf, 7, 2), np.ones(dim - 1)
    mean, sd = [cut.mean(), *7 * others], [cut.std(), *2 * others]
    assert_right(batched(f, po.real(dim)), seed, mean, sd, stats.norm.logsf(-0.25))


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("zero", [-9999.0, -1e30, LOWEST])
def test_a_sentinel_under_a_prior(zero, dim, seed):
    target = po.from_likelihood(
        lambda x: np.where(x[:, 0] > 1, 0, zero), po.iid(stats.norm(0, 1), dim), vectorized=True
    )
    cut, others = stats.truncnorm(1, np.inf), np.ones(dim - 1)
    assert_right(target, seed, [cut.mean(), *0 * others], [cut.std(), *others], stats.norm.logsf(1))


@pytest.mark.parametrize("zero", [-9999.0, -1e10, LOWEST])
def test_a_sentinel_for_each_term_of_a_sum(zero, seed):
    target = batched(lambda x: np.where(x > 0, -x, zero).sum(1), po.real(2))
    assert_right(target, seed, 1, 1, 0)


@pytest.mark.parametrize("zero", [-1e10, -1e30])
def test_a_sentinel_added_to_a_written_out_prior(zero, seed):
    target = batched(lambda x: np.where(x[:, 0] > 0, 0, zero) + log_normal(x).sum(1), po.real(2))
    assert_right(target, seed, [0.797885, 0], [0.602810, 1], math.log(0.5))


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_far_wall_at_the_top_of_a_straight_slope(dim, seed):
    target = batched(
        lambda x: np.where(x[:, 0] < 3000, -np.abs(x - 3000).sum(1), -np.inf), po.real(dim)
    )
    mean, sd = [2999, 3000, 3000][:dim], [1, 2**0.5, 2**0.5][:dim]
    assert_right(target, seed, mean, sd, (dim - 1) * math.log(2))


def test_an_honest_value_may_be_very_low(seed):
    target = batched(lambda x: log_normal(x, 3e-18, 1e-20).sum(1), po.real(2))
    assert_right(target, seed, 3e-18, 1e-20, 0)


@pytest.mark.parametrize("zero", [-np.inf, -9999.0, -1e30])
@pytest.mark.parametrize(
    ("low", "high", "dim", "start"),
    [
        (90, 110, 1, None),
        (-0.02, -0.01, 1, None),
        (20, 60, 2, None),
        (1234.5, 1234.6, 1, 1234.52),
        (1234.5, 1234.6, 2, 1234.52),
        (1e-7, 2e-7, 3, 1.2e-7),
        (-510, -500, 3, -503),
    ],
)
def test_a_hidden_support(low, high, dim, start, zero, seed):
    def f(x):
        return np.where(((low < x) & (x < high)).all(1), 0, zero)

    target = batched(f, po.real(dim), start=start and [start] * dim)
    assert_right(target, seed, (low + high) / 2, (high - low) / 12**0.5, dim * math.log(high - low))


@pytest.mark.parametrize("zero", [-np.inf, np.nan, -1e30, LOWEST])
@pytest.mark.parametrize("support", [po.real(2), po.interval(0, 1, 2), po.positive(3)])
def test_a_support_that_cannot_be_found_asks_for_a_start(support, zero, seed):
    with pytest.raises(po.TargetError, match="start="):
        po.infer(batched(lambda x: np.full(len(x), zero), support), rng=seed)


@pytest.mark.parametrize("zero", [-9999.0, -1e10])
@pytest.mark.parametrize("support", [po.real(2), po.interval(0, 1, 2), po.positive(3)])
def test_a_likely_sentinel_everywhere_is_named(support, zero, seed):
    assert_flagged(batched(lambda x: np.full(len(x), zero), support), seed, "stand-in.*start=")


@pytest.mark.parametrize("error", [ZeroDivisionError, FloatingPointError, np.linalg.LinAlgError])
@pytest.mark.parametrize("vectorized", [False, True])
def test_a_domain_error_away_from_the_mass(error, vectorized, seed):
    def f(x):
        if np.any(x <= 0):
            raise error
        return (4 * np.log(x) - x).sum(-1)

    target = po.from_log_density(f, po.real(2), vectorized=vectorized)
    assert_right(target, seed, 5, 5**0.5, 2 * math.log(24))


@pytest.mark.parametrize("dim", [1, 3, 6])
def test_nan_where_the_density_has_faded(dim, seed):
    target = batched(lambda x: (2 * np.log(x) - x).sum(1), po.real(dim))
    assert_right(target, seed, 3, 3**0.5, dim * math.log(2))


@pytest.mark.parametrize("dim", [1, 2, 5])
@pytest.mark.parametrize(("low", "high"), [(1.5, np.inf), (0.3, 0.5)])
def test_nan_in_the_mass(low, high, dim, seed):
    def f(x):
        return np.where((low < x[:, 0]) & (x[:, 0] < high), np.nan, log_normal(x).sum(1))

    assert_flagged(batched(f, po.real(dim)), seed, r"NaN.*x=")


def test_an_error_everywhere_is_chained(seed):
    target = po.from_log_density(lambda x: math.sqrt(-1 - x * x), po.real())
    with pytest.raises(po.TargetError, match="start=") as caught:
        po.infer(target, rng=seed)
    assert isinstance(caught.value.__cause__, ValueError)


@pytest.mark.parametrize("vectorized", [False, True])
def test_other_errors_pass_with_a_note(vectorized, seed):
    target = po.from_log_density(lambda rate: {}["y"], {"rate": po.real()}, vectorized=vectorized)
    with pytest.raises(KeyError) as caught:
        po.infer(target, rng=seed)
    assert "rate=" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: np.inf if x[0] > 1 else -x @ x, "inf"),
        (lambda x: None, "None"),
        (lambda x: [None], "None"),
        (lambda x: -x @ x + 0j, "complex"),
        (lambda x: -x * x, "sum"),
        (lambda x: (-x @ x, {"blob": 1}), "one real number"),
        (lambda x: "-1.5", "one real number"),
        (lambda x: x[0] > 0, "one real number"),
    ],
)
def test_what_is_not_one_number_is_refused(f, words, seed):
    with pytest.raises(po.TargetError, match=words):
        po.infer(po.from_log_density(f, po.real(2)), rng=seed)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda v: [v],
        lambda v: (v,),
        lambda v: np.array([[v]]),
        np.array,
        np.float32,
        np.longdouble,
        np.ma.masked_array,
        decimal.Decimal,
        fractions.Fraction,
    ],
)
def test_one_number_in_any_wrapper(wrap, seed):
    target = po.from_log_density(lambda x: wrap(float(log_normal(x, 2, 3))), po.real())
    assert_right(target, seed, 2, 3, 0)


@pytest.mark.parametrize("wrap", [list, lambda v: v[:, None], lambda v: v.astype(np.float32)])
def test_a_batch_in_any_wrapper(wrap, seed):
    target = batched(lambda x: wrap(log_normal(x, 2, 3).sum(1) - 2000), po.real(3))
    assert_right(target, seed, 2, 3, -2000)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: -np.sum(x * x),
        lambda x: -(x * x).sum(0),
        lambda x: -(x[0] ** 2) - x[1] ** 2,
        lambda x: -((x - x.mean(0)) ** 2).sum(1),
        lambda x: -(x * x).sum(1) - 0.01 * np.abs(x).max(),
        lambda x: -np.cumsum((x * x).sum(1)),
    ],
)
def test_mixed_rows_are_refused(f, seed):
    with pytest.raises(po.TargetError, match="vectorized"):
        po.infer(batched(f, po.real(2)), rng=seed)


def test_a_batch_may_be_edited(seed):
    def f(x):
        x -= 4
        return log_normal(x).sum(1)

    assert_right(batched(f, po.real(3)), seed, 4, 1, 0)


@pytest.mark.parametrize("dim", [2, 5])
@pytest.mark.parametrize("offset", [-1e9, 1e9])
def test_huge_offsets_and_wild_scales(offset, dim, seed):
    mean, sd = np.array([4e8, -2e-7, 0, 1e15, -50])[:dim], np.array([0.1, 1e-9, 1e7, 1e12, 1])[:dim]
    target = batched(lambda x: offset + log_normal(x, mean, sd).sum(1), po.real(dim))
    assert_right(target, seed, mean, sd, offset)


@pytest.mark.parametrize("dim", [1, 4])
@pytest.mark.parametrize("offset", [-1e6, -1e9])
def test_rounding_past_tol(offset, dim, seed):
    target = batched(lambda x: (offset + log_normal(x).sum(1)).astype(np.float32), po.real(dim))
    assert_flagged(target, seed, "[Rr]ounding")


@pytest.mark.parametrize("dim", [1, 2, 4])
@pytest.mark.parametrize(("a", "b"), [(0.5, 0.5), (0.1, 3), (2, 0.4)])
def test_poles_on_bounds(a, b, dim, seed):
    def f(x):
        assert ((x > 0) & (x < 10)).all()
        return ((a - 1) * np.log(x) + (b - 1) * np.log(10 - x)).sum(1)

    beta, each = stats.beta(a, b, 0, 10), special.betaln(a, b) + (a + b - 1) * math.log(10)
    assert_right(batched(f, po.interval(0, 10, dim)), seed, beta.mean(), beta.std(), dim * each)


@pytest.mark.parametrize("shape", [0.02, 0.3])
def test_a_pole_on_a_half_line(shape, seed):
    target = batched(lambda x: (shape - 1) * np.log(x) - x, po.positive())
    assert_right(target, seed, shape, shape**0.5, special.gammaln(shape))


def test_mass_within_an_ulp_of_a_bound(seed):
    target = batched(lambda x: -0.9 * np.log(x * (1 - x)), po.interval(0, 1))
    assert_flagged(target, seed, "floating point")


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("kappa", [2, 200])
@pytest.mark.slow
def test_angles_across_the_seam(kappa, dim, seed):
    def f(hour):
        return kappa * (np.cos((hour - 23.9) * np.pi / 12) - 1).sum(1)

    post = po.infer(batched(f, {"hour": po.circular(0, 24, dim)}), rng=seed)
    assert_near(post.log_evidence, dim * math.log(24 * special.i0e(kappa)), 1)
    miss = (post.mean("hour").value - 23.9 + 12) % 24 - 12
    assert np.abs(miss).max() < 0.05 * 12 / np.pi / kappa**0.5
    assert post.converged


@pytest.mark.parametrize("form", ["bounds", "prior"])
@pytest.mark.parametrize(
    ("centre", "sd", "offset"),
    [
        (0, 1, [-21.3]),
        (500, 0.01, [24.7]),
        (0, 1, [14.2, -14.9]),
        (-70, 30, [0.7, 20.4]),
    ],
)
def test_a_far_narrow_mode(centre, sd, offset, form, seed):
    dim, far = len(offset), centre + sd * np.array(offset)

    def f(x):
        main, small = log_normal(x, centre, sd).sum(1), log_normal(x, far, sd / 10).sum(1)
        return np.logaddexp(math.log(0.9) + main, math.log(0.1) + small)

    if form == "bounds":
        target = batched(f, po.interval(centre - 28 * sd, centre + 33 * sd, dim))
    else:
        prior = po.iid(stats.norm(centre, 15 * sd), dim)
        target = po.from_likelihood(
            lambda x: f(x) - log_normal(x, centre, 15 * sd).sum(1), prior, vectorized=True
        )
    spread = np.sqrt(0.901 * sd**2 + 0.09 * (far - centre) ** 2)
    assert_right(target, seed, 0.9 * centre + 0.1 * far, spread, 0)


REAL, POSITIVE = po.real(), po.positive()
DOSES = np.array([-2, -1, 1, 2.0])
IMPROPER = {
    "flat": (lambda u: 0 * u, {"u": REAL}),
    "rising": (lambda u: 0.1 * u, {"u": REAL}),
    "slow_tail": (lambda u: -0.5 * np.log1p(u * u), {"u": REAL}),
    "pole": (lambda u: -np.log(u) - u, {"u": POSITIVE}),
    "haldane": (lambda u: 4 * np.log(u) - np.log1p(-u), {"u": po.interval(0, 1)}),
    "level_tail": (lambda u: np.logaddexp(-u * u, -12), {"u": REAL}),
    "unused": (lambda u, x: -(x * x).sum(1), {"u": REAL, "x": po.real(5)}),
    "unused_scale": (lambda u, x: -x * x, {"u": POSITIVE, "x": REAL}),
    "wrong_sign": (lambda u: (u * u).sum(1), {"u": po.real(3)}),
    "sum": (lambda u, v, x: -((u + 30 * v - 5) ** 2) - x * x, dict.fromkeys("uvx", REAL)),
    "ratio": (lambda u, v: -(np.log(u / v) ** 2), dict.fromkeys("uv", POSITIVE)),
    "sum_with_a_scale": (lambda u, v: -900 * (u + v - 2) ** 2, {"u": REAL, "v": POSITIVE}),
    "ratio_to_a_scale": (lambda u, v: -900 * (u / v - 2) ** 2, {"u": REAL, "v": POSITIVE}),
    "difference": (lambda u, v: -((u - v - 2) ** 2), dict.fromkeys("uv", POSITIVE)),
    "product": (lambda u, v: -((u * v - 3) ** 2), dict.fromkeys("uv", REAL)),
    "parabola": (lambda u, v: -((v - u * u) ** 2), dict.fromkeys("uv", REAL)),
    "dummies": (lambda u, x: -((u[:, None] + x - DOSES) ** 2).sum(1), {"u": REAL, "x": po.real(4)}),
    "separation": (
        lambda u, v: special.log_expit(np.sign(DOSES) * (v + u * DOSES[:, None]).T).sum(1),
        dict.fromkeys("uv", REAL),
    ),
    "one_observation": (
        lambda u: log_normal(1, *u.T) - np.log(u[:, 1]),
        {"u": po.interval([-np.inf, 0], None)},
    ),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_posterior_is_named(name, seed):
    assert_flagged(batched(*IMPROPER[name]), seed, r"\bu\b.*improper")


def test_a_ridge_that_a_vague_prior_ends_is_not_improper(seed):
    def f(x):
        return log_normal(x.sum(1), 2, 1) + log_normal(x[:, 1], 0, 100) + math.log(2)

    mean, sd = 100 * 0.797885, 100 * 0.602810
    assert_right(batched(f, po.interval([-np.inf, 0], None)), seed, [2 - mean, mean], sd, 0)


@pytest.mark.parametrize("dim", [1, 2, 5])
@pytest.mark.parametrize(
    ("f", "support", "words"),
    [
        (lambda u: -np.log1p(((u - 40) / 0.01) ** 2), REAL, "no mean"),
        (lambda u: -1.5 * np.log(u) - 1 / u, POSITIVE, "no mean"),
        (lambda u: -2.5 * np.log(u), po.interval(1, None), "no finite variance"),
        (lambda u: -1.5 * np.log1p(u * u), REAL, "no finite variance"),
    ],
)
def test_a_missing_moment_is_named(f, support, words, dim, seed):
    params = {"u": support, "x": po.real(dim - 1) if dim > 1 else np.zeros(1)}
    assert_flagged(batched(lambda u, x: f(u) - (x * x).sum(1), params), seed, rf"\bu\b.*{words}")


@pytest.mark.parametrize("method", ["auto", "grid", "importance"])
@pytest.mark.parametrize("dim", [1, 3])
def test_a_rare_event_has_an_error(method, dim, seed):
    post = po.infer(batched(lambda x: log_normal(x).sum(1), po.real(dim)), method=method, rng=seed)
    for cut in (3.5, 5, 9, 30):
        event = post.probability(lambda x, cut=cut: x[:, 0] > cut, vectorized=True)
        assert abs(event.value - stats.norm.sf(cut)) < 4 * event.error
