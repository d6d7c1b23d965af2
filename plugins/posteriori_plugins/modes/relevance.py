"""How much each mode matters. A far one holds variance long after it stops holding mass."""

from collections.abc import Sequence

import numpy as np
from scipy import special

import posteriori as po

# Beyond this many of the posterior's sds, a mode counts for its part in a variance. Nearer modes
# that are too light to matter for the mass do not matter for a variance either.
FAR = 12.0


@np.errstate(all="ignore")
def log_relevance(space: po.Space, modes: Sequence[po.LocalMode]) -> po.Array:
    """The log of each mode's share of the mass, raised for those that lie far from the rest."""
    if len(modes) == 1:
        return np.zeros(1)
    log_shares = special.log_softmax([mode.log_mass for mode in modes])
    top = modes[int(log_shares.argmax())]
    *rows, beside = space.natural(
        np.array([*(m.point for m in modes), top.point + top.gaussian.sds])
    )
    centre = rows[int(log_shares.argmax())]
    squares = np.square(np.array(rows) - centre)
    variances = np.square(beside - centre) + np.exp(log_shares) @ squares
    farness = np.nan_to_num(squares / variances, nan=0, posinf=0).max(1) / FAR**2
    return np.asarray(log_shares + np.log(np.maximum(farness, 1)))
