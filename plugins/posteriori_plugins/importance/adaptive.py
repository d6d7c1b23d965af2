"""Adaptive importance sampling."""

import itertools
import math

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import EvaluatedPoints, StagedIntegrator
from posteriori_plugins.approximation.adaptation import (
    FAR_OFF,
    Family,
    ProposalAdaptation,
    poor_fit,
)
from posteriori_plugins.approximation.initial import Hierarchy, as_hierarchy
from posteriori_plugins.approximation.nested_laplace import NestedLaplace
from posteriori_plugins.approximation.rqmc import (
    TYPICAL_REPLICATES,
    Replicates,
    block_for,
)
from posteriori_plugins.approximation.tails import with_tails
from posteriori_plugins.distributions.defensive import DefensiveMixture
from posteriori_plugins.modes.census import still_finding
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.modes.residuals import ranked_residuals, with_hidden_modes

# Excess variances. Above the first, a proposal may miss whole regions unseen. Below the second,
# its tails are worth a second look. Fits aim below the third. Below the last, little is to gain.
TRUSTED, FAIR, LOOSEST_GOAL, CLOSE = 3.0, 2.0, 0.15, 0.1
# A first pilot with more excess variance than this shows a target far from normal.
FAR_FROM_NORMAL = 1.0
# Margins on the points that a pilot predicts, and on the fewest that any run takes.
PREDICTION_MARGIN, LEAST_MARGIN = 1.3, 1.2
# Replicates start no larger than is right for this many points. They can still be doubled.
MOST_PLANNED = 100_000
# When learning has stalled, a run may take this many times the predicted points, and so many more.
STALLED_FACTOR, STALLED_ALLOWANCE = 8, 300_000
# The mass that may lie where the proposal is blurred, and where it is lost, in units of `tol`.
# Pilots are too small to show it at a `tol` below the finest.
BLURRED_MASS, LOST_MASS, FINEST_TOL = 0.4, 0.3, 2e-3
# A run whose pilot passed that check must fail it by this factor.
CONTRADICTION = 1.5
# A run's first points are searched for signs of other modes, and it starts again so often at most.
MOST_COMPARED, MOST_RESTARTS = 8192, 4


@attrs.frozen(kw_only=True)
class AdaptiveImportance(StagedIntegrator):
    """Importance sampling from a proposal that is refitted until that no longer pays.

    The proposal starts as Laplace's approximation at each mode, mixed with any that an earlier
    stage made. It is judged on pilot batches of Sobol points and fitted to them, and then frozen
    for the run that gives the answer. The result is in doubt if no fit follows the tails.

    Parameters
    ----------
    modes
        The ModeFinder, or its name, for when no earlier stage has found them.
    transport
        Whether to fit triangular maps, as `Transport` does. If not, components stay normal.
    split
        Whether to add components, as `Mixture` does, where maps alone make slow progress.
    hierarchy
        Gives the map to start from in a funnel, by its `transform`. None starts from a normal, and
        so does `transport=False`.

    References
    ----------
    Bugallo et al. (2017), IEEE Signal Processing Magazine 34(4), 60-79.
    """

    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)
    transport: bool = True
    split: bool = True
    hierarchy: Hierarchy | None = attrs.field(default=NestedLaplace(), converter=as_hierarchy)

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        modes = known_modes(self.modes, target, state, rng)
        state, earlier = state.with_modes(modes), state.proposal
        stop.announce("importance")
        family = Family(self.transport, self.split, self.hierarchy)
        for restarts in itertools.count():
            adaptation = ProposalAdaptation(target, modes, earlier, family, rng)
            posterior, doubts = _Schedule(adaptation, stop).run()
            if state.diagnostics or not (more := _more_modes(adaptation)):
                break
            # An earlier answer lacks them too.
            state, modes, earlier = attrs.evolve(state, modes=more, posterior=None), more, None
            if restarts == MOST_RESTARTS or stop.remaining < adaptation.spent:
                state = state.with_doubts([still_finding(len(modes))])
                break
        proposal = adaptation.best.proposal
        if not state.diagnostics and (tailed := _with_thin_tails(adaptation, stop.tol)):
            proposal = tailed
            if not doubts and stop.met_by(posterior):
                posterior, doubts = _run_again(adaptation, tailed, posterior, stop)
        # A doubt about the model already explains a poor fit.
        if doubts and not any(doubt.fault == "model" for doubt in state.diagnostics):
            posterior = posterior.annotated(diagnostics=doubts)
        evaluated = EvaluatedPoints(adaptation.latest.points, adaptation.latest.values)
        state = attrs.evolve(state, proposal=proposal, evaluated=evaluated)
        return state.with_posterior(posterior, stop)


