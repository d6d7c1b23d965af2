"""The default method."""

from __future__ import annotations

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins._adapt import Learner
from posteriori_plugins._flood import Flood
from posteriori_plugins._replicates import REPLICATES, Replicates, blend_source, block_for
from posteriori_plugins._survey import Survey, survey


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
        if dim <= 2 or (dim == 3 and stop.tol < 2e-3):
            stop.announce("grid")
            posterior = Flood(target, found, stop.within(1e5 if stop.tol > 1e-3 else 3e6)).run()[1]
            if _settled(posterior, stop):
                return posterior
        return _importance(target, found, rng, stop)


def _settled(posterior: po.Posterior, stop: po.Stop) -> bool:
    return any(d.fault == "model" for d in posterior.diagnostics) or stop.met_by(posterior)


def _importance(
    target: po.Target, found: Survey, rng: np.random.Generator, stop: po.Stop
) -> po.Posterior:
    stop.announce("importance")
    learner = Learner(target, found, rng, warps=True, splits=True)
    block = block_for(stop.tol)
    least = REPLICATES * block
    while True:
        run = learner.pilot(block)
        trial = learner.trials[-1]
        needed = 1.3 * trial.misfit / stop.tol**2
        if needed < max(1.5 * least, 6 * len(trial.points)) or learner.stalled:
            if run.each * REPLICATES > 1.5 * max(needed, least):
                size = max(block, 2 ** round(np.log2(needed / REPLICATES + 1)))
                run = Replicates(target, blend_source(learner.blend, size), rng)
            posterior = run.finish(stop.within(4e5 if learner.stalled else 4 * max(needed, least)))
            if _settled(posterior, stop) or learner.stalled:
                return posterior.annotated(diagnostics=found.diagnostics)
            learner.record(run, replacing=True)
        learner.improve(goal=least * stop.tol**2 / 2)


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {"auto": Auto}
