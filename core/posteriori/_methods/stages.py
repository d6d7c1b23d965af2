"""Any method as a stage, and a stage as an Integrator."""

import abc
from typing import Any

import attrs
import numpy as np

from posteriori._methods.protocols import Stage
from posteriori._methods.registry import KINDS, WrongKind, instance, is_stage, kinds_of
from posteriori._model.protocols import Target
from posteriori._results.approximation import Approximation
from posteriori._results.mode import Mode
from posteriori._results.modes import LocalMode, Modes, report_modes
from posteriori._results.posterior import Posterior
from posteriori._results.state import State
from posteriori._results.stop import Stop, budgeted


def as_stage(method: Any) -> Stage:
    """A Stage, from one or from a ModeFinder, Integrator, Approximator or Optimizer.

    `method` is an instance, a registered name, or a class that needs no arguments.
    """
    found = instance(method)
    if is_stage(found):
        stage: Stage = found
        return stage
    for kind in kinds_of(found):
        if kind != "sampler":
            return MethodStage(found, kind)
    raise WrongKind(
        f"{found!r:.80} cannot be a stage. Give a Stage, which has a method {KINDS['stage']}, or a "
        "ModeFinder, Integrator, Approximator or Optimizer."
    )


@attrs.frozen
class MethodStage:
    """A method that knows nothing of stages, whose result fills its own part of the state."""

    method: Any
    kind: str

    def run(self, target: Target, state: State, *, rng: np.random.Generator, stop: Stop) -> State:
        method = self.method
        match self.kind:
            case "integrator":
                announced = len(stop.status.route)
                posterior = self._checked(method.integrate(target, rng=rng, stop=stop), Posterior)
                if len(stop.status.route) == announced:
                    stop.announce(type(method).__name__)
                return state.with_posterior(posterior, stop)
            case "approximator":
                fit = self._checked(method.approximate(target, rng=rng), Approximation)
                return state.with_approximation(fit)
            case "optimizer":
                stop.announce("modes")
                mode = self._checked(method.maximize(target, rng=rng, start=None), Mode)
                return state.with_modes(Modes([LocalMode.at(target, mode.point)], mode.diagnostics))
        stop.announce("modes")
        modes = self._checked(method.find_modes(target, rng=rng), Modes)
        return state.with_modes(report_modes(target, modes))

    def _checked[Result](self, result: object, kind: type[Result]) -> Result:
        if not isinstance(result, kind):
            raise TypeError(f"{self.method!r} must return {kind.__name__}, not {result!r:.80}.")
        return result


class StagedIntegrator(abc.ABC):
    """A base for a Stage that is also an Integrator: alone, it starts from an empty state."""

    @abc.abstractmethod
    def run(self, target: Target, state: State, *, rng: np.random.Generator, stop: Stop) -> State:
        """Add a posterior to the state."""

    def integrate(self, target: Target, *, rng: np.random.Generator, stop: Stop) -> Posterior:
        target, stop = budgeted(target, stop)
        return self.run(target, State(), rng=rng, stop=stop).result()
