"""The ways in which a DefensiveMixture can be fitted to a pool of evaluated points."""

import math
from collections.abc import Callable

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import log_sum_exp, match_moments
from posteriori_plugins.approximation.pilots import PilotBatch, TrainingSet
from posteriori_plugins.distributions import ordering
from posteriori_plugins.distributions.defensive import DefensiveMixture
from posteriori_plugins.distributions.fit_density import WeightedPoints, fit_warp, parabolic
from posteriori_plugins.distributions.triangular import TriangularMap

MOST_COMPONENTS = 24

Improver = Callable[[TriangularMap, WeightedPoints], TriangularMap]


@attrs.frozen
class Refits:
    """Improvers of one component.

    Parameters
    ----------
    pilot
        The first trial, if it was close enough to show which coordinates bend the others.
    """

    space: po.Space
    iterations: int
    goal: float
    pilot: PilotBatch | None

    def _fitted(self, start: TriangularMap, evidence: WeightedPoints) -> TriangularMap:
        return fit_warp(start, evidence, self.iterations, self.goal)

    def _on_axes(self, shape: po.Gaussian, evidence: WeightedPoints) -> TriangularMap:
        if self.pilot:
            frame = ordering.axis_frame(self.space, shape, self.pilot.points, self.pilot.excess)
            return self._fitted(TriangularMap(ordering.standardised(frame, evidence)), evidence)
        frame = ordering.standardised(ordering.causal_frame(self.space, shape, evidence), evidence)
        return self._fitted(parabolic(frame, evidence), evidence)

    def continued(self, warp: TriangularMap, evidence: WeightedPoints) -> TriangularMap:
        if warp.features or warp.nested:
            return self._fitted(warp, evidence)
        return self._on_axes(warp.frame, evidence)

    def uncorrelated(self, warp: TriangularMap, evidence: WeightedPoints) -> TriangularMap:
        plain = po.Gaussian(warp.frame.mean, np.diag(warp.frame.sds))
        return self._on_axes(ordering.standardised(plain, evidence), evidence)

    def correlated(self, warp: TriangularMap, evidence: WeightedPoints) -> TriangularMap:
        return self._on_axes(self.affine(warp, evidence).frame, evidence)

    def rotated(self, warp: TriangularMap, evidence: WeightedPoints) -> TriangularMap:
        start = parabolic(ordering.rotated_frame(warp.frame, evidence), evidence)
        return self._fitted(attrs.evolve(start, turns=True), evidence)

    def affine(self, warp: TriangularMap, evidence: WeightedPoints) -> TriangularMap:
        return TriangularMap(match_moments(warp.frame, evidence.points, evidence.weights))


def refit(blend: DefensiveMixture, pool: TrainingSet, improve: Improver) -> DefensiveMixture:
    """Improve each component on its own part of the target, and weigh the parts."""
    fewest = 10 + 2 * pool.points.shape[1]
    if len(blend.warps) == 1:
        enough = (pool.values > -np.inf).sum() > fewest
        return (
            DefensiveMixture((improve(blend.warps[0], pool.evidence()),), blend.shares)
            if enough
            else blend
        )
    parts = blend.parts(pool.points)
    parts -= log_sum_exp(parts)
    masses = np.exp(parts) @ special.softmax(pool.values + pool.log_volumes)
    masses = np.maximum(0.97 * masses + 0.03 * blend.shares, 1e-9)
    warps, shares = list[TriangularMap](), []
    for warp, part, mass in zip(blend.warps, parts, masses, strict=True):
        own = pool._replace(values=pool.values + part).part(part > -4)
        # A light component that lies within the others is only a cost; a far one is a mode.
        if mass > 0.02 or not _is_covered(warp, warps):
            warps.append(
                improve(warp, own.evidence()) if (own.values > -np.inf).sum() > fewest else warp
            )
            shares.append(mass)
    return DefensiveMixture(tuple(warps), np.array(shares) / sum(shares))


def _is_covered(warp: TriangularMap, others: list[TriangularMap]) -> bool:
    centre = warp.forward(np.zeros((len(warp.frame.mean), 1)))[0]
    radius = math.sqrt(centre.size) + 1.5
    return any(np.linalg.norm(other.inverse(centre)[0]) < radius for other in others)


def split(blend: DefensiveMixture, pool: TrainingSet, rng: np.random.Generator) -> DefensiveMixture:
    """An affine mixture of up to twice the components, by expectation-maximisation."""
    points, _, weights, _ = pool.evidence()
    dim = points.shape[1]
    whole = match_moments(blend.warps[0].frame, points, weights)
    count = min(2 * len(blend.warps) + 1, MOST_COMPONENTS, 1 / (weights @ weights) / (15 * dim))
    extra = max(0, int(count) - len(blend.warps))
    frames = [warp.frame for warp in blend.warps]
    frames += [
        po.Gaussian(c, whole.root / 2) for c in points[rng.choice(len(points), extra, p=weights)]
    ]
    shares = np.append(blend.shares, np.full(extra, 1 / len(blend.warps)))
    for _ in range(15):
        parts = np.array([frame.log_density(points) for frame in frames]) + np.log(shares)[:, None]
        owned = np.exp(parts - log_sum_exp(parts)) * weights
        masses = owned.sum(1) + 1e-300
        # A component with too few points of its own keeps its shape, so that no mode is lost.
        frames = [
            match_moments(frame, points, own / mass)
            if mass**2 > 2 * dim * (own @ own) > 0
            else frame
            for frame, own, mass in zip(frames, owned, masses, strict=True)
        ]
        shares = np.maximum(masses, 1e-6)
    return DefensiveMixture(tuple(map(TriangularMap, frames)), shares / shares.sum())
