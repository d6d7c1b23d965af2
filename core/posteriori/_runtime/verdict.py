"""The one step that judges every Posterior, whichever method made it."""

import attrs

from posteriori._analysis.verdict import held_to
from posteriori._base.diagnostic import Diagnostic
from posteriori._estimation.solution import Solution
from posteriori._evaluation.hidden_nan import check_hidden_nan
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._evaluation.noise import check_noise
from posteriori._numerics.weights import weighted_sds
from posteriori._results.stop import Stop
from posteriori._runtime.nan_boundary import check_nan_boundary
from posteriori._runtime.saturation import with_saturation

# An honest likelihood that ignores its parameters is hardly ever a whole number this low.
HIGHEST_STAND_IN = -999
# Noise of this sd, over steps of so many posterior sds, is named as a cause of a method's failure.
TROUBLING_NOISE, NOISE_STEP = 0.01, 1e-6
# A shorter run is not charged for that check: its budget is cause enough.
LONG_RUN = 2000


def judge(solution: Solution, target: MonitoredTarget, stop: Stop) -> Solution:
    """Attach the counts, the route and every diagnostic."""
    solution, saturated = with_saturation(solution, target, stop.tol)
    found = [*_check_constant(target), *solution.diagnostics]
    found += [*check_nan_boundary(solution, target), *saturated]
    if not any(diagnostic.improper for diagnostic in found):
        points, weighted = solution.points, solution.weighted
        found += check_hidden_nan(target, lambda n, rng: points[weighted.resample(n, rng)])
    details = {"route": tuple(stop.status.route), **solution.details}
    if target.fault_count:
        details["failed_evaluations"] = target.fault_count
    solution = attrs.evolve(solution, diagnostics=found, details=details)
    solution = held_to(solution, stop.tol, spent=target.remaining < 0.5 * target.budget)
    found = [*_check_noise(solution, target), *solution.diagnostics]
    return attrs.evolve(solution, diagnostics=found, evaluations=target.evaluations)


def _check_noise(solution: Solution, target: MonitoredTarget) -> list[Diagnostic]:
    """Whether noise may be why a method failed, if no fault of the model is known."""
    if {diagnostic.fault for diagnostic in solution.diagnostics} != {"method"}:
        return []
    if target.evaluations < LONG_RUN:
        return []
    points, weights = solution.points, solution.weights
    sds = weighted_sds(points, weights)
    return check_noise(target, points[weights.argmax()], NOISE_STEP * sds, TROUBLING_NOISE)


def _check_constant(target: MonitoredTarget) -> list[Diagnostic]:
    value = float(target.highest)
    if not (target.lowest == value <= HIGHEST_STAND_IN and value.is_integer()):
        return []
    return [
        Diagnostic(
            f"The log density is {value:g} at every point tried, which looks like a "
            "stand-in for zero density.",
            "Give start= values where the density is positive.",
            fault="model",
            code="constant",
        )
    ]
