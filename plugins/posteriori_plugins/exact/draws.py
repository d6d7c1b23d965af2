"""What the methods that work from exact draws share."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import posteriori as po
from posteriori.toolkit import growth_factor

MOST_NUMBERS = 2**24
# The most by which one round makes up a shortfall.
MOST_SHORTFALL = 3
# Draws are exact without a mean, so such diagnostics wait in their details for an integrator.
MOMENT_DIAGNOSTICS = "moment_diagnostics"


def as_draws(
    points: po.Array,
    log_evidence: po.Estimate | None,
    diagnostics: Iterable[po.Diagnostic],
    **details: Any,
) -> po.Draws:
    """Draws that are in doubt only for what bears on their exactness."""
    diagnostics = list(diagnostics)
    if moments := [d for d in diagnostics if d.about_moments]:
        details[MOMENT_DIAGNOSTICS] = moments
    return po.Draws(points, log_evidence, [d for d in diagnostics if d not in moments], details)


def averaged(target: po.Target, draws: po.Draws) -> po.Posterior:
    """The posterior of equally weighted draws, with all that their sampler knew."""
    details = dict(draws.details)
    diagnostics = [*draws.diagnostics, *details.pop(MOMENT_DIAGNOSTICS, ())]
    posterior = po.Posterior.from_samples(target, draws.points)
    return posterior.annotated(diagnostics=diagnostics, log_evidence=draws.log_evidence, **details)


def average_until_met(
    target: po.Target, stop: po.Stop, extended: Callable[[int], po.Draws]
) -> po.Posterior:
    """Average ever more draws until `stop` is met.

    `extended(n)` gives all draws so far: `n` of them, or fewer if the budget allows no more.
    """
    most = MOST_NUMBERS // max(target.space.dim, 4)
    # A mean needs 1 / tol**2 draws, and a few more cover the noise in its estimated error.
    wanted = math.ceil(min(1.01 / stop.tol**2 + 100, most))
    while True:
        posterior = averaged(target, draws := extended(wanted))
        shortfall, count = stop.shortfall(posterior), len(draws.points)
        if shortfall <= 1 or count < wanted or count >= most:
            return posterior
        if any(d.fault == "model" for d in (*posterior.diagnostics, *stop.doubts(posterior))):
            return posterior
        wanted = min(math.ceil(growth_factor(shortfall, MOST_SHORTFALL) * count), most)
