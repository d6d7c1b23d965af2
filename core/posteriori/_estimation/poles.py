"""Finding where a quantity passes through infinity, as a ratio does where its denominator is zero.

It then has no mean, however few points come near enough to show that in its tail.
"""

from collections.abc import Callable

import attrs
import numpy as np

from posteriori._base.types import Array
from posteriori._estimation.moments import HUGE, ROUNDING

# The lightest points, up to this share of the mass, are left out: a rule's nodes and a wide
# proposal's draws reach poles that no draw of the posterior would come near.
UNSEEN_MASS = 1e-6
# In a long tail the farthest value is so many times as far as the one of this rank. A normal tail
# gives about 1.6, and a pole about as much as the rank.
TAIL_RANK, TAIL_RATIO = 64, 2
# Lines run from a typical point to so many of the farthest values, and to both extremes of so many
# parameters: those in which the farthest values lie farthest out.
OUTLIERS, PARAMETERS = 8, 4
# A line is cut into so many parts, of which the four round its sharpest bend are cut again.
PARTS, ZOOMS = 16, 10
# A line is smooth once no second difference is this share of its range of values.
SHARP_BEND = 0.05
# A pole |x|^-k has no mean from k = 1. This leaves room for the error of the measured order.
LEAST_ORDER = 0.9
# A pole has no mass round it if it lies in a gap of this share of some parameter's range.
EMPTY_GAP = 0.25
# The factor by which a quantity with a pole is blown up, to see whether another follows it.
BLOW_UP = 1e6


def _seen(weights: Array) -> Array:
    order = np.argsort(weights)
    return order[np.cumsum(weights[order]) > UNSEEN_MASS]


def long_tailed(rows: Array, weights: Array) -> Array:
    """The rows whose farthest values stand out as those near a pole do, the likeliest first."""
    seen = rows[:, _seen(weights)]
    distances = np.abs(seen - np.median(seen, axis=1, keepdims=True))
    rank = min(TAIL_RANK, seen.shape[1])
    farthest = np.partition(distances, -rank, axis=1)[:, -rank:]
    ratios = farthest.max(1) / farthest[:, 0]
    order = np.argsort(-ratios)
    return np.asarray(order[(ratios[order] > TAIL_RATIO) & (farthest[order, 0] > 0)])


@attrs.frozen(eq=False)
class PoleSearch:
    """Looks among a sample's points for poles of an order that leaves no mean.

    Parameters
    ----------
    table, weights
        The sample, one column for each point.
    parameters
        How many of the table's rows are parameters. The others are derived quantities.
    infinite
        The derived rows that are known to have a pole.
    """

    table: Array
    weights: Array
    parameters: int
    infinite: list[int]

    def finds(self, function: Callable[[Array], Array], row: Array) -> bool:
        """Whether a function of a table's columns, which is `row` on the sample, has a pole."""
        seen = _seen(self.weights)
        table, row = self.table[:, seen], row[seen]
        median = np.argsort(row)[len(row) // 2]
        outliers = np.argsort(np.abs(row - row[median]))[-OUTLIERS:]
        parameters = table[: self.parameters]
        ends = np.union1d(outliers, _extremes(parameters, outliers))
        try:
            if self.infinite and self._inherits(function, table[:, outliers]):
                return True
            poles = _poles_on_lines(function, table[:, [median]], table[:, ends])
        except (ArithmeticError, ValueError) as error:
            return isinstance(error, ZeroDivisionError)
        return any(not _is_in_gap(pole, parameters) for pole in poles[: self.parameters].T)

    def _inherits(self, function: Callable[[Array], Array], points: Array) -> bool:
        """Whether the function grows in proportion to the quantities that have poles, or faster."""
        factors = np.ones((len(points), 1))
        factors[self.infinite] = BLOW_UP
        near, far = (np.abs(function(points * factors**power)) for power in (1, 2))
        return bool((far > near * BLOW_UP**LEAST_ORDER).any())


def _extremes(parameters: Array, outliers: Array) -> Array:
    """The points at both ends of the parameters in which the outliers lie farthest out."""
    offsets = parameters[:, outliers] - parameters.mean(1, keepdims=True)
    scores = np.nan_to_num(np.abs(offsets).mean(1) / parameters.std(1), posinf=0)
    chosen = parameters[np.argsort(scores)[-PARAMETERS:]]
    return np.append(chosen.argmin(1), chosen.argmax(1))


def _poles_on_lines(function: Callable[[Array], Array], start: Array, ends: Array) -> Array:
    """Zoom in on each line's sharpest bend, and keep those round which the values spread out.

    Round a pole |x|^-k, their interquartile range grows as the k-th power of the magnification.
    """
    low, high = np.broadcast_arrays(start, ends)
    spreads = np.empty((0, ends.shape[1]))
    for _ in range(ZOOMS):
        points = np.linspace(low, high, PARTS + 1, axis=-1)
        values = function(points.reshape(len(points), -1)).reshape(-1, PARTS + 1)
        values = np.nan_to_num(values, posinf=HUGE, neginf=-HUGE)
        bends = np.abs(np.diff(values, 2))
        sharp = np.flatnonzero(bends.max(1) > SHARP_BEND * np.ptp(values, axis=1))
        middle = np.clip(bends[sharp].argmax(1) + 1, 2, PARTS - 2)
        low, high = points[:, sharp, middle - 2], points[:, sharp, middle + 2]
        if not len(sharp):
            return low
        ranked = np.sort(values)
        spreads = np.vstack([spreads, ranked[:, 3 * PARTS // 4] - ranked[:, PARTS // 4]])[:, sharp]
    # Over the first zooms, the quantity's other terms may still outweigh its pole.
    later = spreads[ZOOMS // 4 :]
    magnification = (PARTS / 4) ** (len(later) - 1)
    return low[:, (later[0] > 0) & (later[-1] > later[0] * magnification**LEAST_ORDER)]


def _is_in_gap(point: Array, parameters: Array) -> bool:
    """Whether a point lies between separate modes, as some parameter's values show."""
    offsets = parameters - point[:, None]
    above = np.where(offsets >= 0, offsets, np.inf).min(1)
    below = np.where(offsets <= 0, offsets, -np.inf).max(1)
    ranges = np.ptp(parameters, axis=1)
    # An entry that is constant but for rounding, as on a matrix's diagonal, is all gaps.
    varying = ranges > ROUNDING * np.abs(point)
    return bool((above - below > EMPTY_GAP * ranges)[varying].any())
