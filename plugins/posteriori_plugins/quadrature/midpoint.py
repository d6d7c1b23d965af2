"""The textbook grid: equal weights at the midpoints of a box of natural values."""

import functools

import numpy as np

import posteriori as po
from posteriori_plugins.quadrature.lattice import Lattice, Rule, null_rules

# A tail may fall more slowly than the geometric series that stands for it.
TAIL_MARGIN = 3


def _place(space: po.Space, low: po.Array, widths: po.Array, positions: po.Array) -> po.Array:
    return space.unconstrain(low + (positions + 0.5) * widths)


def box_rule(target: po.Target, low: po.Array, high: po.Array, sizes: po.Array) -> Rule:
    """The midpoint rule, whose embedded rules also stand for the mass outside the box."""
    space, widths = target.space, (high - low) / sizes
    place = functools.partial(_place, space, low, widths)
    logs = po.WithoutJacobian(target).log_density(place(np.argwhere(np.ones(sizes, dtype=bool))))
    logs = logs.reshape(sizes) + np.log(widths).sum()
    if logs.max() == -np.inf:
        raise po.TargetError(f"The density is zero on the whole grid from {low} to {high}.")
    nodes, weights = np.argwhere(logs > -np.inf), np.exp(logs - logs.max())
    depth = np.minimum(nodes, sizes - 1 - nodes).T
    # Halving the end nodes keeps the box's own edge from passing for roughness.
    contrasts = null_rules(nodes) * np.where(depth == 0, 0.5, 1).prod(0)
    ends = []
    for axis, size in enumerate(sizes):
        marginal = np.moveaxis(weights, axis, 0).reshape(size, -1).sum(1)
        for edge, inner, beyond in ((0, 1, -1), (size - 1, size - 2, size)):
            outside = np.array(np.unravel_index(logs.argmax(), logs.shape))
            outside[axis] = beyond
            at_edge, at_inner = nodes[:, axis] == edge, nodes[:, axis] == inner
            if np.isfinite(place(outside[None])).all():
                # The support goes on, so continue the last two slabs as a geometric series.
                ratio = min(marginal[edge] / max(marginal[inner], 1e-300), 1 - 1 / size)
                ends.append(np.where(at_edge, TAIL_MARGIN * ratio / (1 - ratio), 0))
            else:
                ends.append(at_edge.astype(float) - at_inner)
    return Rule(target, [Lattice(logs, place, nodes, np.concatenate([contrasts, ends]))])
