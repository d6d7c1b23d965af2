"""Leaving the neck of a funnel that a climb has fallen into."""

import numpy as np

import posteriori as po
from posteriori_plugins.distributions.ordering import likely_causes
from posteriori_plugins.hierarchy.conditional import conditional_modes
from posteriori_plugins.modes.batched_newton import climb

# In logs: how much volume a deep neck has lost, and how far its scales are opened to leave it.
DEEP, OPENING = 20.0, 4.0


def unpooled_peaks(target: po.Target, mode: po.LocalMode) -> list[po.LocalMode]:
    """Peaks that are reached from wide group scales, given one from which a climb fell into a neck.

    A climb that starts with the groups alike pulls them together, even if the data part them.
    """
    space = target.space
    if not mode.neck or mode.neck.log_volume > mode.gaussian.log_volume - DEEP:
        return []
    scales, point = ~space.linear & (likely_causes(space) > 1), mode.point
    axes = np.diag(mode.gaussian.sds)[space.linear]
    fallen = scales & (mode.neck.mean < point - 0.5)
    widened = np.where(fallen, point[scales].max(initial=0) + OPENING, point)
    if not (fallen.any() and len(axes)):
        return []
    start, _, log_masses = conditional_modes(target, widened[None], axes[None])
    if log_masses[0] == -np.inf:
        return []
    found = climb(target, start, target.log_density(start), [], wary=True)[0]
    return [new for new in found if new.log_mass > mode.log_mass + 3]
