"""The result of an Optimizer."""

from __future__ import annotations

import attrs
import numpy as np

from posteriori._metered import Metered
from posteriori._protocols import Optimizer
from posteriori._results import Diagnostic, as_diagnostics
from posteriori._types import Array, Values
from posteriori._views import WithoutJacobian


@attrs.frozen(eq=False, kw_only=True)
class Mode:
    """A local maximum."""

    point: Array
    log_density: float
    converged: bool
    diagnostics: tuple[Diagnostic, ...] = attrs.field(default=(), converter=as_diagnostics)
    values: Values = attrs.field(factory=dict)
    evaluations: int = 0


def find_mode(
    optimizer: Optimizer,
    target: Metered,
    rng: np.random.Generator,
    start: Array | None,
    jacobian: bool,
) -> Mode:
    """Run an optimizer, and attach names, counts and the verdict."""
    mode = optimizer.maximize(target if jacobian else WithoutJacobian(target), rng=rng, start=start)
    return attrs.evolve(
        mode, values=target.space.constrain(mode.point), evaluations=target.evaluations
    )