def _with_thin_tails(adaptation: ProposalAdaptation, tol: float) -> DefensiveMixture | None:
    """A wider proposal, if the fitted one misses a tail that holds some of a variance."""
    is_rough = not adaptation.modes[0].is_quadratic
    if adaptation.proposal.maps[0].nested or not (adaptation.is_fitted or is_rough):
        return None
    return with_tails(adaptation.target, adaptation.latest, tol, is_rough=is_rough)


def _run_again(
    adaptation: ProposalAdaptation, proposal: DefensiveMixture, first: po.Posterior, stop: po.Stop
) -> Answer:
    """The answer from a wider proposal, or the first one in doubt if the budget is too short."""
    adaptation.proposal = proposal
    run = adaptation.begin_run(block_for(stop.tol), stop.remaining)
    if stop.remaining < TYPICAL_REPLICATES * run.each:
        return first, [poor_fit(adaptation.latest, out_of_budget=True)]
    return run.finish(stop), []


def _more_modes(adaptation: ProposalAdaptation) -> po.Modes | None:
    """The modes again, if the run's residuals lead to any that were not known."""
    run, proposal, modes = adaptation.run, adaptation.proposal, adaptation.modes
    if not modes[0].is_quadratic or proposal.maps[0].nested:
        return None
    offset = adaptation.latest.log_evidence

    def log_guess(points: po.Array) -> po.Array:
        return proposal.log_density(points, defensive=False) + offset

    points, _, log_guesses, values = run.flat(MOST_COMPARED)
    residuals = ranked_residuals(points, values, log_guesses + offset)
    return with_hidden_modes(run.target, modes, log_guess, residuals, run.rng)


type Answer = tuple[po.Posterior, list[po.Diagnostic]]


