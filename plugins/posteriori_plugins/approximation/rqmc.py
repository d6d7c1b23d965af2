"""Importance sampling from a frozen proposal, in independent replicates of Sobol points."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special
lazy from scipy.stats import qmc

import posteriori as po
from posteriori.toolkit import growth_factor, log_sum_exp
from posteriori_plugins.distributions.defensive import (
    COPIES,
    WIDE_PART,
    DefensiveMixture,
    latent_log_densities,
    widened,
)

REPLICATES = 12
# In up to six dimensions, and in more, where Sobol points do less for a probability.
FEWEST_REPLICATES = (8, 10)
MOST_REPLICATES = 40
# The most numbers that the points of one result may hold. They are held up to six times over, with
# their natural values and the result before, which makes 1 GB.
MOST_NUMBERS = 20_000_000
BITS = 30


@functools.lru_cache(maxsize=16)
def _net(dim: int, log_size: int) -> po.Array:
    """The first points of one scrambled Sobol sequence, as integers `(dim, n)`."""
    uniform = qmc.Sobol(dim, bits=BITS, rng=0).random_base2(log_size)
    return np.ascontiguousarray((uniform.T * 2**BITS).astype(np.uint32))


def sobol(shifts: po.Array, start: int, end: int) -> po.Array:
    """Points of the sequence under each digital shift `(dim, r)`, strictly inside the unit cube."""
    net = _net(len(shifts), max(10, (end - 1).bit_length()))
    return np.asarray(((net[:, None, start:end] ^ shifts[..., None]) + 0.5) * 2.0**-BITS)


class Drawn(NamedTuple):
    """Points `(r, n, dim)`, the proposal's log density, and that of its guess at the target."""

    points: po.Array
    log_proposal: po.Array
    log_guess: po.Array


# From shifts (strata, dim, r), and the part of each sequence to use, in units of the first block.
Source = Callable[[po.Array, int, int], Drawn]


def cube_source(distribution: Any, block: int) -> tuple[Source, int, int]:
    """A source for any distribution with `from_unit_cube`; its strata; its points per unit."""

    def draw(shifts: po.Array, start: int, end: int) -> Drawn:
        uniform = sobol(shifts[0], start * block, end * block)
        points = distribution.from_unit_cube(uniform.reshape(len(uniform), -1).T)
        logs = distribution.log_density(points).reshape(uniform.shape[1:])
        return Drawn(points.reshape(*logs.shape, -1), logs, logs)

    return draw, 1, block


def blend_source(blend: DefensiveMixture, block: int) -> tuple[Source, int, int]:
    """A source that gives each component, and each heavy-tailed copy, a sequence of its own.

    Choosing components by a further coordinate would put jumps in the integrand.
    """
    # Light components get more than their share, since a far one weighs heavily in a variance.
    wishes = blend.shares**0.75
    sizes = 2 ** np.round(np.log2(np.maximum(block * wishes / wishes.sum(), WIDE_PART)))
    counts = [int(size) for size in sizes]
    log_parts = np.log(sizes / sizes.sum())[:, None]

    def draw(shifts: po.Array, start: int, end: int) -> Drawn:
        dim, replicates = shifts.shape[1:]
        found = []
        for k, (warp, count) in enumerate(zip(blend.warps, counts, strict=True)):
            few, (own, *others) = count // WIDE_PART, shifts[k :: len(counts)]
            parts = [special.ndtri(sobol(own, start * count, end * count))]
            for copy, shift in enumerate(others):
                parts.append(widened(special.ndtri(sobol(shift, start * few, end * few)), copy))
            z = np.concatenate(parts, axis=2).reshape(dim, -1)
            points, slopes = warp.forward(z)
            inverses = [
                (z, slopes) if other is warp else other.inverse(points) for other in blend.warps
            ]
            logs = np.array([np.add(latent_log_densities(at), slope) for at, slope in inverses])
            logs = np.fmax(logs, -np.inf)
            guess = log_sum_exp(logs[:, 0] + np.log(blend.shares)[:, None])
            parts = [points, log_sum_exp(logs[:, 1] + log_parts), guess]
            found.append([part.reshape(replicates, -1, *part.shape[1:]) for part in parts])
        return Drawn(
            *(
                found[0]
                if len(found) == 1
                else (np.concatenate(p, 1) for p in zip(*found, strict=True))
            )
        )

    return draw, (1 + COPIES) * len(counts), sum(counts) * (WIDE_PART + COPIES) // WIDE_PART


