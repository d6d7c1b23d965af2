"""Adaptive importance sampling."""

import math

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import StagedIntegrator
from posteriori_plugins.approximation.adaptation import ProposalAdaptation, poor_fit
from posteriori_plugins.approximation.rqmc import REPLICATES, Replicates, blend_source, block_for
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart

# Weights that vary more than this come from a proposal that may miss whole regions unseen.
TRUSTED_MISFIT = 3.0
# Weights that vary less than this leave little for a better proposal to gain.
CLOSE_MISFIT = 0.1
# With fewer evaluations than this left, another round could not be judged.
FEWEST_FOR_A_ROUND = 3500


def _importance(adaptation: ProposalAdaptation, stop: po.Stop) -> po.Posterior:
    """Alternate between improving the proposal and trying to finish with it."""
    least = REPLICATES * block_for(stop.tol)
    while True:
        run = adaptation.pilot()
        trial = adaptation.trials[-1]
        last = adaptation.is_stalled(stop.tol) or stop.remaining < 6 * len(trial.points)
        needed = max(1.3 * trial.excess_variance / stop.tol**2, least)
        # Learning goes on until it has cost about as much as it could still save.
        ready = last or needed < 1.2 * least + adaptation.spent
        if (
            ready
            and trial.excess_variance < TRUSTED_MISFIT
            and (last or adaptation.sees_the_tails(stop.tol))
        ):
            size = max(block_for(stop.tol), 2 ** int(math.log2(min(needed, 1e5) / REPLICATES)))
            if run.each * REPLICATES > 1.3 * needed and size * REPLICATES < stop.remaining / 2:
                run = Replicates(adaptation.target, blend_source(trial.blend, size), adaptation.rng)
            allowed = 8 * needed + 3e5 if last else 2 * needed + adaptation.spent
            # The heavy-tailed copies leave an error even where the fit is exact.
            allowed = max(allowed, CLOSE_MISFIT / 2 / stop.tol**2)
            posterior = run.finish(stop.within(allowed), patience=2 * last)
            met = stop.met_by(posterior)
            if (met and len(adaptation.trials) == 1) or (not met and stop.remaining < 2 * least):
                return posterior
            adaptation.record(run, replacing=True)
            # A close fit whose points fill the memory cannot be bettered by another round.
            if (
                not met
                and run.room < run.each
                and adaptation.trials[-1].excess_variance < CLOSE_MISFIT
            ):
                return posterior
            # The pilot has passed already, so these points must clearly contradict it.
            if met and adaptation.sees_the_tails((1 if last else 1.5) * stop.tol):
                return posterior
        if last or stop.remaining < FEWEST_FOR_A_ROUND:
            fits = trial.excess_variance < TRUSTED_MISFIT and adaptation.sees_the_tails(stop.tol)
            return run.posterior().annotated(diagnostics=[] if fits else [poor_fit(trial)])
        adaptation.improve(excess_variance=min(least * stop.tol**2 / 2, 0.15))


@attrs.frozen(kw_only=True)
class AdaptiveImportance(StagedIntegrator):
    """Importance sampling from a proposal that is refitted until that no longer pays."""

    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        found = known_modes(self.modes, target, state, rng)
        stop.announce("importance")
        adaptation = ProposalAdaptation(target, found, rng, warps=True, splits=True)
        posterior = _importance(adaptation, stop)
        state = attrs.evolve(state, proposal=adaptation.best.blend).with_doubts(found.diagnostics)
        if not (state.diagnostics or (not posterior.diagnostics and stop.met_by(posterior))):
            state = state.with_doubts(adaptation.drift())
        return state.with_posterior(posterior, stop)
