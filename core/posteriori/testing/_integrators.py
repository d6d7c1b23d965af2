"""Checks for an Integrator.

Many cheap runs at a loose tolerance show whether its errors have the right size. A few runs at a
tight one show a small bias, which then has to survive fresh seeds.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np
from scipy import special

from posteriori._estimation.designs import Deterministic
from posteriori._estimation.sample_table import FILLED_POINTS, InterpolatedSample
from posteriori._results.posterior import Posterior
from posteriori.testing import _conduct
from posteriori.testing._conduct import examples, fingerprint, same
from posteriori.testing._scores import Score, confirm, score
from posteriori.testing._strategies import LARGEST_CONSTANT
from posteriori.testing._trials import Run, Trial, fail, shared

ROUTINE_RUNS, ROUTINE_WORK, TIGHT_WORK = 216, 1.6e7, 4e7
# A doubtful coverage earns this many times the routine runs.
SECOND_LOOK = 3
LEVEL = 1e-5
# The mean of min(z², 9) is 1 for honest errors and 1.35 for 91.5% coverage. That of min(z², 1) is
# 0.52, and 0.33 for errors 1.6 times too wide.
MOST_SQUARE, LEAST_SQUARE = 1.35, 0.33
# A rule's misses need not be normal, so only those beyond 2 errors count. This is 91.5% again.
MOST_RULE_SQUARE = 0.55
# Below this many sds, an error is mostly an allowance for rounding.
SMALLEST_ERROR = 1e-6
WILD = 8
KINDS = ("mean", "sd", "quantile", "probability", "covariance", "evidence")


def routine_options(tol: float) -> dict[str, Any]:
    """What most runs pass to `infer`."""
    loose = float(f"{max(tol, min(3 * tol, 0.05)):.3g}")
    return {"tol": loose, "max_evaluations": int(max(5e5, 400 / loose**2)), "progress": False}


def _achieved(run: Run) -> float:
    """The tightest `tol` that a run's errors would meet."""
    tol = run.options["tol"]
    return (
        float(run.result._solution.shortfall(tol)[0] * tol) if run.result is not None else math.inf
    )


def _short_of_tol(run: Run) -> bool:
    return run.result is not None and {d.code for d in run.result.diagnostics} == {"tolerance"}


@shared
def _scores(trial: Trial, run: Run) -> dict[str, Score]:
    """No scores for a run in doubt, unless it is only short of a tighter `tol` than the routine."""
    if run.doubt and not (_short_of_tol(run) and _achieved(run) <= trial.options["tol"]):
        return {}
    return score(run.case, run.result)


def _refilled_scores(trial: Trial, run: Run) -> dict[str, Score]:
    """The scores of a repeat, with a rule's interpolation drawn afresh.

    It is random but has a fixed seed, so one unlucky draw would recur and pass for a bias.
    """
    if run.doubt or not (
        run.result._solution.interpolation and (make := run.result._solution.interpolation.make)
    ):
        return _scores(trial, run)
    samples = make(FILLED_POINTS, np.random.default_rng(run.seed))
    return score(
        run.case,
        Posterior(
            attrs.evolve(run.result._solution, interpolation=InterpolatedSample(make, samples))
        ),
    )


@shared
def _ignoring_seed(trial: Trial) -> list[Run]:
    """Those of the first few runs not declared to be rules that are the same for another seed."""
    random = (
        r
        for r in trial.trusted()
        if not isinstance(r.result._solution.weighted.design, Deterministic)
    )
    return [
        run
        for run in itertools.islice(random, 6)
        if same(fingerprint(trial, run), fingerprint(trial, trial.again(run, run.seed + 1)))
    ]


def _is_rule(trial: Trial, run: Run) -> bool:
    return isinstance(run.result._solution.weighted.design, Deterministic) or bool(
        _ignoring_seed(trial)
    )


def _routine(trial: Trial, looks: int = 1) -> list[Run]:
    return list(trial.trusted(looks * ROUTINE_RUNS, looks * ROUTINE_WORK))


