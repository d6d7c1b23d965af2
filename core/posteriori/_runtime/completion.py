"""Completing what an Optimizer or an Approximator returned: names, sds, counts and diagnostics."""

import contextlib

import attrs
import numpy as np

from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import BudgetExhausted
from posteriori._base.types import Array, Values
from posteriori._evaluation.hidden_nan import check_hidden_nan
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._evaluation.noise import check_noise
from posteriori._methods.protocols import Optimizer
from posteriori._model.limits import MOST_DENSE_DIM
from posteriori._model.protocols import Target
from posteriori._numerics.bounds import labels_on_bounds, root_on_bounds
from posteriori._numerics.curvature import curvature, find_axes
from posteriori._numerics.without_jacobian import WithoutJacobian, natural_jacobian
from posteriori._results.approximation import Approximation
from posteriori._results.mode import Mode

# A claimed mode is refuted if a Newton step promises this much more: 0.14 sd away.
SHORT_OF_MODE = 0.01
# An axis without curvature leaves an entry its sd if it moves it by less than this share of it.
UNMOVED = 1e-3
# Noise of this sd, over steps of this relative size, is named as a cause of an optimizer's failure.
TROUBLING_NOISE, NOISE_STEP = 0.01, 1e-11


def find_mode(
    optimizer: Optimizer,
    target: MonitoredTarget,
    rng: np.random.Generator,
    start: Array | None,
    jacobian: bool,
) -> Mode:
    """Run an optimizer, and attach names, sds, counts and the verdict."""
    space = target.space
    view: Target = target if jacobian else WithoutJacobian(target)
    target.passes_over_errors = True
    mode = optimizer.maximize(view, rng=rng, start=start)
    if not isinstance(mode, Mode) or mode.point.shape != (space.dim,):
        raise TypeError(
            f"{optimizer!r} must return a Mode whose point has shape ({space.dim},), "
            f"but gave {mode!r:.200}."
        )
    is_dense, size = space.dim <= MOST_DENSE_DIM, space.layout.size
    covariance = (
        np.full((size, size), np.nan) if is_dense else np.broadcast_to(np.nan, (size, size))
    )
    # The mode still stands if the budget does not stretch to its sds.
    with contextlib.suppress(BudgetExhausted):
        if mode.converged and is_dense:
            mode = mode if mode.curvature else _confirmed(mode, view)
            covariance = _covariance(mode, view) if mode.converged else covariance
    if target.faults and not mode.converged:
        faults = np.concatenate(target.faults)
        target.raise_error_at(faults[[np.abs(faults - mode.point).max(1).argmin()]])
    diagnostics = mode.diagnostics
    if not (mode.converged or diagnostics):
        name, where = type(optimizer).__name__, space.describe(mode.point)
        cause = f"{name} stopped at {where}, short of a mode."
        remedy = 'Try another start=, or method="newton".'
        diagnostics = (Diagnostic(cause, remedy, code="no_mode"),)
    if not (mode.converged or any(diagnostic.code == "noisy" for diagnostic in diagnostics)):
        step = NOISE_STEP * (np.abs(mode.point) + 1)
        diagnostics = (*check_noise(target, mode.point, step, TROUBLING_NOISE), *diagnostics)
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
            moved = np.abs(directions[~found.regular]).max(0)
            unknown = ~(moved < UNMOVED * np.abs(root).max(1, initial=0))
        elif len(found.axes) < view.space.dim:
            root, unknown = root_on_bounds(view, mode.point, mode.log_density, found, directions)
        return np.where(unknown | unknown[:, None], np.nan, root @ root.T)


def named_approximation(approximation: Approximation, target: MonitoredTarget) -> Approximation:
    """Attach names and counts. Under a flat prior there is no evidence."""
    if not isinstance(approximation, Approximation):
        raise TypeError(f"An approximator must return an Approximation, not {approximation!r:.80}.")
    evidence = approximation.log_evidence if target.proper else None
    hidden = check_hidden_nan(target, approximation.distribution.sample)
    return attrs.evolve(
        approximation,
        diagnostics=(*approximation.diagnostics, *hidden),
        log_evidence=None if evidence is None else float(evidence),
        space=target.space,
        evaluations=target.evaluations,
    )
