"""Whether a point lies in a mode's basin, from the density along the chord between them.

Within one log-concave basin the log density is concave along every chord. Where another basin takes
over it has a convex kink, even if there is no valley. So a few evaluations clear a point that a
climb would spend hundreds on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import precision

# Where a chord is sampled, as shares of the way from the mode. The last is the point itself.
SHARES = np.arange(1, 6) / 5
# A rise or a second difference below this, as a log, is no sign of anything.
LEAST_SIGN = 0.3
# Beside a value this large, a share of it is lost to rounding or to an approximate solver.
RELATIVE_NOISE = 1e-6


class Chords(NamedTuple):
    """For each of several chords, what its profile shows.

    Parameters
    ----------
    has_valley
        Whether the density rises again on the way out.
    has_kink
        Whether the profile is convex and then concave again. A heavy tail is convex to its end.
    is_concave
        Whether it is nowhere convex.
    irregularity
        How far its least concave part stands out from the rest: 0 for a normal density.
    beyond
        For each sample, whether it lies past the first convex bend, where another basin may be.
    """

    has_valley: po.Array
    has_kink: po.Array
    is_concave: po.Array
    irregularity: po.Array
    beyond: po.Array


def along_chords(space: po.Space, origins: po.Array, ends: po.Array) -> po.Array:
    """Points `(n, shares, dim)`. A chord is straight between a box's own values, not its logits."""
    points = origins[:, None] + SHARES[:, None] * (ends - origins)[:, None]
    if space.boxed.any():
        first, last = origins[:, None, space.boxed], ends[:, None, space.boxed]
        below, above = (
            (1 - SHARES[:, None]) * special.expit(side * first)
            + SHARES[:, None] * special.expit(side * last)
            for side in (1, -1)
        )
        points[..., space.boxed] = np.log(below / above)
    points[:, -1] = ends
    return np.asarray(points)


def read_chords(
    target: po.Target, origins: po.Array, points: po.Array, heights: po.Array
) -> Chords:
    """From the log densities `(n, 1 + shares)` at each origin and then along its chord."""
    noise = RELATIVE_NOISE * np.abs(heights[:, :1] - heights) + 8 * precision(target) * np.abs(
        heights
    )
    noise = LEAST_SIGN + np.where(noise < np.inf, noise, 0).max(1, keepdims=True)
    has_valley = (heights - np.minimum.accumulate(heights, axis=1) > noise).any(1)
    if (boxed := target.space.boxed).any():
        size = np.abs(np.concatenate([origins[:, None], points], axis=1)[..., boxed])
        heights = heights + (size + 2 * np.log1p(np.exp(-size))).sum(2)
    # Past a wall the profile counts as concave.
    bends = np.nan_to_num(np.diff(heights, 2), nan=-1e300, neginf=-1e300, posinf=1e300)
    convex = np.logical_or.accumulate(bends > noise, axis=1)
    has_kink = (convex & (bends < -noise) & (bends > -1e300)).any(1)
    usual = np.sort(bends, axis=1)[:, 1]
    irregularity = np.where(
        usual > -1e300, (bends.max(1) - usual) / (np.abs(usual) + noise[:, 0]), 0
    )
    return Chords(
        has_valley, has_kink, ~convex[:, -1], irregularity, np.pad(convex, ((0, 0), (1, 0)))
    )


def likeliest_modes(modes: Sequence[po.LocalMode], points: po.Array) -> po.Array:
    """For each point, the index of the mode whose normal is highest there."""
    if len(modes) == 1:
        return np.zeros(len(points), dtype=int)
    heights = [mode.log_density - mode.gaussian.distances(points) ** 2 / 2 for mode in modes]
    return np.asarray(np.argmax(heights, axis=0))


class Examined(NamedTuple):
    """Where to climb from on each chord, the log density there, its mode, and the chords."""

    points: po.Array
    values: po.Array
    homes: po.Array
    chords: Chords


def examine(target: po.Target, modes: Sequence[po.LocalMode], points: po.Array) -> Examined:
    """Evaluate the points and their chords, in one call."""
    homes = likeliest_modes(modes, points)
    origins = np.array([mode.point for mode in modes])[homes]
    paths = along_chords(target.space, origins, points)
    found = target.log_density(paths.reshape(-1, target.space.dim)).reshape(len(points), -1)
    heights = np.column_stack([np.array([mode.log_density for mode in modes])[homes], found])
    chords = read_chords(target, origins, paths, heights)
    # The way to a point may cross a basin that the point is not in, or the point have no density.
    last = len(SHARES) - 1 - (found > -np.inf)[:, ::-1].argmax(1)
    beyond = np.where(chords.beyond, found, -np.inf)
    crosses = (chords.has_valley | chords.has_kink) & (beyond.max(1) > -np.inf)
    rows, last = np.arange(len(points)), np.where(crosses, beyond.argmax(1), last)
    return Examined(paths[rows, last], found[rows, last], homes, chords)
