"""Telling the many ends of climbs on one level ridge, such as a shell, from separate modes."""

import numpy as np

from posteriori_plugins.modes.batched_newton import climb
from posteriori_plugins.modes.census import MATTERS, Census
from posteriori_plugins.modes.profiles import LEVEL

# So many ends are pushed along their widest axes, by so many sds, and must all stay away.
PUSHED, PUSH_SDS = 4, 3.0
# An end has stayed away if it is further from its origin than this share of the push.
STAYED = 0.5


def is_level_ridge(census: Census) -> bool:
    """Whether most of the ends are equally high, and there are as high ones right beside them."""
    ends = [census.modes[i] for i in census.within(MATTERS)]
    top = max(end.log_density for end in ends)
    level = [end for end in ends if end.log_density > top - LEVEL and not end.is_quadratic]
    if len(level) < max(PUSHED, len(ends) / 2) or census.affordable < PUSHED:
        return False
    for end in level[:PUSHED]:
        directions, sds, _ = np.linalg.svd(end.gaussian.root)
        push = PUSH_SDS * sds[0] * directions[:, 0]
        start = (end.point + push)[None]
        if (value := census.target.log_density(start))[0] == -np.inf:
            return False
        found = climb(census.target, start, value).modes[0]
        moved = np.linalg.norm(found.point - end.point) / np.linalg.norm(push)
        if found.log_density < top - LEVEL or moved < STAYED:
            return False
    return True
