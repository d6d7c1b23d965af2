"""Where a prior let a run look, in plain numbers that can be saved."""

import attrs
import numpy as np

from posteriori._base.types import Array


@attrs.frozen(eq=False)
class PriorRecord:
    """Where one parameter's prior let a run look.

    Parameters
    ----------
    domain
        The kind of support.
    bounds
        The ends of the support for each entry, `(2, size)`.
    reach
        The ends outside which the prior has next to no mass: for a normal, about 6.5 sd out.
    patchy
        Whether it is also zero, or all but zero, in places between those ends.
    """

    dim: int
    domain: str
    bounds: Array
    reach: Array
    patchy: bool

    def within(self, earlier: PriorRecord) -> PriorRecord:
        """The record of this prior, for points that were placed under an earlier one."""
        bounds, reach = (
            np.array([np.maximum(ours[0], theirs[0]), np.minimum(ours[1], theirs[1])])
            for ours, theirs in ((self.bounds, earlier.bounds), (self.reach, earlier.reach))
        )
        domain = earlier.domain if self.domain == "interval" else self.domain
        return PriorRecord(self.dim, domain, bounds, reach, self.patchy or earlier.patchy)
