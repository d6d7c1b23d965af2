"""The four things that a user asks of a target."""

import copy
from concurrent.futures import Executor
from typing import Any, cast

import attrs
import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Seed, Values
from posteriori._base.validation import as_count, check_positive
from posteriori._estimation.solution import Solution
from posteriori._estimation.source import Source
from posteriori._evaluation.hidden_nan import check_hidden_nan
from posteriori._evaluation.monitored import DEFAULT_BUDGET, SINGLE, MonitoredTarget
from posteriori._evaluation.views import TargetView
from posteriori._methods.protocols import Approximator, Integrator, Optimizer, Sampler
from posteriori._methods.registry import resolve
from posteriori._model.annotations import Annotations
from posteriori._model.model import Model, Start, start_in
from posteriori._model.protocols import Target
from posteriori._results.approximation import Approximation
from posteriori._results.draws import Draws
from posteriori._results.mode import Mode
from posteriori._results.posterior import Posterior
from posteriori._results.stop import Stop
from posteriori._runtime.completion import find_mode, named_approximation
from posteriori._runtime.deterministics import with_deterministics
from posteriori._runtime.inference import inferred
from posteriori._runtime.run import Doubts, Job, Path, Settings, execute


def infer(
    target: Target,
    *,
    method: Integrator | str = "auto",
    tol: float = 0.01,
    start: Start = None,
    search: float = 1.0,
    max_evaluations: int | None = None,
    rng: Seed = None,
    progress: bool | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    checkpoint: Path | None = None,
    batch_size: int | None = None,
) -> Posterior:
    """Compute a target's posterior.

    Parameters
    ----------
    method
        An Integrator, or its registered name.
    tol
        The largest error of any parameter's mean, in posterior sds, and of the log evidence.
        0.01 is what 10,000 independent draws give.
    start
        Natural values where the density is positive; or an earlier Posterior, as of fewer data,
        whose modes and proposal the run begins with. It still searches for other modes.
    search
        Multiplies the effort of the search for modes.
    max_evaluations
        A method that nears this budget returns what it has, unconverged. The default is 4 million,
        and more for integer parameters, whose every state takes an evaluation.
    rng
        A seed or a Generator. The same seed gives the same bits, for any number of workers.
    progress
        Whether to show a progress bar. By default it appears after two seconds, on a terminal or
        in a notebook.
    executor
        Evaluates the density: any `concurrent.futures.Executor`, such as Dask's
        `client.get_executor()`. It is left open.
    workers
        The short form of `executor`: this many local processes, which take lambdas and closures.
    checkpoint
        A file that records finished evaluations. Running again replays them and carries on.
    batch_size
        The most points in one call of a vectorised function, which is also the least that a
        worker is given. By default it is set from the memory that a point takes.

    Raises
    ------
    Interrupted
        On Ctrl-C, with the work done so far.
    CheckpointError
        If the checkpoint is another model's, is in use or cannot be written.

    Warns
    -----
    ConvergenceWarning
        If `tol` was not met or a check failed.
    """
    check_positive("tol", tol)
    check_positive("search", search)
    integrator = resolve(method, "integrator")
    budget = DEFAULT_BUDGET if max_evaluations is None else max_evaluations
    shared = Settings(budget, rng, progress, executor, workers, checkpoint, batch_size, tol)
    job = _inference(integrator, search, has_default_budget=max_evaluations is None)
    return execute(_started(target, start), integrator, job, shared)


def _inference(
    integrator: Integrator, search: float, *, has_default_budget: bool
) -> Job[Posterior]:
    def job(
        monitored: MonitoredTarget, rng: np.random.Generator, stop: Stop
    ) -> tuple[Posterior, Doubts]:
        monitored.search = search
        monitored.passes_over_errors = True
        found = inferred(integrator, monitored, rng, stop, has_default_budget=has_default_budget)
        target, is_single = monitored.target, monitored.precision == SINGLE
        source = Source(target, *monitored.best, is_single, _refit, maximize)
        annotations = getattr(target, "annotations", Annotations())
        found = attrs.evolve(found, source=source, annotations=annotations)
        return Posterior(with_deterministics(found, target)), found.diagnostics

    return job


def _refit(target: Target, *, start: Solution, tol: float, rng: Seed) -> Posterior:
    """`infer` with its defaults, for a caller that weighs the doubts itself."""
    integrator = resolve("auto", "integrator")
    job = _inference(integrator, 1.0, has_default_budget=True)
    shared = Settings(DEFAULT_BUDGET, rng, False, None, None, None, None, tol)
    target = _started(target, Posterior(start))
    return execute(target, integrator, lambda *given: (job(*given)[0], ()), shared)


