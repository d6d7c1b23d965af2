"""Limited-memory quasi-Newton ascent, for many dimensions."""

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import MOST_DENSE_DIM
from posteriori_plugins.optimization import termination
from posteriori_plugins.optimization.limited_memory import (
    HISTORY,
    Ascent,
    evaluate,
    require_gradient,
)
from posteriori_plugins.optimization.matrix_free import is_regular_mode
from posteriori_plugins.optimization.starts import dispersed_starts
from posteriori_plugins.optimization.steps import bfgs_iterations, runs_off
from posteriori_plugins.optimization.verify import checked_start, maximize_and_verify

# Without a start, the highest of so many paths is taken.
PATHS = 4
# A path ends when its step promises less than this, which is about a millionth of an sd.
LEAST_GAIN = 1e-12
# Paths are checked for running off to infinity after every so many steps.
STEPS_BETWEEN_CHECKS = 25


@attrs.frozen(kw_only=True)
class LBFGS:
    """Climb to a mode by L-BFGS steps, in time and memory linear in the dimension.

    It needs a gradient. Up to 2,000 dimensions a measured Hessian confirms the mode, as for `BFGS`.
    Above that, conjugate gradients do so without the matrix, and a mode on a bound is not
    confirmed. Without a start it takes the highest of four paths, and searches no further.

    Parameters
    ----------
    max_iterations
        The most steps on a path, and in each solve by conjugate gradients.
    history
        How many steps the inverse Hessian remembers.

    References
    ----------
    Nocedal and Wright (2006), Numerical Optimization, chapter 7.
    """

    max_iterations: int = attrs.field(default=3000, validator=attrs.validators.ge(1))
    history: int = attrs.field(default=HISTORY, validator=attrs.validators.ge(1))

    @np.errstate(all="ignore")
    def maximize(
        self, target: po.Target, *, rng: np.random.Generator, start: po.Array | None = None
    ) -> po.Mode:
        require_gradient(target, "LBFGS", "bfgs")
        start = getattr(target, "start", None) if start is None else start
        if start is None:
            points, scales = dispersed_starts(target, PATHS, rng)
        else:
            points, scales = checked_start(target, start)[0], np.ones(target.space.dim)
        ascent = Ascent(target, points, *evaluate(target, points), scales, history=self.history)
        try:
            for taken in range(0, self.max_iterations, STEPS_BETWEEN_CHECKS):
                ascent.advance(min(STEPS_BETWEEN_CHECKS, self.max_iterations - taken), LEAST_GAIN)
                if not ascent.active.any() or _ran_off(ascent):
                    break
            best = int(ascent.values.argmax())
            if ascent.active[best] and not _ran_off(ascent):
                doubt: po.Diagnostic | None = termination.out_of_iterations()
            elif target.space.dim <= MOST_DENSE_DIM:
                return maximize_and_verify(
                    target, rng, ascent.points[best], bfgs_iterations, self.max_iterations, None
                )
            else:
                doubt = self._doubt(ascent, best, rng)
        except po.BudgetExhausted:
            best, doubt = int(ascent.values.argmax()), termination.out_of_budget(target)
        return po.Mode(
            point=ascent.points[best],
            log_density=ascent.values[best],
            converged=doubt is None,
            diagnostics=[doubt] if doubt else [],
        )

    def _doubt(self, ascent: Ascent, path: int, rng: np.random.Generator) -> po.Diagnostic | None:
        target, point, value = ascent.target, ascent.points[path], float(ascent.values[path])
        if _ran_off(ascent):
            return termination.unbounded(target.space, point, value)
        gradient, sds = ascent.gradients[path], np.sqrt(ascent.diagonal[path])
        if is_regular_mode(target, point, value, gradient, sds, rng, self.max_iterations):
            return None
        return po.Diagnostic(
            f"No mode could be confirmed where the climb ended, at {target.space.describe(point)}. "
            "The density is flat, rising or rough in some direction, or highest on a bound.",
            "Check that every parameter has a proper prior, pass jacobian=True, or use po.infer.",
            code="no_mode",
        )


def _ran_off(ascent: Ascent) -> bool:
    best = ascent.values.argmax()
    return runs_off(ascent.target.space, ascent.points[best], ascent.values[best])
