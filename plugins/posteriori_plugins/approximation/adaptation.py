"""Learning a proposal in rounds, each judged on points that it was not fitted to."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.toolkit import remaining
from posteriori_plugins.approximation.circles import Unwinding
from posteriori_plugins.approximation.inherited import inherited_proposal
from posteriori_plugins.approximation.initial import (
    Hierarchy,
    hierarchical_map,
    initial_proposal,
)
from posteriori_plugins.approximation.pilots import PilotBatch
from posteriori_plugins.approximation.refits import Refits, refit, split
from posteriori_plugins.approximation.rqmc import FEWEST_REPLICATES, Replicates, affordable_source
from posteriori_plugins.approximation.training import RECENT, TrainingSet
from posteriori_plugins.distributions.defensive import COPIES, NORMAL_PER_COPY, DefensiveMixture
from posteriori_plugins.distributions.triangular import TriangularMap

PILOT_REPLICATES, MOST_ROUNDS = 2, 18
# A first pilot's replicate has enough points for a fit, in all, for each dimension and each map.
FIRST_BLOCK, BLOCK_PER_DIM, BLOCK_PER_MAP, LARGEST_BLOCK = 256, 12, 64, 4096
# Below each efficiency, the next pilot grows by that factor, since a worse fit needs more data.
BLOCK_GROWTH = ((0.2, 2), (0.9, 1.35), (math.inf, 1.15))
# In more dimensions than these, each kind of fit takes too long, or too many points.
MOST_DIM_TO_TRANSPORT, MOST_DIM_TO_REORDER, MOST_DIM_TO_ROTATE, MOST_DIM_TO_SPLIT = 300, 60, 20, 6
# Pilots less efficient than these are far from their proposal, and are hardly worth having.
FAR_OFF, POOR = 0.25, 0.1
# Progress is slow if the divergence is above the first and keeps the second share of its last
# value. A fit whose points are half effective is first given some rounds.
SLOW_DIVERGENCE, SLOW_RATIO, GRACE_ROUNDS = 0.08, 0.4, 4
# It has stalled if the best divergence of RECENT rounds keeps this share of the best before them,
# and the pilots have cost this much.
STALLED_RATIO, LEAST_EFFORT = 0.8, 25_000
USUAL_TOL = 0.01
# Steps in a fit that needs only a touch, and in any other.
FEW_STEPS, MANY_STEPS = 6, 24
# A fit looks better on its own points than on new ones, so it aims this many times lower.
FIT_MARGIN = 30
# Rival fits are judged on this share of the points, if both parts have more than so many.
HELD_BACK, FEWEST_TO_JUDGE = 0.15, 10
# A later rival must cut the loss to this share. None is tried after a loss that is good enough,
# for a first fit or for a later one.
CLEAR_WIN, GOOD_FIRST_LOSS, GOOD_LOSS = 0.85, 0.2, 0.04
# An Approximator aims for this excess variance, and accepts one more for so many points spent.
APPROXIMATE_GOAL, POINTS_PER_EXCESS = 0.1, 5000

type Rival = Callable[[TrainingSet], DefensiveMixture]


class Family(NamedTuple):
    """What a proposal may be made of, as `AdaptiveImportance` describes."""

    transport: bool
    split: bool
    hierarchy: Hierarchy | None


class ProposalAdaptation:
    """Improves a DefensiveMixture, by fitting its maps, by splitting them, or both."""

    def __init__(
        self,
        target: po.Target,
        modes: po.Modes,
        earlier: po.Distribution | None,
        family: Family,
        rng: np.random.Generator,
    ) -> None:
        if not family.transport or target.space.dim > MOST_DIM_TO_TRANSPORT:
            family = family._replace(transport=False, hierarchy=None)
        self.target, self.modes, self.family, self.rng = target, modes, family, rng
        inherited = inherited_proposal(target, modes) if family.transport and not earlier else None
        self.is_inherited = inherited is not None
        self.proposal = inherited or initial_proposal(target, modes, earlier, family.hierarchy, rng)
        self.batches: list[PilotBatch] = []
        self.is_cramped = False
        """Whether the budget made the latest run smaller than it would have been."""
        self._rough = not all(mode.is_quadratic for mode in modes)
        self._block: float = max(
            FIRST_BLOCK, BLOCK_PER_DIM * target.space.dim, BLOCK_PER_MAP * len(self.proposal.maps)
        )

    @property
    def is_fitted(self) -> bool:
        """Whether the proposal is more than the modes' own normals."""
        return self.is_inherited or len(self.batches) > 1

    @property
    def latest(self) -> PilotBatch:
        return self.batches[-1]

    @property
    def best(self) -> PilotBatch:
        """The best of the latest batches. Early, small ones flatter their proposals."""
        return min(self.batches[-RECENT:], key=lambda batch: batch.excess_variance)

    @property
    def spent(self) -> int:
        return sum(len(batch.points) for batch in self.batches)

    @property
    def can_afford_a_pilot(self) -> bool:
        smallest = PILOT_REPLICATES * (NORMAL_PER_COPY + COPIES) * len(self.proposal.maps)
        return remaining(self.target) >= smallest

    def begin_run(self, block: int, budget: float) -> Replicates:
        """A run of the current proposal with no points yet, which is kept as `run`."""
        source = affordable_source(self.proposal, block, budget)
        self.run = Replicates(self.target, source, self.rng)
        self.is_cramped = source.block < block
        return self.run

    def pilot(self, budget: float) -> Replicates:
        """Begin a run of the current proposal, which `budget` would be enough to finish."""
        block = 2 ** round(math.log2(min(self._block, LARGEST_BLOCK)))
        run = self.begin_run(block, budget)
        run.add(PILOT_REPLICATES)
        self.batches.append(PilotBatch.of(self.proposal, run))
        self._block *= next(by for below, by in BLOCK_GROWTH if self.latest.efficiency < below)
        return run

    def review(self, run: Replicates) -> None:
        """Judge the current proposal by a longer run, in place of its pilot."""
        self.batches[-1] = PilotBatch.of(self.proposal, run)

    def is_stalled(self, tol: float) -> bool:
        """Whether further rounds are unlikely to repay their cost at this accuracy."""
        recent, before = self.batches[-RECENT:], self.batches[-2 * RECENT : -RECENT]
        if len(self.batches) >= MOST_ROUNDS or not any(batch.efficiency for batch in recent):
            return True
        if len(self.batches) <= 2 * RECENT or self.spent < LEAST_EFFORT * max(1, USUAL_TOL / tol):
            return False
        now, then = (min(batch.divergence for batch in rounds) for rounds in (recent, before))
        return now > STALLED_RATIO * then

    def improve(self, excess_variance: float) -> None:
        """Fit the next proposal, aiming for about this excess variance."""
        if self.is_inherited and len(self.batches) == 1 and self.latest.efficiency < POOR:
            hierarchy, self.batches, self.is_inherited = self.family.hierarchy, [], False
            self.proposal = initial_proposal(self.target, self.modes, None, hierarchy, self.rng)
            return
        if not self.is_inherited and (restart := self._other_start()):
            self.proposal, self.batches = DefensiveMixture((restart,)), []
            self._rough, self._block = True, self._block / 2
            return
        if self._first_fit_misled():
            self.proposal = self.batches[0].proposal
        training, rivals = TrainingSet.of(self.batches, self.rng), self._rivals(excess_variance)
        with np.errstate(all="ignore"):
            self.proposal = self._winner(rivals, training)

    def _first_fit_misled(self) -> bool:
        """Whether it was worse than none. Later fits would keep the terms it took from noise."""
        if len(self.batches) != 2:
            return False
        before, after = self.batches
        return before.efficiency > FAR_OFF and after.efficiency < before.efficiency

    def _other_start(self) -> TriangularMap | None:
        """After a poor first pilot, a hierarchy's map in place of a lone normal, or the reverse."""
        first, *others = self.proposal.maps
        if len(self.batches) > 1 or others or self.latest.efficiency > FAR_OFF:
            return None
        found = None
        if isinstance(first.nested, Unwinding):
            return None
        if first.nested:
            # A constrained hyperparameter is surely a scale. A curved ridge can pass for any other.
            hyperparameter = getattr(first.nested, "hyperparameter", None)
            if hyperparameter is None or self.target.space.linear[hyperparameter]:
                found = TriangularMap(self.modes[0].gaussian)
        elif not self._rough:
            found = hierarchical_map(self.family.hierarchy, self.target, self.modes[0])
        return found if self.can_afford_a_pilot else None

    def _is_slow(self) -> bool:
        if len(self.batches) <= (GRACE_ROUNDS if self.latest.efficiency > 0.5 else 1):
            return False
        before = self.batches[-2].divergence
        return self.latest.divergence > max(SLOW_DIVERGENCE, SLOW_RATIO * before)

    def _rivals(self, excess_variance: float) -> list[Rival]:
        """Ways to fit the next proposal: to carry on and, if progress is slow, to start afresh."""
        maps, dim, family = self.proposal.maps, self.target.space.dim, self.family
        is_first, close = len(self.batches) == 1, self.latest.efficiency > FAR_OFF
        slow = self._is_slow()
        fits = Refits(
            self.target.space,
            steps=FEW_STEPS if close and not slow else MANY_STEPS,
            goal=excess_variance / FIT_MARGIN,
            pilot=self.latest if is_first and close and len(maps) == 1 else None,
        )
        ways = [fits.continued if family.transport else fits.affine]
        if any(transform.nested for transform in maps):
            slow = False  # A rival would win on the bulk of a funnel, and lose its neck unseen.
        elif family.transport and dim <= MOST_DIM_TO_REORDER:
            is_correlated = np.count_nonzero(maps[0].gaussian.root) > dim
            if self._rough and is_first and not close and is_correlated:
                ways.append(fits.uncorrelated)
            if slow and dim <= MOST_DIM_TO_ROTATE:
                ways.append(fits.rotated)
        rivals: list[Rival] = [functools.partial(refit, self.proposal, way) for way in ways]
        if family.split and (not family.transport or (slow and dim <= MOST_DIM_TO_SPLIT)):
            rivals.append(functools.partial(split, self.proposal, self.rng))
        return rivals

    def _winner(self, rivals: list[Rival], training: TrainingSet) -> DefensiveMixture:
        """The fit that does best on held-back points. The search ends at one that does well."""
        if len(rivals) == 1:
            return rivals[0](training)
        held = self.rng.random(len(training.points)) < HELD_BACK
        training, held_back = training.part(~held), training.part(held)
        if min(training.alive, held_back.alive) <= FEWEST_TO_JUDGE:
            return self.proposal
        test, winner, least = held_back.weighted(), self.proposal, np.inf
        for rival in rivals:
            candidate = rival(training)
            *_, loss = test.compare(candidate.log_density(test.points, defensive=False))
            if loss < CLEAR_WIN * least:
                winner, least = candidate, loss
            if least < (GOOD_LOSS if len(self.batches) > 1 else GOOD_FIRST_LOSS):
                break
        return winner

    def approximation(self) -> po.Approximation:
        """Adapt until the proposal is good or stops improving, and give the best one tried."""
        while True:
            # Most of the budget is left for whatever will use the approximation.
            run = self.pilot(remaining(self.target) / 4)
            is_good = self.latest.excess_variance < self.spent / POINTS_PER_EXCESS
            is_spent = remaining(self.target) < FEWEST_REPLICATES * run.size
            if is_good or is_spent or self.modes.improper or self.is_stalled(USUAL_TOL):
                break
            self.improve(APPROXIMATE_GOAL)
            if not self.can_afford_a_pilot:
                break
        best, doubts = self.best, list(self.modes.diagnostics)
        if best.efficiency < POOR and not self.modes.improper:
            doubts.append(poor_fit(best, out_of_budget=is_spent))
        return po.Approximation(
            distribution=best.proposal, log_evidence=best.log_evidence, diagnostics=doubts
        )


def poor_fit(batch: PilotBatch, *, out_of_budget: bool) -> po.Diagnostic:
    """The diagnostic for a proposal that stayed far from the target."""
    first = (
        "Raise max_evaluations" if out_of_budget else 'Use method="tempering" with a large budget'
    )
    return po.Diagnostic(
        "No distribution that was fitted follows the posterior into its tails, so some mass may be "
        f"missed. The last one's draws are worth {batch.efficiency:.1%} of exact ones.",
        f"{first}, or write the model in parameters that depend less on each other.",
        code="poor_fit",
    )
