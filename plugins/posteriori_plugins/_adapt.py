"""Learning a proposal in rounds, each judged on points that it was not fitted to."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins._blend import Blend, log_sum
from posteriori_plugins._frames import axis_frame, matched, rotated_frame, standardised
from posteriori_plugins._replicates import Replicates, blend_source
from posteriori_plugins._scan import remaining
from posteriori_plugins._settle import softmax
from posteriori_plugins._survey import Survey, survey
from posteriori_plugins._warp import Warp
from posteriori_plugins._warp_fit import Evidence, fit_warp

PILOT_REPLICATES = 2
MOST_ROUNDS = 16
MOST_TRAINING_POINTS = 12_000
MOST_COMPONENTS = 24
MOST_WARPED_DIM = 300


@attrs.frozen(eq=False, slots=False)
class Trial:
    """Fresh points from one proposal, and what they say of it.

    `misfit` is the variance, for each point, that the proposal's flaws add to the worst mean.
    """

    blend: Blend
    points: po.Array
    values: po.Array
    log_proposal: po.Array
    weights: po.Array
    excess: po.Array
    misfit: float
    log_evidence: float

    @classmethod
    def of(cls, target: po.Target, blend: Blend, run: Replicates) -> Trial:
        points, log_proposal, log_guess, values = run.flat()
        if not (usable := np.isfinite(log_proposal) & np.isfinite(points).all(1)).all():
            points, log_proposal, log_guess, values = (part[usable] for part in run.flat())
        log_weights = values - log_proposal
        if log_weights.max(initial=-np.inf) == -np.inf:
            nothing = np.zeros(len(points))
            return cls(blend, points, values, log_proposal, nothing, nothing, np.inf, -np.inf)
        weights, ideal = softmax(log_weights), softmax(log_guess - log_proposal)
        natural = target.space.natural(points)
        offsets = np.abs(natural - weights @ natural)
        squares = np.square(np.minimum(offsets / (weights @ offsets + 1e-300), 1e100))
        squares /= weights @ squares + 1e-300
        flaws = np.square(weights - ideal) * (weights + ideal > 1e-12)
        misfit = len(points) * max(flaws.sum(), min((flaws @ squares).max(), 10 * flaws.sum()))
        best = log_weights.argmax()
        log_evidence = log_weights[best] - math.log(weights[best] * len(usable))
        return cls(
            blend, points, values, log_proposal, weights, weights - ideal, misfit, log_evidence
        )

    @property
    def effective(self) -> float:
        return float(1 / (self.weights @ self.weights)) if self.weights.any() else 0.0


def _capped(points: po.Array, values: po.Array, log_volumes: po.Array) -> Evidence:
    """Evidence in which no few points outweigh the rest."""
    log_weights = values + log_volumes
    alive = np.sort(log_weights[log_weights > -np.inf])[::-1]
    for rank in (len(alive) // 64, len(alive) // 16, len(alive) // 6):
        weights = softmax(np.minimum(log_weights, alive[rank]))
        if 1 / (weights @ weights) > len(alive) / 7:
            break
    with np.errstate(divide="ignore"):
        log_total = alive[rank] - np.log(weights.max())
    capping = np.where(log_weights > alive[rank], alive[rank] - log_weights, 0)
    return Evidence(points, values, weights, log_volumes + capping - log_total)


def pooled(trials: Sequence[Trial]) -> tuple[po.Array, po.Array, po.Array]:
    """Recent points, their log densities, and their log volumes, with good trials counting most."""
    chosen, size = [], 0
    for trial in reversed(trials[-3:]):
        if size < MOST_TRAINING_POINTS and trial.effective:
            chosen.append(trial)
            size += len(trial.points)
    volumes = [math.log(t.effective / len(t.points)) - t.log_proposal for t in chosen]
    step = 1 + size // (2 * MOST_TRAINING_POINTS)
    parts = [t.points for t in chosen], [t.values for t in chosen], volumes
    points, values, log_volumes = (np.concatenate(part)[:: step | 1] for part in parts)
    return points, values, log_volumes


def _owned(blend: Blend, pool: tuple[po.Array, ...]) -> tuple[list[Evidence | None], po.Array]:
    """For each component, the evidence on its part of the target; and the parts' masses."""
    points, values, log_volumes = pool
    if len(blend.warps) == 1:
        return [_capped(*pool) if (values > -np.inf).sum() > 10 else None], np.ones(1)
    parts = blend.parts(points)
    parts -= log_sum(parts)
    found: list[Evidence | None] = []
    for part in parts:
        near = part > -4
        enough = (values[near] > -np.inf).sum() > 10 + 2 * points.shape[1]
        found.append(
            _capped(points[near], (values + part)[near], log_volumes[near]) if enough else None
        )
    masses = np.exp(parts) @ softmax(values + log_volumes)
    return found, np.maximum(0.9 * masses + 0.1 * blend.shares, 1e-9)


