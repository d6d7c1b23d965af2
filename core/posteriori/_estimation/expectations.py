"""Expectations under a Posterior, of functions and of the quantities that it knows by name."""

import functools

import attrs
import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.estimate import Estimate
from posteriori._base.types import Array, Function
from posteriori._estimation.moments import is_indicator, shaped
from posteriori._estimation.quantities import Quantity
from posteriori._estimation.solution import Solution
from posteriori._estimation.weighted_sample import WeightedSample
from posteriori._numerics.weights import LOWEST_LOG
from posteriori._space.fixed import as_floats


def _tabulated(
    solution: Solution, function: Function, vectorized: bool
) -> tuple[Array, Array, tuple[int, ...]]:
    """A function at the integrator's own points and at the interpolated ones, and its shape."""
    table, shape = solution.names.tabulate(function, solution.samples, vectorized)
    if not solution.interpolation:
        return table, table, shape
    return table, solution.names.tabulate(function, solution.interpolated, vectorized)[0], shape


def mean_and_sd(solution: Solution, q: Quantity, vectorized: bool) -> tuple[Estimate, Estimate]:
    """The mean and the sd of a name or a function."""
    names = solution.names
    if not isinstance(q, str):
        table, interpolated, shape = _tabulated(solution, q, vectorized)
        found = solution.moments_of(table, interpolated)
        poles = names.poles_of(q, solution.interpolated, vectorized, interpolated)
        found[1::2, poles] = np.inf
    elif q in names.fixed:
        shape = np.shape(names.fixed[q])
        found = np.zeros((4, np.size(names.fixed[q])))
        found[0] = as_floats(names.fixed[q]).ravel()
    else:
        rows, shape = names.rows(q)
        found = solution.named_moments[:, rows]
    return shaped(found[:2], shape), shaped(found[2:], shape)


def event_probability(weighted: WeightedSample, table: Array, shape: tuple[int, ...]) -> Estimate:
    """The probability of each row, which must be true or false at every point."""
    if not is_indicator(table):
        raise TargetError("probability needs true or false, as in `lambda beta: beta > 0`.")
    return shaped(weighted.probabilities(table), shape)


def log_mean(solution: Solution, log_function: Function, vectorized: bool) -> Estimate:
    """The log of the mean of a function that is given by its log."""
    table, interpolated, shape = _tabulated(solution, log_function, vectorized)
    top = np.maximum(np.maximum(table.max(1), interpolated.max(1)), LOWEST_LOG)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        mean, error = solution.moments_of(np.exp(table - top), np.exp(interpolated - top))[:2]
        return shaped([top[:, 0] + np.log(mean), np.where(mean > 0, error / mean, np.inf)], shape)


def with_derived(solution: Solution, name: str, function: Function, vectorized: bool) -> Solution:
    """The solution with one more quantity, which its interpolation gives at fresh points too."""
    step = functools.partial(solution.names.derived, name, function, vectorized=vectorized)
    names, samples = step(solution.samples)
    interpolation = solution.interpolation and solution.interpolation.mapped(
        lambda between: step(between)[1]
    )
    rows = names.layout.columns[name]
    table = (interpolation.samples if interpolation else samples).table[rows]
    labels = names.layout.labels[rows]
    found = solution.names.poles_of(function, solution.interpolated, vectorized, table)
    kept = names.poles.intersection(names.layout.labels).difference(labels)
    poles = kept.union(labels[i] for i in found)
    return attrs.evolve(
        solution,
        samples=samples,
        names=attrs.evolve(names, poles=poles),
        interpolation=interpolation,
    )