@shared
def _tight(trial: Trial) -> list[Run]:
    """One round of cases again, each as accurately as its share of the work allows."""
    pilots = list(itertools.islice(trial.trusted(), trial.round))
    allowance, runs = trial.effort * TIGHT_WORK, list[Run]()
    for pilot in pilots:
        if len(runs) >= 6 and sum(run.work for run in runs) > 1.5 * allowance:
            break
        affordable = _achieved(pilot) * math.sqrt(pilot.work * len(pilots) / allowance)
        tol = float(f"{np.clip(affordable, trial.tol / 6 / trial.effort**0.5, trial.tol):.2g}")
        needed = pilot.evaluations * max(1, _achieved(pilot) / tol) ** 2
        budget = int(max(pilot.options["max_evaluations"], 6 * needed))
        seed = trial.fresh_seed(3, pilot.seed)
        runs.append(trial.again(pilot, seed, tol=tol, max_evaluations=budget))
    return runs


def hunt_bias(
    trial: Trial,
    kinds: Iterable[str],
    odd: float,
    suspects: int,
    batches: Iterable[Callable[[Trial], list[Run]]] = (_routine, _tight),
) -> None:
    """Follow up the worst misses beyond `odd` errors, in each batch of runs."""
    for batch in batches:
        worst = []
        for run in batch(trial):
            scores = [item for item in _scores(trial, run).values() if item.kind in kinds]
            worst += [(max(scores, key=lambda item: abs(item.z)), run)] if scores else []
        worst.sort(key=lambda pair: -abs(pair[0].z))
        # Among gross misses, the simplest target makes the best report.
        gross = [pair for pair in worst if abs(pair[0].z) > WILD]
        simplest = sorted(gross, key=lambda pair: (abs(pair[1].case.constant), pair[1].work))[:1]
        for suspect, run in dict.fromkeys([*simplest, *worst[:suspects]]):
            costly = run.work > trial.effort * TIGHT_WORK / 8
            if abs(suspect.z) > odd + costly:
                rule = _is_rule(trial, run)
                confirm(trial, run, suspect, functools.partial(_refilled_scores, trial), rule=rule)


def near_the_truth(trial: Trial) -> None:
    """Means, sds, quantiles, probabilities and covariances are right, within their errors."""
    hunt_bias(trial, KINDS[:-1], odd=3.0, suspects=3)


def right_evidence(trial: Trial) -> None:
    """The log evidence, if it reports one, is right within its error."""
    hunt_bias(trial, ["evidence"], odd=2.3, suspects=2)


Group = list[tuple[Run, list[Score]]]


def _judge_mean(
    trial: Trial,
    kinds: tuple[str, ...],
    excess: Callable[[Run, Score], float | None],
    least_sd: float,
) -> Group | None:
    """The scores of these kinds that have an `excess`, if its mean is surely above zero.

    Scores from one run depend on each other, so each run counts once, by its mean.
    """
    for looks in (1, SECOND_LOOK):
        group, run_means = Group(), []
        for run in _routine(trial, looks):
            scores = (item for item in _scores(trial, run).values() if item.kind in kinds)
            if found := {s: value for s in scores if (value := excess(run, s)) is not None}:
                group.append((run, list(found)))
                run_means.append(sum(found.values()) / len(found))
        means = np.array(run_means)
        if len(means) < 4:
            return None
        error = max(means.std(ddof=1), least_sd) / math.sqrt(len(means))
        if means.mean() < error:
            return None
        if means.mean() > -special.stdtrit(len(means) - 1, LEVEL) * error:
            return group
    return None


def _share_within(group: Group, errors: float) -> str:
    held = [abs(item.z) <= errors for _, scores in group for item in scores]
    return f"{np.mean(held):.1%} of {len(held):,} estimates from {len(group)} runs"


