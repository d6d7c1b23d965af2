"""Newton-Raphson with a trust region."""

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import Curvature
from posteriori_plugins.optimization.searched import HighestModeSearch
from posteriori_plugins.optimization.steps import OptimizerState, bfgs_steps, newton_steps
from posteriori_plugins.optimization.verify import maximize_and_verify

# Newton steps between checks of the bounds and the noise.
INNER_ITERATIONS = 6


@attrs.frozen(kw_only=True)
class Newton:
    """Climb to a mode by Newton-Raphson steps, safeguarded by a trust region.

    Negative curvature is replaced by its size, so it climbs where the Hessian is not negative
    definite. Above a dozen dimensions a Hessian by differences costs many gradients, so secant
    updates carry each one through the steps that follow it. It converges only where a measured
    Hessian confirms a local mode, and otherwise says why not.

    Parameters
    ----------
    max_iterations
        The most steps from one start.
    modes
        The ModeFinder, or its name, that gives starts when there is none. With None it climbs from
        the best of a hundred points, which is quicker and may end at a lower mode.

    References
    ----------
    Nocedal and Wright (2006), Numerical Optimization, chapters 3 and 4.
    """

    max_iterations: int = attrs.field(default=3000, validator=attrs.validators.ge(1))
    modes: po.ModeFinder | str | None = attrs.field(default=HighestModeSearch())

    def maximize(
        self, target: po.Target, *, rng: np.random.Generator, start: po.Array | None = None
    ) -> po.Mode:
        return maximize_and_verify(
            target, rng, start, _inner_iterations, self.max_iterations, self.modes
        )


def _inner_iterations(state: OptimizerState) -> bool:
    size = len(state.axes)
    if size <= Curvature.FEW_AXES or getattr(state.target, "hessian", None):
        return newton_steps(state, INNER_ITERATIONS)
    # As many gradients as cost one Hessian, so neither kind of step can waste more than half.
    return bfgs_steps(state, 4 + size // 4) or newton_steps(state, 1)
