"""Searching without derivatives, where Newton's steps stall: on slopes, at walls, along ridges."""

import numpy as np

import posteriori as po
from posteriori.toolkit import remaining

RUNGS = np.outer([-1, 1], 3.0 ** np.arange(-6, 9)).ravel()
ROUNDS = 28


def pattern_search(
    target: po.Target,
    point: po.Array,
    value: float,
    axes: po.Array,
    least: float,
    *,
    natural: bool = False,
) -> tuple[po.Array, float]:
    """Move along each row of `axes`, at many scales, for as long as that gains over `least`.

    With `natural`, the point is a row of natural values and the density is theirs.
    """

    def height(rows: po.Array) -> po.Array:
        if natural:
            return po.WithoutJacobian(target).log_density(target.space.unconstrain(rows))
        return target.log_density(rows)

    for _ in range(ROUNDS):
        if len(RUNGS) * len(axes) > remaining(target) / 8:
            break
        moves = RUNGS[:, None, None] * axes
        gains = height((point + moves).reshape(-1, len(point))).reshape(len(RUNGS), -1) - value
        if not least < gains.max() < 1e100:
            break
        useful = gains.max(0)[:, None] > 0.05
        best = np.where(useful, moves[gains.argmax(0), np.arange(len(axes))], 0)
        trials = point + np.stack([best.sum(0), best[gains.max(0).argmax()]])
        heights = height(trials)
        point, value = trials[heights.argmax()], heights.max()
        axes = np.where(useful, best / 4, axes)
    return point, value
