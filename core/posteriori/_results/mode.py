"""The result of an Optimizer."""

from typing import Any

import attrs
import numpy as np

from posteriori._analysis.summary import text_table
from posteriori._base.diagnostic import Diagnostic, as_diagnostics
from posteriori._base.types import Array, Values
from posteriori._numerics.curvature import Curvature
from posteriori._space.space import Space

# A mode is often copied into a program, so it is printed more finely than a summary.
LEAST_DIGITS = 6


def _significant(value: float, sd: float) -> str:
    """A value to at least `LEAST_DIGITS`, and enough to show a hundredth of its sd."""
    if not (0 < sd < np.inf and np.isfinite(value)):
        return f"{value:.{LEAST_DIGITS}g}"
    if abs(value) < 10.0**-LEAST_DIGITS * sd:
        return "0"
    return f"{value:.{int(np.clip(3.5 + np.log10(abs(value) / sd), LEAST_DIGITS, 17))}g}"


def _as_point(point: Any) -> Array:
    return np.array(point, dtype=float).ravel()


@attrs.frozen(eq=False, kw_only=True, repr=False)
class Mode:
    """A local maximum. An Optimizer gives the first three fields, and may give the next two.

    Attributes
    ----------
    point
        The mode as a free point.
    log_density
        The height of the density that was maximised.
    converged
        Whether the point was confirmed to be a mode.
    diagnostics
        Why not, if it was not.
    curvature
        What `po.curvature` measured at the point, so that nobody measures it again.
    values, sd
        Natural values by name, and their sds from the observed information. An sd is NaN where
        the information gives none.
    covariance
        The inverse of the observed information, over the flattened natural values.
    on_bound
        The labels of the entries that rest on a bound, where normal theory does not hold.
    """

    point: Array = attrs.field(converter=_as_point)
    log_density: float = attrs.field(converter=float)
    converged: bool = attrs.field(converter=bool)
    diagnostics: tuple[Diagnostic, ...] = attrs.field(default=(), converter=as_diagnostics)
    curvature: Curvature | None = None
    values: Values = attrs.field(factory=dict)
    sd: Values = attrs.field(factory=dict)
    covariance: Array | None = None
    on_bound: tuple[str, ...] = ()
    evaluations: int = 0
    space: Space | None = None

    def __repr__(self) -> str:
        if self.space is None:
            point, log_density, converged = self.point, self.log_density, self.converged
            return f"Mode({point=}, {log_density=}, {converged=})"
        values, sds = (
            np.concatenate([np.ravel(part) for part in named.values()])
            for named in (self.values, self.sd)
        )
        rows = [
            [label, _significant(value, sd), f"{sd:.4g}"]
            for label, value, sd in zip(self.space.layout.labels, values, sds, strict=True)
        ]
        state = "Converged" if self.converged else "NOT CONVERGED"
        lines = [f"{state} after {self.evaluations:,} evaluations"]
        lines += [f"  {diagnostic}" for diagnostic in self.diagnostics]
        lines += [text_table([["", "mode", "sd"], *rows]), f"log density {self.log_density:.10g}"]
        if self.on_bound:
            lines.append(f"On a bound, where no normal interval holds: {', '.join(self.on_bound)}")
        return "\n".join(lines)
