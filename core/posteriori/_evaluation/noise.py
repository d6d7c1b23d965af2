"""Measuring the noise in a log density, whether it is random or repeats.

References
----------
More and Wild (2011), SIAM J. Sci. Comput. 33(3), 1292-1314.
"""

from collections.abc import Callable

import numpy as np

from posteriori._base.diagnostic import Diagnostic
from posteriori._base.types import Array
from posteriori._evaluation.views import remaining
from posteriori._model.protocols import Target

NOISE_POINTS = 16
# The median size of the third differences of standard normal noise: 0.6745 * sqrt(20).
MEDIAN_DIFFERENCE = 3.02
# Less than this share of the values' range may be the trace of a steep but smooth trend.
LEAST_SHARE = 0.01


def noise_along(function: Callable[[Array], Array], point: Array, step: Array) -> float:
    """The sd of a function's noise over a few tiny steps. A lone jump or kink counts as none."""
    values = function(point + np.arange(1, NOISE_POINTS + 1)[:, None] * step)
    if not np.isfinite(values).all():
        return 0.0
    noise = float(np.median(np.abs(np.diff(values, 3)))) / MEDIAN_DIFFERENCE
    return noise if noise > LEAST_SHARE * np.ptp(values) else 0.0


def check_noise(target: Target, point: Array, step: Array, limit: float) -> list[Diagnostic]:
    """A doubt if, over a few tiny steps from a point, the log density has noise above `limit`."""
    if remaining(target) < NOISE_POINTS:
        return []
    if (noise := noise_along(target.log_density, point, step)) <= limit:
        return []
    return [
        Diagnostic(
            "The log density is noisy: at all but identical points near "
            f"{target.space.describe(point)} it varies by {noise:.1g}, which hides the shape.",
            "If it is simulated, as by a particle filter, use more simulations and the same random "
            "numbers in every call. If it comes from a solver, tighten the solver's tolerances. "
            "Otherwise look for cancellation in the formula.",
            fault="model",
            code="noisy",
            lasting=True,
        )
    ]
