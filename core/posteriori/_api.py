"""The four things that a user asks of a target."""

import math
import numbers
from concurrent.futures import Executor

import numpy as np

from posteriori._approximation import Approximation, named_approximation
from posteriori._errors import TargetError
from posteriori._estimates import as_count
from posteriori._hidden_nan import check_hidden_nan
from posteriori._metered import DEFAULT_BUDGET, Metered
from posteriori._mode import Mode, find_mode
from posteriori._model import Start
from posteriori._posterior import Posterior
from posteriori._protocols import Approximator, Integrator, Optimizer, Sampler, Target
from posteriori._registry import resolve
from posteriori._results import Draws
from posteriori._run import Doubts, Path, Settings, execute
from posteriori._stop import Stop
from posteriori._types import Seed, Values
from posteriori._verdict import judge


def infer(
    target: Target,
    *,
    method: Integrator | str = "auto",
    tol: float = 0.01,
    max_evaluations: int = DEFAULT_BUDGET,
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
    max_evaluations
        A method that nears this budget returns what it has, unconverged.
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
    if not (isinstance(tol, numbers.Real) and 0 < tol < math.inf):
        raise TargetError(f"tol must be a number above 0, but got {tol!r}.")
    integrator = resolve(method, "integrator")

    def job(metered: Metered, rng: np.random.Generator, stop: Stop) -> tuple[Posterior, Doubts]:
        posterior = integrator.integrate(metered, rng=rng, stop=stop)
        if not isinstance(posterior, Posterior):
            raise TypeError(f"{integrator!r} must return a Posterior, but gave {posterior!r:.80}.")
        if not stop.status.route:
            stop.announce(type(integrator).__name__)
        stop.status.latest = posterior
        posterior = judge(posterior, metered, stop)
        return posterior, posterior.diagnostics

    shared = Settings(
        max_evaluations, rng, progress, executor, workers, checkpoint, batch_size, tol
    )
    return execute(target, integrator, job, shared)


def maximize(
    target: Target,
    *,
    method: Optimizer | str = "newton",
    start: Start = None,
    jacobian: bool = False,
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
    With `jacobian=True` it is the mode of the free coordinates. The arguments from
    `max_evaluations` on are those of `infer`.
    """
    optimizer = resolve(method, "optimizer")

    def job(metered: Metered, rng: np.random.Generator, _: Stop) -> tuple[Mode, Doubts]:
        point = metered.start if start is None else metered.space.start_point(start)
        mode = find_mode(optimizer, metered, rng, point, jacobian)
        return mode, mode.diagnostics

    shared = Settings(max_evaluations, rng, progress, executor, workers, checkpoint, batch_size)
    return execute(target, optimizer, job, shared)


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

    def job(metered: Metered, rng: np.random.Generator, _: Stop) -> tuple[Approximation, Doubts]:
        approximation = named_approximation(approximator.approximate(metered, rng=rng), metered)
        return approximation, approximation.diagnostics

    shared = Settings(max_evaluations, rng, progress, executor, workers, checkpoint, batch_size)
    return execute(target, approximator, job, shared)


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

    The default method is `inverse_cdf` in one dimension and `rejection` above it, and the default
    budget grows with `n`. The arguments from `max_evaluations` on are those of `infer`.
    """
    space = Metered(target).space
    n = as_count(n, space.layout.size)
    if method is None:
        method = "inverse_cdf" if space.dim == 1 else "rejection"
    sampler = resolve(method, "sampler")

    def job(metered: Metered, rng: np.random.Generator, _: Stop) -> tuple[Values, Doubts]:
        draws = sampler.sample(metered, n, rng=rng)
        draws = draws if isinstance(draws, Draws) else Draws(np.asarray(draws))
        if (shape := draws.points.shape) != (n, metered.space.dim):
            raise TypeError(f"{sampler!r} must give {n} free points, not shape {shape}.")
        hidden = check_hidden_nan(metered, lambda count, _: draws.points[:count])
        return metered.space.constrain(draws.points), (*draws.diagnostics, *hidden)

    budget = DEFAULT_BUDGET + 100 * n if max_evaluations is None else max_evaluations
    shared = Settings(budget, rng, progress, executor, workers, checkpoint, batch_size)
    return execute(target, sampler, job, shared)
