"""Checks for every kind of method. A check's docstring begins with the property that it tests."""

import itertools
from typing import Any

import numpy as np

from posteriori._base.types import Array
from posteriori.testing._trials import Run, Trial, fail


def examples(trial: Trial) -> list[Run]:
    """The first few trusted runs, and the widest, for which a method may take another route."""
    first = list(itertools.islice(trial.trusted(), 6))
    widest = max(trial.trusted(trial.round), key=lambda run: run.case.space.dim)
    return list(dict.fromkeys([*first, widest]))


def fingerprint(trial: Trial, run: Run) -> Array:
    """Numbers that differ whenever two results do."""
    result, parts = run.result, list[Any]()
    if result is None:
        return np.empty(0)
    if trial.kind in ("integrator", "stage"):
        parts = [result.mean(name).value for name in run.case.supports]
        parts += [result.log_evidence.value] if result.log_evidence else []
    elif trial.kind == "optimizer":
        parts = [result.point]
    elif trial.kind == "mode_finder":
        parts = [part for mode in result for part in (mode.point, mode.gaussian.root)]
    elif trial.kind == "approximator":
        parts = [result.distribution.sample(4, np.random.default_rng(0)), result.log_evidence or 0]
    else:
        parts = list(result.values())
    return np.concatenate([np.ravel(part) for part in parts])


def same(first: Array, second: Array) -> bool:
    return np.array_equal(first, second, equal_nan=True)


def gives_answers(trial: Trial) -> None:
    """It raises nothing but UnsupportedTarget, and converges on some target."""
    list(trial.trusted(trial.round))


def leaves_state_alone(trial: Trial) -> None:
    """It leaves global state and its inputs as they were."""
    # These are second runs, so whatever the method's imports set up is already in place.
    for first in examples(trial):
        hint = first.case.mode(jacobian=True)
        run = trial.again(first, watch=True, hint=hint)
        if run.changed:
            actual = f"a change in {' and '.join(run.changed)}"
            fail(
                "Use only `rng`, and copy before editing.", run, expected="no change", actual=actual
            )


def reproduces_from_seed(trial: Trial) -> None:
    """The same seed gives the same bits, whatever ran in between."""
    for first in examples(trial):
        expected, actual = fingerprint(trial, first), fingerprint(trial, trial.again(first))
        if not same(expected, actual):
            what = "A second run with the same seed differs. Draw only from `rng`; keep no state."
            fail(what, first, expected=str(expected[:4].tolist()), actual=str(actual[:4].tolist()))


def counts_evaluations(trial: Trial) -> None:
    """Every evaluation goes through the target that it was given, and so counts to the budget."""
    for run in trial.trusted(trial.round):
        if run.uncounted > 0:
            fail(
                "It reached the density behind the budget's back.",
                run,
                expected=f"the {run.spent:,} evaluations that were counted",
                actual=f"{run.spent + run.uncounted:,}",
            )


CHECKS = (gives_answers, leaves_state_alone, reproduces_from_seed, counts_evaluations)
