"""The result of a Sampler."""

from collections.abc import Mapping
from typing import Any

import attrs

from posteriori._base.diagnostic import Diagnostic, as_diagnostics
from posteriori._base.estimate import Estimate
from posteriori._base.types import Array


@attrs.frozen(eq=False)
class Draws:
    """What a Sampler returns.

    Parameters
    ----------
    points
        Independent free points, `(n, dim)`.
    log_evidence
        The log of the target's integral, if the sampler learnt it.
    diagnostics
        Reasons to doubt that the points are exact draws.
    details
        Facts about the run, such as an acceptance rate.
    """

    points: Array
    log_evidence: Estimate | None = None
    diagnostics: tuple[Diagnostic, ...] = attrs.field(default=(), converter=as_diagnostics)
    details: Mapping[str, Any] = attrs.field(factory=dict)
