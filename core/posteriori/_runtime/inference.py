"""The job that `infer` runs: an integrator, then the verdict."""

import attrs
import numpy as np

from posteriori._estimation.solution import Solution
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._methods.protocols import Integrator
from posteriori._model.protocols import Target
from posteriori._results.modes import describe_modes
from posteriori._results.posterior import Posterior
from posteriori._results.stop import Stop
from posteriori._runtime.verdict import judge
lazy from posteriori._runtime.discrete.summation import summed_out


def inferred(
    integrator: Integrator,
    monitored: MonitoredTarget,
    rng: np.random.Generator,
    stop: Stop,
    *,
    has_default_budget: bool,
) -> Solution:
    """The target's posterior, with its modes, counts and diagnostics."""

    def integrate(target: Target, stop: Stop) -> Solution:
        posterior = integrator.integrate(target, rng=rng, stop=stop)
        if not isinstance(posterior, Posterior):
            raise TypeError(f"{integrator!r} must return a Posterior, but gave {posterior!r:.80}.")
        if not stop.status.route:
            stop.announce(type(integrator).__name__)
        stop.status.latest, solution = posterior, posterior._solution
        if not monitored.searches:
            return solution
        modes = monitored.searches[-1]
        report = describe_modes(target.space, modes, solution)
        return attrs.evolve(solution, modes=report, search=modes.account)

    if monitored.space.layout.integers:
        found = summed_out(monitored, integrate, rng, stop, has_default_budget=has_default_budget)
    else:
        found = integrate(monitored, stop)
    return judge(found, monitored, stop)
