"""Other views of a target."""

from __future__ import annotations

import numpy as np

from posteriori._metered import precision
from posteriori._protocols import Target
from posteriori._types import Array


class WithoutJacobian:
    """A target's log density of the natural values, still as a function of free points.

    Its maximum is the textbook MAP. It is no density of the free points, so do not integrate it.
    """

    def __init__(self, target: Target) -> None:
        self.target, self.space = target, target.space
        self.start = getattr(target, "start", None)
        self.from_unit_cube = getattr(target, "from_unit_cube", None)

    @property
    def precision(self) -> float:
        return precision(self.target)

    def log_density(self, points: Array) -> Array:
        found = self.target.log_density(points)
        possible = found > -np.inf
        found[possible] -= self.space.log_jacobian(points[possible])
        return found
