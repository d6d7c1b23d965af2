"""The kit's entrances: all checks in one call, or each as a pytest case."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np
lazy import pytest

from posteriori._base.errors import TargetError
from posteriori._base.types import Seed
from posteriori._base.validation import check_positive, suggestion
from posteriori._methods.protocols import (
    Approximator,
    Integrator,
    ModeFinder,
    Optimizer,
    Sampler,
    Stage,
)
from posteriori._methods.registry import KINDS, WrongKind, instance, kinds_of, resolve
from posteriori._methods.stages import as_stage
from posteriori._results.posterior import Posterior
from posteriori.testing import (
    _approximators,
    _integrators,
    _mode_finders,
    _optimizers,
    _samplers,
    _stages,
)
from posteriori.testing._cases import Case
from posteriori.testing._scores import score
from posteriori.testing._trials import Broken, Trial, as_code

Property = Callable[[Trial], None]
PROPERTIES: dict[str, tuple[Property, ...]] = {
    "integrator": _integrators.CHECKS,
    "optimizer": _optimizers.CHECKS,
    "approximator": _approximators.CHECKS,
    "sampler": _samplers.CHECKS,
    "mode_finder": _mode_finders.CHECKS,
    "stage": _stages.CHECKS,
}
DEFAULT_TOL = dict.fromkeys(KINDS, 0.01) | {
    "optimizer": 0.005,
    "approximator": 0.1,
    "mode_finder": 0.5,
}


@attrs.frozen(eq=False, repr=False)
class Check:
    """One property of one method. Calling it raises AssertionError if the property is broken."""

    trial: Trial
    function: Property
    subject: str

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def kind(self) -> str:
        return self.trial.kind

    def __repr__(self) -> str:
        return f"{self.subject}-{self.kind}-{self.name}"

    def __call__(self) -> None:
        __tracebackhide__ = True
        try:
            self.function(self.trial)
        except Broken as broken:
            raise AssertionError(self._report(broken)) from _plain(broken.__cause__)
        except Exception as error:
            text = f"{self._title}\nUsing its result raised {error!r}.\n  rerun:     {self._rerun}"
            raise AssertionError(text) from _plain(error)

    @property
    def _title(self) -> str:
        promise = (self.function.__doc__ or "").partition("\n")[0]
        return f"{self.subject} fails the check {self.name}: {promise}"

    @property
    def _rerun(self) -> str:
        trial = self.trial
        options = [f"only={self.name!r}", f"rng={trial.seed}"]
        options += [f"tol={trial.tol!r}"] if trial.tol != DEFAULT_TOL[self.kind] else []
        options += [f"effort={trial.effort!r}"] if trial.effort != 1 else []
        options += ["cases=cases"] if trial.cases else []
        return f"check_{self.kind}(method, {', '.join(options)})"

    def _report(self, broken: Broken) -> str:
        run = broken.run
        return (
            f"{self._title}\n{broken.what}\n"
            f"  target:    case = {run.case!r}\n"
            f"  expected:  {broken.expected}\n"
            f"  actual:    {broken.actual}\n"
            f"  reproduce: {as_code(self.kind, run)}\n"
            f"  rerun:     {self._rerun}"
        )


def _plain(error: BaseException | None) -> BaseException | None:
    """The first ordinary exception inside any groups, so that a failure prints as one."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def checks(
    method: Any,
    kind: str | None = None,
    *,
    tol: float | None = None,
    rng: Seed = 0,
    effort: float = 1.0,
    cases: Iterable[Case] | None = None,
    only: str | Iterable[str] | None = None,
) -> list[Check]:
    """A method's named checks, not yet run, for one kind or for every kind that it is.

    Parameters
    ----------
    method
        An instance, a class or a registered name.
    kind
        Such as "integrator". A method of another kind is checked as a "stage" only on request.
    tol
        For an integrator or a stage, the usual `tol` of its runs; a looser one makes a slow
        method's check quicker, and blinder. For other kinds, the miss allowed, in posterior sds.
    rng
        Chooses the cases and seeds. It is fixed by default, so that a check never flickers.
    effort
        Multiplies the work. Four times as much finds a bias half as large.
    cases
        Use these in place of random conjugate cases.
    only
        The names of the checks that are wanted.
    """
    check_positive("effort", effort)
    check_positive("tol", 1 if tol is None else tol)
    if kind is not None and kind not in KINDS:
        raise TargetError(f"kind is one of {', '.join(KINDS)}, but got {kind!r}.")
    given = None if cases is None else [cases] if isinstance(cases, Case) else list(cases)
    if given is not None and not (given and all(isinstance(case, Case) for case in given)):
        raise TargetError(f"cases must hold at least one Case, and nothing else: {given!r:.200}.")
    subject = method if isinstance(method, str) else type(instance(method)).__name__
    method = instance(method)
    seed = int(rng if isinstance(rng, int) else np.random.default_rng(rng).integers(2**31))
    found = []
    for each in [kind] if kind else kinds_of(method) or ["integrator"]:
        own_tol, options = tol or DEFAULT_TOL[each], dict[str, Any]()
        if each in ("integrator", "stage"):
            options = _integrators.routine_options(own_tol)
        elif each == "sampler":
            options = _samplers.ROUTINE_OPTIONS
        tested = as_stage(method) if each == "stage" else resolve(method, each)
        trial = Trial(tested, each, own_tol, seed, effort, given, options)
        found += [Check(trial, function, subject) for function in PROPERTIES[each]]
    known = dict.fromkeys(check.name for check in found)
    wanted = list(known if only is None else [only] if isinstance(only, str) else only)
    for name in wanted or [""]:
        if name not in known:
            raise TargetError(
                f"No check is named {name!r}.{suggestion(name, known)} Known: {', '.join(known)}."
            )
    return [check for check in found if check.name in wanted]


