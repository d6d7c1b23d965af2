"""The priors' derivatives by free coordinates. They cost no evaluation, so differences serve."""

import functools

import numpy as np

from posteriori._base.types import Array, Values
from posteriori._priors.joint import Priors
from posteriori._priors.univariate import Entrywise

FIRST_STEP, SECOND_STEP = 2.0**-17, 2.0**-11


class PriorDerivatives:
    """The gradient and Hessian of a joint prior's log density, without the Jacobian."""

    def __init__(self, priors: Priors) -> None:
        self.priors, self.space = priors, priors.space

    @functools.cached_property
    def _scales(self) -> Array:
        """Each coordinate's interquartile range, and no more than 1 in a log or a logit."""
        space, scales = self.space, np.ones(self.space.dim)
        for name, part in self.priors.parts.items():
            at, levels = space.columns[name], np.full((2, space.dim), 0.5)
            levels[:, at] = [[0.25], [0.75]]
            if self.priors.has_unit_cube:
                quartiles = self.priors.from_unit_cube(levels)[name]
            elif isinstance(part, Entrywise) and part.proper:
                quartiles = part.from_unit_cube(levels[:, at])
            else:
                continue
            scales[at] = np.ptp(part.support.unconstrain(quartiles), axis=0)
        scales[~((scales > 0) & (scales < np.inf))] = 1
        return np.where(space.linear, scales, np.minimum(scales, 1))

    def _steps(self, points: Array, share: float) -> Array:
        """Steps that floats can take exactly."""
        size = np.abs(points)
        return np.asarray((size + share * np.maximum(self._scales, 1e-9 * size)) - size)

    def gradient(self, points: Array) -> Array:
        space, steps = self.space, self._steps(points, FIRST_STEP)
        found, values = np.zeros(points.shape), space.constrain(points)
        for name, part in self.priors.parts.items():
            if name in self.priors.improper:
                continue
            if isinstance(part, Entrywise):
                at = space.columns[name]
                ends = np.concatenate([points[:, at] + steps[:, at], points[:, at] - steps[:, at]])
                up, down = part.log_densities(part.support.constrain(ends)).reshape(
                    2, len(points), -1
                )
                found[:, at] += up - down
                continue
            for moved in (name, *getattr(part, "parents", ())):
                at = space.columns[moved]
                found[:, at] += self._rises(name, moved, points[:, at], steps[:, at], values)
        return np.asarray(found / (2 * steps))

    def _rises(self, name: str, moved: str, free: Array, steps: Array, values: Values) -> Array:
        """The central differences of one prior's term, as each coordinate of a parameter moves."""
        twice = {key: np.concatenate([value, value]) for key, value in values.items()}
        found, count = np.empty(free.shape), len(free)
        for axis in range(free.shape[1]):
            ends = np.concatenate([free, free])
            ends[:, axis] += np.concatenate([steps[:, axis], -steps[:, axis]])
            twice[moved] = self.space.supports[moved].constrain(ends)
            terms = self.priors.log_term(name, twice)
            found[:, axis] = terms[:count] - terms[count:]
        return found

    def hessian(self, points: Array) -> Array:
        count, dim = points.shape
        steps = self._steps(points, SECOND_STEP)[:, :, None]
        ends = points[:, None] + np.stack([steps, -steps]) * np.eye(dim)
        up, down = self.gradient(ends.reshape(-1, dim)).reshape(2, count, dim, dim)
        found = (up - down) / (2 * steps)
        return np.asarray((found + found.transpose(0, 2, 1)) / 2)