def _refit(
    blend: Blend, pool: tuple[po.Array, ...], improve: Callable[[Warp, Evidence], Warp]
) -> Blend:
    evidence, masses = _owned(blend, pool)
    warps = (
        improve(warp, own) if own else warp for warp, own in zip(blend.warps, evidence, strict=True)
    )
    return Blend(tuple(warps), masses / masses.sum())


def split(blend: Blend, pool: tuple[po.Array, ...], rng: np.random.Generator) -> Blend:
    """An affine mixture of up to twice the components, by expectation-maximisation."""
    evidence, dim = _capped(*pool), pool[0].shape[1]
    points, weights = evidence.points, evidence.weights
    whole = matched(blend.warps[0].frame, points, weights)
    count = min(2 * len(blend.warps) + 1, MOST_COMPONENTS, 1 / (weights @ weights) / (15 * dim))
    extra = max(0, int(count) - len(blend.warps))
    centres = points[rng.choice(len(points), extra, p=weights)]
    frames = [warp.frame for warp in blend.warps] + [
        po.Gaussian(c, whole.root / 2) for c in centres
    ]
    shares = np.append(blend.shares, np.full(extra, 1 / len(blend.warps)))
    for _ in range(15):
        parts = np.array([frame.log_density(points) for frame in frames]) + np.log(shares)[:, None]
        owned = np.exp(parts - log_sum(parts)) * weights
        masses = owned.sum(1) + 1e-300
        # A component with too few points of its own keeps its shape, so that no mode is lost.
        frames = [
            matched(frame, points, own / mass) if mass**2 > 2 * dim * (own @ own) > 0 else frame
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
        self.blend = Blend.at_peaks(found)
        self.trials: list[Trial] = []
        self.rough = not all(peak.regular for peak in found.peaks)

    def pilot(self, smallest: int = 256) -> Replicates:
        """Evaluate a small batch from the current proposal."""
        rounds = len(self.trials)
        wanted = max(smallest, 14 * self.target.space.dim, 64 * len(self.blend.warps))
        wanted *= 2 ** min((rounds + self.rough) / 1.5, 4)
        block = min(wanted, 4096, max(remaining(self.target) / 32, 16))
        source = blend_source(self.blend, 2 ** round(math.log2(block) - 0.2))
        run = Replicates(self.target, source, self.rng)
        run.add(PILOT_REPLICATES)
        self.record(run)
        return run

    def record(self, run: Replicates, *, replacing: bool = False) -> None:
        with np.errstate(all="ignore"):
            self.trials[len(self.trials) - replacing :] = [Trial.of(self.target, self.blend, run)]

    @property
    def stalled(self) -> bool:
        """Whether further rounds are unlikely to help."""
        misfits = [trial.misfit for trial in self.trials]
        if len(misfits) >= MOST_ROUNDS or not any(trial.effective for trial in self.trials[-3:]):
            return True
        # While a few points hold all the weight, misfit says nothing of progress.
        measured = self.trials[-1].effective > 100
        return measured and len(misfits) > 3 and min(misfits[-2:]) > 0.7 * min(misfits[:-2])

    def improve(self, goal: float) -> None:
        """Fit the next proposal, aiming for a misfit of about `goal`."""
        pool, rounds, dim = pooled(self.trials), len(self.trials), self.target.space.dim
        latest = self.trials[-1]
        iterations = 5 if latest.effective > 0.3 * len(latest.points) else 12

        def fitted(start: Warp, evidence: Evidence) -> Warp:
            return fit_warp(start, evidence, iterations, goal / 8)

        def on_axes(warp: Warp, evidence: Evidence) -> Warp:
            excess = evidence.weights
            if rounds == 1 and len(self.blend.warps) == 1 and iterations == 5:
                excess = latest.excess
            frame = axis_frame(self.target.space, warp.frame, evidence.points, excess)
            return fitted(Warp(standardised(frame, evidence)), evidence)

        def rotated(warp: Warp, evidence: Evidence) -> Warp:
            return fitted(Warp(rotated_frame(warp.frame, evidence)), evidence)

        def continued(warp: Warp, evidence: Evidence) -> Warp:
            if not warp.features:
                return on_axes(warp, evidence)
            moved = standardised(warp.frame, evidence)
            shift = np.abs(warp.frame.whiten(moved.mean[None])).max()
            ratios = np.abs(moved.root).max(0) / np.abs(warp.frame.root).max(0)
            steady = shift < 1 and np.abs(np.log(ratios)).max() < 0.6
            return fitted(warp if steady else Warp(moved), evidence)

        def affine(warp: Warp, evidence: Evidence) -> Warp:
            return Warp(matched(warp.frame, evidence.points, evidence.weights))

        with np.errstate(all="ignore"):
            slow = rounds > 1 and latest.misfit > max(1.0, 0.3 * self.trials[-2].misfit)
            if self.warps and not (slow and dim <= 30):
                self.blend = _refit(self.blend, pool, continued)
                return
            held = np.arange(len(pool[0])) % 5 == 0
            training = tuple(part[~held] for part in pool)
            rivals = [continued, (rotated, on_axes)[rounds % 2]] if self.warps else [affine]
            candidates = [_refit(self.blend, training, rival) for rival in rivals]
            if self.splits and (dim <= 6 or not self.warps):
                candidates.append(split(self.blend, training, self.rng))
            test = _capped(*(part[held] for part in pool))
            scores = [
                test.weights @ np.maximum(c.log_density(test.points), -1e3) for c in candidates
            ]
            self.blend = candidates[int(np.argmax(np.nan_to_num(scores, nan=-np.inf)))]


def learn(
    target: po.Target, rng: np.random.Generator, *, warps: bool, splits: bool
) -> po.Approximation:
    """Adapt until the proposal is good or stops improving, and return the best one tried."""
    found = survey(target, rng)
    learner = Learner(target, found, rng, warps=warps, splits=splits)
    learner.pilot()
    while not (found.improper or learner.stalled or learner.trials[-1].misfit < 0.1):
        if remaining(target) < 8 * len(learner.trials[-1].points):
            break
        learner.improve(goal=0.1)
        learner.pilot()
    best = min(learner.trials[-4:], key=lambda trial: trial.misfit)
    doubts = list(found.diagnostics)
    if best.effective < 0.1 * len(best.points) and not found.improper:
        cause = (
            "The fitted distribution is far from the posterior: its draws are worth "
            f"{best.effective / max(len(best.points), 1):.1%} of exact ones."
        )
        doubts.append(po.Diagnostic(cause, "Use po.infer, which corrects for it.", code="poor_fit"))
    return po.Approximation(
        distribution=best.blend, log_evidence=best.log_evidence, diagnostics=doubts
    )
