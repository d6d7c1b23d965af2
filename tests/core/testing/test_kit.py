"""The kit passes sound methods, catches flawed ones, and says what went wrong."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from flawed_methods import (
    FLAWED,
    MissingJacobian,
    MisstatedProposal,
    OneStart,
    RaisesOnSimplexes,
    ReseedsGlobally,
)
from sound_methods import SOUND, Plain, Simplex

import posteriori as po
from posteriori import testing
from posteriori.methods import Auto

EXAMPLES = Path(__file__).parents[3] / "examples"
ENTRANCES = {
    "integrator": testing.check_integrator,
    "optimizer": testing.check_optimizer,
    "approximator": testing.check_approximator,
    "sampler": testing.check_sampler,
    "mode_finder": testing.check_mode_finder,
    "stage": testing.check_stage,
}


def name_of(method):
    return method.__name__


def entrance(method):
    return ENTRANCES[testing.checks(method)[0].kind]


@pytest.mark.parametrize("method", SOUND, ids=name_of)
@pytest.mark.slow
def test_a_sound_method_passes(method):
    entrance(method)(method(), effort=1 if method is Plain else 0.2)


@pytest.mark.parametrize("method", FLAWED, ids=name_of)
@pytest.mark.slow
def test_a_flawed_method_is_caught_by_its_check(method):
    with pytest.raises(AssertionError, match=f"fails the check {FLAWED[method]['only']}:"):
        entrance(method)(method(), **FLAWED[method])


def test_every_check_catches_some_flaw():
    def named(method, **options):
        return {
            (check.function.__module__, check.name) for check in testing.checks(method, **options)
        }

    exercised = set().union(*(named(method, **options) for method, options in FLAWED.items()))
    assert exercised == set().union(*map(named, SOUND))


def failure_of(method):
    """The report, its lines by label, and the names that its code needs."""
    with pytest.raises(AssertionError) as failure:
        entrance(method)(method, effort=0.2)
    lines = dict(re.findall(r"^  (\w+): +(.*)$", str(failure.value), re.MULTILINE))
    names = {"np": np, "po": po, "Auto": Auto, "method": method, **vars(testing)}
    exec(lines["target"], names)
    return failure, lines, names


@pytest.mark.parametrize("method", [MissingJacobian, MisstatedProposal], ids=name_of)
@pytest.mark.slow
def test_a_failure_can_be_reproduced_from_its_text(method):
    failure, lines, names = failure_of(method())

    with pytest.raises(AssertionError, match=re.escape(lines["actual"])):
        testing.assert_near_truth(names["case"], eval(lines["reproduce"], names))
    with pytest.raises(AssertionError) as again:
        eval(lines["rerun"], names)
    assert str(again.value) == str(failure.value)
    assert "=" in lines["expected"]


def test_a_missed_mode_can_be_reproduced_from_its_text():
    _, lines, names = failure_of(OneStart())
    assert str([mode.point.tolist() for mode in eval(lines["reproduce"], names)]) == lines["actual"]


def test_a_method_that_finds_one_mode_fails_on_two():
    with pytest.raises(AssertionError, match="TwoModes"):
        testing.check_integrator(Plain(), cases=testing.TwoModes(distance=40), effort=0.1)


def test_a_raised_group_becomes_one_assertion():
    with pytest.raises(AssertionError, match=r"(?s)raised.*DirichletMultinomial") as failure:
        testing.check_integrator(RaisesOnSimplexes())
    assert type(failure.value) is AssertionError
    assert isinstance(failure.value.__cause__, ZeroDivisionError)


def test_the_callers_global_state_is_restored():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    with pytest.raises(AssertionError, match="NumPy's global random state"):
        testing.check_integrator(ReseedsGlobally())
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_given_cases_are_the_only_ones_used():
    options = {"only": "near_the_truth", "effort": 0.1}
    testing.check_integrator(MissingJacobian(), cases=[testing.Normal(n=3)], **options)
    with pytest.raises(AssertionError, match="count=4"):
        testing.check_integrator(MissingJacobian(), cases=testing.GammaPoisson(count=4), **options)


def test_a_method_of_another_kind_fails():
    with pytest.raises(AssertionError, match="is an Optimizer, not an Integrator"):
        testing.check_integrator(Simplex())


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"only": "near_truth"}, "Did you mean 'near_the_truth'"),
        ({"only": []}, "Known: gives_answers"),
        ({"effort": 0}, "effort must be"),
        ({"tol": -1}, "tol must be"),
        ({"cases": []}, "at least one Case"),
    ],
)
def test_bad_options_are_refused(options, text):
    with pytest.raises(po.TargetError, match=text):
        testing.check_integrator(Plain(), **options)


def test_each_check_is_a_named_pytest_case():
    mark = testing.parametrize_with_checks(["grid", Simplex()])
    names = [mark.kwargs["ids"](check) for check in mark.args[1]]

    assert len(set(names)) == len(names)
    assert {"grid-sampler-uses_its_seed", "Simplex-optimizer-finds_the_mode"} <= set(names)


def test_the_checks_import_no_hypothesis():
    code = "import sys, posteriori.testing; assert 'hypothesis' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_emcee_passes_at_a_loose_tolerance():
    method = runpy.run_path(str(EXAMPLES / "emcee_integrator.py"))["Emcee"]
    testing.check_integrator(method, tol=0.1, effort=0.2)
