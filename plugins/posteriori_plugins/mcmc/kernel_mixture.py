"""Markov moves of many particles at once, which leave a tempered density unchanged."""

from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import MixtureDistribution, StudentT, log_sum_exp
from posteriori_plugins.distributions.transforms import (
    Affine,
    ConditionalAffine,
    TransformedDistribution,
    pick,
    squared_norms,
)

# From points to proposed points, and the log of the odds of the way back over the way there.
Proposal = Callable[
    [TransformedDistribution, po.Array, po.Array, np.random.Generator], tuple[po.Array, po.Array]
]

# Sizes of local steps. Each particle draws its own, since no one size suits neck and mouth.
RUNGS = 0.55 ** np.arange(12)
LEAPS = 6
LONGEST_SLIDE = 8.0
JUMP, LOCAL, SLIDE, HAMILTONIAN = range(4)
# A Hamiltonian move takes a gradient at both ends of every leap, and then the density.
COSTS = np.array([1, 1, 1, LEAPS + 2])


class Particles(NamedTuple):
    """Points, with their log densities under the target and under the start of the path."""

    points: po.Array
    log_target: po.Array
    log_start: po.Array

    @property
    def log_ratio(self) -> po.Array:
        with np.errstate(invalid="ignore"):
            return np.where(self.log_target > -np.inf, self.log_target - self.log_start, -np.inf)

    def log_weights(self, warming: float) -> po.Array:
        """For a rise in temperature. Points without density get none, however small it is."""
        return np.asarray(max(warming, 1e-305) * self.log_ratio)

    def take(self, rows: Any) -> Particles:
        return Particles(*(field[rows] for field in self))


@attrs.frozen(eq=False)
class GeometricPath:
    """The densities `start ** (1 - temperature) * target ** temperature`."""

    target: po.Target
    start: po.Distribution

    def log_start(self, points: po.Array) -> po.Array:
        # A distribution whose density underflows has still been drawn from, or stepped to.
        return np.asarray(np.fmax(self.start.log_density(points), -1e200))

    def at(self, points: po.Array) -> Particles:
        return Particles(points, self.target.log_density(points), self.log_start(points))

    def draw(self, n: int, rng: np.random.Generator) -> Particles:
        return self.at(self.start.sample(n, rng))


def _crank_nicolson(
    chart: TransformedDistribution, points: po.Array, sizes: po.Array, rng: np.random.Generator
) -> tuple[po.Array, po.Array]:
    latent, log_det = chart.latent(points)
    squares, dim, df = squared_norms(latent), chart.dim, chart.df
    spread = sizes * np.sqrt((df + squares) / rng.chisquare(df + dim, len(sizes)))
    noise = spread[:, None] * rng.standard_normal(latent.shape)
    latent = np.sqrt(1 - sizes**2)[:, None] * latent + noise
    before, after = (
        StudentT(dim, df).at_squared_radii(r) for r in (squares, squared_norms(latent))
    )
    points, new_log_det = chart.points(latent)
    return points, before + log_det - after - new_log_det


def _slide(
    chart: TransformedDistribution, points: po.Array, sizes: po.Array, rng: np.random.Generator
) -> tuple[po.Array, po.Array]:
    """Move a ConditionalAffine's driver, or else one parameter, and let the others follow."""
    lengths = LONGEST_SLIDE * sizes * rng.standard_normal(len(sizes))
    if not (
        bends := [i for i, step in enumerate(chart.steps) if isinstance(step, ConditionalAffine)]
    ):
        (step,) = chart.steps
        assert isinstance(step, Affine)
        shifts = lengths[:, None] * step.following[rng.integers(chart.dim, size=len(sizes))]
        return points + shifts, np.zeros(len(sizes))
    chart = TransformedDistribution(chart.steps[: rng.choice(bends) + 1], chart.df)
    latent, log_det = chart.latent(points)
    latent[:, 0] += lengths
    points, new_log_det = chart.points(latent)
    return points, log_det - new_log_det