def _started(target: Target, start: Start) -> Target:
    """The target with another start than its own."""
    if start is None:
        return target
    space = MonitoredTarget(target).space
    twin: Any = copy.copy(target) if isinstance(target, Model) else TargetView(target)
    twin.start, twin.earlier = start_in(space, start)
    return cast(Target, twin)


def _continuous(target: Target, name: str) -> Target:
    """The target, unless it has integers, which only `infer` sums out."""
    if integers := MonitoredTarget(target).space.layout.integers:
        raise TargetError(
            f"{name} serves continuous parameters, and {', '.join(sorted(integers))} is discrete. "
            "Use infer, whose result has modes and draws, or fix it at a number."
        )
    return target


def maximize(
    target: Target,
    *,
    method: Optimizer | str = "newton",
    start: Start = None,
    jacobian: bool = False,
    search: float = 1.0,
    max_evaluations: int = DEFAULT_BUDGET,
    rng: Seed = None,
    progress: bool | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    checkpoint: Path | None = None,
    batch_size: int | None = None,
) -> Mode:
    """Find a target's mode, with sds from the observed information.

    By default it is the textbook MAP: the maximum over natural values, at or inside the bounds.
    With `jacobian=True` it is the mode of the free coordinates. Without a start, or from an
    earlier Posterior, it searches for the highest mode.
    The arguments from `search` on are those of `infer`.
    """
    check_positive("search", search)
    optimizer = resolve(method, "optimizer")
    _continuous(target, "maximize")

    def job(monitored: MonitoredTarget, rng: np.random.Generator, _: Stop) -> tuple[Mode, Doubts]:
        monitored.search = search
        point = None if monitored.earlier else monitored.start
        mode = find_mode(optimizer, monitored, rng, point, jacobian)
        return mode, mode.diagnostics

    shared = Settings(max_evaluations, rng, progress, executor, workers, checkpoint, batch_size)
    return execute(_started(target, start), optimizer, job, shared)


def approximate(
    target: Target,
    *,
    method: Approximator | str = "laplace",
    max_evaluations: int = DEFAULT_BUDGET,
    rng: Seed = None,
    progress: bool | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    checkpoint: Path | None = None,
    batch_size: int | None = None,
) -> Approximation:
    """Fit a tractable distribution to a target. It claims no error bar.

    The arguments from `max_evaluations` on are those of `infer`.
    """
    approximator = resolve(method, "approximator")

    def job(
        monitored: MonitoredTarget, rng: np.random.Generator, _: Stop
    ) -> tuple[Approximation, Doubts]:
        approximation = named_approximation(approximator.approximate(monitored, rng=rng), monitored)
        return approximation, approximation.diagnostics

    shared = Settings(max_evaluations, rng, progress, executor, workers, checkpoint, batch_size)
    return execute(_continuous(target, "approximate"), approximator, job, shared)


def sample(
    target: Target,
    n: int,
    *,
    method: Sampler | str | None = None,
    max_evaluations: int | None = None,
    rng: Seed = None,
    progress: bool | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    checkpoint: Path | None = None,
    batch_size: int | None = None,
) -> Values:
    """`n` independent draws by name.

    The default method, `exact`, is `inverse_cdf` in one dimension and `rejection` above it. The
    default budget grows with `n`. The arguments from `max_evaluations` on are those of `infer`.
    """
    space = _continuous(target, "sample").space
    n = as_count(n, space.layout.size)
    sampler = resolve(method or "exact", "sampler")

    def job(monitored: MonitoredTarget, rng: np.random.Generator, _: Stop) -> tuple[Values, Doubts]:
        draws = sampler.sample(monitored, n, rng=rng)
        draws = draws if isinstance(draws, Draws) else Draws(np.asarray(draws))
        if (shape := draws.points.shape) != (n, monitored.space.dim):
            raise TypeError(f"{sampler!r} must give {n} free points, not shape {shape}.")
        hidden = check_hidden_nan(monitored, lambda count, _: draws.points[:count])
        return monitored.space.constrain(draws.points), (*draws.diagnostics, *hidden)

    budget = DEFAULT_BUDGET + 100 * n if max_evaluations is None else max_evaluations
    shared = Settings(budget, rng, progress, executor, workers, checkpoint, batch_size)
    return execute(target, sampler, job, shared)