class _Schedule:
    """Alternates between improving the proposal and trying to finish with it."""

    def __init__(self, adaptation: ProposalAdaptation, stop: po.Stop) -> None:
        self.adaptation, self.stop = adaptation, stop
        self._least = TYPICAL_REPLICATES * block_for(stop.tol)
        self._leniency = 1

    def run(self) -> Answer:
        adaptation, stop = self.adaptation, self.stop
        while True:
            run = adaptation.pilot(stop.remaining)
            stalled, pilot = adaptation.is_stalled(stop.tol), adaptation.latest
            needed = max(PREDICTION_MARGIN * pilot.excess_variance / stop.tol**2, self._least)
            # A budget that is too short for another round gives at least a third to learning.
            if adaptation.is_cramped and stop.remaining < 2 * min(needed, adaptation.spent):
                return self._spend_the_rest(self._best_run(run))
            if pilot.excess_variance < TRUSTED and (stalled or self._is_ready(needed)):
                run = self._resized(run, needed)
                if answer := self._attempt(run, needed, stalled):
                    return answer
            if stalled:
                return run.posterior(), self._doubts(out_of_budget=False)
            proposal = adaptation.proposal
            adaptation.improve(min(self._least * stop.tol**2 / 2, LOOSEST_GOAL))
            if not adaptation.can_afford_a_pilot:
                adaptation.proposal = proposal
                return self._spend_the_rest(run)

    def _is_ready(self, needed: float) -> bool:
        """Whether learning has cost about as much as it could save, and has seen the tails."""
        adaptation = self.adaptation
        if needed >= LEAST_MARGIN * self._least + adaptation.spent:
            return False
        # A first fit to a target far from normal has seen only the tails that the normal reached.
        is_first_fit = len(adaptation.batches) == 2 and not adaptation.proposal.maps[0].nested
        if is_first_fit and adaptation.batches[0].excess_variance > FAR_FROM_NORMAL:
            return False
        return self._covers_the_tails(self.stop.tol)

    def _covers_the_tails(self, tol: float) -> bool:
        """Whether the latest proposal follows the target out to where little mass is left.

        A blur may be harmless, so that test is eased each time that a fair fit fails it.
        """
        batch = self.adaptation.latest
        is_fair = batch.excess_variance < FAIR
        blurred, lost = batch.uncovered_mass() / max(tol, FINEST_TOL)
        if lost < LOST_MASS and blurred < BLURRED_MASS * (self._leniency if is_fair else 1):
            return True
        if is_fair:
            self._leniency *= 2
        return False

    def _resized(self, run: Replicates, needed: float) -> Replicates:
        """The pilot's run, or one of smaller replicates if the pilot's would overshoot."""
        planned = min(needed, MOST_PLANNED) / TYPICAL_REPLICATES
        block = max(block_for(self.stop.tol), 2 ** int(math.log2(planned)))
        overshoots = TYPICAL_REPLICATES * run.each > PREDICTION_MARGIN * needed
        if overshoots and TYPICAL_REPLICATES * block < self.stop.remaining / 2:
            return self._fresh_run(block)
        return run

    def _fresh_run(self, block: int) -> Replicates:
        return self.adaptation.begin_run(block, self.stop.remaining)

    def _attempt(self, run: Replicates, needed: float, stalled: bool) -> Answer | None:
        """Try to finish on about the points that were predicted. None calls for another round."""
        adaptation, stop = self.adaptation, self.stop
        if stalled:
            allowed, patience, margin = STALLED_FACTOR * needed + STALLED_ALLOWANCE, 2, 1.0
        else:
            allowed, patience, margin = 2 * needed + adaptation.spent, 0, CONTRADICTION
        # The heavy-tailed copies leave an error even where the fit is exact.
        allowed = max(allowed, CLOSE / 2 / stop.tol**2)
        posterior = run.finish(stop.within(allowed), patience)
        met = stop.met_by(posterior)
        if met and not adaptation.is_fitted:
            return posterior, []
        adaptation.review(run)
        if met and self._covers_the_tails(margin * stop.tol):
            return posterior, []
        # A close fit whose points fill the memory cannot be bettered by another round.
        if not met and run.room < run.each and adaptation.latest.excess_variance < CLOSE:
            return posterior, []
        if stop.remaining < (self._least if met else max(self._least, run.size / 2)):
            return self._spend_the_rest(run)
        return None

    def _best_run(self, run: Replicates) -> Replicates:
        """The pilot's run, or one of an earlier proposal if that was clearly better."""
        adaptation, best = self.adaptation, self.adaptation.best
        is_better = best.excess_variance < adaptation.latest.excess_variance / 2
        if not is_better or self.stop.remaining < 2 * run.size:
            return run
        adaptation.proposal = best.proposal
        return self._fresh_run(block_for(self.stop.tol))

    def _spend_the_rest(self, run: Replicates) -> Answer:
        """Finish a run as far as the budget allows."""
        posterior = run.finish(self.stop)
        self.adaptation.review(run)
        # An answer that misses `tol` is in doubt anyway, and a fair fit is not what it lacks.
        if self.stop.shortfall(posterior) > 1 and self.adaptation.latest.efficiency > FAR_OFF:
            return posterior, []
        return posterior, self._doubts(out_of_budget=True)

    def _doubts(self, *, out_of_budget: bool) -> list[po.Diagnostic]:
        latest = self.adaptation.latest
        if latest.excess_variance < TRUSTED and self._covers_the_tails(self.stop.tol):
            return []
        return [poor_fit(latest, out_of_budget=out_of_budget)]
