"""Newton-Raphson with a trust region."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.optimization.steps import (
    FEW_AXES,
    OptimizerState,
    newton_steps,
    secant_steps,
)
from posteriori_plugins.optimization.verify import climb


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

    References
    ----------
    Nocedal and Wright (2006), Numerical Optimization, chapters 3 and 4.
    """

    max_iterations: int = attrs.field(default=3000, validator=attrs.validators.ge(1))

    def maximize(
        self, target: po.Target, *, rng: np.random.Generator, start: po.Array | None = None
    ) -> po.Mode:
        return climb(target, rng, start, _leg, self.max_iterations)


def _leg(state: OptimizerState) -> bool:
    size = len(state.axes)
    if size <= FEW_AXES or getattr(state.target, "hessian", None):
        return newton_steps(state, 6)
    # As many gradients as cost one Hessian, so neither kind of step can waste more than half.
    return secant_steps(state, 4 + size // 4) or newton_steps(state, 1)
