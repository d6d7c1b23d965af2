"""Running the method under test as a user would, and watching what it does."""

import contextlib
import functools
import os
import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from posteriori import _api
from posteriori._base.errors import BudgetExhausted, ConvergenceWarning, UnsupportedTarget
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._evaluation.views import remaining
from posteriori._methods.registry import KINDS, resolve
from posteriori._model.protocols import Target
from posteriori._results.modes import Modes
from posteriori._results.state import State
from posteriori.testing._cases import Case
from posteriori.testing._families import FAMILIES
from posteriori.testing._strategies import LARGEST_CONSTANT, random_case

# The middle third of the cases offer a gradient and a prior, for methods that use one if they can.
EASY, MIDDLE, HARD = DIFFICULTIES = (0.0, 0.5, 1.0)
# The stages between which one is tested. It gets modes and a proposal, and need give no answer.
EARLIER, LATER = ("multi_start", "transport"), "importance"
# Work is counted, never timed, so that a check's result depends on its seed alone. The unit is one
# coordinate of one point; a call of the density, and a run, have these overheads.
CALL_WORK, RUN_WORK = 400, 20_000


@attrs.frozen(eq=False, slots=False)
class Run:
    """One call of the method.

    Attributes
    ----------
    result, claim
        What the user got, or None; and what the method itself returned.
    doubt
        Why there is no result, or the warning that came with it.
    evaluations
        Points that reached the case's own functions, from the method's call onwards.
    spent, uncounted
        The method's own evaluations that counted to the budget, and those that did not.
    changed
        The global state and inputs that were different afterwards.
    state
        What a stage was given.
    """

    case: Case
    seed: int
    options: dict[str, Any]
    result: Any = None
    claim: Any = None
    doubt: str = ""
    exhausted: bool = False
    evaluations: int = 0
    calls: int = 0
    spent: int = 0
    uncounted: int = 0
    changed: tuple[str, ...] = ()
    state: Any = None

    @property
    def work(self) -> int:
        return (self.case.space.dim + 1) * self.evaluations + CALL_WORK * self.calls + RUN_WORK


class Broken(Exception):
    """A property does not hold."""

    def __init__(self, what: str, run: Run, expected: str, actual: str) -> None:
        self.what, self.run, self.expected, self.actual = what, run, expected, actual


def fail(what: str, run: Run, *, expected: str, actual: str) -> NoReturn:
    """End a check, with the run that shows the fault best."""
    raise Broken(what, run, expected, actual)


def _global_state() -> dict[str, Any]:
    legacy: Any = np.random.get_state()  # noqa: NPY002
    return {
        "NumPy's global random state": (legacy[1].tobytes(), *legacy[2:]),
        "Python's global random state": random.getstate(),
        "NumPy's error settings": np.geterr(),
        "NumPy's print options": np.get_printoptions(),
        "the warning filters": list(warnings.filters),
        "the environment variables": dict(os.environ),
        "the working directory": os.getcwd(),
    }


def _input_state(target: Any, state: State | None, given: dict[str, Any]) -> dict[str, Any]:
    modes = state.modes if state and state.modes else ()
    space, stop = target.space, given.get("stop")
    probe = np.full((1, len(space.labels)), 0.3)
    own = {k: v for k, v in vars(target).items() if not hasattr(type(target), k) or callable(v)}
    return {
        "the target's attributes": {k: id(v) if callable(v) else None for k, v in own.items()},
        "the target's budget": getattr(target, "budget", None),
        "the target's start": np.asarray(getattr(target, "start", None)).tolist(),
        "the target's space": (space.dim, repr(space), space.natural(probe).tolist()),
        "the start that it was given": np.asarray(given.get("start")).tolist(),
        "the state's modes": [(m.point.tolist(), m.gaussian.root.tolist()) for m in modes],
        "the stop rule": stop and (stop.tol, stop.budget),
    }


@contextlib.contextmanager
def isolated() -> Iterator[list[warnings.WarningMessage]]:
    """Record warnings, and afterwards undo what a method did to the usual global settings."""
    legacy, python = np.random.get_state(), random.getstate()  # noqa: NPY002
    try:
        with warnings.catch_warnings(record=True) as caught, np.errstate(), np.printoptions():
            warnings.simplefilter("always")
            yield caught
    finally:
        np.random.set_state(legacy)  # noqa: NPY002
        random.setstate(python)


