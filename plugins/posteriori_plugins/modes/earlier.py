"""Beginning a search from the modes of an earlier fit, as of a little less data."""

import math

import numpy as np

import posteriori as po
from posteriori_plugins.modes.census import KEPT, Census

# The landscape is familiar if no sd of the heaviest mode has changed by more than this, as a log.
# New data that split a period's peak into aliases narrow it by more.
WIDTH_CHANGE = 0.2
# And if no end's depth below the top has changed by more than this, plus this share of that depth.
DEPTH_CHANGE, DEPTH_SHARE = 4.0, 0.3
# A mode has stayed if it moved less than this many sds, plus the radius of its typical set.
STAYED = 1.0


def earlier_modes(target: po.Target) -> po.Modes | None:
    """Those of the Posterior that the user gave as `start=`."""
    modes: po.Modes | None = getattr(getattr(target, "earlier", None), "modes", None)
    return modes


def has_stayed(mode: po.LocalMode, earlier: po.Modes) -> bool:
    """Whether it is one of the earlier modes, a little moved."""
    reach = STAYED + math.sqrt(len(mode.point))
    return any(old.gaussian.distances(mode.point) < reach for old in earlier)


def climb_from_earlier(census: Census) -> bool:
    """Add the modes above the earlier ones. Returns whether the landscape has hardly changed."""
    if not (earlier := earlier_modes(census.target)):
        return False
    ends = [*earlier, *(end for end in earlier.endpoints if end not in earlier.modes)]
    ends = ends[: max(1, census.affordable)]
    points = np.array([end.point for end in ends])
    values = census.target.log_density(points)
    if not len(rows := np.flatnonzero(values > values.max() - KEPT)):
        return False
    # The end of a rough climb lies within the mode that was matched to it.
    rows = np.array([row for row in rows if row < len(earlier) or ends[row].is_quadratic] or rows)
    axes = np.array([ends[row].gaussian.root.T for row in rows])
    census.climb_from(points[rows], values[rows], axes=axes)
    top, depths = census.heaviest, earlier[0].log_density - np.array([e.log_density for e in ends])
    if not (top.is_quadratic and earlier[0].is_quadratic and has_stayed(top, earlier)):
        return False
    home = min(earlier, key=lambda old: float(old.gaussian.distances(top.point)))
    changes = np.abs(values[0] - values - depths)
    return bool(
        (np.abs(np.log(top.gaussian.sds / home.gaussian.sds)) < WIDTH_CHANGE).all()
        and (changes < DEPTH_CHANGE + DEPTH_SHARE * np.abs(depths)).all()
    )
