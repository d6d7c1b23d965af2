"""Quasi-Newton ascent from gradients alone."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.optimization.steps import bfgs_iterations
from posteriori_plugins.optimization.verify import maximize_and_verify


@attrs.frozen(kw_only=True)
class BFGS:
    """Climb to a mode by BFGS steps, each with a whole line search in one call.

    Gradients are exact if the target has them, and otherwise differences in the basis that the
    BFGS matrix whitens. That matrix reflects the path taken, so where the search ends a Hessian is
    measured, which either confirms a local mode or restarts the search.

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
        return maximize_and_verify(target, rng, start, bfgs_iterations, self.max_iterations)