def _run_all(method: Any, kind: str, options: dict[str, Any]) -> None:
    __tracebackhide__ = True
    try:
        listed = checks(method, kind, **options)
    except WrongKind as error:
        raise AssertionError(str(error)) from None
    for check in listed:
        check()


def check_integrator(method: Integrator | type | str, **options: Any) -> None:
    """Raise AssertionError unless an integrator's answers, errors and conduct are right.

    A sound method fails less than once in 1,000 seeds. The options are those of `checks`.
    """
    __tracebackhide__ = True
    _run_all(method, "integrator", options)


def check_optimizer(method: Optimizer | type | str, **options: Any) -> None:
    """Raise AssertionError unless an optimizer is at the mode whenever it says so.

    The options are those of `checks`.
    """
    __tracebackhide__ = True
    _run_all(method, "optimizer", options)


def check_approximator(method: Approximator | type | str, **options: Any) -> None:
    """Raise AssertionError unless an approximator gives a true distribution near the posterior.

    The options are those of `checks`.
    """
    __tracebackhide__ = True
    _run_all(method, "approximator", options)


def check_sampler(method: Sampler | type | str, **options: Any) -> None:
    """Raise AssertionError unless a sampler's draws are exact and independent, or it warns.

    The options are those of `checks`.
    """
    __tracebackhide__ = True
    _run_all(method, "sampler", options)


def check_mode_finder(method: ModeFinder | type | str, **options: Any) -> None:
    """Raise AssertionError unless a mode finder covers the mass, with one mode and with two.

    The options are those of `checks`.
    """
    __tracebackhide__ = True
    _run_all(method, "mode_finder", options)


def check_stage(method: Stage | type | str, **options: Any) -> None:
    """Raise AssertionError unless a stage builds on its state, and leaves a pipeline right.

    The options are those of `checks`.
    """
    __tracebackhide__ = True
    _run_all(method, "stage", options)


def parametrize_with_checks(methods: Iterable[Any], **options: Any) -> Any:
    """A pytest decorator that gives a test each `check` of each method, to be called.

    The options are those of `checks`. A method's checks share their runs.
    """
    listed = [methods] if isinstance(methods, str) or kinds_of(methods) else methods
    found = [check for method in listed for check in checks(method, **options)]
    return pytest.mark.parametrize("check", found, ids=repr)


def assert_near_truth(case: Case, posterior: Posterior, *, errors: float = 6.0) -> None:
    """Raise AssertionError if any estimate of one Posterior is more than `errors` errors off.

    It suits a Hypothesis test of your own. One run says nothing about coverage, and with few
    replicates or very many runs an honest method will sometimes fail it.
    """
    __tracebackhide__ = True
    worst = max(score(case, posterior).values(), key=lambda item: abs(item.z))
    if abs(worst.z) > errors:
        raise AssertionError(f"On {case!r}, expected {worst.expected}, but got {worst.actual}.")