def errors_cover(trial: Trial) -> None:
    """Value ± 2 errors holds the truth about 95 times in 100, or more."""

    def excess(rule: bool, run: Run, item: Score) -> float | None:
        if _is_rule(trial, run) != rule:
            return None
        square = min(abs(item.z), 3) ** 2
        return square * (square > 4) - MOST_RULE_SQUARE if rule else square - MOST_SQUARE

    # Rules are judged apart, so that their wide margins cannot hide a random route's narrow ones.
    for rule, kinds in itertools.product((False, True), (KINDS, *((kind,) for kind in KINDS))):
        if group := _judge_mean(trial, kinds, functools.partial(excess, rule), 1.0):
            run, worst = max(
                ((run, item) for run, scores in group for item in scores),
                key=lambda pair: abs(pair[1].z),
            )
            fail(
                f"The errors{f' of the {kinds[0]}' if len(kinds) == 1 else ''} are too small, or "
                "the values are off. Are the points as independent as the constructor assumes? "
                f"At worst, for {worst.expected}, it gave {worst.actual}.",
                run,
                expected="coverage of 95% within 2 errors",
                actual=_share_within(group, 2),
            )


def never_wildly_off(trial: Trial) -> None:
    """It has no occasional gross miss, which coverage would count as one of its 5 in 100."""
    wild = {
        run: item
        for run in (*_routine(trial), *_tight(trial))
        for item in _scores(trial, run).values()
        if item.kind in ("mean", "sd", "evidence")
        and abs(item.z) > WILD
        and not abs(item.value - item.truth) <= WILD * run.options["tol"] * item.unit
    }
    if len(wild) > 1:
        run, item = next(iter(wild.items()))
        what = (
            f"{len(wild)} runs missed by more than {WILD} errors and {WILD} times tol, unflagged."
        )
        fail(what, run, expected=item.expected, actual=item.actual)


def errors_not_inflated(trial: Trial) -> None:
    """A random method's errors are not much wider than its misses."""
    # The evidence of a near-exact proposal has a lopsided distribution, and so more leeway.
    for kinds, least in (("mean", "sd"), LEAST_SQUARE), (("mean",), 0.25), (("evidence",), 0.15):

        def excess(run: Run, item: Score, least: float = least) -> float | None:
            if item.error <= SMALLEST_ERROR * item.unit or _is_rule(trial, run):
                return None
            return least - min(abs(item.z), 1) ** 2

        if group := _judge_mean(trial, kinds, excess, 0.6 * least):
            fail(
                f"The errors of the {' and '.join(kinds)} are inflated. Stratified or Sobol points "
                "belong in Posterior.from_replicates, which measures what they gain.",
                group[0][0],
                expected="coverage of 68% within 1 error",
                actual=_share_within(group, 1),
            )


def uses_its_seed(trial: Trial) -> None:
    """A method whose errors are those of random points gives other points for another seed."""
    if not (runs := _ignoring_seed(trial)):
        return
    # A quadrature rule passed off as samples is far nearer the truth than samples would be.
    moments = [s for run in runs for s in _scores(trial, run).values() if s.kind in ("mean", "sd")]
    if np.median([abs(item.z) for item in moments]) > 0.05:
        fail(
            f"The seed is ignored: rng={runs[0].seed + 1} gives the same bits. Draw from `rng`, or "
            "use Posterior.from_rule if nothing is random.",
            runs[0],
            expected="a different estimate",
            actual=f"{fingerprint(trial, runs[0])[:4].tolist()} both times",
        )


def _movement(trial: Trial, plain: Run, shifted: Run) -> tuple[str, str] | None:
    if shifted.doubt:
        return "convergence, as without the constant", shifted.doubt
    before = _scores(trial, plain)
    for label, after in _scores(trial, shifted).items():
        if after.kind in ("mean", "sd", "evidence") and label in before:
            expected = before[label].value + after.truth - before[label].truth
            room = 5 * math.hypot(after.error, before[label].error) + 1e-7 * after.unit
            if not abs(after.value - expected) <= room:
                return f"{label} = {expected:.12g}", f"{after.value:.12g} ± {after.error:.2g}"
    return None


def unmoved_by_a_constant(trial: Trial) -> None:
    """A constant in the log density moves the log evidence by as much, and nothing else."""
    # The first runs have no constant, and a method that one breaks may not get as far as the rest.
    plain = list(itertools.islice(trial.trusted(), 6))
    for constant in (-LARGEST_CONSTANT, LARGEST_CONSTANT):
        moved = []
        for run in plain:
            shifted = trial.again(run, case=run.case.shifted(constant))
            if (movement := _movement(trial, run, shifted)) is None:
                break
            moved.append((shifted, *movement))
        else:
            shifted, expected, actual = moved[0]
            what = (
                f"A constant of {constant:g} changed all {len(plain)} results. Stay in log space."
            )
            fail(what, shifted, expected=expected, actual=actual)