class _Watched:
    """Stands between the core and a method, and counts what reaches a case's own functions."""

    def __init__(self, method: Any, verb: str, closely: bool) -> None:
        self.method, self.closely, self.call = method, closely, getattr(method, verb)
        self.claims: list[Any] = []
        self.changed: list[str] = []
        self.refusal: Exception | None = None
        self.state: State | None = None
        self.evaluations = self.calls = self.spent = self.uncounted = 0
        setattr(self, verb, self._run)

    def __repr__(self) -> str:
        return repr(self.method)

    def _run(self, target: Any, *arguments: Any, **given: Any) -> Any:
        def snapshot() -> dict[str, Any]:
            return _global_state() | _input_state(target, self.state, given) if self.closely else {}

        self.state = next((each for each in arguments if isinstance(each, State)), None)
        # What came before, such as the check of a gradient, is not the method's work.
        self.evaluations = self.calls = 0
        before, allowed = snapshot(), remaining(target)
        try:
            self.claims.append(claim := self.call(target, *arguments, **given))
        except (UnsupportedTarget, BudgetExhausted) as error:
            self.refusal = error  # A pipeline would go on without a word.
            raise
        self.spent = allowed - remaining(target)
        self.uncounted = self.evaluations - self.spent
        self.changed += [name for name, now in snapshot().items() if now != before[name]]
        return claim

    def count(self, points: int) -> None:
        self.evaluations, self.calls = self.evaluations + points, self.calls + 1


def _enter(kind: str, target: Target, method: Any, seed: int, options: dict[str, Any]) -> Any:
    """Call a method of this kind as a user would."""
    if kind == "mode_finder":
        modes = method.find_modes(MonitoredTarget(target), rng=np.random.default_rng(seed))
        if not isinstance(modes, Modes):
            raise TypeError(f"{method!r} must return Modes, not {modes!r:.80}.")
        return modes
    if kind == "stage":
        auto = resolve("auto", "integrator")
        kind, method = "integrator", attrs.evolve(auto, stages=(*EARLIER, method, LATER))
    entrance = getattr(_api, KINDS[kind].entrance.removeprefix("po."))
    return entrance(target, method=method, rng=seed, **options)


def as_code(kind: str, run: Run) -> str:
    """The call that makes a run's result."""
    if kind == "mode_finder":
        return f"method.find_modes(case.target, rng=np.random.default_rng({run.seed}))"
    method = "method"
    if kind == "stage":
        kind, method = "integrator", f"Auto(stages=(*{EARLIER}, method, {LATER!r}))"
    options = "".join(f", {k}={v!r}" for k, v in run.options.items() if k != "progress")
    return f"{KINDS[kind].entrance}(case.target, method={method}, rng={run.seed}{options})"


