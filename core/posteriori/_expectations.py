"""Expectations under a Posterior, of functions and of the quantities that it knows by name."""

import functools

import attrs
import numpy as np

from posteriori._estimates import filled_moments, is_unsteady, moments, shaped
from posteriori._fixed import as_floats
from posteriori._quantities import Quantity
from posteriori._results import Estimate
from posteriori._types import Array, Function
lazy from posteriori._posterior import Posterior


def _moments(posterior: Posterior, table: Array, filled_table: Array) -> Array:
    if not posterior.fill:
        return moments(posterior.cloud, table)
    return filled_moments(posterior.cloud, table, posterior.continuum, filled_table)


def _tabulated(
    posterior: Posterior, function: Function, vectorized: bool
) -> tuple[Array, Array, tuple[int, ...]]:
    """A function at the integrator's own points and at the filled ones, and its shape."""
    table, shape = posterior.names.tabulate(function, posterior.sheet, vectorized)
    if not posterior.fill:
        return table, table, shape
    return table, posterior.names.tabulate(function, posterior.filled, vectorized)[0], shape


def named_moments(posterior: Posterior, found: Array) -> Array:
    """The parameters' moments `found`, followed by those of the derived quantities."""
    names, derived = posterior.names, posterior.derived
    found[0, names.constants] = posterior.cloud.table[names.constants, 0]
    found[1:, names.constants] = 0
    if derived is None or (filled := posterior.filled.derived) is None:
        return found
    found = np.hstack([found, _moments(posterior, derived, filled)])
    found[1::2, [label in names.poles for label in names.layout.labels]] = np.inf
    return found


def mean_and_sd(posterior: Posterior, q: Quantity, vectorized: bool) -> tuple[Estimate, Estimate]:
    """The mean and the sd of a name or a function."""
    names = posterior.names
    if not isinstance(q, str):
        table, filled_table, shape = _tabulated(posterior, q, vectorized)
        found = _moments(posterior, table, filled_table)
        poles = names.poles_of(q, posterior.sheet, vectorized, table, is_unsteady(found))
        found[1::2, poles] = np.inf
    elif q in names.fixed:
        shape = np.shape(names.fixed[q])
        found = np.zeros((4, np.size(names.fixed[q])))
        found[0] = as_floats(names.fixed[q]).ravel()
    else:
        rows, shape = names.rows(q)
        found = posterior.named_moments[:, rows]
    return shaped(found[:2], shape), shaped(found[2:], shape)


def log_mean(posterior: Posterior, log_function: Function, vectorized: bool) -> Estimate:
    """The log of the mean of a function that is given by its log."""
    table, filled_table, shape = _tabulated(posterior, log_function, vectorized)
    top = np.maximum(np.maximum(table.max(1), filled_table.max(1)), -1e300)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        mean, error = _moments(posterior, np.exp(table - top), np.exp(filled_table - top))[:2]
        return shaped([top[:, 0] + np.log(mean), np.where(mean > 0, error / mean, np.inf)], shape)


def with_derived(
    posterior: Posterior, name: str, function: Function, vectorized: bool
) -> Posterior:
    """The Posterior with one more quantity, which its filling will give at fresh points too."""
    step = functools.partial(posterior.names.derived, name, function, vectorized=vectorized)
    names, sheet = step(posterior.sheet)
    fill = posterior.fill and posterior.fill.mapped(lambda between: step(between)[1])
    rows = names.layout.columns[name]
    table, labels = sheet.table[rows], names.layout.labels[rows]
    suspects = is_unsteady(moments(posterior.cloud, table))
    found = posterior.names.poles_of(function, posterior.sheet, vectorized, table, suspects)
    poles = names.poles.difference(labels).union(labels[i] for i in found)
    return posterior.on(sheet, names=attrs.evolve(names, poles=poles), fill=fill)