def keeps_the_budget(trial: Trial) -> None:
    """When `tol` is out of reach, it returns what it has within `max_evaluations`."""
    for first, factor in zip(examples(trial), (3.1, 4.3, 5.9), strict=False):
        budget = int(factor * first.result.evaluations) + 1
        run = trial.again(first, tol=max(_achieved(first) / 100, 1e-12), max_evaluations=budget)
        if run.exhausted or run.evaluations > budget:
            fail(
                f"It had a result after {first.evaluations:,} evaluations at a looser tol, yet "
                "here it overran the budget. Look at `stop.remaining` before each batch.",
                run,
                expected=f"a result within {budget:,} evaluations",
                actual=run.doubt if run.exhausted else f"{run.evaluations:,} evaluations",
            )


def _stalls(trial: Trial, first: Run, rule: bool) -> Run | None:
    """A run at a `tol` below what the first achieved, if it does no better."""
    tol = max(_achieved(first) / (10 if rule else 2.5), SMALLEST_ERROR)
    budget = max(first.options["max_evaluations"], 16 * first.evaluations)
    run = trial.again(first, tol=float(f"{tol:.2g}"), max_evaluations=budget)
    return run if run.doubt and _achieved(run) > 0.7 * _achieved(first) else None


def improves_with_tol(trial: Trial) -> None:
    """Its errors are within each `tol` that it claims to meet, and fall when `tol` does."""
    firsts = list(trial.trusted())
    for run in firsts:
        for item in _scores(trial, run).values():
            allowed = run.options["tol"] * item.unit
            if item.kind in ("mean", "evidence") and item.error > 1.5 * allowed:
                what = (
                    f"It claims to have converged, but the error of the {item.label} exceeds tol."
                )
                fail(what, run, expected=f"at most {allowed:.2g}", actual=f"{item.error:.2g}")
    for rule in (False, True):
        improvable = [run for run in firsts if _achieved(run) > 3 * SMALLEST_ERROR]
        stalled = []
        for first in [run for run in improvable if _is_rule(trial, run) == rule][:4]:
            if (tighter := _stalls(trial, first, rule)) is None:
                break
            stalled.append((first, tighter))
        else:
            # One target can defeat a method that tries, but not one that never works harder.
            idle = [pair for pair in stalled if pair[1].evaluations <= pair[0].evaluations]
            for first, run in idle if len(stalled) < 3 and idle == stalled else stalled[2:]:
                fail(
                    f"A tighter tol gave no better errors, on each of {len(stalled)} targets. "
                    "Go on until `stop.met_by(posterior)`.",
                    run,
                    expected=f"errors within tol={run.options['tol']:g}",
                    actual=f"{_achieved(run):.2g} after {run.evaluations:,} evaluations; at tol="
                    f"{first.options['tol']:g}, {_achieved(first):.2g} after {first.evaluations:,}",
                )
    tight = [run for run in _tight(trial) if run.options["tol"] < trial.tol / 2]
    gave_up = [
        run
        for run in tight
        if _short_of_tol(run) and run.result.evaluations < run.options["max_evaluations"] / 4
    ]
    if len(gave_up) == len(tight) > 3 and np.median([*map(_achieved, tight)]) > 0.6 * trial.tol:
        fail(
            f"On all {len(tight)} targets it stopped short of a tight tol, with budget to spare.",
            tight[0],
            expected=f"errors within tol={tight[0].options['tol']:g}",
            actual=f"{_achieved(tight[0]):.2g} after {tight[0].evaluations:,} evaluations",
        )


CHECKS = (
    *_conduct.CHECKS,
    uses_its_seed,
    unmoved_by_a_constant,
    keeps_the_budget,
    near_the_truth,
    right_evidence,
    errors_cover,
    never_wildly_off,
    errors_not_inflated,
    improves_with_tol,
)
