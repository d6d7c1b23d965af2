"""What an earlier Posterior tells a new run: where the modes were, and a proposal."""

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._estimation.solution import Solution
from posteriori._estimation.source import Learnt
from posteriori._model.limits import MOST_DENSE_DIM
from posteriori._numerics.distributions import Gaussian
from posteriori._results.modes import LocalMode, Modes
from posteriori._space.space import Space

# The modes' common shape is measured on this many draws, and on no more modes than the second.
DRAWS, MOST_MODES = 1024, 64


@np.errstate(all="ignore")
def seeds(solution: Solution, space: Space) -> tuple[Array | None, Learnt | None]:
    """A free point of the new space, and what its stages may start from."""
    fitted = solution.names.fitted
    shared = [k for k, shape in space.layout.shapes.items() if fitted.shapes.get(k) == shape]
    if not shared:
        raise TargetError(
            f"The earlier Posterior has {fitted.shapes}, none of which is among the model's "
            f"{space.layout.shapes}."
        )

    def as_points(rows: Array) -> Array:
        origin = space.constrain(np.zeros((len(rows), space.dim)))
        points = space.unconstrain(origin | {name: fitted.part(name, rows) for name in shared})
        return np.asarray(points[np.isfinite(points).all(1)])

    weighted = solution.weighted
    is_wide = space.dim > MOST_DENSE_DIM
    count = 1 if is_wide else DRAWS
    draws = as_points(weighted.table.T[weighted.resample(count, np.random.default_rng(0))])
    peaks = as_points(solution.modes["rows"][:MOST_MODES]) if solution.modes else draws[:0]
    peaks = peaks if len(peaks) else draws[:1]
    if not len(peaks):  # The new supports rule all of it out.
        return None, None
    if space.layout.integers:  # Their sum has a space of its own.
        return peaks[0], None
    learnt, source = solution.learnt, solution.source
    if learnt and source and solution.converged and _is_same(source.space, space):
        return peaks[0], learnt
    if is_wide:  # A mode's normal is a dense matrix.
        return peaks[0], None
    return peaks[0], Learnt(_rough_modes(peaks, np.vstack([peaks, draws])), None)


def _is_same(old: Space, new: Space) -> bool:
    """Whether a free point means the same in both."""
    if old.dim != new.dim or [*old.layout.shapes.items()] != [*new.layout.shapes.items()]:
        return False
    probes = np.sin(np.arange(1, 2 * new.dim + 1)).reshape(2, -1)
    return bool(np.array_equal(old.natural(probes), new.natural(probes)))


def _rough_modes(peaks: Array, draws: Array) -> Modes:
    """Normals at the peaks, as wide as the draws lie from their nearest."""
    spread = np.where(np.ptp(draws, axis=0) > 0, draws.std(0), 1)
    nearest = np.argmin([np.square((draws - peak) / spread).sum(1) for peak in peaks], axis=0)
    sds = np.sqrt(np.square(draws - peaks[nearest]).mean(0))
    root = np.diag(np.where(sds > 0, sds, 1))
    return Modes([LocalMode(Gaussian(peak, root), 0.0, is_quadratic=False) for peak in peaks])