@attrs.define(eq=False, slots=False)
class Trial:
    """A method under test, and the runs that its checks share.

    Parameters
    ----------
    options
        What a routine run passes to the user's function, such as `infer`.
    """

    method: Any
    kind: str
    tol: float
    seed: int
    effort: float
    cases: Sequence[Case] | None
    options: dict[str, Any]
    memo: dict[Any, Any] = attrs.field(factory=dict)
    _runs: list[Run] = attrs.field(factory=list)
    _tally: Counter[int] = attrs.field(factory=Counter)
    _next: int = 0

    @property
    def round(self) -> int:
        """The number of routine runs that it takes to meet every sort of case."""
        return len(self.cases) if self.cases else len(FAMILIES) * len(DIFFICULTIES)

    def generator(self, *purpose: int) -> np.random.Generator:
        """A stream that does not depend on which other checks have run."""
        return np.random.default_rng([self.seed, len(purpose), *purpose])

    def fresh_seed(self, *purpose: int) -> int:
        return int(self.generator(*purpose).integers(2**31))

    def run(
        self, case: Case, seed: int, *, watch: bool = False, hint: Any = None, **options: Any
    ) -> Run:
        """Call the method, and if it declines, offer it a gradient and a prior.

        `hint` is the target's own `start`.
        """
        options = self.options | options
        run = self._call(case, seed, watch, hint, options)
        if run.result is None and not run.exhausted and case.offers != case.can_offer:
            return self._call(case.offering(*case.can_offer), seed, watch, hint, options)
        return run

    def _call(self, case: Case, seed: int, watch: bool, hint: Any, options: dict[str, Any]) -> Run:
        watched = _Watched(self.method, KINDS[self.kind].verb, watch)
        target = case.make_target(hint, watched.count)
        result: Any = None
        doubt = ""
        with isolated() as caught:
            try:
                result = _enter(self.kind, target, watched, seed, options)
            except (UnsupportedTarget, BudgetExhausted) as error:
                watched.refusal = watched.refusal or error
            except (Exception, SystemExit) as error:
                expected, actual = (
                    "a result, or UnsupportedTarget",
                    f"{type(error).__name__}: {error}",
                )
                raise Broken(
                    "The method raised.", Run(case, seed, options), expected, actual
                ) from error
        if watched.refusal:
            result, doubt = None, repr(watched.refusal)
        # A method may call the library itself and hear warnings, so a result's own verdict rules.
        if hasattr(result, "diagnostics"):
            doubt = " ".join(map(str, result.diagnostics))
        elif result is not None:
            doubt = " ".join(str(w.message) for w in caught if w.category is ConvergenceWarning)
        if not getattr(result, "converged", True):
            doubt = doubt or "It did not converge."
        claim = watched.claims[0] if watched.claims else None
        exhausted = isinstance(watched.refusal, BudgetExhausted)
        counts = watched.evaluations, watched.calls, watched.spent, watched.uncounted
        seen = tuple(watched.changed), watched.state
        return Run(case, seed, options, result, claim, doubt, exhausted, *counts, *seen)

    def again(self, run: Run, seed: int | None = None, **changes: Any) -> Run:
        """Repeat a run, with some things changed."""
        case = changes.pop("case", run.case)
        return self.run(case, run.seed if seed is None else seed, **run.options | changes)

    def _case(self, index: int) -> Case:
        if self.cases:
            return self.cases[index % self.round]
        level, family = divmod(index % self.round, len(FAMILIES))
        difficulty = DIFFICULTIES[level]
        case = random_case(self.generator(0, index), FAMILIES[family], difficulty=difficulty)
        if difficulty == MIDDLE:
            return case.offering(*case.can_offer)
        extreme = difficulty == HARD and index < self.round
        return case.shifted((-1) ** index * LARGEST_CONSTANT) if extreme else case

    def _advance(self) -> bool:
        """Make one more routine run, unless the method has been seen to serve no sort of case."""
        for index in range(self._next, self._next + self.round):
            if self._tally[index % self.round] > -2:
                run = self.run(self._case(index), self.fresh_seed(1, index))
                self._tally[index % self.round] += -1 if run.doubt else 1
                self._runs.append(run)
                self._next = index + 1
                return True
        return False

    def attempts(self, count: int, work: float) -> Iterator[Run]:
        """Routine runs on ever new cases, easy ones first.

        After one round, they end at `count` runs or when `work` is spent, both times `effort`.
        """
        made, spent = 0, 0
        while made < self.round or (made < count * self.effort and spent < work * self.effort):
            if made == len(self._runs) and not self._advance():
                return
            run = self._runs[made]
            made, spent = made + 1, spent + run.work
            yield run

    def trusted(self, count: int = 54, work: float = 2e7) -> Iterator[Run]:
        """The attempts that came with no doubt. Only those can be silently wrong."""
        doubted = []
        found = False
        for run in self.attempts(count, work):
            if run.doubt:
                doubted.append(run)
            else:
                found = True
                yield run
        if not found:
            served = [run for run in doubted if run.result is not None or run.exhausted]
            shown, fault = (served or doubted)[0], "never converged on" if served else "declined"
            fail(
                f"It {fault} the {len(doubted)} targets that it was given.",
                shown,
                expected="a result without a doubt on at least one",
                actual=shown.doubt,
            )


def shared[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Compute something once for a trial and its other arguments, whichever check asks first."""

    @functools.wraps(function)
    def once(trial: Trial, *arguments: Any) -> Any:
        if (key := (function, arguments)) not in trial.memo:
            trial.memo[key] = function(trial, *arguments)
        return trial.memo[key]

    return once
