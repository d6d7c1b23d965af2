"""Holding a result to an accuracy, and warning of its diagnostics."""

from collections.abc import Iterable

import attrs

from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import ConvergenceWarning, warn_user
from posteriori._estimation.solution import Solution

# Errors cannot be brought below this many times the density's own rounding.
ROUNDING_MARGIN = 3


def held_to(solution: Solution, tol: float, *, spent: bool = False) -> Solution:
    """Add the diagnostics that the points themselves raise at this accuracy."""
    found = list(solution.diagnostics)
    if not any(diagnostic.improper for diagnostic in found):
        known = {diagnostic.code for diagnostic in found}
        found += [d for d in solution.check(tol) if d.code not in known]
    ratio, name = solution.shortfall(tol)
    if ratio > 1 and not any(diagnostic.fault == "model" for diagnostic in found):
        inaccurate = _inaccurate(ratio, name, tol, solution.weighted.noise, spent)
        # Rounding that coarse explains a method's troubles, so it comes before them.
        found.insert(0 if inaccurate.fault == "model" else len(found), inaccurate)
    return attrs.evolve(solution, diagnostics=found, tol=tol)


def warn(diagnostics: Iterable[Diagnostic]) -> None:
    """One ConvergenceWarning for all diagnostics, if any, placed at the user's own line."""
    if text := "\n".join(map(str, diagnostics)):
        warn_user(f"The result is in doubt.\n{text}", ConvergenceWarning)


def _inaccurate(ratio: float, name: str, tol: float, noise: float, spent: bool) -> Diagnostic:
    if ROUNDING_MARGIN * noise > tol:
        return Diagnostic(
            f"Rounding in the log density is about {noise:.1g}, too coarse for tol={tol:g}.",
            "Compute it in float64 and drop large constants from it, or raise tol.",
            fault="model",
            code="rounding",
        )
    return Diagnostic(
        f"The error of the {name} is {ratio:.3g} times what tol={tol:g} allows.",
        "Raise max_evaluations or tol."
        if spent
        else "Raise tol: the method has met a limit of its own, as on the points it keeps.",
        code="tolerance",
    )
