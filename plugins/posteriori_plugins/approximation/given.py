"""A distribution of free points, from any of the ways in which a user may name one."""

from typing import Any

import numpy as np

import posteriori as po
from posteriori.toolkit import InFreeCoordinates, as_stage


def is_fitted(given: Any) -> bool:
    """Whether it is an Approximator, the name of one, or its result."""
    return isinstance(given, str | type | po.Approximation) or hasattr(given, "approximate")


def distribution_of(
    given: Any, target: po.Target, state: po.State, rng: np.random.Generator
) -> tuple[po.Distribution, list[po.Diagnostic]]:
    """The distribution, and the doubts about the target that it or earlier stages raised."""
    if not is_fitted(given):
        free = hasattr(given, "log_density") and hasattr(given, "sample")
        return given if free else InFreeCoordinates(target.space, given), [*state.diagnostics]
    if isinstance(given, po.Approximation):
        state = state.with_approximation(given)
    else:
        approximator = po.resolve(given, "approximator")
        if hasattr(approximator, "integrate"):  # As a stage it would give a posterior.
            state = state.with_approximation(approximator.approximate(target, rng=rng))
        else:
            state = as_stage(approximator).run(target, state, rng=rng, stop=po.Stop())
    assert state.proposal is not None
    return state.proposal, [*state.diagnostics]
