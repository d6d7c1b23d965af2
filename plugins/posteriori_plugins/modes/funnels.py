"""Leaving the neck of a funnel that a climb has fallen into."""

import numpy as np

import posteriori as po
from posteriori_plugins.distributions.ordering import likely_causes
from posteriori_plugins.hierarchy.conditional import conditional_modes
from posteriori_plugins.modes.batched_newton import climb

# In logs: how much volume a deep neck has lost, and how far its scales are opened to leave it.
DEEP, OPENING = 20.0, 4.0
# A scale has fallen into the neck if its log is lower there by this much.
FALLEN = 0.5
# A mode is another one, and not the same funnel, if its log mass is higher by this much.
HEAVIER = 3.0


def unpooled_modes(target: po.Target, mode: po.LocalMode) -> list[po.LocalMode]:
    """Modes that are reached from wide group scales, given one whose climb fell into a neck.

    A climb that starts with the groups alike pulls them together, even if the data part them.
    """
    space, point = target.space, mode.point
    if not mode.neck or mode.neck.log_volume > mode.gaussian.log_volume - DEEP:
        return []
    scales = ~space.linear & (likely_causes(space) > 1)
    fallen = scales & (mode.neck.mean < point - FALLEN)
    if not (fallen.any() and space.linear.any()):
        return []
    widened = np.where(fallen, point[scales].max(initial=0) + OPENING, point)
    axes = np.diag(mode.gaussian.sds)[space.linear]
    start, _, log_masses = conditional_modes(target, widened[None], axes[None])
    if log_masses[0] == -np.inf:
        return []
    found = climb(target, start, target.log_density(start)).modes
    return [new for new in found if new.log_mass > mode.log_mass + HEAVIER]
