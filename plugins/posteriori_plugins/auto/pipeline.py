"""The default method."""

import math

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import rounding_error
from posteriori_plugins.approximation.adaptation import ProposalAdaptation, poor_fit
from posteriori_plugins.approximation.rqmc import REPLICATES, Replicates, blend_source, block_for
from posteriori_plugins.modes.multistart import survey
from posteriori_plugins.quadrature.trapezoid import AdaptiveTrapezoid
from posteriori_plugins.smc.tempering import MAX_DIM, Tempering

# Weights that vary more than this come from a proposal that may miss whole regions unseen.
TRUSTED_MISFIT = 3.0
# Weights that vary less than this leave little for a better proposal to gain.
CLOSE_MISFIT = 0.1
# With fewer evaluations than this left, another round could not be judged.
FEWEST_FOR_A_ROUND = 3500


@attrs.frozen
class Auto:
    """Find the modes, then use the cheapest method that meets `tol` and passes its checks.

    That is a grid in one or two dimensions, or in three at a tight `tol`; otherwise importance
    sampling from a fitted map; and, if the weights will not settle, tempered particles.
    """

    def integrate(
        self, target: po.Target, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.Posterior:
        stop.announce("modes")
        found = survey(target, rng)
        dim = target.space.dim
        if found.diagnostics:
            # No work will make this converge, so spend only what its quantiles need.
            stop = stop.within(1000 if found.improper else 60_000)
        if not found.improper and (dim <= 2 or (dim == 3 and stop.tol < 2e-3)):
            stop.announce("grid")
            allowed = stop.within(80_000 if stop.tol > 1e-3 else 0.8 * stop.remaining)
            posterior = AdaptiveTrapezoid(target, found, allowed).run()[1]
            if _is_final(posterior, stop) or stop.remaining < 10_000 or stop.tol < 1e-4:
                return posterior
        stop.announce("importance")
        adaptation = ProposalAdaptation(target, found, rng, warps=True, splits=True)
        posterior = _importance(adaptation, stop)
        if found.diagnostics:
            return posterior.annotated(diagnostics=found.diagnostics)
        if _is_final(posterior, stop):
            return posterior
        if drift := adaptation.drift():
            return posterior.annotated(diagnostics=drift)
        if stop.remaining < max(50_000, 4 / stop.tol**2) or dim > MAX_DIM:
            return posterior
        return Tempering(start=adaptation.best.blend).integrate(target, rng=rng, stop=stop)


def _is_final(posterior: po.Posterior, stop: po.Stop) -> bool:
    """Whether it is good, or the model is at fault so that no other method would help."""
    if 3 * rounding_error(posterior) > stop.tol:
        return True
    if posterior.diagnostics:
        return any(doubt.code not in {"unfinished", "poor_fit"} for doubt in posterior.diagnostics)
    return stop.met_by(posterior)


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
