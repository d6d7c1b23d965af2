"""Batches of evaluated points, as a verdict on a proposal and as data for the next one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori_plugins.approximation.rqmc import Replicates
from posteriori_plugins.distributions.defensive import LEADING, DefensiveMixture
from posteriori_plugins.distributions.fit_density import WeightedPoints

POINTS_PER_DIM, TRAINING_POINTS = 220, (1500, 7000)
# Numbers in the points by which a proposal is judged. Every trial keeps its own.
MOST_JUDGED = 2**21
NOTHING = np.empty(0)
# A trial that finds this much less log mass than an earlier one has strayed.
LOST_EVIDENCE = 10.0
# Over slabs of this many points, these scatters in the log weights mean blurred and lost.
SLAB, SCATTERS = 16, np.array([2.0, 8.0])
# How much more than their mass the far points count in a fit, as a power and a cap on its log.
TAIL_POWER, TAIL_CAP = 0.9, 5.0


@attrs.frozen(eq=False)
class PilotBatch:
    """Fresh points from one proposal, and what they say of it.

    Parameters
    ----------
    log_ideal
        The log weights that the points would have if the proposal's guess were exact.
    excess
        The normalised weights less the ideal ones.
    stakes
        The normalised weights, raised for points so far out that they matter more to a mean.
    excess_variance
        The variance, for each point, that the proposal's flaws add to the worst estimate.
    divergence
        Kullback and Leibler's, which is steadier than `excess_variance` while the fit is poor.
    """

    blend: DefensiveMixture
    points: po.Array
    values: po.Array
    log_proposal: po.Array
    log_ideal: po.Array
    excess: po.Array = NOTHING
    stakes: po.Array = NOTHING
    effective: float = 0.0
    excess_variance: float = np.inf
    divergence: float = np.inf
    log_evidence: float = -np.inf

    @classmethod
    def of(cls, space: po.Space, blend: DefensiveMixture, run: Replicates) -> PilotBatch:
        points, log_proposal, log_guess, values = fields = run.flat(MOST_JUDGED // space.dim)
        if not (usable := np.isfinite(log_proposal) & np.isfinite(points).all(1)).all():
            points, log_proposal, log_guess, values = (part[usable] for part in fields)
        log_weights, log_ideal = values - log_proposal, log_guess - log_proposal
        trial = cls(blend, points, values, log_proposal, log_ideal)
        if log_weights.max(initial=-np.inf) == -np.inf:
            return trial
        weights, ideal = special.softmax(log_weights), special.softmax(log_ideal)
        natural = space.natural(points)
        offsets = np.abs(natural - weights @ natural)
        squares = np.square(np.minimum(offsets / (weights @ offsets + 1e-300), 1e100))
        squares /= weights @ squares + 1e-300
        flaws = np.square(weights - ideal) * (weights + ideal > 1e-12)
        best = log_weights.argmax()
        return attrs.evolve(
            trial,
            excess=weights - ideal,
            stakes=weights * np.sqrt(np.clip(np.nan_to_num(squares.max(1)) / 4, 1, 1e4)),
            effective=1 / (weights @ weights),
            excess_variance=len(points)
            * np.clip(np.nan_to_num(flaws @ squares).max(), flaws.sum(), 10 * flaws.sum()),
            divergence=weights @ np.log((weights + 1e-300) / (ideal + weights / 50 + 1e-300))
            + 0.02,
            log_evidence=log_weights[best] - math.log(weights[best] * len(usable)),
        )

    def uncovered_mass(self) -> po.Array:
        """What is at stake next to where the proposal blurs, and where it loses the target.

        Down a funnel or along a bent ridge the weights do not grow: they scatter, and nearly all
        are tiny, so that the tail seems to end. What lies just inside that point, along each
        leading coordinate, tells how much may lie beyond it.
        """
        warp, alive = self.blend.warps[self.blend.shares.argmax()], self.values > -np.inf
        log_weights, worst = (self.values - self.log_proposal)[alive], np.zeros(2)
        ratios = log_weights - self.log_ideal[alive]
        if np.mean(np.abs(ratios - np.median(ratios)) > SCATTERS[0]) < 0.003:
            return worst
        weights, stakes = special.softmax(log_weights), self.stakes[alive]
        leading = warp.standardise(self.points[alive])[:, :LEADING]
        leading -= weights @ leading
        for row in (leading / np.sqrt(weights @ np.square(leading))).T:
            order = np.argsort(row)
            for u, ranked in ((row, order), (-row, order[::-1])):
                outer = ranked[len(u) - min((u > 1).sum(), len(u) // 8) // SLAB * SLAB :]
                # Differences between neighbours remove any excess_variance of the tail's own weight.
                steps = np.sort(np.abs(np.diff(ratios[outer].reshape(-1, SLAB))))[:, SLAB // 2 - 1]
                inner = np.searchsorted(np.minimum.accumulate(steps[::-1])[::-1], SCATTERS)
                for level in np.flatnonzero(inner < len(steps)):
                    frontier = u[outer[SLAB * inner[level] + SLAB // 2]]
                    worst[level] = max(worst[level], stakes[u > frontier - 0.4].sum())
        return worst

    @property
    def heaviest(self) -> po.Array:
        """The twentieth of the points that have the largest weights."""
        order = np.argsort(self.log_proposal - self.values)
        return np.asarray(self.points[order[: len(order) // 20 + 2]])

    @property
    def efficiency(self) -> float:
        return self.effective / max(len(self.points), 1)


class TrainingSet(NamedTuple):
    """Points, the target's log density there, and the log of the volume that each stands for."""

    points: po.Array
    values: po.Array
    log_volumes: po.Array

    @classmethod
    def of(cls, trials: Sequence[PilotBatch], rng: np.random.Generator) -> TrainingSet:
        """The latest points, with those of good proposals counting most."""
        room = int(
            np.clip(
                POINTS_PER_DIM * trials[-1].points.shape[1] * max(len(trials), 3) / 3,
                *TRAINING_POINTS,
            )
        )
        least = max(trial.log_evidence for trial in trials) - LOST_EVIDENCE
        parts, size = [], 0
        for trial in reversed([trial for trial in trials if trial.log_evidence > least][-3:]):
            if size < room:
                boost = np.clip(-TAIL_POWER * trial.log_ideal, 0, TAIL_CAP)
                volumes = math.log(trial.efficiency) - trial.log_proposal + boost
                parts.append((trial.points, trial.values, volumes, trial.log_ideal + boost))
                size += len(trial.points)
        *fields, log_guesses = map(np.concatenate, zip(*parts, strict=True))
        pool = cls(*fields)
        if size < 1.3 * room:
            return pool
        # Thinning spares the points where either the target or the proposal has weight.
        chances = np.minimum(room * (pool.evidence().weights + special.softmax(log_guesses)) / 2, 1)
        kept = rng.random(size) < chances
        points, values, log_volumes = pool.part(kept)
        return cls(points, values, log_volumes - np.log(chances[kept]))

    def part(self, rows: po.Array | slice) -> TrainingSet:
        return TrainingSet(*(field[rows] for field in self))

    def evidence(self) -> WeightedPoints:
        """The points with weights in which no few outweigh the rest."""
        log_weights = self.values + self.log_volumes
        alive = np.sort(log_weights[log_weights > -np.inf])[::-1]
        for rank in (len(alive) // 200, len(alive) // 50, len(alive) // 16, len(alive) // 6):
            weights = special.softmax(np.minimum(log_weights, alive[rank]))
            if 1 / (weights @ weights) > len(alive) / 6:
                break
        capping = np.where(log_weights > alive[rank], alive[rank] - log_weights, 0)
        log_total = alive[rank] - np.log(weights.max())
        return WeightedPoints(
            self.points, self.values, weights, self.log_volumes + capping - log_total
        )
