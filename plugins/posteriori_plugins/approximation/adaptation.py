"""Learning a proposal in rounds, each judged on points that it was not fitted to."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

import posteriori as po
from posteriori.toolkit import remaining
from posteriori_plugins.approximation.pilots import LOST_EVIDENCE, PilotBatch, TrainingSet
from posteriori_plugins.approximation.refits import Refits, refit, split
from posteriori_plugins.approximation.rqmc import Replicates, blend_source
from posteriori_plugins.distributions.defensive import DefensiveMixture
from posteriori_plugins.distributions.triangular import TriangularMap
from posteriori_plugins.hierarchy.nested_laplace import nested_laplace_map
from posteriori_plugins.modes.degeneracy import improper

PILOT_REPLICATES = 2
LARGEST_PILOT_BLOCK = 4096
MOST_ROUNDS = 18
MOST_WARPED_DIM = 300
MOST_REFRAMED_DIM = 60
MOST_ROTATED_DIM = 20
MOST_SPLIT_DIM = 6
# A first trial is far from normal if its points are worth less than this share of exact draws.
FAR_FROM_NORMAL = 0.25


class ProposalAdaptation:
    """Improves a DefensiveMixture, by warping its components, by splitting them, or both."""

    def __init__(
        self,
        target: po.Target,
        found: po.Modes,
        rng: np.random.Generator,
        *,
        warps: bool,
        splits: bool,
    ) -> None:
        self.target, self.rng, self.splits = target, rng, splits
        self.warps = warps and target.space.dim <= MOST_WARPED_DIM
        # A rough mode's mass is only a guess, so it starts with enough points to be weighed.
        shares = np.maximum(found.shares, [0 if mode.is_quadratic else 0.1 for mode in found.modes])
        kept = shares > 1e-7
        starts = map(self._start, itertools.compress(found.modes, kept))
        self.blend = DefensiveMixture(tuple(starts), shares[kept] / shares[kept].sum())
        self.trials: list[PilotBatch] = []
        self._rough = not all(mode.is_quadratic for mode in found.modes)
        self._top, self._blind_rounds = found.modes[0], 0
        wild = self._rough and not self.blend.warps[0].nested
        smallest = max(256, 12 * target.space.dim, 64 * len(self.blend.warps))
        self._block: float = 2 * smallest if wild else smallest

    def _start(self, mode: po.LocalMode) -> TriangularMap:
        spined = (
            self.warps and mode.neck and nested_laplace_map(self.target, mode.neck, mode.gaussian)
        )
        return spined or TriangularMap(mode.gaussian)

    def _start_again(self) -> bool:
        """After a poor first trial, leave a lone mode for a nested, or a doubtful nested for it."""
        trial, (warp, *others) = self.trials[0], self.blend.warps
        if len(self.trials) > 1 or others or trial.efficiency > FAR_FROM_NORMAL or not self.warps:
            return False
        start = None
        if warp.nested and self.target.space.linear[warp.nested.hyperparameter]:
            start = TriangularMap(self._top.gaussian)
        elif not self._rough:
            start = nested_laplace_map(self.target, warp.frame, None)
        if start:
            self.blend, self.trials = DefensiveMixture((start,), np.ones(1)), []
            self._rough, self._block = True, self._block / 2
        return start is not None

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
        efficiency = self.trials[-1].efficiency
        self._block *= 2 if efficiency < 0.2 else 1.35 if efficiency < 0.9 else 1.15
        return run

    def record(self, run: Replicates, *, replacing: bool = False) -> None:
        with np.errstate(all="ignore"):
            trial = PilotBatch.of(self.target.space, self.blend, run)
        self.trials[len(self.trials) - replacing :] = [trial]

    def is_stalled(self, tol: float) -> bool:
        """Whether further rounds are unlikely to repay their cost at this accuracy."""
        scores = [trial.divergence for trial in self.trials]
        if len(scores) >= MOST_ROUNDS or not any(trial.effective for trial in self.trials[-3:]):
            return True
        if len(scores) <= 6 or self.spent < 250 / min(tol, 0.01):
            return False
        return min(scores[-3:]) > 0.8 * min(scores[-6:-3])

    @property
    def best(self) -> PilotBatch:
        """The best of the latest proposals. Early, small trials flatter theirs."""
        return min(self.trials[-3:], key=lambda trial: trial.excess_variance)

    def sees_the_tails(self, tol: float) -> bool:
        """Whether the latest proposal follows the target out to where little mass is left.

        A blur may be harmless, so that test is eased each time that a good fit fails it.
        """
        trial = self.trials[-1]
        # A first fit to a target far from normal has seen only the tails that the normal reached.
        if (
            len(self.trials) == 2
            and self.trials[0].excess_variance > 1
            and not self.blend.warps[0].nested
        ):
            return False
        easing = 2**self._blind_rounds if trial.excess_variance < 2 else 1
        blurred, lost = trial.uncovered_mass() / max(tol, 2e-3)
        if blurred < 0.4 * easing and lost < 0.3:
            return True
        self._blind_rounds += trial.excess_variance < 2
        return False

    def drift(self) -> list[po.Diagnostic]:
        """Name the parameters, if any, along which each wider proposal kept finding more mass."""
        trials = [trial for trial in self.trials if trial.effective]
        if len(trials) < 6:
            return []
        spans = np.array([np.ptp(trial.heaviest, axis=0) for trial in trials])
        early, late = spans[len(trials) // 2 - 2 : len(trials) // 2 + 1], spans[-3:]
        growth = np.median(late, axis=0) / (np.median(early, axis=0) + 1e-150)
        space = self.target.space
        runaway = np.where(space.linear, growth > 30, np.median(late, axis=0) > 40)
        labels = list(dict.fromkeys(np.array(space.labels)[runaway]))[:8]
        return [improper(labels, flat=False)] if labels else []

    def improve(self, excess_variance: float) -> None:
        """Fit the next proposal, aiming for about this excess_variance."""
        if self._start_again():
            return
        top = max(self.trials, key=lambda trial: trial.log_evidence)
        if top.log_evidence > self.trials[-1].log_evidence + LOST_EVIDENCE:
            self.blend = top.blend  # The last fit ran off to where there is nothing.
        pool, rivals = TrainingSet.of(self.trials, self.rng), self._rivals(excess_variance)
        with np.errstate(all="ignore"):
            self.blend = rivals[0](pool) if len(rivals) == 1 else self._winner(rivals, pool)

    def _rivals(self, excess_variance: float) -> list[Callable[[TrainingSet], DefensiveMixture]]:
        """Ways to fit the next proposal: to carry on and, if progress is slow, to start afresh."""
        latest, rounds, dim = self.trials[-1], len(self.trials), self.target.space.dim
        grace = 4 if latest.efficiency > 0.5 else 1
        slow = rounds > grace and latest.divergence > max(0.08, 0.4 * self.trials[-2].divergence)
        close, lone = latest.efficiency > FAR_FROM_NORMAL, len(self.blend.warps) == 1
        fits = Refits(
            self.target.space,
            iterations=6 if close and not slow else 24,
            goal=excess_variance / 30,
            pilot=latest if rounds == 1 and close and lone else None,
        )
        sheared = np.count_nonzero(self.blend.warps[0].frame.root) > dim
        reframes = self.warps and dim <= MOST_REFRAMED_DIM
        improvers = [fits.continued if self.warps else fits.affine]
        if any(warp.nested for warp in self.blend.warps):
            slow = False  # A rival would win on the bulk of a funnel, and lose its neck unseen.
        elif reframes and self._rough and rounds == 1 and not close and sheared:
            improvers.append(fits.uncorrelated)
        elif reframes and slow:
            improvers += [fits.rotated] * (dim <= MOST_ROTATED_DIM)
            improvers.append((fits.correlated, fits.uncorrelated)[rounds % 2])
        rivals: list[Callable[[TrainingSet], DefensiveMixture]] = [
            functools.partial(refit, self.blend, improve=improver) for improver in improvers
        ]
        if self.splits and (not self.warps or (slow and dim <= MOST_SPLIT_DIM)):
            rivals.append(functools.partial(split, self.blend, rng=self.rng))
        return rivals

    def _winner(
        self, rivals: list[Callable[[TrainingSet], DefensiveMixture]], pool: TrainingSet
    ) -> DefensiveMixture:
        """The fit that does best on held-back points. The search ends at one that does well."""
        held = self.rng.random(len(pool.points)) < 0.15
        if not all((pool.values[part] > -np.inf).sum() > 10 for part in (held, ~held)):
            return self.blend
        test, winner, least = pool.part(held).evidence(), self.blend, np.inf
        for rival in rivals:
            candidate = rival(pool.part(~held))
            *_, loss = test.compare(candidate.log_density(test.points, defended=False))
            if loss < 0.85 * least:
                winner, least = candidate, loss
            if least < (0.04 if len(self.trials) > 1 else 0.2):
                break
        return winner


def poor_fit(trial: PilotBatch) -> po.Diagnostic:
    """The diagnostic for a proposal that stayed far from the target."""
    return po.Diagnostic(
        "No distribution that was fitted follows the posterior into its tails, so some mass may be "
        f"missed. The last one's draws are worth {trial.efficiency:.1%} of exact ones.",
        'Use method="tempering" with a large budget, or write the model in parameters that depend '
        "less on each other.",
        code="poor_fit",
    )


def learn(
    target: po.Target, found: po.Modes, rng: np.random.Generator, *, warps: bool, splits: bool
) -> po.Approximation:
    """Adapt until the proposal is good or stops improving, and return the best one tried."""
    adaptation = ProposalAdaptation(target, found, rng, warps=warps, splits=splits)
    adaptation.pilot()
    while not (found.improper or adaptation.is_stalled(tol=0.01)):
        latest = adaptation.trials[-1]
        if latest.excess_variance < adaptation.spent / 5000 or remaining(target) < 8 * len(
            latest.points
        ):
            break
        adaptation.improve(excess_variance=0.1)
        adaptation.pilot()
    best, doubts = adaptation.best, list(found.diagnostics)
    if best.efficiency < 0.1 and not found.improper:
        doubts.append(poor_fit(best))
    return po.Approximation(
        distribution=best.blend, log_evidence=best.log_evidence, diagnostics=doubts
    )
