"""Restarting a climb that has stalled."""

import numpy as np

import posteriori as po
from posteriori_plugins.modes.batched_newton import climb
from posteriori_plugins.modes.climbers import is_endless
from posteriori_plugins.modes.pattern_search import pattern_search

# The search's first steps lie between these shares of a coordinate's size, plus 1 for the longest.
SHORTEST, LONGEST = 1e-6, 1e-3
# The least gain for which a round of the search goes on. Down a true neck the density rises too,
# by the log of the lost width, so there much more is asked.
LEAST_GAIN, LEAST_GAIN_IN_A_NECK = 0.2, 10.0
# A climb is restarted from a point that is higher by this much, plus 1 for each dimension.
FAR_ABOVE = 5.0


def restart_stalled(target: po.Target, mode: po.LocalMode) -> list[po.LocalMode]:
    """The modes far above one where the climb stalled, as on a straight slope or against a wall."""
    linear, size = target.space.linear, np.abs(mode.point)
    movable = linear | (mode.neck is None)
    if mode.is_quadratic or not movable.any():
        return []
    steps = np.clip(mode.gaussian.conditional_sds, SHORTEST * size, LONGEST * size + 1)
    least, needed = LEAST_GAIN, FAR_ABOVE + len(size)
    if mode.neck:
        least, needed = LEAST_GAIN_IN_A_NECK, LEAST_GAIN_IN_A_NECK * needed
    point, value = pattern_search(
        target, mode.point, mode.log_density, np.diag(steps)[movable], least
    )
    if value < mode.log_density + needed:
        return []
    found = climb(target, point[None], np.array([value])).modes
    if not mode.neck and (linear.all() or is_endless(mode.gaussian.root)):
        return found
    return [new for new in found if new.log_mass > mode.log_mass]
