"""Modes that hide in the flank of a known one, found from where an approximation falls short.

A narrow mode near a broad one has too small a basin for any start to land in. But some way outside
that basin it already lifts the residual, the log density less the approximation's, and the gradient
of the residual points at it.
"""

from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import remaining, report_modes
from posteriori_plugins.modes.census import MATTERS, Census, search_effort
from posteriori_plugins.modes.chords import SHARES, examine, likeliest_modes

# In more dimensions no affordable number of points comes near such a mode.
MOST_DIM = 24
# Draws keep to a shell, so this many probes look inside it and as many outside, between these
# distances in sds. A mode further out has a basin that the prior's draws can find.
PROBES, INNER, OUTER = 320, (0.3, 1.5), (4.0, 6.5)
# Residuals are compared within groups of points that are about equally far out.
GROUP = 64
# The residuals that stand out most are followed: as many as have this many coordinates in all.
FOLLOWED_COORDINATES, FOLLOWED = 72, (4, 8)
# The step of a difference, in sds; and those up a gradient, as shares of the way from the mode.
DIFFERENCE, STEPS = 1e-3, np.array([0.15, 0.3, 0.45, 0.6, 0.8, 1.0])
# A residual of this much shows mass that the approximation lacks.
SURPRISE = 1.5


class Residuals(NamedTuple):
    """Points, and the target's log density at them less an approximation's."""

    points: po.Array
    values: po.Array


@np.errstate(all="ignore")
def with_hidden_modes(
    target: po.Target,
    modes: po.Modes,
    log_guess: Callable[[po.Array], po.Array],
    draws: Residuals,
    rng: np.random.Generator,
) -> po.Modes | None:
    """These modes and more, or None if there are no more. `log_guess` includes the evidence."""
    dim, effort = target.space.dim, search_effort(target)
    followed = round(effort * np.clip(FOLLOWED_COORDINATES // dim, *FOLLOWED))
    probes = 0 if modes.is_familiar else GROUP * round(effort * PROBES / GROUP)
    cost = 2 * probes + followed * (dim + len(STEPS) + len(SHARES))
    if dim > MOST_DIM or not followed or remaining(target) < cost:
        return None

    def residuals(points: po.Array) -> po.Array:
        flat = points.reshape(-1, dim)
        found = np.nan_to_num(
            target.log_density(flat) - log_guess(flat), nan=-np.inf, posinf=-np.inf
        )
        return np.asarray(found.reshape(points.shape[:-1]))

    sets = [draws]
    if probes:
        sets.insert(
            0, Residuals(shells := _probes(modes[0].gaussian, probes, rng), residuals(shells))
        )
    starts = _outstanding(sets, followed)
    if not len(ends := _uphill(modes, starts, residuals)):
        return None
    census = Census(target, rng)
    for mode in modes:
        census.add(mode)
    known = len(census.modes)
    points, values, _, chords = examine(target, modes, ends)
    rows = np.flatnonzero((chords.has_valley | chords.has_kink) & (values > -np.inf))
    if not len(rows := rows[: census.affordable]):
        return None
    census.climb_from(points[rows], values[rows])
    new = [census.modes[i] for i in census.within(MATTERS) if i >= known]
    new = [mode for mode in new if mode.is_quadratic]
    return (
        report_modes(target, attrs.evolve(modes, modes=(*modes, *new), is_familiar=False))
        if new
        else None
    )


def ranked_residuals(points: po.Array, values: po.Array, log_guesses: po.Array) -> Residuals:
    """Of some draws, in whole groups, beginning with those that the guess finds least likely."""
    usable = np.flatnonzero(np.isfinite(values - log_guesses))
    rows = usable[np.argsort(log_guesses[usable])[: len(usable) // GROUP * GROUP]]
    return Residuals(points[rows], values[rows] - log_guesses[rows])


def _probes(gaussian: po.Gaussian, count: int, rng: np.random.Generator) -> po.Array:
    distances = np.append(np.linspace(*INNER, count), np.linspace(*OUTER, count))
    z = rng.standard_normal((len(distances), len(gaussian.mean)))
    z *= (distances / np.linalg.norm(z, axis=1))[:, None]
    return np.asarray(gaussian.mean + z @ gaussian.root.T)


def _outstanding(sets: list[Residuals], count: int) -> Residuals:
    """The points whose residuals lie furthest above those of their group, for its spread."""
    points, values = map(np.concatenate, zip(*sets, strict=True))
    ranked = np.sort(values.reshape(-1, GROUP), axis=1)
    middle, upper = ranked[:, GROUP // 2, None], ranked[:, 7 * GROUP // 8, None]
    scores = ((values.reshape(-1, GROUP) - middle) / (upper - middle + 1e-12)).ravel()
    rows = np.argsort(-scores)[:count]
    rows = rows[np.isfinite(scores[rows])]
    return Residuals(points[rows], values[rows])


def _uphill(
    modes: po.Modes, starts: Residuals, residuals: Callable[[po.Array], po.Array]
) -> po.Array:
    """The highest point on the line up the gradient from each start, if it is a surprise."""
    if not len(starts.points):
        return starts.points
    homes = [modes[home].gaussian for home in likeliest_modes(modes, starts.points)]
    axes = np.array([home.root.T for home in homes])
    distances = np.array([home.distances(x) for home, x in zip(homes, starts.points, strict=True)])
    rises = residuals(starts.points[:, None] + DIFFERENCE * axes) - starts.values[:, None]
    rises = np.where(np.isfinite(rises), rises, 0)
    rises *= distances.reshape(-1, 1) / (np.linalg.norm(rises, axis=1, keepdims=True) + 1e-300)
    lines = starts.points[:, None] + STEPS[:, None] * (rises[:, None] @ axes)
    lines = np.concatenate([starts.points[:, None], lines], axis=1)
    heights = np.column_stack([starts.values, residuals(lines[:, 1:])])
    rows = np.flatnonzero(heights.max(1) > SURPRISE)
    return np.asarray(lines[rows, heights[rows].argmax(1)])
