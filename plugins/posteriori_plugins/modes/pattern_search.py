"""Searching without derivatives, where Newton's steps stall: on straight slopes and at walls."""

import numpy as np

import posteriori as po
from posteriori.toolkit import remaining

# The moves that are tried along each axis, in its own units.
MOVES = np.outer([-1, 1], 3.0 ** np.arange(-6, 9)).ravel()
MOST_ROUNDS = 28
# An axis joins the combined move if it alone gains this much.
LEAST_GAIN = 0.05
# No round takes more than this share of what is left of the budget.
BUDGET_SHARE = 1 / 8


def pattern_search(
    target: po.Target, point: po.Array, value: float, axes: po.Array, least: float
) -> tuple[po.Array, float]:
    """Move along each row of `axes`, at many scales, for as long as that gains over `least`."""
    for _ in range(MOST_ROUNDS):
        if len(MOVES) * len(axes) > BUDGET_SHARE * remaining(target):
            break
        moves = MOVES[:, None, None] * axes
        found = target.log_density((point + moves).reshape(-1, len(point)))
        gains = found.reshape(len(MOVES), -1) - value
        if not least < gains.max() < 1e100:
            break
        useful = gains.max(0)[:, None] > LEAST_GAIN
        best = np.where(useful, moves[gains.argmax(0), np.arange(len(axes))], 0)
        # The moves together may overshoot, so the best one alone is tried too.
        trials = point + np.stack([best.sum(0), best[gains.max(0).argmax()]])
        heights = target.log_density(trials)
        point, value = trials[heights.argmax()], heights.max()
        axes = np.where(useful, best / 4, axes)
    return point, value
