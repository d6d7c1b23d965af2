"""Learning a proposal in rounds, each judged on points that it was not fitted to."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

import posteriori as po
from posteriori_plugins import _frames
from posteriori_plugins._blend import Blend, log_sum
from posteriori_plugins._climb import Peak
from posteriori_plugins._funnel import first_warp
from posteriori_plugins._replicates import Replicates, blend_source
from posteriori_plugins._scan import remaining
from posteriori_plugins._settle import softmax
from posteriori_plugins._survey import Survey, survey
from posteriori_plugins._tails import improper
from posteriori_plugins._trials import Pool, Trial
from posteriori_plugins._warp import Warp
from posteriori_plugins._warp_fit import Evidence, fit_warp

PILOT_REPLICATES = 2
LARGEST_PILOT_BLOCK = 4096
MOST_ROUNDS = 18
MOST_COMPONENTS = 24
MOST_WARPED_DIM = 300
MOST_ROTATED_DIM = 20

Improver = Callable[[Warp, Evidence], Warp]


def _refit(blend: Blend, pool: Pool, improve: Improver) -> Blend:
    """Improve each component on its own part of the target, and weigh the parts."""
    fewest = 10 + 2 * pool.points.shape[1]
    if len(blend.warps) == 1:
        enough = (pool.values > -np.inf).sum() > fewest
        return Blend((improve(blend.warps[0], pool.evidence()),), blend.shares) if enough else blend
    parts = blend.parts(pool.points)
    parts -= log_sum(parts)
    masses = np.exp(parts) @ softmax(pool.values + pool.log_volumes)
    masses = np.maximum(0.97 * masses + 0.03 * blend.shares, 1e-9)
    warps, shares = [], []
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


def _split(blend: Blend, pool: Pool, rng: np.random.Generator) -> Blend:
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


class Learner:
    """Improves a Blend, by warping its components, by splitting them, or both."""

    def __init__(
        self,
        target: po.Target,
        found: Survey,
        rng: np.random.Generator,
        *,
        warps: bool,
        splits: bool,
    ) -> None:
        self.target, self.rng, self.splits = target, rng, splits
        self.warps = warps and target.space.dim <= MOST_WARPED_DIM
        # A rough peak's mass is only a guess, so it starts with enough points to be weighed.
        shares = np.maximum(found.shares, [0 if peak.regular else 0.1 for peak in found.peaks])
        kept = shares > 1e-7
        starts = map(self._start, itertools.compress(found.peaks, kept))
        self.blend = Blend(tuple(starts), shares[kept] / shares[kept].sum())
        self.trials: list[Trial] = []
        self._rough = not all(peak.regular for peak in found.peaks)
        self._blind_rounds = 0
        self._block = max(256, 12 * target.space.dim, 64 * len(self.blend.warps)) * (
            1 + self._rough
        )

    def _start(self, peak: Peak) -> Warp:
        opened = self.warps and peak.neck and first_warp(self.target, peak.neck, peak.gaussian.mean)
        return opened or Warp(peak.gaussian)

    def _leave_the_mode(self) -> bool:
        """If the first trial shows that the mass is far from a lone mode, go and find it."""
        trial, frame = self.trials[0], self.blend.warps[0].frame
        if (
            len(self.trials) > 1
            or len(self.blend.warps) > 1
            or self._rough
            or trial.efficiency > 0.02
        ):
            return False
        if not self.warps or not (warp := first_warp(self.target, frame, trial.heaviest.mean(0))):
            return False
        self.blend, self.trials = Blend((warp,), np.ones(1)), []
        self._rough, self._block = True, self._block / 2
        return True

    @property
    def spent(self) -> int:
        return sum(len(trial.points) for trial in self.trials)

    def pilot(self) -> Replicates:
        """Evaluate a small batch from the current proposal."""
        block = min(self._block, LARGEST_PILOT_BLOCK, max(remaining(self.target) / 32, 16))
        run = Replicates(
            self.target, blend_source(self.blend, 2 ** round(math.log2(block))), self.rng
        )
        run.add(PILOT_REPLICATES)
        self.record(run)
        self._block *= 2 if self.trials[-1].efficiency < 0.2 else 1.35
        return run

    def record(self, run: Replicates, *, replacing: bool = False) -> None:
        with np.errstate(all="ignore"):
            trial = Trial.of(self.target.space, self.blend, run)
        self.trials[len(self.trials) - replacing :] = [trial]

    @property
    def stalled(self) -> bool:
        """Whether further rounds are unlikely to help."""
        scores = [trial.divergence for trial in self.trials]
        if len(scores) >= MOST_ROUNDS or not any(trial.effective for trial in self.trials[-3:]):
            return True
        return len(scores) > 6 and min(scores[-3:]) > 0.8 * min(scores[-6:-3])

    @property
    def best(self) -> Trial:
        """The best of the latest proposals. Early, small trials flatter theirs."""
        return min(self.trials[-3:], key=lambda trial: trial.misfit)

    def sees_the_tails(self, tol: float) -> bool:
        """Whether the latest proposal follows the target out to where little mass is left.

        The test also fires at tails that truly end, so it is eased each time that a refit fails it.
        """
        if self.trials[-1].blind_mass() < 0.4 * max(tol, 1e-3) * 2**self._blind_rounds:
            return True
        self._blind_rounds += 1
        return False

    def drift(self) -> list[po.Diagnostic]:
        """Name the parameters, if any, along which each wider proposal kept finding more mass."""
        trials = [trial for trial in self.trials if trial.effective]
        if len(trials) < 6:
            return []
        spans = np.array([np.ptp(trial.heaviest, axis=0) for trial in trials])
        early, late = spans[len(trials) // 2 - 2 : len(trials) // 2 + 1], spans[-3:]
        growth = np.median(late, axis=0) / np.median(early, axis=0)
        space = self.target.space
        runaway = np.where(space.linear, growth > 30, np.median(late, axis=0) > 40)
        labels = list(dict.fromkeys(np.array(space.labels)[runaway]))[:8]
        return [improper(labels, flat=False)] if labels else []

    def improve(self, misfit: float) -> None:
        """Fit the next proposal, aiming for about this misfit."""
        if (
            top := max(self.trials, key=lambda trial: trial.log_evidence)
        ).log_evidence > self.trials[-1].log_evidence + 10:
            self.blend = top.blend  # The last fit ran off to where there is nothing.
        pool, latest, dim = Pool.of(self.trials), self.trials[-1], self.target.space.dim
        rounds, close = len(self.trials), latest.efficiency > 0.25
        fit = functools.partial(fit_warp, iterations=6 if close else 24, goal=misfit / 30)

        def on_axes(warp: Warp, evidence: Evidence, shape: po.Gaussian | None = None) -> Warp:
            space, shape = self.target.space, shape or warp.frame
            if rounds == 1 and close and len(self.blend.warps) == 1:
                frame = _frames.axis_frame(space, shape, latest.points, latest.excess)
            else:
                frame = _frames.causal_frame(space, shape, evidence)
            return fit(Warp(_frames.standardised(frame, evidence)), evidence)

        def uncorrelated(warp: Warp, evidence: Evidence) -> Warp:
            plain = po.Gaussian(warp.frame.mean, np.diag(np.linalg.norm(warp.frame.root, axis=1)))
            return on_axes(warp, evidence, _frames.standardised(plain, evidence))

        def correlated(warp: Warp, evidence: Evidence) -> Warp:
            return on_axes(
                warp, evidence, _frames.matched(warp.frame, evidence.points, evidence.weights)
            )

        def rotated(warp: Warp, evidence: Evidence) -> Warp:
            return fit(Warp(_frames.rotated_frame(warp.frame, evidence), turns=True), evidence)

        def continued(warp: Warp, evidence: Evidence) -> Warp:
            if not warp.features:
                return on_axes(warp, evidence)
            moved = _frames.standardised(warp.frame, evidence)
            strayed = np.abs(warp.frame.whiten(moved.mean[None])).max() > 1.5 and not warp.pinned
            return fit(Warp(moved, turns=warp.turns) if strayed else warp, evidence)

        def affine(warp: Warp, evidence: Evidence) -> Warp:
            return Warp(_frames.matched(warp.frame, evidence.points, evidence.weights))

        def refit(improver: Improver) -> Callable[[Pool], Blend]:
            return functools.partial(_refit, self.blend, improve=improver)

        rivals = [refit(continued if self.warps else affine)]
        slow = rounds > 1 and latest.divergence > max(0.1, 0.4 * self.trials[-2].divergence)
        # A rival would win on the bulk of a funnel, and lose its neck unseen.
        if self.blend.warps[0].pinned and (rounds < 5 or latest.efficiency > 0.2):
            slow = False
        elif self.warps and (slow or (self._rough and rounds == 1)) and dim <= 3 * MOST_ROTATED_DIM:
            others = [uncorrelated, rotated, rotated, correlated][
                :: 3 if dim > MOST_ROTATED_DIM else 1
            ]
            rivals.append(refit(others[(rounds - 1) % len(others)]))
        if self.splits and (not self.warps or (slow and dim <= 6)):
            rivals.append(functools.partial(_split, self.blend, rng=self.rng))
        with np.errstate(all="ignore"):
            self.blend = rivals[0](pool) if len(rivals) == 1 else self._winner(rivals, pool)

    def _winner(self, rivals: list[Callable[[Pool], Blend]], pool: Pool) -> Blend:
        """The fit that does best on held-back points. The search ends at one that does well."""
        held = self.rng.random(len(pool.points)) < 0.15
        if not all((pool.values[part] > -np.inf).sum() > 10 for part in (held, ~held)):
            return self.blend
        test, winner, least = pool.part(held).evidence(), self.blend, np.inf
        for rival in rivals:
            candidate = rival(pool.part(~held))
            if (
                loss := test.compare(candidate.log_density(test.points, defended=False))[2]
            ) < 0.85 * least:
                winner, least = candidate, loss
            if least < 0.06:
                break
        return winner


def poor_fit(trial: Trial) -> po.Diagnostic:
    """The diagnostic for a proposal that stayed far from the target."""
    return po.Diagnostic(
        "No distribution that was fitted comes close to the posterior: the best one's draws are "
        f"worth {trial.efficiency:.1%} of exact ones.",
        'Use method="tempering" with a large budget, or write the model in parameters that depend '
        "less on each other.",
        code="poor_fit",
    )


def learn(
    target: po.Target, rng: np.random.Generator, *, warps: bool, splits: bool
) -> po.Approximation:
    """Adapt until the proposal is good or stops improving, and return the best one tried."""
    found = survey(target, rng)
    learner = Learner(target, found, rng, warps=warps, splits=splits)
    learner.pilot()
    while not (
        found.improper or learner.stalled or learner.trials[-1].misfit < learner.spent / 5000
    ):
        if remaining(target) < 8 * len(learner.trials[-1].points):
            break
        learner.improve(misfit=0.1)
        learner.pilot()
    best, doubts = learner.best, list(found.diagnostics)
    if best.efficiency < 0.1 and not found.improper:
        doubts.append(poor_fit(best))
    return po.Approximation(
        distribution=best.blend, log_evidence=best.log_evidence, diagnostics=doubts
    )
