"""The components of priors that are mixtures, which name a posterior's modes in advance."""

from typing import NamedTuple

import numpy as np

from posteriori._base.types import Array
from posteriori._priors.conditional import Conditional
from posteriori._priors.joint import Priors
from posteriori._priors.univariate import Mixture, Prior, placed

# A normal's quartiles are this many sds apart.
QUARTILE_RANGE = 1.349


class PriorComponents(NamedTuple):
    """The components of one free coordinate's prior, each as the normal with its quartiles."""

    axis: int
    weights: Array
    means: Array
    sds: Array


class MixedPriors:
    """Those of a model's priors in which each entry chooses among components."""

    def __init__(self, priors: Priors) -> None:
        self._priors, self._space = priors, priors.space
        self.names = [name for name, part in priors.parts.items() if _is_mixture(part)]

    def log_density(self, points: Array) -> Array:
        """Their part of the log prior of free points, Jacobian included."""
        space, values = self._space, self._space.constrain(points)
        total = np.zeros(len(points))
        for name in self.names:
            total += self._priors.log_term(name, values)
            total += space.supports[name].log_jacobian(points[:, space.columns[name]])
        return total

    @np.errstate(all="ignore")
    def components(self, point: Array) -> list[PriorComponents]:
        """For each of their entries. A prior that depends on others is taken at this free point."""
        space, found = self._space, []
        for name in self.names:
            part, support = self._priors.parts[name], space.supports[name]
            mixture = (
                part.at(space.constrain(point[None]), 0) if isinstance(part, Conditional) else part
            )
            assert isinstance(mixture, Mixture)
            levels = np.multiply.outer([0.25, 0.5, 0.75], np.ones(support.shape))
            quartiles = np.array(
                [support.unconstrain(placed(p.draw(levels), support)) for p in mixture.parts]
            )
            weights = np.array([np.broadcast_to(w, support.shape).ravel() for w in mixture.weights])
            sds = np.abs(quartiles[:, 2] - quartiles[:, 0]) / QUARTILE_RANGE
            for i in range(support.dim):
                usable = (weights[:, i] > 0) & (sds[:, i] > 0) & (sds[:, i] < np.inf)
                fields = (field[usable, i] for field in (weights, quartiles[:, 1], sds))
                found.append(PriorComponents(space.columns[name].start + i, *fields))
        return found


def _is_mixture(part: Prior | Conditional) -> bool:
    example = part.example if isinstance(part, Conditional) else part
    return isinstance(example, Mixture) and not (example.circular or example.discrete)
