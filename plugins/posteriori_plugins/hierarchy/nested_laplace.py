"""Fitting the nested Laplace approximation, by walking along a hierarchy's hyperparameters.

Samples reach too little of a funnel's neck to learn its shape, and a map that has it slightly wrong
loses the neck's mass without any sign in its weights. Derivatives measure it exactly.
"""

import numpy as np

import posteriori as po
from posteriori.toolkit import remaining
from posteriori_plugins.distributions.triangular import TriangularMap
from posteriori_plugins.hierarchy.conditional import (
    ConditionalLaplace,
    conditional_axes,
    conditional_modes,
    hyperparameter_steps,
)
from posteriori_plugins.hierarchy.laplace_map import NestedLaplaceMap

# With fewer evaluations left than this for each dimension, no walk would finish.
LEAST_BUDGET_PER_DIM = 400
# A quadratic needs three knots, and a walk that takes the most has found no end to the mass.
FEWEST_KNOTS, MOST_KNOTS = 3, 48
# How far the log marginal is followed below its maximum. Many dimensions make each knot dear.
DEPTH, SHALLOW_DEPTH, MANY_DIMS = 9.0, 6.0, 32
# This far below the maximum, a walk may end where the density stops being normal.
HARMLESS_DEPTH = 4.0
# Steps lengthen while the log marginal's second difference is below these: within a unit of its
# maximum, and further down.
STRAIGHT_NEAR_TOP, STRAIGHT_BELOW, LENGTHENING = 0.05, 0.7, 1.5
# In units of a step, this keeps the sd of a flat marginal finite.
LEAST_PRECISION = 0.1


@np.errstate(all="ignore")
def nested_laplace_map(
    target: po.Target, at_mode: po.Gaussian, bulk: po.Gaussian | None
) -> TriangularMap | None:
    """A map for a density whose width depends strongly on a few scales, or None if it has none.

    Parameters
    ----------
    at_mode
        The normal that fits at the joint mode, where the scales are chosen.
    bulk
        One that fits where the mass is, if that is known. The walks then begin there.
    """
    if target.space.dim == 1 or remaining(target) < LEAST_BUDGET_PER_DIM * target.space.dim:
        return None
    steps = hyperparameter_steps(target, at_mode, fewest=0 if bulk is None else 1)
    if fitted := fit_nested_laplace(target, bulk or at_mode, steps):
        return TriangularMap(fitted[0], nested=fitted[1])
    return None


@np.errstate(all="ignore")
def fit_nested_laplace(
    target: po.Target, start: po.Gaussian, steps: po.Array
) -> tuple[po.Gaussian, NestedLaplaceMap] | None:
    """A normal, and the map that takes it to the target. None if the target is not of that form.

    The other coordinates are taken as normal given that of the first of `steps`. Any further
    hyperparameters are placed at their own marginal modes.
    """
    if not (len(steps) and steps.any(1).all()):
        return None
    dim, (first, *further) = target.space.dim, np.abs(steps).argmax(1).tolist()
    point, axes, shifts = start.mean, conditional_axes(target.space, start, steps), []
    for step in steps[1:]:
        if not (knots := _walk(target, point, axes, step, depth=1.0)):
            return None
        point, axes, shift = _marginal_mode(knots, step)
        shifts.append(shift)
    if not (
        knots := _walk(target, point, axes, steps[0], SHALLOW_DEPTH if dim > MANY_DIMS else DEPTH)
    ):
        return None
    nested = NestedLaplaceMap(first, further, knots.take(knots.points[:, first].argsort()))
    centre = knots.points[knots.log_masses.argmax()]
    latent = nested.inverse(centre + np.array([np.zeros(dim), *shifts]))[0]
    mean, root = np.zeros(dim), np.eye(dim)
    mean[1 : len(steps)] = centre[further]
    root[:, 1 : len(steps)] = (latent[1:] - latent[0]).T
    return po.Gaussian(mean, root), nested


def _walk(
    target: po.Target, point: po.Array, axes: po.Array, stride: po.Array, depth: float
) -> ConditionalLaplace | None:
    """Knots in order along a line, both ways, until the log marginal has fallen by `depth`."""
    knots = [conditional_modes(target, point[None], axes[None])]
    masses = [knots[0].log_masses[0]]
    if masses[0] == -np.inf:
        return None
    for step in (stride, -stride):
        while len(knots) < MOST_KNOTS and (fall := max(masses) - masses[-1]) <= depth:
            knot = conditional_modes(target, knots[-1].points + step, knots[-1].axes)
            if knot.log_masses[0] == -np.inf:
                if fall < HARMLESS_DEPTH:
                    return None
                break
            knots.append(knot)
            masses.append(knot.log_masses[0])
            if _is_straight(masses):
                step = LENGTHENING * step
        knots.reverse()
        masses.reverse()
    if not FEWEST_KNOTS <= len(knots) < MOST_KNOTS:
        return None
    return ConditionalLaplace.concatenate(knots)


def _is_straight(masses: list[float]) -> bool:
    """Whether the log marginal changes steadily, as down a neck, so longer steps lose nothing."""
    if len(masses) < FEWEST_KNOTS:
        return False
    limit = STRAIGHT_BELOW if masses[-1] < max(masses) - 1 else STRAIGHT_NEAR_TOP
    return abs(masses[-3] - 2 * masses[-2] + masses[-1]) < limit


def _marginal_mode(knots: ConditionalLaplace, step: po.Array) -> tuple[po.Array, ...]:
    """The point and axes at the top of a parabola through the best knots, and one sd along them."""
    best = int(np.clip(knots.log_masses.argmax(), 1, len(knots.points) - 2))
    near = knots.take(slice(best - 1, best + 2))
    places = (near.points - knots.points[best]) @ step / (step @ step)
    quadratic, linear, _ = np.polyfit(places, near.log_masses, 2)
    precision, tangent = -2 * quadratic, np.polyfit(places, near.points, 1)[0]
    point = knots.points[best] + np.clip(linear / precision, -1, 1) * tangent
    return point, knots.axes[best], tangent / np.sqrt(max(precision, LEAST_PRECISION))
