"""Restarting a climb that has stalled."""

import numpy as np

import posteriori as po
from posteriori_plugins.modes.batched_newton import climb, is_endless
from posteriori_plugins.modes.pattern_search import pattern_search


def restart_stalled(target: po.Target, mode: po.LocalMode) -> list[po.LocalMode]:
    """The modes far above one where the climb stalled, as on a straight slope or against a wall."""
    linear, mean = target.space.linear, mode.point
    movable = linear | (mode.neck is None)
    if mode.is_quadratic or not movable.any():
        return []
    widths = mode.gaussian.conditional_sds
    axes = np.diag(np.clip(widths, 1e-6 * np.abs(mean), 1e-3 * np.abs(mean) + 1))[movable]
    point, value = pattern_search(target, mean, mode.log_density, axes, 10.0 if mode.neck else 0.2)
    # Down a true neck the density rises too, but only by the log of the lost width.
    if value < mode.log_density + (5 + len(point)) * (10 if mode.neck else 1):
        return []
    found = climb(target, point[None], np.array([value]), [], wary=True)[0]
    if not mode.neck and (linear.all() or is_endless(mode.gaussian.root)):
        return found
    return [new for new in found if new.log_mass > mode.log_mass]