def block_for(tol: float) -> int:
    """The points in a first replicate.

    Means often meet `tol` with fewer, but probabilities of derived quantities gain little from
    Sobol points, and must still come near to what 1 / tol**2 independent draws would give.
    """
    return int(np.clip(2 ** round(math.log2(0.3 / REPLICATES / tol**2)), 128, 256))


class Replicates:
    """Evaluated points that grow by adding replicates, or by doubling each."""

    def __init__(
        self, target: po.Target, source: tuple[Source, int, int], rng: np.random.Generator
    ) -> None:
        self.target, self.rng = target, rng
        self._draw, strata, self._unit = source
        self._shifts = np.empty((strata, target.space.dim, 0), dtype=np.uint32)
        self._units = 1
        self._arrays: list[po.Array] = []

    @property
    def count(self) -> int:
        return int(self._shifts.shape[2])

    @property
    def each(self) -> int:
        return self._unit * self._units

    @property
    def room(self) -> int:
        """How many more points the limit on memory allows."""
        return MOST_NUMBERS // self.target.space.dim - self.count * self.each

    def flat(self, most: int) -> list[po.Array]:
        """The fields of `Drawn`, then the target's log density, for about `most` points or all."""
        count = max(1, most // self.each)
        return [np.concatenate(array[:count]) for array in self._arrays]

    def _evaluate(self, shifts: po.Array, start: int, end: int, axis: int) -> None:
        # A few replicates at a time bound the working memory; the target still gets one batch.
        numbers = shifts.shape[2] * (end - start) * self._unit * shifts.shape[1]
        groups = np.array_split(shifts, min(shifts.shape[2], 1 + numbers // 2**16), axis=2)
        with np.errstate(all="ignore"):
            drawn = [self._draw(group, start, end) for group in groups]
        new = (
            [*drawn[0]]
            if len(drawn) == 1
            else [np.concatenate(p) for p in zip(*drawn, strict=True)]
        )
        values = self.target.log_density(new[0].reshape(-1, new[0].shape[2]))
        new.append(values.reshape(new[1].shape))
        drawn.clear()
        if self._arrays:
            new = [np.concatenate(pair, axis) for pair in zip(self._arrays, new, strict=True)]
        self._arrays = new

    def add(self, count: int) -> None:
        shifts = self.rng.integers(2**BITS, size=(*self._shifts.shape[:2], count), dtype=np.uint32)
        self._evaluate(shifts, 0, self._units, axis=0)
        self._shifts = np.concatenate([self._shifts, shifts], axis=2)

    def double(self) -> None:
        self._evaluate(self._shifts, self._units, 2 * self._units, axis=1)
        self._units *= 2

    def posterior(self) -> po.Posterior:
        points, log_proposal, _, values = self._arrays
        with np.errstate(invalid="ignore"):
            log_weights = np.where(values > -np.inf, values - log_proposal, -np.inf)
        return po.Posterior.from_replicates(self.target, points, log_weights)

    def finish(self, stop: po.Stop, patience: int = 2) -> po.Posterior:
        """Grow until `stop` is met, or its budget or the memory limit is near.

        More points may settle a doubt about the weights, so it grows `patience` times for that.
        """
        fewest = FEWEST_REPLICATES[self.target.space.dim > 6]
        first = min(max(fewest - self.count, 0), min(stop.remaining, self.room) // self.each)
        if first or self.count < 2:
            self.add(max(first, 2 - self.count))
        while True:
            posterior, size = self.posterior(), self.count * self.each
            if (shortfall := stop.shortfall(posterior)) <= 1:
                if not stop.doubts(posterior) or (patience := patience - 1) < 0:
                    return posterior
                shortfall = 1.4
            room = min(stop.remaining, self.room)
            wanted = math.ceil(self.count * (growth_factor(shortfall, 2) - 1))
            if size <= room and (wanted > 0.7 * self.count or self.count > MOST_REPLICATES):
                self.double()
            elif wanted := min(wanted, room // self.each):
                self.add(wanted)
            else:
                return posterior
