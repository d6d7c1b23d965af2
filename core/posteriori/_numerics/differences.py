"""Finite differences, a whole stencil to a call."""

import functools

import numpy as np

from posteriori._base.types import Array
from posteriori._model.limits import refuse_if_too_wide
from posteriori._model.protocols import Target

STENCIL_NUMBERS = 2**22


@functools.cache
def _pairs(dim: int) -> tuple[Array, Array]:
    first, second = np.triu_indices(dim, 1)
    return first, second


def differences(
    target: Target, points: Array, values: Array, steps: Array, *, cross: bool = True
) -> tuple[Array, Array]:
    """First and second differences of the log density at several points, in units of the steps.

    Parameters
    ----------
    points, values
        Free points `(n, dim)` and their log densities.
    steps
        Each point's `dim` steps, one to a row. They need not span the space.
    cross
        Whether to fill the off-diagonal entries, by one-sided differences. The cost for each
        point is `2 dim` evaluations without them and `dim (dim + 3) / 2` with them.

    Returns `(n, dim)` and `(n, dim, dim)`, with NaN in any entry whose stencil met zero density.
    Beside such a support boundary, the first difference is taken on the side that has density.
    """
    n, dim, width = steps.shape
    refuse_if_too_wide(dim, "Taking differences")
    first, second = _pairs(dim if cross else 0)
    size = max(1, STENCIL_NUMBERS // (n * width))
    found = []
    for at in range(0, max(len(first), 1), size):
        offsets = [steps[:, first[at : at + size]] + steps[:, second[at : at + size]]]
        stencil = np.concatenate(offsets if at else [steps, -steps, *offsets], axis=1)
        stencil += points[:, None]
        found.append(target.log_density(stencil.reshape(-1, width)).reshape(n, -1))
    rise = np.concatenate(found, axis=1) - values[:, None]
    with np.errstate(all="ignore"):
        if cut_off := not np.isfinite(rise).all():
            rise[~np.isfinite(rise)] = np.nan
        up, down = rise[:, :dim], rise[:, dim : 2 * dim]
        gradient, hessian = (up - down) / 2, np.zeros((n, dim, dim))
        if cut_off:
            gradient = np.where(np.isnan(up), -down, np.where(np.isnan(down), up, gradient))
        hessian.reshape(n, -1)[:, :: dim + 1] = up + down
        mixed = rise[:, 2 * dim :] - up[:, first] - up[:, second]
    hessian[:, first, second] = hessian[:, second, first] = mixed
    return gradient, hessian
