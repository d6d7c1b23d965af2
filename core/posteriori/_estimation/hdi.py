"""The shortest interval that holds a given mass, which for one mode is that of highest density."""

import numpy as np

from posteriori._base.types import Array
from posteriori._estimation.designs import Enumerated
from posteriori._estimation.moments import HUGE, unclipped
from posteriori._estimation.weighted_sample import BLOCK, EPSILON, Pair, WeightedSample

CANDIDATES = 21
ZOOMS = 2
FEWEST_POINTS_OUTSIDE = 10
# A quantity is discrete if it has this many points for each of its values, and they are whole.
REPEATS = 20


def shortest_intervals(weighted: WeightedSample, table: Array, mass: float) -> Pair:
    """The ends of each row's shortest interval, `(2, rows)`, and their errors.

    An interval's length is flat near its minimum, so the ends are less certain than quantiles.
    Their errors span every interval that is not measurably longer than the shortest.
    """
    with np.errstate(all="ignore"):
        found = np.array([_shortest(weighted, row, mass) for row in np.clip(table, -HUGE, HUGE)])
    return unclipped(found[:, 0].T, found[:, 1].T)


def _shortest_run(weighted: WeightedSample, values: Array, owners: Array, mass: float) -> Pair:
    """For a quantity with few values: of the shortest runs with at least this mass, the fullest."""
    below = np.append(0, np.cumsum(np.bincount(owners, weighted.weights)))

    def ends(share: float) -> Array:
        last = np.searchsorted(below, below[:-1] + min(share, below[-1]) - 8 * EPSILON) - 1
        first = np.flatnonzero(last < len(values))
        last = np.maximum(last[first], first)
        best = np.lexsort([below[first] - below[last + 1], values[last] - values[first]])[0]
        return np.array([first[best], last[best]])

    first, last = found = ends(mass)
    reach = 2 * weighted.probabilities(((owners >= first) & (owners <= last))[None])[1][0]
    rivals = values[[ends(mass - reach), ends(mass + reach)]]
    return values[found], np.abs(rivals - values[found]).max(0) / 2


def _shortest(weighted: WeightedSample, row: Array, mass: float) -> Pair:
    values, owners = np.unique(row, return_inverse=True)
    is_discrete = REPEATS * len(values) < len(row) and (values == np.round(values)).all()
    if is_discrete or isinstance(weighted.design, Enumerated):
        return _shortest_run(weighted, values, owners, mass)
    ecdf, offsets = weighted.ecdf(row), np.array([0, mass])
    first, last = 0.0, 1 - mass
    for _ in range(ZOOMS):
        below, step = np.linspace(first, last, CANDIDATES, retstep=True)
        ends = np.interp(below[:, None] + offsets, *ecdf)
        lengths = ends[:, 1] - ends[:, 0]
        best = int(lengths.argmin())
        errors = _difference_errors(weighted, row, ends, below, best)
        plausible = lengths - lengths[best] <= 2 * errors
        least, most = np.flatnonzero(plausible)[[0, -1]]
        first, last = max(below[least] - step, 0), min(below[most] + step, 1 - mass)
        if most - least > CANDIDATES // 3:
            break
    # The middle of a flat stretch is steadier than its lowest point, except at a bound.
    middle = (least + most) // 2
    chosen = middle if plausible[middle] and 0 < below[best] < 1 - mass else best
    value = ends[chosen]
    if (1 - mass) * weighted.effective < FEWEST_POINTS_OUTSIDE:
        return value, np.full(2, np.inf)
    reach = 2 * weighted.probabilities(row <= value[:, None])[1]
    margins = np.array([[below[chosen] - first], [below[chosen] - last]])
    levels = below[chosen] + offsets + np.array([[-1], [1]]) * np.hypot(margins, reach)
    return value, np.abs(np.interp(levels, *ecdf) - value).max(0) / 2 + EPSILON * np.abs(value)


def _difference_errors(
    weighted: WeightedSample, row: Array, ends: Array, below: Array, best: int
) -> Array:
    """The error of each candidate's length less the best one's.

    It comes from the points that the two ends pass over, each in proportion to how far an end
    moves for a unit of mass there.
    """
    with_best = row <= ends[best, :, None]
    steps = below - below[best]
    rates = np.nan_to_num((ends - ends[best]) / steps[:, None])
    errors, size = [], max(1, BLOCK // len(row))
    for at in range(0, len(ends), size):
        passed = (row <= ends[at : at + size, :, None]) != with_best
        influence = (
            passed[:, 1] * rates[at : at + size, 1:] - passed[:, 0] * rates[at : at + size, :1]
        )
        influence -= (influence @ weighted.weights)[:, None]
        errors.append(weighted.design.error(weighted.weights, influence))
    return np.asarray(np.nan_to_num(np.concatenate(errors)))
