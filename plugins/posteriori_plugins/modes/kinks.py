"""Telling a kink from the neck of a funnel.

Differences across a kink give a curvature that grows as the step shrinks, and beside it none. So a
climb reports widths that are wrong by any factor, and they collapse just as they do down a neck.
Only the density's own fall over such a width tells the two apart.
"""

import numpy as np

import posteriori as po
from posteriori.toolkit import remaining
from posteriori_plugins.modes.climbers import NECK_DEPTH, is_endless
from posteriori_plugins.modes.moments import best_fitting
from posteriori_plugins.modes.pattern_search import pattern_search

# At this many sds to both sides, a normal's two falls sum to 9 and a Cauchy's to 3.4. A mode that
# passed for smooth gets the benefit of more doubt.
PROBE_SDS, LEAST_FALL = 3.0, 3.0
NARROW_LOG = 0.3
# Multiples of a claimed width among which the true one is sought.
LADDER = 8.0 ** np.arange(-6, 20)
# The evaluations, for each dimension, that finding scales and searching may take.
COST_PER_DIM = 400


def at_its_kink(target: po.Target, mode: po.LocalMode, rng: np.random.Generator) -> po.LocalMode:
    """The mode, measured afresh without derivatives if the density is wider than they claim."""
    claimed, dim = mode.neck or mode.gaussian, target.space.dim
    if is_endless(claimed.root) or remaining(target) < COST_PER_DIM * dim:
        return mode
    point, widths = claimed.mean, claimed.conditional_sds
    offsets = PROBE_SDS * np.diag(widths)
    values = target.log_density(np.concatenate([point[None], point + offsets, point - offsets]))
    value = float(values[0])
    falls = (value - values[1:]).reshape(2, dim).sum(0)
    # A log or a logit may be nearly flat in earnest, and then has been given a width of about 1.
    suspect = target.space.linear | (widths < NARROW_LOG)
    least = LEAST_FALL / 10 if mode.is_quadratic else LEAST_FALL
    if not (np.isfinite(value) and (suspect & (falls < least)).any()):
        return mode
    scales = _unit_change_scales(target, point, value, widths)
    if mode.neck:
        # Down a neck the scales shrink by all that the density rises. Towards a kink they stay.
        wide = _unit_change_scales(target, mode.point, mode.log_density, widths)
        if np.log(wide / scales).sum() > max(value - mode.log_density, NECK_DEPTH):
            return mode
    point, value = pattern_search(target, point, value, np.diag(scales), least=0.2)
    shapes = [np.diag(_unit_change_scales(target, point, value, scales)), mode.gaussian.root]
    gaussian = best_fitting(target, [po.Gaussian(point, root) for root in shapes], rng)
    return po.LocalMode(gaussian, value, is_quadratic=False)


def _unit_change_scales(
    target: po.Target, point: po.Array, value: float, guesses: po.Array
) -> po.Array:
    """For each coordinate, the distance over which the log density changes by 1."""
    dim, steps = len(point), np.outer(LADDER, guesses)
    offsets = np.stack([steps, -steps])[..., None] * np.eye(dim)
    found = target.log_density((point + offsets).reshape(-1, dim)).reshape(2, *steps.shape)
    # A wall on one side says nothing of the width on the other.
    changes = np.where(found > -np.inf, np.abs(found - value), 0).max(0)
    changes[(found == -np.inf).all(0)] = np.inf
    log_changes = np.maximum.accumulate(np.log(np.clip(changes, 1e-3, 1e3)), axis=0)
    pairs = zip(log_changes.T, np.log(steps).T, strict=True)
    return np.exp([np.interp(0, *pair) for pair in pairs])
