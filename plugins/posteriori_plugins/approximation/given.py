"""A distribution of free points, from any of the ways in which a user may name one."""

from typing import Any

import numpy as np

import posteriori as po
from posteriori.toolkit import InFreeCoordinates

# Other doubts are about the fit alone, which the method that asked for it corrects.
LASTING = {"improper", "unidentified", "unbounded", "no_mean", "no_variance", "many_modes"}


def is_fitted(given: Any) -> bool:
    """Whether it is an Approximator, the name of one, or its result."""
    return isinstance(given, str | type | po.Approximation) or hasattr(given, "approximate")


def distribution_of(
    given: Any, target: po.Target, rng: np.random.Generator
) -> tuple[po.Distribution, list[po.Diagnostic]]:
    """The distribution, and the doubts about the target that its fit raised."""
    if not is_fitted(given):
        free = hasattr(given, "log_density") and hasattr(given, "sample")
        return given if free else InFreeCoordinates(target.space, given), []
    if not isinstance(given, po.Approximation):
        given = po.resolve(given, "approximator").approximate(target, rng=rng)
    return given.distribution, [d for d in given.diagnostics if d.code in LASTING]
