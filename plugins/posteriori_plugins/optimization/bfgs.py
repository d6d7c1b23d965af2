"""Quasi-Newton ascent from gradients alone."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.optimization.steps import secant_leg
from posteriori_plugins.optimization.verify import climb


@attrs.frozen(kw_only=True)
class BFGS:
    """Climb to a mode by BFGS steps, each with a whole line search in one call.

    Gradients are exact if the target has them, and otherwise differences in the basis that the
    BFGS matrix whitens. That matrix reflects the path taken, so where the climb ends a Hessian is
    measured, which either confirms a local mode or restarts the climb.

    Parameters
    ----------
    max_iterations
        The most steps from one start.

    References
    ----------
    Nocedal and Wright (2006), Numerical Optimization, chapter 6.
    """

    max_iterations: int = attrs.field(default=3000, validator=attrs.validators.ge(1))

    def maximize(
        self, target: po.Target, *, rng: np.random.Generator, start: po.Array | None = None
    ) -> po.Mode:
        return climb(target, rng, start, secant_leg, self.max_iterations)
