"""Telling the many ends of climbs on one level ridge, such as a shell, from separate modes."""

import numpy as np
lazy from scipy.spatial import distance

from posteriori_plugins.modes.batched_newton import climb
from posteriori_plugins.modes.census import MATTERS, Census
from posteriori_plugins.modes.profiles import LEVEL

# So many ends are pushed this share of the way to their nearest neighbours.
PUSHED, PUSH = 4, 0.4
# An end has stayed between the two if it is this share of the way from both, or further.
STAYED = 0.2


def is_level_ridge(census: Census) -> bool:
    """Whether most of the ends are equally high, and there are as high ones between them."""
    ends = [census.modes[i] for i in census.within(MATTERS)]
    top = max(end.log_density for end in ends)
    level = [end for end in ends if end.log_density > top - LEVEL and not end.is_quadratic]
    if len(level) < max(PUSHED, len(ends) / 2) or census.affordable < PUSHED:
        return False
    points = np.array([end.point for end in level])
    scaled = points / np.median([end.gaussian.sds for end in level], axis=0)
    gaps = distance.squareform(distance.pdist(scaled))
    gaps[np.triu_indices(len(gaps))] = np.inf
    for row in np.argsort(gaps.min(1))[: min(PUSHED, len(level) - 1)]:
        pair = points[[row, gaps[row].argmin()]]
        start = np.array([[1 - PUSH, PUSH]]) @ pair
        if (value := census.target.log_density(start))[0] == -np.inf:
            return False
        found = climb(census.target, start, value).modes[0]
        moved = np.linalg.norm(found.point - pair, axis=1).min() / np.linalg.norm(pair[0] - pair[1])
        if found.log_density < top - LEVEL or moved < STAYED:
            return False
    return True
