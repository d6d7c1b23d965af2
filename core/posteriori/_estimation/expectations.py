"""Expectations under a Posterior, of functions and of the quantities that it knows by name."""

import functools

import attrs
import numpy as np

from posteriori._base.estimate import Estimate
from posteriori._base.types import Array, Function
from posteriori._estimation.moments import is_unsteady, moments, shaped
from posteriori._estimation.quantities import Quantity
from posteriori._estimation.solution import Solution
from posteriori._space.fixed import as_floats


def _tabulated(
    posterior: Solution, function: Function, vectorized: bool
) -> tuple[Array, Array, tuple[int, ...]]:
    """A function at the integrator's own points and at the filled ones, and its shape."""
    table, shape = posterior.names.tabulate(function, posterior.samples, vectorized)
    if not posterior.interpolation:
        return table, table, shape
    return table, posterior.names.tabulate(function, posterior.interpolated, vectorized)[0], shape


def mean_and_sd(posterior: Solution, q: Quantity, vectorized: bool) -> tuple[Estimate, Estimate]:
    """The mean and the sd of a name or a function."""
    names = posterior.names
    if not isinstance(q, str):
        table, filled_table, shape = _tabulated(posterior, q, vectorized)
        found = posterior.moments_of(table, filled_table)
        poles = names.poles_of(q, posterior.samples, vectorized, table, is_unsteady(found))
        found[1::2, poles] = np.inf
    elif q in names.fixed:
        shape = np.shape(names.fixed[q])
        found = np.zeros((4, np.size(names.fixed[q])))
        found[0] = as_floats(names.fixed[q]).ravel()
    else:
        rows, shape = names.rows(q)
        found = posterior.named_moments[:, rows]
    return shaped(found[:2], shape), shaped(found[2:], shape)


def log_mean(posterior: Solution, log_function: Function, vectorized: bool) -> Estimate:
    """The log of the mean of a function that is given by its log."""
    table, filled_table, shape = _tabulated(posterior, log_function, vectorized)
    top = np.maximum(np.maximum(table.max(1), filled_table.max(1)), -1e300)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        mean, error = posterior.moments_of(np.exp(table - top), np.exp(filled_table - top))[:2]
        return shaped([top[:, 0] + np.log(mean), np.where(mean > 0, error / mean, np.inf)], shape)


def with_derived(posterior: Solution, name: str, function: Function, vectorized: bool) -> Solution:
    """The Posterior with one more quantity, which its interpolation will give at fresh points too."""
    step = functools.partial(posterior.names.derived, name, function, vectorized=vectorized)
    names, samples = step(posterior.samples)
    fill = posterior.interpolation and posterior.interpolation.mapped(
        lambda between: step(between)[1]
    )
    rows = names.layout.columns[name]
    table, labels = samples.table[rows], names.layout.labels[rows]
    suspects = is_unsteady(moments(posterior.weighted, table))
    found = posterior.names.poles_of(function, posterior.samples, vectorized, table, suspects)
    poles = names.poles.difference(labels).union(labels[i] for i in found)
    return attrs.evolve(
        posterior, samples=samples, names=attrs.evolve(names, poles=poles), interpolation=fill
    )