@attrs.define(eq=False)
class KernelMixture:
    """Four kinds of move, and how far each kind and size has carried particles of late.

    A jump is an independent draw from the path's start or from the atlas. A local move is a
    Crank-Nicolson step that keeps one chart's t distribution (Grumitt, Karamanis and Seljak
    2024, Inverse Problems 40), so that its size need not shrink with the dimension. A slide
    is a random walk along one of a chart's axes, which reaches tails that the chart lacks.
    Where the target has a gradient there are Hamiltonian moves too.

    While `tuning` is on, the moves learn from the particles and are not exactly invariant.
    """

    path: GeometricPath
    atlas: MixtureDistribution
    frame: Affine
    tuning: bool = True
    _gains: po.Array = attrs.field(factory=lambda: np.zeros((len(COSTS), len(RUNGS))))
    _trials: po.Array = attrs.field(factory=lambda: np.zeros((len(COSTS), len(RUNGS))))
    _owed: po.Array = attrs.field(factory=lambda: np.zeros(len(COSTS)))

    @property
    def kinds(self) -> int:
        return len(COSTS) - (getattr(self.path.target, "gradient", None) is None)

    @property
    def dearest(self) -> int:
        """The most evaluations that one move of one particle takes."""
        return int(COSTS[self.kinds - 1])

    def _next_kind(self) -> int:
        """Kinds take turns, with evaluations shared by merit, but none is starved."""
        kinds, tried = self.kinds, self._trials.sum(1)[: self.kinds]
        if not tried.all():
            return int(tried.argmin())
        merit = np.square(self._gains.sum(1)[:kinds] / tried / COSTS[:kinds]) + 1e-300
        turns = (merit / merit.sum() + 0.2) / COSTS[:kinds]
        self._owed[:kinds] += turns / turns.sum()
        kind = int(self._owed[:kinds].argmax())
        self._owed[kind] -= 1
        return kind

    def _rungs(self, kind: int, n: int, rng: np.random.Generator) -> po.Array:
        """Mostly the sizes that carry farthest; otherwise smaller ones, which free the stuck."""
        merit = (self._gains[kind] / (self._trials[kind] + 10)) ** 3 + 1e-300
        odds = merit / merit.sum()
        odds += 0.1 * np.convolve(odds, 0.75 ** np.arange(len(RUNGS)))[: len(RUNGS)]
        odds += 0.015 if self.tuning else 0.004
        return rng.choice(len(RUNGS), n, p=odds / odds.sum())

    def step(self, now: Particles, temperature: float, rng: np.random.Generator) -> Particles:
        """One Metropolis-Hastings move of every particle."""
        count, kind = len(now.points), self._next_kind()
        rungs = self._rungs(kind, count, rng)
        with np.errstate(all="ignore"):
            if kind == JUMP:
                new, correction = self._jump(now, rng)
            elif kind != HAMILTONIAN:
                propose = _crank_nicolson if kind == LOCAL else _slide
                new, correction = self._local(now, propose, RUNGS[rungs], rng)
            else:
                new, correction = self._hamiltonian(now, RUNGS[rungs], temperature, rng)
            log_odds = temperature * (new.log_target - now.log_target) + correction
            log_odds += (1 - temperature) * (new.log_start - now.log_start)
            taken = -rng.standard_exponential(count) < log_odds
            if self.tuning:
                shifts = (new.points[taken] - now.points[taken]) @ self.frame.whiten
                gains = np.minimum(np.square(shifts), 4).mean(1)
                self._gains[kind] /= 2
                self._trials[kind] /= 2
                self._gains[kind] += np.bincount(rungs[taken], gains, len(RUNGS))
                self._trials[kind] += np.bincount(rungs, minlength=len(RUNGS))
        return Particles(
            np.where(taken[:, None], new.points, now.points),
            np.where(taken, new.log_target, now.log_target),
            np.where(taken, new.log_start, now.log_start),
        )

    def _jump(self, now: Particles, rng: np.random.Generator) -> tuple[Particles, po.Array]:
        count = len(now.points)
        if not self.tuning:  # By now the start holds the atlas.
            new = self.path.draw(count, rng)
            return new, now.log_start - new.log_start
        new = self.path.at(
            MixtureDistribution([self.path.start, self.atlas], np.ones(2)).sample(count, rng)
        )
        before, after = (
            np.logaddexp(side.log_start, self.atlas.log_density(side.points)) for side in (now, new)
        )
        return new, before - after

    def _local(
        self, now: Particles, propose: Proposal, sizes: po.Array, rng: np.random.Generator
    ) -> tuple[Particles, po.Array]:
        """Each particle moves in one chart, drawn by its share of the atlas's density there."""
        charts, points = self.atlas.components, now.points.copy()
        if len(charts) == 1:
            points, correction = propose(charts[0], points, sizes, rng)
            return self.path.at(points), correction
        before = self._log_homes(points)
        homes, correction = pick(before, rng), np.zeros(len(points))
        for home in np.unique(homes):
            rows = np.flatnonzero(homes == home)
            points[rows], correction[rows] = propose(charts[home], points[rows], sizes[rows], rng)
        correction += (self._log_homes(points) - before)[homes, np.arange(len(points))]
        return self.path.at(points), correction

    def _log_homes(self, points: po.Array) -> po.Array:
        terms = self.atlas.terms(points)
        return np.asarray(terms - log_sum_exp(terms))

    def _hamiltonian(
        self, now: Particles, sizes: po.Array, temperature: float, rng: np.random.Generator
    ) -> tuple[Particles, po.Array]:
        target: Any = self.path.target

        def force(points: po.Array) -> po.Array:
            # Any force gives a valid move, so a Gaussian stands in for the start.
            usable, slopes = (np.abs(points) < 1e300).all(1), np.zeros_like(points)
            if usable.any():
                slopes[usable] = target.gradient(points[usable]) @ self.frame.colour.T
            total = temperature * slopes - (1 - temperature) * self.frame.forward(points)[0]
            return np.asarray(np.clip(np.nan_to_num(total), -1e6, 1e6))

        # Jitter keeps a trajectory from returning to where it began.
        size = (sizes * rng.uniform(0.5, 1.0, len(sizes)))[:, None]
        points, momentum = now.points, rng.standard_normal(now.points.shape)
        kinetic, push = squared_norms(momentum) / 2, force(now.points)
        for _ in range(LEAPS):
            momentum += size / 2 * push
            points = points + (size * momentum) @ self.frame.colour
            push = force(points)
            momentum += size / 2 * push
        return self.path.at(points), kinetic - squared_norms(momentum) / 2
