"""The result of an Approximator."""

from __future__ import annotations

import attrs

from posteriori._metered import Metered
from posteriori._protocols import Distribution
from posteriori._results import Diagnostic, as_diagnostics
from posteriori._space import Space


@attrs.frozen(eq=False, kw_only=True)
class Approximation:
    """A tractable distribution of free points that stands in for a posterior."""

    distribution: Distribution
    log_evidence: float | None = None
    diagnostics: tuple[Diagnostic, ...] = attrs.field(default=(), converter=as_diagnostics)
    space: Space | None = None
    evaluations: int = 0


def named_approximation(approximation: Approximation, target: Metered) -> Approximation:
    """Attach names and counts."""
    return attrs.evolve(approximation, space=target.space, evaluations=target.evaluations)
