"""Quasi-Newton ascent from gradients alone."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.optimization.searched import HighestModeSearch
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
    modes
        The ModeFinder, or its name, that gives starts when there is none. With None it climbs from
        the best of a hundred points, which is quicker and may end at a lower mode.

    References
    ----------
    Nocedal and Wright (2006), Numerical Optimization, chapter 6.
    """

    max_iterations: int = attrs.field(default=3000, validator=attrs.validators.ge(1))
    modes: po.ModeFinder | str | None = attrs.field(default=HighestModeSearch())

    def maximize(
        self, target: po.Target, *, rng: np.random.Generator, start: po.Array | None = None
    ) -> po.Mode:
        return maximize_and_verify(
            target, rng, start, bfgs_iterations, self.max_iterations, self.modes
        )
