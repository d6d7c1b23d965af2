"""The ways in which a Blend can be fitted to a pool of evaluated points."""

import math
from collections.abc import Callable

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins import _frames
from posteriori_plugins._blend import Blend, log_sum
from posteriori_plugins._settle import softmax
from posteriori_plugins._trials import Pool, Trial
from posteriori_plugins._warp import Warp
from posteriori_plugins._warp_fit import Evidence, fit_warp, parabolic

MOST_COMPONENTS = 24

Improver = Callable[[Warp, Evidence], Warp]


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
    pilot: Trial | None

    def _fitted(self, start: Warp, evidence: Evidence) -> Warp:
        return fit_warp(start, evidence, self.iterations, self.goal)

    def _on_axes(self, shape: po.Gaussian, evidence: Evidence) -> Warp:
        if self.pilot:
            frame = _frames.axis_frame(self.space, shape, self.pilot.points, self.pilot.excess)
            return self._fitted(Warp(_frames.standardised(frame, evidence)), evidence)
        frame = _frames.standardised(_frames.causal_frame(self.space, shape, evidence), evidence)
        return self._fitted(parabolic(frame, evidence), evidence)

    def continued(self, warp: Warp, evidence: Evidence) -> Warp:
        if warp.features or warp.spine:
            return self._fitted(warp, evidence)
        return self._on_axes(warp.frame, evidence)

    def uncorrelated(self, warp: Warp, evidence: Evidence) -> Warp:
        plain = po.Gaussian(warp.frame.mean, np.diag(np.linalg.norm(warp.frame.root, axis=1)))
        return self._on_axes(_frames.standardised(plain, evidence), evidence)

    def correlated(self, warp: Warp, evidence: Evidence) -> Warp:
        return self._on_axes(self.affine(warp, evidence).frame, evidence)

    def rotated(self, warp: Warp, evidence: Evidence) -> Warp:
        start = parabolic(_frames.rotated_frame(warp.frame, evidence), evidence)
        return self._fitted(attrs.evolve(start, turns=True), evidence)

    def affine(self, warp: Warp, evidence: Evidence) -> Warp:
        return Warp(_frames.matched(warp.frame, evidence.points, evidence.weights))


def refit(blend: Blend, pool: Pool, improve: Improver) -> Blend:
    """Improve each component on its own part of the target, and weigh the parts."""
    fewest = 10 + 2 * pool.points.shape[1]
    if len(blend.warps) == 1:
        enough = (pool.values > -np.inf).sum() > fewest
        return Blend((improve(blend.warps[0], pool.evidence()),), blend.shares) if enough else blend
    parts = blend.parts(pool.points)
    parts -= log_sum(parts)
    masses = np.exp(parts) @ softmax(pool.values + pool.log_volumes)
    masses = np.maximum(0.97 * masses + 0.03 * blend.shares, 1e-9)
    warps, shares = list[Warp](), []
    for warp, part, mass in zip(blend.warps, parts, masses, strict=True):
        own = pool._replace(values=pool.values + part).part(part > -4)
        # A light component that lies within the others is only a cost; a far one is a mode.
        if mass > 0.02 or not _is_covered(warp, warps):
            warps.append(
                improve(warp, own.evidence()) if (own.values > -np.inf).sum() > fewest else warp
            )
            shares.append(mass)
    return Blend(tuple(warps), np.array(shares) / sum(shares))


def _is_covered(warp: Warp, others: list[Warp]) -> bool:
    centre = warp.forward(np.zeros((len(warp.frame.mean), 1)))[0]
    radius = math.sqrt(centre.size) + 1.5
    return any(np.linalg.norm(other.inverse(centre)[0]) < radius for other in others)


def split(blend: Blend, pool: Pool, rng: np.random.Generator) -> Blend:
    """An affine mixture of up to twice the components, by expectation-maximisation."""
    points, _, weights, _ = pool.evidence()
    dim = points.shape[1]
    whole = _frames.matched(blend.warps[0].frame, points, weights)
    count = min(2 * len(blend.warps) + 1, MOST_COMPONENTS, 1 / (weights @ weights) / (15 * dim))
    extra = max(0, int(count) - len(blend.warps))
    frames = [warp.frame for warp in blend.warps]
    frames += [
        po.Gaussian(c, whole.root / 2) for c in points[rng.choice(len(points), extra, p=weights)]
    ]
    shares = np.append(blend.shares, np.full(extra, 1 / len(blend.warps)))
    for _ in range(15):
        parts = np.array([frame.log_density(points) for frame in frames]) + np.log(shares)[:, None]
        owned = np.exp(parts - log_sum(parts)) * weights
        masses = owned.sum(1) + 1e-300
        # A component with too few points of its own keeps its shape, so that no mode is lost.
        frames = [
            _frames.matched(frame, points, own / mass)
            if mass**2 > 2 * dim * (own @ own) > 0
            else frame
            for frame, own, mass in zip(frames, owned, masses, strict=True)
        ]
        shares = np.maximum(masses, 1e-6)
    return Blend(tuple(map(Warp, frames)), shares / shares.sum())
