"""Evaluated points, as data for fitting the next proposal."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import effective_size
from posteriori_plugins.approximation.pilots import PilotBatch
from posteriori_plugins.distributions.fit_density import WeightedPoints

# Only this many of the latest batches are used, as earlier ones came from worse proposals.
RECENT = 3
# The points that a fit gets, which bounds its time. They grow with the rounds after RECENT.
POINTS_PER_DIM, POINTS_RANGE = 220, (1500, 7000)
# Thinning adds noise, so it waits until there are this many times too many.
SURPLUS = 1.3
# A batch that finds this much less log mass than an earlier one has strayed.
LOST_EVIDENCE = 10.0
# How much more than their mass the far points count in a fit, as a power and a cap on its log.
TAIL_POWER, TAIL_CAP = 0.9, 5.0
# The top one in so many weights is truncated, in turn, until as many as the last are effective.
TRUNCATIONS = (200, 50, 16, 6)


class TrainingSet(NamedTuple):
    """Points, the target's log density there, and the log of the volume that each stands for."""

    points: po.Array
    values: po.Array
    log_volumes: po.Array

    @classmethod
    def of(cls, batches: Sequence[PilotBatch], rng: np.random.Generator) -> TrainingSet:
        """The latest points, with those of good proposals counting most."""
        wanted = POINTS_PER_DIM * batches[-1].points.shape[1] * max(len(batches), RECENT) / RECENT
        room = int(np.clip(wanted, *POINTS_RANGE))
        least = max(batch.log_evidence for batch in batches) - LOST_EVIDENCE
        sound = [batch for batch in batches if batch.efficiency and batch.log_evidence >= least]
        parts, size = [], 0
        for batch in reversed(sound[-RECENT:]):
            if size < room:
                boost = np.clip(-TAIL_POWER * batch.log_ideal, 0, TAIL_CAP)
                volumes = math.log(batch.efficiency) - batch.log_proposal + boost
                parts.append((batch.points, batch.values, volumes, batch.log_ideal + boost))
                size += len(batch.points)
        *fields, log_guesses = map(np.concatenate, zip(*parts, strict=True))
        whole = cls(*fields)
        if size < SURPLUS * room:
            return whole
        # Thinning spares the points where either the target or the proposal has weight.
        weights = (whole.weighted().weights + special.softmax(log_guesses)) / 2
        chances = np.minimum(room * weights, 1)
        kept = rng.random(size) < chances
        points, values, log_volumes = whole.part(kept)
        return cls(points, values, log_volumes - np.log(chances[kept]))

    @property
    def alive(self) -> int:
        """How many points have any density."""
        return int(np.count_nonzero(self.values > -np.inf))

    def part(self, rows: po.Array) -> TrainingSet:
        return TrainingSet(*(field[rows] for field in self))

    def weighted(self) -> WeightedPoints:
        """The points with truncated weights, so that no few outweigh the rest."""
        log_weights = self.values + self.log_volumes
        ranked = np.sort(log_weights[log_weights > -np.inf])[::-1]
        for one_in in TRUNCATIONS:
            cap = ranked[len(ranked) // one_in]
            weights = special.softmax(np.minimum(log_weights, cap))
            if effective_size(weights) > len(ranked) / TRUNCATIONS[-1]:
                break
        log_total = cap - np.log(weights.max())
        log_volumes = self.log_volumes + np.minimum(cap - log_weights, 0) - log_total
        return WeightedPoints(self.points, self.values, weights, log_volumes)
