"""Beginning a search from the modes of an earlier fit, as of a little less data.

More data lower the ground away from the modes. A mode that the earlier search could have seen, had
it been there, must raise the ground in its basin. So the earlier search holds if nothing has risen,
which takes one evaluation for each of its starts.
"""

import math

import numpy as np

import posteriori as po
from posteriori.toolkit import remaining
from posteriori_plugins.modes.census import KEPT, MATTERS, Census, search_effort
from posteriori_plugins.modes.climbers import is_same_mode

# Among several modes, no sd of the heaviest may have changed by more than this, as a log. New data
# that split a period's peak into aliases narrow it by more.
WIDTH_CHANGE = 0.2
# A place has risen if it has lost more than this share of its depth below the top, and this much.
RISEN_SHARE, RISEN = 0.1, 3.0
# A mode has stayed if it moved less than this many sds, plus the radius of its typical set.
STAYED = 1.0


def earlier_modes(target: po.Target) -> po.Modes | None:
    """Those of the Posterior that the user gave as `start=`."""
    modes: po.Modes | None = getattr(getattr(target, "earlier", None), "modes", None)
    return modes


def nearest(modes: po.Modes, point: po.Array) -> po.LocalMode:
    """The mode that a point is fewest sds from."""
    return min(modes, key=lambda mode: float(mode.gaussian.distances(point)))


def has_stayed(mode: po.LocalMode, earlier: po.Modes) -> bool:
    """Whether it is one of the earlier modes, a little moved."""
    old, reach = nearest(earlier, mode.point), STAYED + math.sqrt(len(mode.point))
    return bool(old.gaussian.distances(mode.point) < reach) or is_same_mode(mode, old)


def climb_from_earlier(census: Census) -> bool:
    """Add the modes above the earlier ones. Returns whether the earlier search still holds."""
    target = census.target
    if not (earlier := earlier_modes(target)):
        return False
    ends = [
        *earlier,
        *(end for end in earlier.endpoints if end.is_quadratic and end not in earlier.modes),
    ]
    points, before = np.array([end.point for end in ends]), [end.log_density for end in ends]
    if earlier.landmarks:
        points = np.vstack([points, earlier.landmarks[0]])
        before += earlier.landmarks[1].tolist()
    if 2 * len(points) > remaining(target):
        return False
    now = target.log_density(points)
    heights = now[: len(ends)]
    rows = np.union1d(np.flatnonzero(heights > heights.max() - KEPT), range(len(earlier)))
    if not len(rows := rows[heights[rows] > -np.inf][: census.affordable]):
        return False
    census.climb_from(
        points[rows], now[rows], axes=np.array([ends[i].gaussian.root.T for i in rows])
    )
    if earlier.landmarks is None or search_effort(target) > 1:
        return False
    # A rough mode's normal is not centred on its highest point, so it says nothing of a rise.
    telling = np.append([end.is_quadratic for end in ends], np.ones(len(points) - len(ends), bool))
    depths, old_depths = now[0] - now[telling], before[0] - np.array(before)[telling]
    risen = depths < np.minimum((1 - RISEN_SHARE) * old_depths, old_depths) - RISEN
    # Landmarks stay as they were, so that many small rises add up to one that is seen.
    census.landmarks = earlier.landmarks[0], earlier.landmarks[1] + now[0] - before[0]
    return not risen.any() and _is_alike(census, earlier)


def _is_alike(census: Census, earlier: po.Modes) -> bool:
    top = census.heaviest
    old = nearest(earlier, top.point)
    if not all(has_stayed(census.modes[i], earlier) for i in census.within(MATTERS)):
        return False
    if not (top.is_quadratic and old.is_quadratic):
        return bool(top.neck and old.neck)
    # On a bent ridge Laplace's widths vary from place to place, so a lone mode is not held to them.
    if sum(end.is_quadratic for end in earlier.endpoints) <= 1:
        return True
    return bool((np.abs(np.log(top.gaussian.sds / old.gaussian.sds)) < WIDTH_CHANGE).all())
