"""The four things that a user asks of a target."""

from __future__ import annotations

import math
import numbers

import numpy as np

from posteriori._approximation import Approximation, named_approximation
from posteriori._derivatives import check_derivatives
from posteriori._errors import TargetError
from posteriori._metered import DEFAULT_BUDGET, Metered
from posteriori._mode import Mode, find_mode
from posteriori._model import Start
from posteriori._posterior import Posterior
from posteriori._protocols import Approximator, Integrator, Optimizer, Sampler, Target
from posteriori._registry import resolve
from posteriori._results import Draws
from posteriori._stop import Stop
from posteriori._types import Seed, Values
from posteriori._verdict import judge, warn


def _count(name: str, value: float) -> int:
    if not (isinstance(value, numbers.Real) and 1 <= value < math.inf and value == int(value)):
        raise TargetError(f"{name} must be a whole number of at least 1, but got {value!r}.")
    return int(value)


def _begin(target: Target, budget: int, rng: Seed) -> tuple[Metered, np.random.Generator]:
    metered, rng = Metered(target, _count("max_evaluations", budget)), np.random.default_rng(rng)
    check_derivatives(metered, rng)
    return metered, rng


def infer(
    target: Target,
    *,
    method: Integrator | str = "auto",
    tol: float = 0.01,
    max_evaluations: int = DEFAULT_BUDGET,
    rng: Seed = None,
    progress: bool | None = None,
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
        A seed or a Generator. The same seed gives the same bits.

    Warns
    -----
    ConvergenceWarning
        If `tol` was not met or a check failed.
    """
    if not (isinstance(tol, numbers.Real) and 0 < tol < math.inf):
        raise TargetError(f"tol must be a number above 0, but got {tol!r}.")
    integrator = resolve(method, "integrator")
    metered, rng = _begin(target, max_evaluations, rng)
    stop = Stop(tol, metered.budget, lambda: metered.evaluations)
    posterior = integrator.integrate(metered, rng=rng, stop=stop)
    if not isinstance(posterior, Posterior):
        raise TypeError(f"{integrator!r} must return a Posterior, but gave {posterior!r:.80}.")
    if not stop.status.route:
        stop.announce(type(integrator).__name__)
    posterior = judge(posterior, metered, stop)
    warn(posterior.diagnostics)
    return posterior


def maximize(
    target: Target,
    *,
    method: Optimizer | str = "newton",
    start: Start = None,
    jacobian: bool = False,
    max_evaluations: int = DEFAULT_BUDGET,
    rng: Seed = None,
) -> Mode:
    """Find a target's mode, with sds from the observed information.

    By default it is the textbook MAP: the maximum over natural values, at or inside the bounds.
    With `jacobian=True` it is the mode of the free coordinates.
    """
    optimizer = resolve(method, "optimizer")
    metered, rng = _begin(target, max_evaluations, rng)
    point = metered.start if start is None else metered.space.start_point(start)
    mode = find_mode(optimizer, metered, rng, point, jacobian)
    warn(mode.diagnostics)
    return mode


def approximate(
    target: Target,
    *,
    method: Approximator | str = "laplace",
    max_evaluations: int = DEFAULT_BUDGET,
    rng: Seed = None,
) -> Approximation:
    """Fit a tractable distribution to a target. It claims no error bar."""
    approximator = resolve(method, "approximator")
    metered, rng = _begin(target, max_evaluations, rng)
    approximation = named_approximation(approximator.approximate(metered, rng=rng), metered)
    warn(approximation.diagnostics)
    return approximation


def sample(
    target: Target,
    n: int,
    *,
    method: Sampler | str | None = None,
    max_evaluations: int | None = None,
    rng: Seed = None,
) -> Values:
    """`n` independent draws by name.

    The default method is `inverse_cdf` in one dimension and `rejection` above it, and the default
    budget grows with `n`.
    """
    n = _count("n", n)
    metered, rng = _begin(target, max_evaluations or DEFAULT_BUDGET + 100 * n, rng)
    default = "inverse_cdf" if metered.space.dim == 1 else "rejection"
    sampler = resolve(method or default, "sampler")
    draws = sampler.sample(metered, n, rng=rng)
    draws = draws if isinstance(draws, Draws) else Draws(np.asarray(draws))
    if draws.points.shape != (n, metered.space.dim):
        raise TypeError(f"{sampler!r} must give {n} free points, not shape {draws.points.shape}.")
    warn(draws.diagnostics)
    return metered.space.constrain(draws.points)
