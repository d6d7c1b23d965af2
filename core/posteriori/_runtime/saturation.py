"""Mass whose natural values floats can no longer tell apart, as at a pole on a bound."""

import attrs
import numpy as np

from posteriori._base.diagnostic import Diagnostic
from posteriori._base.estimate import Estimate
from posteriori._base.types import Array
from posteriori._estimation.solution import Solution
from posteriori._evaluation.journal import blocks_of
from posteriori._evaluation.monitored import MonitoredTarget

# A point is lost if a round trip through natural values moves it by this share of the points'
# range, which counts as no wider than the second.
GRAIN, WIDEST_RANGE = 1 / 2048, 8
# More mass may lie beyond the lost points, so theirs counts this many times as error.
LOST_MASS_MARGIN = 3
# An error below this times tol is left out.
NEGLIGIBLE = 1e-3
# A pole is probed within so many unit steps, over the first run that floats resolve this finely.
POLE_STEPS, RESOLVED_RUN, RESOLUTION = 128, 5, 1e-3
# Over that run, log densities this close are level.
LEVEL = 0.02


def with_saturation(
    solution: Solution, target: MonitoredTarget, tol: float
) -> tuple[Solution, list[Diagnostic]]:
    """Count the lost mass as error, and say where it is if it matters."""
    space, points, weights = target.space, solution.points, solution.weights
    lowest, highest = points.min(0), points.max(0)
    grain = GRAIN * np.minimum(highest - lowest, WIDEST_RANGE)

    def is_lost(free: Array) -> Array:
        return np.asarray(~(np.abs(space.unconstrain(space.natural(free)) - free) <= grain))

    if not is_lost(np.stack([lowest, highest])).any():
        return solution, []
    lost = np.concatenate([is_lost(points[block]) for block in blocks_of(points)])
    by_axis = np.einsum("n,nd->d", weights, lost)
    noise = LOST_MASS_MARGIN * float(by_axis.sum())
    if noise < NEGLIGIBLE * tol:
        return solution, []
    evidence = solution.log_evidence
    noisier = attrs.evolve(solution.weighted, noise=solution.weighted.noise + noise)
    solution = attrs.evolve(
        solution,
        samples=attrs.evolve(solution.samples, weighted=noisier),
        log_evidence=evidence and Estimate(evidence.value, evidence.error + noise),
    )
    if noise <= tol / 2:
        return solution, []
    axis = int(by_axis.argmax())
    if _is_endless_pole(target, points[(weights * lost[:, axis]).argmax()], axis):
        return solution, [_endless_pole(space.labels[axis])]
    diagnostic = Diagnostic(
        f"At least {by_axis.max():.2g} of the posterior mass of {space.labels[axis]} "
        "lies where floating point cannot tell its values apart, as at a pole on a bound.",
        "Write the model in the log or logit of that parameter, or shift it towards zero.",
        fault="model",
        code="saturated",
    )
    return solution, [diagnostic]


def _is_endless_pole(target: MonitoredTarget, point: Array, axis: int) -> bool:
    """Whether the mass has not begun to fade where floats last resolve the way to a bound."""
    space = target.space
    if space.linear[axis] or target.remaining < 3:
        return False
    inward = -np.sign(point[axis]) if space.boxed[axis] else 1
    path = np.tile(point, (POLE_STEPS, 1))
    path[:, axis] += inward * np.arange(POLE_STEPS)
    resolved = np.abs(space.unconstrain(space.natural(path)) - path)[:, axis] < RESOLUTION
    runs = np.flatnonzero(np.convolve(resolved, np.ones(RESOLVED_RUN), "valid") == RESOLVED_RUN)
    if not len(runs):
        return False
    values = target.log_density(path[runs[0] : runs[0] + RESOLVED_RUN : 2])
    if not np.isfinite(values).all():
        return False
    # A power law is straight in the log, while a narrow mode beside the bound is not.
    return bool(values[0] > values[2] - LEVEL and abs(np.diff(values, 2)[0]) < LEVEL)


def _endless_pole(label: str) -> Diagnostic:
    return Diagnostic(
        f"The density of {label} has a pole on a bound that is too steep to integrate, so the "
        "posterior is improper as far as floating point can probe it.",
        f"Give {label} a proper prior.",
        fault="model",
        code="improper",
    )
