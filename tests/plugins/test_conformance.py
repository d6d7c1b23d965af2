"""Every built-in method, as the registry gives them, against the kit."""

import attrs
import pytest
from funnel import Funnel
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

import posteriori as po
from posteriori import testing

METHODS = po.available_methods()
OURS = [name for name, info in METHODS.items() if info.origin == "posteriori"]
# No conjugate case has a hyperparameter for it to follow.
FOR_HIERARCHIES = [name for name in OURS if name == "nested_laplace"]
BUILT_IN = [name for name in OURS if name not in FOR_HIERARCHIES]
INTEGRATORS = [name for name in BUILT_IN if "integrator" in METHODS[name].kinds]
ALSO_STAGES = [
    name
    for name in BUILT_IN
    if isinstance(METHODS[name](), po.Stage) and "stage" not in METHODS[name].kinds
]
SMALL_CASES = [
    testing.GammaPoisson(count=4),
    testing.NormalInverseGamma(n=5, offers=("gradient", "prior")),
    testing.TwoModes(dim=2),
]


def test_every_built_in_loads():
    assert not [problem for problem in METHODS.problems if "distribution posteriori " in problem]


# benchmarks/false_alarms.py runs the same checks at full effort.
@testing.parametrize_with_checks(BUILT_IN, effort=0.25)
def test_conforms(check):
    check()


# Their answers are checked above, so a few cases do for their conduct in a pipeline.
@testing.parametrize_with_checks(ALSO_STAGES, kind="stage", cases=SMALL_CASES, tol=0.05, effort=0.1)
@pytest.mark.slow
def test_conforms_as_a_stage(check):
    check()


@pytest.mark.parametrize("kind", ["approximator", "stage"])
@pytest.mark.parametrize("name", FOR_HIERARCHIES)
def test_conforms_on_a_funnel(name, kind):
    for check in testing.checks(name, kind, cases=Funnel(), tol=0.05, effort=0.1):
        check()


@pytest.mark.parametrize("name", INTEGRATORS)
@settings(deadline=None, derandomize=True, max_examples=10, suppress_health_check=list(HealthCheck))
@given(case=testing.conjugate_targets(), seed=st.integers(0, 2**31))
def test_converges_at_two_tolerances(name, case, seed):
    if name == "hamiltonian":
        case = attrs.evolve(case, offers=("gradient",))
    for tol in (0.05, 0.02):
        try:
            posterior = po.infer(case.target, method=name, tol=tol, rng=seed)
        except po.UnsupportedTarget:
            reject()
        assert posterior.converged
        testing.assert_near_truth(case, posterior)
        for parameter in case.supports:
            assert (posterior.mean(parameter).error <= 1.2 * tol * case.sd(parameter)).all()
