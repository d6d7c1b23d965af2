"""Checks for a Stage. Its routine runs are those of a pipeline that holds it."""

import attrs

from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import BudgetExhausted, UnsupportedTarget
from posteriori._results.posterior import Posterior
from posteriori._results.state import EvaluatedPoints, State
from posteriori._results.stop import Stop, budgeted
from posteriori.testing import _conduct, _integrators
from posteriori.testing._trials import Run, Trial, fail, isolated

RUNS, WORK = 36, 1e7
# An earlier answer from this many exact draws is right, and too rough to be final.
ROUGH_DRAWS = 100
# The budget is several times what the stage has needed, and `tol` is far out of its reach.
SPARE, TIGHTER = 4, 100
DOUBT = Diagnostic("An earlier stage had a doubt.", lasting=True)


def _run_on(trial: Trial, run: Run, state: State, stop: Stop) -> State:
    target, stop = budgeted(run.case.target, stop)
    with isolated():
        try:
            found: State = trial.method.run(target, state, rng=trial.generator(14), stop=stop)
        except UnsupportedTarget:
            return state
    return found


def keeps_earlier_findings(trial: Trial) -> None:
    """It may replace a part of the state, but drops none, and keeps every diagnostic."""
    for run in _conduct.examples(trial):
        case = run.case
        points = case.space.unconstrain(case.sample(ROUGH_DRAWS, trial.generator(15, run.seed)))
        full = attrs.evolve(
            run.state,
            evaluated=EvaluatedPoints(points, case.target.log_density(points)),
            posterior=Posterior.from_samples(case.target, points),
            diagnostics=[DOUBT],
        )
        after = _run_on(trial, run, full, Stop(run.options["tol"], run.options["max_evaluations"]))
        lost = [name for name in attrs.fields_dict(State) if getattr(after, name) is None]
        if DOUBT not in after.diagnostics:
            lost.append("diagnostics")
        if lost:
            what = "Given a full state, it lost some. Return a changed copy, and not a new State."
            fail(what, run, expected="every part", actual=f"no earlier {' or '.join(lost)}")


def keeps_the_budget(trial: Trial) -> None:
    """When `tol` is out of reach, it returns what it has within `stop.remaining`."""
    for run in _conduct.examples(trial)[-3:]:
        stop = Stop(run.options["tol"] / TIGHTER, SPARE * run.spent + 1)
        try:
            _run_on(trial, run, run.state, stop)
        except BudgetExhausted as error:
            what = (
                f"It took {run.spent:,} evaluations, but at tol={stop.tol:g} it overran its "
                "budget, which loses all its work. Look at `stop.remaining` before each batch."
            )
            fail(what, run, expected=f"a State within {stop.budget:,}", actual=repr(error))


def keeps_the_answer_right(trial: Trial) -> None:
    """The estimates of a pipeline that holds it are right, within their errors."""
    runs = list(trial.trusted(RUNS, WORK))
    _integrators.hunt_bias(trial, _integrators.KINDS, odd=3.0, suspects=3, batches=[lambda _: runs])


CHECKS = (*_conduct.CHECKS, keeps_earlier_findings, keeps_the_budget, keeps_the_answer_right)
