"""The result of an Optimizer."""

import contextlib
from typing import Any

import attrs
import numpy as np

from posteriori._bounds import labels_on_bounds, root_on_bounds
from posteriori._curvature import Curvature, curvature, find_axes
from posteriori._errors import BudgetExhausted
from posteriori._hidden_nan import check_hidden_nan
from posteriori._metered import Metered
from posteriori._protocols import Optimizer, Target
from posteriori._results import Diagnostic, as_diagnostics
from posteriori._space import Space
from posteriori._summary import text_table
from posteriori._types import Array, Values
from posteriori._views import WithoutJacobian, natural_jacobian

# A claimed mode is refuted if a Newton step promises this much more: 0.14 sd away.
SHORT_OF_MODE = 0.01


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
            return f"Mode({self.point=}, {self.log_density=}, {self.converged=})".replace(
                "self.", ""
            )
        values, sds = (
            np.concatenate([np.ravel(part) for part in named.values()])
            for named in (self.values, self.sd)
        )
        rows = [
            [label, significant(value, sd, 6), f"{sd:.4g}"]
            for label, value, sd in zip(self.space.layout.labels, values, sds, strict=True)
        ]
        state = "Converged" if self.converged else "NOT CONVERGED"
        lines = [f"{state} after {self.evaluations:,} evaluations"]
        lines += [f"  {diagnostic}" for diagnostic in self.diagnostics]
        lines += [text_table([["", "mode", "sd"], *rows]), f"log density {self.log_density:.10g}"]
        if self.on_bound:
            lines.append(f"On a bound, where no normal interval holds: {', '.join(self.on_bound)}")
        return "\n".join(lines)


def significant(value: float, sd: float, least: int) -> str:
    """A value to at least so many digits, and enough to show a hundredth of its sd."""
    if not (0 < sd < np.inf and np.isfinite(value)):
        return f"{value:.{least}g}"
    if abs(value) < 10.0**-least * sd:
        return "0"
    return f"{value:.{int(np.clip(3.5 + np.log10(abs(value) / sd), least, 17))}g}"


def find_mode(
    optimizer: Optimizer,
    target: Metered,
    rng: np.random.Generator,
    start: Array | None,
    jacobian: bool,
) -> Mode:
    """Run an optimizer, and attach names, sds, counts and the verdict."""
    space = target.space
    view: Target = target if jacobian else WithoutJacobian(target)
    mode = optimizer.maximize(view, rng=rng, start=start)
    if not isinstance(mode, Mode) or mode.point.shape != (space.dim,):
        raise TypeError(
            f"{optimizer!r} must return a Mode whose point has shape ({space.dim},), "
            f"but gave {mode!r:.200}."
        )
    covariance = np.full(2 * (space.layout.size,), np.nan)
    # The mode still stands if the budget does not stretch to its sds.
    with contextlib.suppress(BudgetExhausted):
        if mode.converged:
            mode = mode if mode.curvature else _confirmed(mode, view)
            covariance = _covariance(mode, view) if mode.converged else covariance
    diagnostics = mode.diagnostics
    if not (mode.converged or diagnostics):
        cause = (
            f"{type(optimizer).__name__} stopped at {space.describe(mode.point)}, short of a mode."
        )
        diagnostics = (
            Diagnostic(cause, 'Try another start=, or method="newton".', code="no_mode"),
        )
    if hidden := check_hidden_nan(target, lambda n, rng: mode.point[None]):
        mode, diagnostics = attrs.evolve(mode, converged=False), (*hidden, *diagnostics)
    held = mode.curvature.held if mode.curvature else np.zeros(space.dim, dtype=bool)
    return attrs.evolve(
        mode,
        diagnostics=diagnostics,
        values=_plain(space.constrain(mode.point)),
        sd=_plain(space.layout.split(np.sqrt(covariance.diagonal()))),
        covariance=covariance,
        on_bound=labels_on_bounds(space, mode.point, held),
        evaluations=target.evaluations,
        space=space,
    )


def _plain(values: Values) -> Values:
    """Scalars as floats, not as arrays of no dimension."""
    return {name: value[()] for name, value in values.items()}


def _confirmed(mode: Mode, view: Target) -> Mode:
    """Measure the curvature at a claimed mode, and withdraw the claim if that refutes it."""
    point, value = mode.point, float(view.log_density(mode.point[None])[0])
    if value == -np.inf:
        return attrs.evolve(mode, converged=False)
    found, higher = curvature(view, point, value), 0.0
    if isinstance(view, WithoutJacobian) and not found.regular.all():
        slid = view.slide_to_bounds(point, value, np.ones(len(point), dtype=bool))
        higher = slid.value - value if slid.pole is None else np.inf
        if slid.held.any() and higher < SHORT_OF_MODE:
            axes = find_axes(view, slid.point, slid.value)[~slid.held]
            found = curvature(view, slid.point, slid.value, axes)
            mode = attrs.evolve(mode, point=slid.point, log_density=slid.value)
    refuted = max(found.gain, higher) > SHORT_OF_MODE + found.noise or (found.information < 0).any()
    return attrs.evolve(mode, curvature=found, converged=not refuted)


def _covariance(mode: Mode, view: Target) -> Array:
    """The inverse information in natural values. At a mode, the chain rule is exact."""
    found = mode.curvature
    assert found is not None
    with np.errstate(all="ignore"):
        directions = found.axes @ natural_jacobian(view.space, mode.point).T
        root, unknown = directions[found.regular].T, np.zeros(directions.shape[1], dtype=bool)
        if not found.regular.all():
            # An entry keeps its sd only if no axis without curvature moves it.
            moved = np.abs(directions[~found.regular]).max(0)
            unknown = ~(moved < 1e-3 * np.abs(root).max(1, initial=0))
        elif len(found.axes) < view.space.dim:
            root, unknown = root_on_bounds(view, mode.point, mode.log_density, found, directions)
        return np.where(unknown | unknown[:, None], np.nan, root @ root.T)
