"""Telling whether recorded evaluations came from this model and these data."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from posteriori._base.types import Array
from posteriori._evaluation.dispatch import BatchFunction, Dispatcher
from posteriori._evaluation.journal import Entry
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._model.user_density import UserFunction

PROBES = 3
# Another BLAS or thread count changes values by less than this, and other data by more.
RELATIVE_ROUNDING, ABSOLUTE_ROUNDING = 1e-13, 1e-9


def describe(target: MonitoredTarget) -> dict[str, Any]:
    """What can be known of a model without evaluating it, as JSON's types.

    Supports and priors are known by their values at a few fixed points.
    """
    space = target.space
    points = 2 * np.sin(np.arange(1.0, PROBES * space.dim + 1)).reshape(PROBES, space.dim)
    priors = target.model and target.model.priors
    return {
        "parameters": [[name, list(shape)] for name, shape in space.layout.shapes.items()],
        "fixed values": {name: _digest(value) for name, value in space.fixed.items()},
        "vectorized": bool(target.model.kernel.vectorized) if target.model else None,
        "supports": space.natural(points).ravel().tolist(),
        "priors": priors.log_density(space.constrain(points)).tolist() if priors else [],
    }


def _digest(fixed: Any) -> str:
    """Of the numbers alone. Another mask or unit shows when points are evaluated again."""
    array = np.asarray(fixed)
    numeric = array.dtype.kind in "biuf"
    content = array.astype("<f8").tobytes() if numeric else repr(array.tolist()).encode()
    return hashlib.sha256(content).hexdigest()


def differences_in_description(recorded: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    """How two descriptions differ, in words."""
    if recorded["parameters"] != now["parameters"]:
        then, today = (
            ", ".join(f"{name}{shape or ''}" for name, shape in model["parameters"])
            for model in (recorded, now)
        )
        yield f"its parameters are {then}, and this model's are {today}"
    if recorded["fixed values"] != now["fixed values"]:
        yield "its fixed parameters differ"
    if recorded["vectorized"] != now["vectorized"]:
        yield f"it was made with vectorized={recorded['vectorized']}"
    for part in ("supports", "priors"):
        then, today = recorded[part], now[part]
        if len(then) != len(today) or not np.allclose(then, today, 1e-10, 0, equal_nan=True):
            yield f"its {part} differ"


def difference_in_values(
    dispatcher: Dispatcher, function: BatchFunction, entries: list[Entry]
) -> str | None:
    """Evaluate a few recorded points again, and say in words if one has changed."""
    values = np.concatenate([entry.values for entry in entries])
    ends = np.cumsum([len(entry.values) for entry in entries])
    chosen = _telling(values.reshape(len(values), -1)[:, 0])
    owners = np.searchsorted(ends, chosen, side="right")
    rows = np.stack([entries[i].rows[at - ends[i]] for i, at in zip(owners, chosen, strict=True)])
    together = entries[0].together
    chunk = min(len(rows), max(len(entry.rows) for entry in entries)) if together else None
    again = dispatcher.afresh(function, rows, chunk)
    for row, then, now, owner in zip(rows, values[chosen], again, owners, strict=True):
        if _same(then, now):
            continue
        # Rounding, float32's above all, may depend on a row's company. Its own call settles that.
        _, company, recorded, _ = entries[owner]
        if together and _same(recorded, dispatcher.afresh(function, company, len(company))):
            continue
        where = function.where(row) if isinstance(function, UserFunction) else row
        return f"at {where} it holds {then}, where the function now gives {now}"
    return None


def _telling(values: Array) -> Array:
    """The best and worst points, two between them, and one that had no density."""
    finite = np.isfinite(values)
    ranked = np.flatnonzero(finite)[np.argsort(-values[finite], kind="stable")]
    ranks = np.linspace(0, len(ranked) - 1, min(4, len(ranked))).astype(int)
    return np.concatenate([ranked[ranks], np.flatnonzero(~finite)[-1:]])


def _same(then: Array, now: Array) -> bool:
    return np.shape(then) == np.shape(now) and np.allclose(
        then, now, RELATIVE_ROUNDING, ABSOLUTE_ROUNDING, equal_nan=True
    )
