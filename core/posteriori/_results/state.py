"""What stages hand on to each other."""

from collections.abc import Iterable
from typing import NamedTuple

import attrs

from posteriori._analysis.verdict import ROUNDING_MARGIN
from posteriori._base.diagnostic import Diagnostic, as_diagnostics
from posteriori._base.errors import UnsupportedTarget
from posteriori._base.types import Array
from posteriori._estimation.source import Learnt
from posteriori._model.protocols import Distribution
from posteriori._results.approximation import Approximation
from posteriori._results.modes import Modes
from posteriori._results.posterior import Posterior
from posteriori._results.stop import Stop, rounding_error


class EvaluatedPoints(NamedTuple):
    """Free points `(n, dim)`, and the target's log densities there."""

    points: Array
    log_densities: Array


@attrs.frozen(eq=False, kw_only=True)
class State:
    """What earlier stages have learnt. A stage returns a changed copy, as by `copy.replace`.

    Parameters
    ----------
    modes
        Where the mass lies.
    proposal
        The best approximation so far.
    evaluated
        Points that a stage has paid for, which a later fit may reuse.
    posterior
        The best answer so far.
    diagnostics
        Doubts about the target, which the answer will carry whichever stage gives it.
    """

    modes: Modes | None = None
    proposal: Distribution | None = None
    evaluated: EvaluatedPoints | None = None
    posterior: Posterior | None = None
    diagnostics: tuple[Diagnostic, ...] = attrs.field(default=(), converter=as_diagnostics)

    @property
    def improper(self) -> bool:
        return any(diagnostic.improper for diagnostic in self.diagnostics)

    def with_doubts(self, diagnostics: Iterable[Diagnostic]) -> State:
        return attrs.evolve(self, diagnostics=(*self.diagnostics, *diagnostics))

    def with_modes(self, modes: Modes) -> State:
        return attrs.evolve(self, modes=modes).with_doubts(modes.diagnostics)

    def with_approximation(self, approximation: Approximation) -> State:
        """With its distribution as the proposal. Doubts about the fit alone are left behind."""
        doubts = [d for d in approximation.diagnostics if d.lasting or d.improper]
        return attrs.evolve(self, proposal=approximation.distribution).with_doubts(doubts)

    def with_posterior(self, posterior: Posterior, stop: Stop) -> State:
        """With this answer, unless the earlier one is in less doubt or is more accurate."""

        def flaws(answer: Posterior) -> tuple[bool, float]:
            return bool(answer.diagnostics or stop.doubts(answer)), stop.shortfall(answer)

        if self.posterior is not None and not is_final(posterior, stop):
            posterior = min(posterior, self.posterior, key=flaws)
        return attrs.evolve(self, posterior=posterior)

    def is_final(self, stop: Stop) -> bool:
        """Whether there is an answer that no further stage could improve."""
        if self.posterior is None:
            return False
        return bool(self.diagnostics) or is_final(self.posterior, stop)

    def result(self) -> Posterior:
        """The best answer, with the doubts about the target ahead of its own."""
        if self.posterior is None:
            raise UnsupportedTarget("No stage gave a posterior. End the stages with an Integrator.")
        solution = self.posterior._solution
        doubts = (*self.diagnostics, *solution.diagnostics)
        learnt = Learnt(self.modes, self.proposal)
        return Posterior(attrs.evolve(solution, diagnostics=doubts, learnt=learnt))


def is_final(posterior: Posterior, stop: Stop) -> bool:
    """Whether it is good, or the model is at fault so that no other method would help."""
    if ROUNDING_MARGIN * rounding_error(posterior) > stop.tol:
        return True
    if posterior.diagnostics:
        return any(diagnostic.fault == "model" for diagnostic in posterior.diagnostics)
    return stop.met_by(posterior)
