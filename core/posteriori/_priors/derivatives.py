"""The priors' derivatives by free coordinates. They cost no evaluation, so differences serve."""

import functools

import numpy as np

from posteriori._base.types import Array, Values
from posteriori._priors.conditional import Conditional
from posteriori._priors.joint import Priors
from posteriori._priors.univariate import Entrywise, Prior
from posteriori._space.chain_rule import chart_of

FIRST_STEP, SECOND_STEP = 2.0**-17, 2.0**-11
# A parent with no more coordinates than this is as quick to move one coordinate at a time.
FEW_COORDINATES = 2
# Two differences that should be in proportion may part by this share of the largest, and by this
# much in rounding.
PROPORTION, ROUNDING = 1e-4, 1e-12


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

    @np.errstate(all="ignore")
    def gradient(self, points: Array) -> Array:
        space, steps = self.space, self._steps(points, FIRST_STEP)
        found, values = np.zeros(points.shape), space.constrain(points)
        for (name, moved), term in self._terms.items():
            at = space.columns[moved]
            needed = {key: values[key] for key in (name, *_parents(self.priors.parts[name]))}
            found[:, at] += term.gradient(points[:, at], steps[:, at], needed)
        return found

    @functools.cached_property
    def _terms(self) -> dict[tuple[str, str], _Term]:
        """For each prior that is not flat, one for its own parameter and one for each parent."""
        return {
            (name, moved): _Term(self.priors, name, moved)
            for name, part in self.priors.parts.items()
            if name not in self.priors.improper
            for moved in (name, *_parents(part))
        }

    def hessian(self, points: Array) -> Array:
        count, dim = points.shape
        steps = self._steps(points, SECOND_STEP)[:, :, None]
        ends = points[:, None] + np.stack([steps, -steps]) * np.eye(dim)
        up, down = self.gradient(ends.reshape(-1, dim)).reshape(2, count, dim, dim)
        found = (up - down) / (2 * steps)
        return np.asarray((found + found.transpose(0, 2, 1)) / 2)


def _parents(part: Prior | Conditional) -> list[str]:
    return [*part.parents] if isinstance(part, Conditional) else []


class _Term:
    """One parameter's log prior, as a function of the free coordinates of itself or of a parent.

    It is a sum over independent blocks, so coordinates that share no block can move together. A
    hierarchy's gradient then costs a few densities, however many groups it has.
    """

    def __init__(self, priors: Priors, name: str, moved: str) -> None:
        self._space, self._part = priors.space, priors.parts[name]
        self._name, self._moved, self._support = name, moved, priors.space.supports[moved]

    def gradient(self, free: Array, steps: Array, values: Values) -> Array:
        """By the moved parameter's coordinates `free`, where `values` are all that it reads."""
        if self._moved != self._name:
            return np.asarray(self._parent_rises(free, steps, values) / (2 * steps))
        if (natural := self._exact(values)) is not None:
            chart = chart_of(self._support)
            return np.asarray(chart.pull(free, natural) - chart.pull(free, np.zeros(natural.shape)))
        found, width = np.empty(free.shape), free.shape[1] // self._part.blocks
        for at in (slice(place, None, width) for place in range(width)):
            found[:, at] = self._rises(free, _only(steps, at), values)
        return np.asarray(found / (2 * steps))

    def _exact(self, values: Values) -> Array | None:
        part, own = self._part, values[self._name]
        if isinstance(part, Conditional):
            return part.own_gradient(own, values) if part.has_gradient else None
        return part.gradient(own) if hasattr(part, "gradient") else None

    def _rises(self, free: Array, steps: Array, values: Values) -> Array:
        """Each block's central difference, `(n, blocks)`."""
        twice = {k: np.concatenate([v, v]) for k, v in values.items() if k != self._moved}
        twice[self._moved] = self._support.constrain(np.concatenate([free + steps, free - steps]))
        part, own = self._part, twice[self._name]
        if isinstance(part, Conditional):
            terms = part.block_log_densities(own, twice)
        else:
            terms = part.block_log_densities(own)
        return np.asarray(terms[: len(free)] - terms[len(free) :])

    def _parent_rises(self, free: Array, steps: Array, values: Values) -> Array:
        if (owners := self._owners) is not None:
            rises = self._rises(free, steps, values)
            # The function may index differently at other values, and unequal steps would show it.
            shares = np.linspace(0.5, 1, dim := free.shape[1]) * (-1) ** np.arange(dim)
            gaps = np.abs(self._rises(free, shares * steps, values) - shares[owners] * rises)
            if not (gaps > PROPORTION * np.abs(rises).max(1, keepdims=True) + ROUNDING).any():
                return np.array([np.bincount(owners, row, dim) for row in rises])
        apart = (self._rises(free, _only(steps, at), values) for at in range(free.shape[1]))
        return np.stack([rises.sum(1) for rises in apart], axis=1)

    @functools.cached_property
    def _owners(self) -> Array | None:
        """The one coordinate of the parent that each block reads, or None if some read more.

        Its index is read a bit at a time, from which of two halves of the coordinates moves it.
        """
        space, dim = self._space, self._support.dim
        if dim <= FEW_COORDINATES or self._part.blocks == 1:
            return None
        rng, bits = np.random.default_rng(0), np.arange((dim - 1).bit_length())[:, None]
        is_set = np.arange(dim) >> bits & 1
        steps = FIRST_STEP * rng.uniform(1, 2, dim) * np.concatenate([is_set, 1 - is_set])
        points = np.tile(rng.uniform(-1, 1, space.dim), (len(steps), 1))
        rises = self._rises(points[:, space.columns[self._moved]], steps, space.constrain(points))
        by_set, by_clear = np.split(rises != 0, 2)
        return None if (by_set & by_clear).any() else np.asarray((by_set << bits).sum(0))


def _only(steps: Array, at: int | slice) -> Array:
    kept = np.zeros(steps.shape)
    kept[:, at] = steps[:, at]
    return kept
