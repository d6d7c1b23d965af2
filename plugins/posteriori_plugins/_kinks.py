"""Telling a kink from the neck of a funnel.

Differences across a kink give a curvature that grows as the step shrinks, and beside it none. So a
climb reports widths that are wrong by any factor, and they collapse just as they do down a neck.
Only the density's own fall over such a width tells the two apart.
"""

import numpy as np

import posteriori as po
from posteriori_plugins._climb import NECK_DEPTH, Peak, is_endless
from posteriori_plugins._ridges import pattern_search
from posteriori_plugins._scan import remaining
from posteriori_plugins._settle import best_fitting

# At this many sds to both sides, a normal's two falls sum to 9 and a Cauchy's to 3.4. A peak that
# passed for smooth gets the benefit of more doubt.
PROBE_SDS, LEAST_FALL = 3.0, 3.0
NARROW_LOG = 0.3
# The evaluations, for each dimension, that finding scales and searching may take.
COST_PER_DIM = 400


def at_its_kink(target: po.Target, peak: Peak, rng: np.random.Generator) -> Peak:
    """The peak, measured afresh without derivatives if the density is wider than they claim."""
    claimed, dim = peak.neck or peak.gaussian, target.space.dim
    if is_endless(claimed.root) or remaining(target) < COST_PER_DIM * dim:
        return peak
    point, widths = claimed.mean, conditional_sds(claimed)
    offsets = PROBE_SDS * np.diag(widths)
    values = target.log_density(np.concatenate([point[None], point + offsets, point - offsets]))
    value = float(values[0])
    falls = (value - values[1:]).reshape(2, dim).sum(0)
    # A log or a logit may be nearly flat in earnest, and then has been given a width of about 1.
    suspect = target.space.linear | (widths < NARROW_LOG)
    least = LEAST_FALL / 10 if peak.regular else LEAST_FALL
    if not (np.isfinite(value) and (suspect & (falls < least)).any()):
        return peak
    if peak.neck and _narrows(target, peak, value):
        return peak
    # Far from a kink its scale is that of the distance to it, so the scales are found twice.
    for _ in range(2):
        axes = po.find_axes(target, point, value)
        point, value = pattern_search(target, point, value, axes, least=0.2)
    shapes = [po.find_axes(target, point, value), peak.gaussian.root]
    gaussian = best_fitting(target, [po.Gaussian(point, root) for root in shapes], rng)
    return Peak(gaussian, value, regular=False)


def _narrows(target: po.Target, peak: Peak, neck_value: float) -> bool:
    """Whether the density's own scales shrink on the way to the neck by all that it rises.

    Towards a kink it rises by the distance, and they shrink only by the log of that.
    """
    assert peak.neck is not None
    ends = (peak.gaussian.mean, peak.log_density), (peak.neck.mean, neck_value)
    wide, narrow = (np.log(po.find_axes(target, *end).diagonal()).sum() for end in ends)
    return bool(wide - narrow > max(neck_value - peak.log_density, NECK_DEPTH))


def conditional_sds(gaussian: po.Gaussian) -> po.Array:
    """Each coordinate's sd when the others are held still."""
    return np.asarray(1 / np.linalg.norm(Peak(gaussian, 0.0, regular=False).whitener, axis=1))
