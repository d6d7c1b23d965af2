"""Arbitrary supports, scales, offsets and bad values: a right answer, a doubt or a clear error."""

import contextlib
import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import posteriori as po

QUICK = settings(max_examples=25, deadline=None, derandomize=True, database=None)
BAD_VALUES = [-np.inf, np.nan, -9999.0, -1e10, -1e30, np.finfo(float).min, ValueError]
seeds = st.integers(0, 2**32)
methods = st.sampled_from(["auto", "grid", "importance"])


class Factor(NamedTuple):
    """A normalised density of one parameter, and a SciPy distribution that gives its moments."""

    support: Any
    log_density: Any
    exact: Any


@st.composite
def factors(draw):
    scale = 10 ** draw(st.floats(-6, 6))
    origin = scale * draw(st.sampled_from([0, 1, -30, 1e4]))
    a, b = (10 ** draw(st.floats(-0.4, 2)) for _ in range(2))
    kind = draw(st.sampled_from(["normal", "laplace", "student", "above", "below", "between"]))
    nu = 5 + a
    support, log_density, exact = {
        "normal": (po.real(), lambda z: -z * z / 2 - math.log(2 * math.pi) / 2, stats.norm()),
        "laplace": (po.real(), lambda z: -np.abs(z) - math.log(2), stats.laplace()),
        "student": (
            po.real(),
            lambda z: -(nu + 1) / 2 * np.log1p(z * z / nu) + stats.t.logpdf(0, nu),
            stats.t(nu),
        ),
        "above": (
            po.interval(origin, None),
            lambda z: (a - 1) * np.log(z) - z - special.gammaln(a),
            stats.gamma(a),
        ),
        "below": (po.interval(None, origin), lambda z: z, stats.weibull_max(1)),
        "between": (
            po.interval(origin, origin + scale),
            lambda z: (a - 1) * np.log(z) + (b - 1) * np.log1p(-z) - special.betaln(a, b),
            stats.beta(a, b),
        ),
    }[kind]
    return Factor(
        support,
        lambda x: log_density((x - origin) / scale) - math.log(scale),
        exact.dist(*exact.args, loc=origin, scale=scale),
    )


def product(parts, offset=0.0):
    def f(**values):
        return offset + sum(p.log_density(x) for p, x in zip(parts, values.values(), strict=True))

    return f, dict(zip("abcdef", (part.support for part in parts), strict=False))


def inferred(target, **options):
    """The posterior, having checked that it warns if and only if it is in doubt."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        post = po.infer(target, **options)
        assert str(post)
    assert [w.category for w in caught] == ([] if post.converged else [po.ConvergenceWarning])
    assert post.converged or all(d.cause and d.remedy for d in post.diagnostics)
    return post


def assert_right(post, means, sds, log_evidence):
    for name, mean, sd in zip("abcdef", means, sds, strict=False):
        found = post.mean(name)
        assert abs(found.value - mean) < min(0.05 * sd, 6 * found.error + 1e-3 * sd)
        assert post.sd(name).value == pytest.approx(sd, rel=0.15, abs=0)
    evidence = post.log_evidence
    assert abs(evidence.value - log_evidence) < min(0.05, 6 * evidence.error + 1e-3)


def moments(parts):
    return [part.exact.mean() for part in parts], [part.exact.std() for part in parts]


@QUICK
@given(st.lists(factors(), min_size=1, max_size=5), st.sampled_from([0, 1e9, -1e9, -700]), seeds)
def test_any_supports_scales_and_offset(parts, offset, seed):
    post = inferred(po.from_log_density(*product(parts, offset), vectorized=True), rng=seed)
    if post.converged:
        assert_right(post, *moments(parts), offset)
    else:
        # These densities are sound, but for poles that floats cannot resolve.
        assert {d.code for d in post.diagnostics} <= {"saturated", "nan"}


@QUICK
@given(
    st.lists(factors(), min_size=1, max_size=3),
    st.sampled_from(BAD_VALUES),
    st.floats(0.1, 0.999),
    st.booleans(),
    seeds,
)
def test_any_bad_value_beyond_a_cut(parts, bad, kept, with_start, seed):
    (clean, params), first = product(parts), parts[0].exact
    cut = first.ppf(kept)

    def f(**values):
        beyond = values["a"] > cut
        if bad is not ValueError:
            return np.where(beyond, bad, clean(**values))
        if beyond.any():
            raise ValueError("out of range")
        return clean(**values)

    start = {name: part.exact.ppf(kept * 0.9) for name, part in zip(params, parts, strict=True)}
    target = po.from_log_density(f, params, vectorized=True, start=start if with_start else None)
    try:
        post = inferred(target, rng=seed, max_evaluations=6000 if bad is ValueError else 300_000)
    except po.TargetError:
        assert not with_start
        return
    except po.BudgetExhausted:
        assert bad is ValueError
        return
    if post.converged:
        means, sds = moments(parts)
        quantiles = first.ppf(kept * (np.arange(20_000) + 0.5) / 20_000)
        means[0], sds[0] = quantiles.mean(), quantiles.std()
        assert_right(post, means, sds, math.log(kept))


@settings(QUICK, max_examples=2 * QUICK.max_examples)
@given(st.lists(factors(), min_size=1, max_size=4), methods, st.floats(0, 4.3), seeds)
def test_any_small_budget(parts, method, decades, seed):
    (f, params), budget, sizes = product(parts), round(10**decades), []

    def counted(**values):
        sizes.append(len(values["a"]))
        return f(**values)

    target = po.from_log_density(counted, params, vectorized=True)
    with contextlib.suppress(po.BudgetExhausted):
        post = inferred(target, method=method, max_evaluations=budget, rng=seed)
        assert post.evaluations == sum(sizes)
        if post.converged:
            assert_right(post, *moments(parts), 0)
    assert sum(sizes) <= budget


@pytest.mark.parametrize("method", ["auto", "grid", "importance"])
@pytest.mark.parametrize("tol", [1e-300, 1e-15, 10, 1e300])
def test_any_tol(tol, method):
    target = po.from_log_density(lambda a: 2 * np.log(a) - a, {"a": po.positive()}, vectorized=True)
    post = inferred(target, method=method, tol=tol, max_evaluations=20_000, rng=0)
    assert post.converged == (tol > 1)
    assert abs(post.mean("a").value - 3) < 4 * post.mean("a").error


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("seed", range(12))
def test_a_kink_is_not_taken_for_the_neck_of_a_funnel(seed, offset):
    rng = np.random.default_rng(seed)
    scales = 10 ** rng.uniform(-5, 5, 4)
    centres = scales * rng.choice([0, 1, -30, 1e4], 4)

    def f(x, rate):
        return offset - (np.abs(x - centres) / scales).sum(1) - rate

    target = po.from_log_density(f, {"x": po.real(4), "rate": po.positive()}, vectorized=True)
    post = inferred(target, rng=seed)
    assert post.converged
    assert "tempering" not in post.details["route"]
    assert (np.abs(post.mean("x").value - centres) < 0.05 * scales).all()
    assert post.log_evidence.value - offset == pytest.approx(np.log(2 * scales).sum(), abs=0.05)


def test_a_constant_does_not_hide_the_valley_between_two_modes():
    def f(x):
        return 1e9 + np.logaddexp(*(-((x - at) ** 2).sum(1) / 2 for at in (-4, 4)))

    for seed in range(6):
        post = inferred(po.from_log_density(f, po.real(3), vectorized=True), rng=seed)
        assert np.abs(post.mean("x").value).max() < 0.2
