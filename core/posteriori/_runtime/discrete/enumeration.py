"""The exact posterior of a target whose parameters are all integers."""

import math
from collections.abc import Mapping

import attrs
import numpy as np

from posteriori._base.types import Array
from posteriori._estimation.constructors import solution_of, weighed
from posteriori._estimation.designs import Enumerated
from posteriori._estimation.solution import Solution
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._runtime.discrete.plan import MOST_STATES_ALONE
from posteriori._runtime.discrete.summed import Entry, all_states, integer_entries

# A wide entry is cut beyond the values that were seen: by their range, and by so many more.
MARGIN = 8
# The outer half of that margin stands for all beyond it, and counts this many times as error.
SHELL_FACTOR = 3
# A cut holds if that shell has less than this share of each variance.
NEGLIGIBLE = 1e-6


def enumerated(target: MonitoredTarget) -> Solution:
    """The sum over every state."""
    entries = integer_entries(target.space)
    return _summed(target, {entry: entry.values for entry in entries}, {})


def cut_and_enumerated(target: MonitoredTarget, rough: Solution) -> Solution | None:
    """The sum over a box well beyond a rough posterior, if it is affordable and misses nothing."""
    ends, inner = {}, {}
    for entry, row in zip(integer_entries(target.space), rough.weighted.table, strict=True):
        margin = (np.ptp(row) + MARGIN) * np.array([-1, 1])
        seen, support = np.array([row.min(), row.max()]), entry.support
        ends[entry] = np.clip(seen + margin, support.lower, support.upper)
        inner[entry] = seen + margin / 2
    if math.prod(high - low + 1 for low, high in ends.values()) > min(
        MOST_STATES_ALONE, target.remaining
    ):
        return None
    exact = _summed(target, {e: np.arange(low, high + 1) for e, (low, high) in ends.items()}, inner)
    _, _, sd, sd_error = exact.weighted.own_moments
    return exact if (sd_error <= NEGLIGIBLE * (sd + 1)).all() else None


def _summed(
    target: MonitoredTarget, values: Mapping[Entry, Array], inner: Mapping[Entry, Array]
) -> Solution:
    points = all_states({e.axis: e.free(own) for e, own in values.items()}, target.space.dim)
    logs, rivals = target.log_density(points), None
    if inner:
        rows, (low, high) = target.space.natural(points), np.transpose([*inner.values()])
        in_shell = ((rows < low) | (rows > high)).any(1)
        rivals = (logs + in_shell * math.log1p(SHELL_FACTOR))[None]
    found = solution_of(target, weighed(target, points, logs, Enumerated(), rivals), evidence=True)
    top = logs.argmax()
    mode = {
        "rows": target.space.natural(points[top, None]),
        "log_densities": logs[top, None],
        "shares": np.ones(1),
    }
    return attrs.evolve(found, modes=mode)
