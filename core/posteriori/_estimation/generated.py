"""Quantities that a function draws at random, given the parameters.

Only random points can carry them: a rule's errors would not show their noise.
"""

import functools

import attrs
import numpy as np

from posteriori._base.estimate import Estimate
from posteriori._base.signatures import signature_of
from posteriori._base.types import Function, Seed
from posteriori._base.validation import DEFAULT_TOL
from posteriori._estimation.designs import Deterministic
from posteriori._estimation.expectations import event_probability
from posteriori._estimation.groups import in_groups
from posteriori._estimation.quantities import Names, Quantity
from posteriori._estimation.sample_table import MOST_FRESH_POINTS, InterpolatedSample, SampleTable
from posteriori._estimation.solution import Solution

# The draws that stand for a sum over states, which has no random points of its own.
DRAWS = 16_384


def is_random(names: Names, q: Quantity) -> bool:
    """Whether it is a function that asks for a Generator."""
    if not callable(q) or "rng" in (*names.layout.shapes, *names.fixed):
        return False
    return "rng" in signature_of(q).parameters and "rng" in names.arguments(q, {"rng": None})


def _random_points(solution: Solution, most: int | None = None) -> SampleTable:
    samples = solution.interpolated
    if isinstance(samples.weighted.design, Deterministic):
        return in_groups(samples, DRAWS, merged=False)
    return (
        in_groups(samples, most, merged=False)
        if most and len(samples.points) > 2 * most
        else samples
    )


def random_probability(solution: Solution, q: Function, vectorized: bool, rng: Seed) -> Estimate:
    """The probability of a random event."""
    # A simulation costs more than a formula, and so many meet the default `tol` twice over.
    scale = max(1, DEFAULT_TOL / (solution.tol or DEFAULT_TOL)) ** 2
    samples = _random_points(solution, int(min(DRAWS * scale, MOST_FRESH_POINTS)))
    function = functools.partial(q, rng=np.random.default_rng(rng))
    return event_probability(
        samples.weighted, *solution.names.tabulate(function, samples, vectorized)
    )


def with_generated(
    solution: Solution, name: str, function: Function, vectorized: bool, rng: np.random.Generator
) -> Solution:
    """The solution with one more quantity, whose moments come from random points alone."""
    step = functools.partial(
        solution.names.derived, name, functools.partial(function, rng=rng), vectorized=vectorized
    )
    names, samples = step(solution.samples)
    interpolation = solution.interpolation
    if interpolation is None and isinstance(solution.weighted.design, Deterministic):
        interpolation = InterpolatedSample(None, _random_points(solution))
    if interpolation:
        # Fresh points would be drawn later, from a Generator that has moved on.
        interpolation = InterpolatedSample(None, step(interpolation.samples)[1])
    names = attrs.evolve(names, has_generated=True)
    return attrs.evolve(solution, samples=samples, names=names, interpolation=interpolation)
