"""Importance sampling from a frozen proposal, in independent replicates of Sobol points."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import growth_factor, log_sum_exp
from posteriori_plugins.distributions.defensive import (
    COPIES,
    NORMAL_PER_COPY,
    DefensiveMixture,
    latent_log_densities,
    widened,
)
from posteriori_plugins.distributions.sobol import BITS, sobol

TYPICAL_REPLICATES = 12
# Sobol points do less for a probability in more dimensions, which then get more replicates.
FEWEST_REPLICATES, FEW_DIMS, FEWEST_IN_MANY_DIMS = 8, 6, 10
# Doubling each replicate gains more than adding as many points in new ones. It is chosen when the
# sample must grow by this share, or when there are replicates enough to measure an error well.
WORTH_DOUBLING, MOST_REPLICATES = 0.7, 40
# A doubt about the weights counts as this shortfall in accuracy, which about doubles the sample.
DOUBTFUL_SHORTFALL = 1.4
# The range of a first replicate's points, and the share of 1 / tol**2 that the first ones aim for.
BLOCK_RANGE, INDEPENDENT_SHARE = (128, 256), 0.3
# Points go by this power of a map's share, since a light, far one weighs heavily in a variance.
ALLOCATION_POWER = 0.75
# The most numbers that the points of one result may hold. They are held up to six times over, with
# their natural values and the result before, which makes 1 GB.
MOST_NUMBERS = 20_000_000
# Numbers that are mapped at once, which bounds the working memory.
WORKING_NUMBERS = 2**16

# Both sources draw from digital shifts `(strata, dim, r)` and a range of each sequence, counted in
# first blocks of `size` points. They give points `(r, n, dim)`, the proposal's log density, and
# that of its guess at the target.


class CubeSource(NamedTuple):
    """Points of any distribution that has `from_unit_cube`."""

    distribution: Any
    size: int
    strata: int = 1

    def draw(self, shifts: po.Array, start: int, end: int) -> list[po.Array]:
        uniform = sobol(shifts[0], start * self.size, end * self.size)
        points = self.distribution.from_unit_cube(uniform.reshape(len(uniform), -1).T)
        logs = self.distribution.log_density(points).reshape(uniform.shape[1:])
        return [points.reshape(*logs.shape, -1), logs, logs]


class StratifiedSource:
    """Points of a mixture, in which each map and each heavy-tailed copy has its own sequence.

    Choosing components by a further coordinate would put jumps in the integrand.
    """

    def __init__(self, mixture: DefensiveMixture, block: int) -> None:
        wishes = mixture.shares**ALLOCATION_POWER
        sizes = 2 ** np.round(np.log2(np.maximum(block * wishes / wishes.sum(), NORMAL_PER_COPY)))
        self.mixture, self.block = mixture, block
        self._counts = [int(size) for size in sizes]
        self._log_allocation = np.log(sizes / sizes.sum())[:, None]
        self.strata = (1 + COPIES) * len(sizes)
        self.size = sum(self._counts) * (NORMAL_PER_COPY + COPIES) // NORMAL_PER_COPY

    def draw(self, shifts: po.Array, start: int, end: int) -> list[po.Array]:
        maps = len(self._counts)
        return _joined([self._of_map(k, shifts[k::maps], start, end) for k in range(maps)], axis=1)

    def _of_map(self, k: int, shifts: po.Array, start: int, end: int) -> list[po.Array]:
        dim, replicates = shifts.shape[1:]
        count, few = self._counts[k], self._counts[k] // NORMAL_PER_COPY
        strata = [special.ndtri(sobol(shifts[0], start * count, end * count))]
        for copy, shift in enumerate(shifts[1:]):
            strata.append(widened(special.ndtri(sobol(shift, start * few, end * few)), copy))
        latent, own = np.concatenate(strata, axis=2).reshape(dim, -1).T, self.mixture.maps[k]
        points, log_det = own.forward(latent)
        inverses = [(latent, log_det) if m is own else m.inverse(points) for m in self.mixture.maps]
        logs = np.array([np.add(latent_log_densities(z), log_det) for z, log_det in inverses])
        plain, defensive = np.fmax(logs, -np.inf).swapaxes(0, 1)
        log_proposal = log_sum_exp(defensive + self._log_allocation)
        log_guess = log_sum_exp(plain + np.log(self.mixture.shares)[:, None])
        return [a.reshape(replicates, -1, *a.shape[1:]) for a in (points, log_proposal, log_guess)]


def _joined(groups: Sequence[list[po.Array]], axis: int) -> list[po.Array]:
    """Lists of arrays, joined entry by entry."""
    if len(groups) == 1:
        return groups[0]
    return [np.concatenate(arrays, axis) for arrays in zip(*groups, strict=True)]


def block_for(tol: float) -> int:
    """The points in a first replicate.

    Means often meet `tol` with fewer, but probabilities of derived quantities gain little from
    Sobol points, and must still come near to what 1 / tol**2 independent draws would give.
    """
    wanted = INDEPENDENT_SHARE / TYPICAL_REPLICATES / tol**2
    return int(np.clip(2 ** round(math.log2(wanted)), *BLOCK_RANGE))


def affordable_source(mixture: DefensiveMixture, block: int, budget: float) -> StratifiedSource:
    """For replicates of about `block` points, or of fewer if `budget` would not allow enough."""
    source = StratifiedSource(mixture, block)
    if block > NORMAL_PER_COPY and FEWEST_REPLICATES * source.size > budget:
        return affordable_source(mixture, block // 2, budget)
    return source


class Replicates:
    """Evaluated points that grow by adding replicates, or by doubling each."""

    def __init__(
        self, target: po.Target, source: CubeSource | StratifiedSource, rng: np.random.Generator
    ) -> None:
        self.target, self.source, self.rng = target, source, rng
        self._shifts = np.empty((source.strata, target.space.dim, 0), dtype=np.uint32)
        self._blocks = 1
        self._arrays: list[po.Array] = []

    @property
    def count(self) -> int:
        return int(self._shifts.shape[2])

    @property
    def each(self) -> int:
        """The points in one replicate."""
        return self.source.size * self._blocks

    @property
    def size(self) -> int:
        return self.count * self.each

    @property
    def room(self) -> int:
        """How many more points the limit on memory allows."""
        return MOST_NUMBERS // self.target.space.dim - self.size

    def flat(self, most: int) -> list[po.Array]:
        """What the source drew, then the target's log density, for about `most` points or all."""
        count = max(1, most // self.each)
        return [np.concatenate(array[:count]) for array in self._arrays]

    def _evaluate(self, shifts: po.Array, start: int, end: int, axis: int) -> None:
        _, dim, replicates = shifts.shape
        numbers = replicates * (end - start) * self.source.size * dim
        groups = np.array_split(shifts, min(replicates, 1 + numbers // WORKING_NUMBERS), axis=2)
        with np.errstate(all="ignore"):
            new = _joined([self.source.draw(group, start, end) for group in groups], axis=0)
        new.append(self.target.log_density(new[0].reshape(-1, dim)).reshape(replicates, -1))
        self._arrays = _joined([self._arrays, new], axis) if self._arrays else new

    def add(self, count: int) -> None:
        shifts = self.rng.integers(2**BITS, size=(*self._shifts.shape[:2], count), dtype=np.uint32)
        self._evaluate(shifts, 0, self._blocks, axis=0)
        self._shifts = np.concatenate([self._shifts, shifts], axis=2)

    def double(self) -> None:
        self._evaluate(self._shifts, self._blocks, 2 * self._blocks, axis=1)
        self._blocks *= 2

    def posterior(self) -> po.Posterior:
        points, log_proposal, _, values = self._arrays
        with np.errstate(invalid="ignore"):
            log_weights = np.where(values > -np.inf, values - log_proposal, -np.inf)
        return po.Posterior.from_replicates(self.target, points, log_weights)

    def finish(self, stop: po.Stop, patience: int = 2) -> po.Posterior:
        """Grow until `stop` is met, or its budget or the memory limit is near.

        More points may settle a doubt about the weights, so it grows `patience` times for that.
        """
        fewest = FEWEST_REPLICATES if self.target.space.dim <= FEW_DIMS else FEWEST_IN_MANY_DIMS
        affordable = min(stop.remaining, self.room) // self.each
        if (first := max(min(fewest - self.count, affordable), 2 - self.count)) > 0:
            self.add(first)
        while True:
            posterior = self.posterior()
            if (shortfall := stop.shortfall(posterior)) <= 1:
                if patience == 0 or not stop.doubts(posterior):
                    return posterior
                shortfall, patience = DOUBTFUL_SHORTFALL, patience - 1
            if not self._grow(shortfall, min(stop.remaining, self.room)):
                return posterior

    def _grow(self, shortfall: float, room: int) -> bool:
        """Add up to `room` points, if any fit, so that the errors fall by about this factor."""
        wanted = math.ceil(self.count * (growth_factor(shortfall, 2) - 1))
        if self.size <= room and (
            wanted > WORTH_DOUBLING * self.count or self.count > MOST_REPLICATES
        ):
            self.double()
        elif self.each <= room:
            self.add(min(wanted, room // self.each))
        else:
            return False
        return True
