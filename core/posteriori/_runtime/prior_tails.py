"""Which moments a prior lacks, from its exact draws and from its density far beyond them."""

import numpy as np

from posteriori._base.diagnostic import Diagnostic, infinite_moment
from posteriori._base.types import Array
from posteriori._base.validation import DEFAULT_TOL
from posteriori._estimation.checks import check_weights
from posteriori._estimation.weighted_sample import WeightedSample
from posteriori._priors.joint import Priors

# A tail's index is the lowest order of a moment that it lacks. Hill's estimate from so many draws
# is good to 9%, so it counts against a moment up to the second figure times that moment's order.
TAIL_DRAWS, HILL_MARGIN = 128, 1.25
# No tail with a larger estimate is worth probing.
LIGHT_INDEX = 4.0
# The density's slope is taken between these multiples of the farthest draw, where a power law has
# set in to within the last figure, and an integer is still exact.
FAR, SLOPE_MARGIN = np.array([1e6, 1e7]), 1e-3
# A tail that falls this fast out there is exponential, however heavy it looks among the draws.
EXPONENTIAL_INDEX = 1e3
# The square of a larger draw is at the end of the floats.
OVERFLOWING = 1e150


def missing_moments(priors: Priors, draws: WeightedSample) -> list[Diagnostic]:
    """A diagnostic for each entry without a mean or a variance, or one for a name's entries."""
    layout, found = priors.space.layout, []
    for name, columns in layout.columns.items():
        rows = range(columns.start, columns.stop)
        orders = [_missing_order(priors, name, row, draws) for row in rows]
        if len(set(orders)) == 1:
            named = [(name, orders[0])]
        else:
            named = [*zip(layout.labels[columns], orders, strict=True)]
        found += [infinite_moment(label, order) for label, order in named if order]
    return found


@np.errstate(all="ignore")
def _missing_order(priors: Priors, name: str, row: int, draws: WeightedSample) -> int | None:
    """1 if an entry has no mean, and 2 if it has a mean but no variance."""
    offsets = draws.table[row] - np.median(draws.table[row])
    distances = np.abs(offsets)
    if distances[outlier := distances.argmax()] > OVERFLOWING:
        return 1
    rank = min(TAIL_DRAWS, len(distances) - 1)
    threshold, *farthest = np.partition(distances, -rank - 1)[-rank - 1 :]
    hill = 1 / np.log(np.divide(farthest, threshold)).mean()
    if not 0 < hill < LIGHT_INDEX:
        return None
    index = _probed_index(priors, name, row, draws.table[:, outlier], offsets[outlier])
    # A tail that comes from a parent does not show in the density given that parent.
    if getattr(priors.parts[name], "parents", ()):
        index = min(index, hill / HILL_MARGIN)
    if EXPONENTIAL_INDEX < index < np.inf:
        return None
    if index < 2 + SLOPE_MARGIN:
        return 1 if index < 1 + SLOPE_MARGIN else 2
    # A moment may exist, as a very wide lognormal's do, and still lie far beyond the draws.
    alone = WeightedSample(draws.table[[row]], draws.weights, draws.design)
    codes = {diagnostic.code for diagnostic in check_weights(alone, [name], DEFAULT_TOL)}
    return 1 if "no_mean" in codes else 2 if "no_variance" in codes else None


def _probed_index(priors: Priors, name: str, row: int, farthest: Array, offset: float) -> float:
    """From the density's slope along one entry, and along all, whose tail may be a shared one."""
    layout = priors.space.layout
    alone, together = np.tile(farthest, (2, len(FAR), 1))
    alone[:, row] += FAR * offset
    together[:, layout.columns[name]] *= FAR[:, None]
    indices = []
    for points, dim in ((alone, 1), (together, priors.space.supports[name].dim)):
        near, far = priors.log_term(name, layout.split(points))
        indices.append((near - far) / np.log(FAR[1] / FAR[0]) - dim if far > -np.inf else np.inf)
    return float(min(indices))
