"""The kit's exact answers, against sums over the densities themselves."""

import numpy as np
import pytest
from funnel import Funnel
from hypothesis import find, given, settings
from scipy import special, stats

import posteriori as po
from posteriori import testing

CASES = [
    testing.random_case(seed, family, difficulty=seed / 2, max_dim=3)
    for family in testing.FAMILIES
    for seed in range(3)
] + [testing.TwoModes(), testing.TwoModes(dim=2, share=0.6, constant=-50.0)]
each_case = pytest.mark.parametrize("case", CASES, ids=repr)


@each_case
def test_moments_and_evidence_match_a_trapezoid_sum(case):
    free = case.space.unconstrain(case.sample(4000, np.random.default_rng(0)))
    dim, root = case.space.dim, np.linalg.cholesky(np.atleast_2d(np.cov(free.T)))
    axis, step = np.linspace(-14, 14, {1: 561, 2: 281, 3: 71}[dim], retstep=True)
    points = free.mean(0) + np.stack(np.meshgrid(*[axis] * dim), -1).reshape(-1, dim) @ root.T
    logs = case.target.log_density(points)
    weights, rows = special.softmax(logs), case.space.natural(points)
    total = special.logsumexp(logs) + dim * np.log(step) + np.log(np.diag(root)).sum()
    standard = (rows - case.means) / case.sds

    assert total == pytest.approx(case.log_evidence, abs=1e-6)
    assert weights @ standard == pytest.approx(0, abs=1e-6)
    correlation = case.covariance / np.outer(case.sds, case.sds)
    assert (standard.T * weights) @ standard == pytest.approx(correlation, abs=1e-5)


@pytest.mark.parametrize("case", [*CASES, Funnel()], ids=repr)
def test_draws_agree_with_moments_and_distribution_functions(case):
    rows = case.sample(5000, np.random.default_rng(1))
    uniform = case.to_uniform(rows)

    assert (np.abs(rows.mean(0) - case.means) < 5 * case.sds / np.sqrt(5000)).all()
    for column in [*case.cdf(rows).T, *uniform.T]:
        assert stats.kstest(column, "uniform").pvalue > 1e-6
    assert np.corrcoef(uniform.T) == pytest.approx(np.eye(case.space.dim).squeeze(), abs=0.07)
    for name in case.supports:
        assert case.probability_below(name, case.quantile(name, 0.1)) == pytest.approx(0.1)


@each_case
@pytest.mark.parametrize("jacobian", [False, True])
def test_every_small_step_from_the_mode_goes_down(case, jacobian):
    rng = np.random.default_rng(2)
    mode = case.space.unconstrain(case.mode(jacobian=jacobian))
    points = mode + 0.003 * (case.space.unconstrain(case.sample(200, rng)) - mode)
    points = np.vstack([mode, points])
    heights = case.shifted(0).target.log_density(points)
    heights -= 0 if jacobian else case.space.log_jacobian(points)

    assert heights[0] >= heights.max() - 1e-10


@pytest.mark.parametrize("case", [*CASES, testing.Spiked(n=1, where=2.0)], ids=repr)
@pytest.mark.parametrize("offers", [("gradient",), ("prior",), ("gradient", "prior")], ids=str)
def test_a_gradient_or_a_prior_belongs_to_the_same_density(case, offers):
    plain, target = case.shifted(0).target, case.shifted(0).offering(*offers).target
    points = case.space.unconstrain(case.sample(20, np.random.default_rng(3)))

    assert target.log_density(points) == pytest.approx(plain.log_density(points), abs=1e-9)
    assert (target.gradient is not None) == ("gradient" in offers)
    assert (target.from_unit_cube is not None) == ("prior" in offers)
    for step in np.diag(1e-4 * points.std(0)) if target.gradient else ():
        rise = plain.log_density(points + step) - plain.log_density(points - step)
        assert 2 * target.gradient(points) @ step == pytest.approx(rise, rel=1e-4, abs=1e-9)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(testing.conjugate_targets())
def test_a_case_is_rebuilt_from_its_repr(case):
    assert eval(repr(case), vars(testing)) == case
    assert case.log_density(**{k: v[None] for k, v in case.mode().items()}) == pytest.approx(
        case.constant, abs=1e-9
    )


def test_cases_shrink_to_the_smallest():
    quick = settings(deadline=None, derandomize=True, database=None)
    smallest = find(testing.conjugate_targets(), lambda case: case.space.dim > 1, settings=quick)
    assert smallest == testing.NormalInverseGamma(n=1)


def test_cases_reach_the_stated_ranges():
    cases = [testing.random_case(seed) for seed in range(1000)]
    constants = [case.constant for case in cases]

    assert {type(case) for case in cases} == set(testing.FAMILIES)
    assert (min(constants), max(constants)) == (-1e6, 1e6)
    assert {case.space.dim for case in cases} == {1, 2, 3, 4, 5, 6}


def test_impossible_requests_are_refused():
    with pytest.raises(po.TargetError, match="max_dim=1"):
        testing.random_case(0, testing.LinearRegression, max_dim=1)
    with pytest.raises(po.TargetError, match="BetaBinomial"):
        testing.conjugate_targets("beta")
    with pytest.raises(po.TargetError, match="and not 'hessian'"):
        testing.Normal(n=1).offering("hessian")
