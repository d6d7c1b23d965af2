"""Hierarchies, whose mode is far from their mass: finding the scales, and walking along them.

Samples reach too little of a funnel's neck to learn its shape, and a map that has it slightly wrong
loses the neck's mass without any sign in its weights. Derivatives measure it exactly.
"""

import numpy as np

import posteriori as po
from posteriori.toolkit import differences, remaining
from posteriori_plugins.distributions.ordering import in_order, likely_causes
from posteriori_plugins.distributions.triangular import TriangularMap
from posteriori_plugins.hierarchy.laplace_map import NestedLaplaceMap, Station
from posteriori_plugins.optimization.newton_step import newton_axes, slopes_along

MOST_CANDIDATES, MOST_LEADERS = 16, 4
FAR_OFF = 2.0
MOST_STATIONS = 48
NEWTON_STEPS = 6
# How far below its summit the hyperparameter's marginal is followed, in up to 32 dimensions and in more.
DEPTHS = (9.0, 6.0)


def _widths(target: po.Target, points: po.Array, axes: po.Array) -> tuple[po.Array, ...]:
    """Each point's log density, and its log sd along each axis."""
    values = target.log_density(points)
    curvature = differences(target, points, values, axes / 4, cross=False)[1]
    return values, np.log(-16 * curvature.diagonal(axis1=1, axis2=2)) / -2


def _leaders(target: po.Target, neck: po.Gaussian, fewest: int = 1) -> po.Array:
    """Strides that add volume, one to a row, in the few coordinates that most change it."""
    space, sds = target.space, neck.sds
    odds = likely_causes(space)
    candidates = np.flatnonzero(odds > odds.max() / 5)[:MOST_CANDIDATES]
    steps = np.where(space.linear, sds, np.minimum(sds, 0.5))
    points = neck.mean + np.concatenate([np.zeros((1, space.dim)), np.diag(steps)[candidates]])
    values, log_sds = _widths(target, points, np.stack([neck.root.T] * len(points)))
    # A step that leaves the neck altogether measures only rounding.
    growth = np.nansum(log_sds[1:] - log_sds[0], axis=1) * (values[1:] > values[0] - 1e4)
    # A growth of g for each sd means that the marginal mode lies about g sds away.
    ranked = np.argsort(-np.abs(growth))[: min(MOST_LEADERS, space.dim - 1)]
    ranked = ranked[(np.abs(growth[ranked]) > FAR_OFF) | (np.arange(len(ranked)) < fewest)]
    # No marginal of a log scale is much narrower than if it governed every other coordinate.
    longest = min(0.6, 2 / space.dim**0.5)
    strides = np.diag(np.where(space.linear, 0.7 * sds, np.clip(2 * sds, longest / 4, longest)))
    return np.asarray(strides[candidates[ranked]] * np.sign(growth[ranked, None]))


def _across(space: po.Space, frame: po.Gaussian, strides: po.Array) -> po.Array:
    """Axes, one to a row, that whiten the frame when the strides' coordinates are held still."""
    held = strides.any(0)
    return np.asarray(in_order(space, frame, np.where(held, 1e9, 1)).root.T[len(strides) :] * ~held)


def _station(target: po.Target, point: po.Array, axes: po.Array) -> Station | None:
    """Newton's method along the axes. None if the density is far from normal along them."""
    value = target.log_density(point[None])
    for _ in range(NEWTON_STEPS):
        if not value[0] > -np.inf or remaining(target) < 4 * len(point) ** 2:
            return None
        measured = slopes_along(target, point[None], value, axes[None], cross=True)
        (axes,), (slope,), eigenvalues, _ = newton_axes(*measured, axes[None])
        trials = point + np.outer([1, 0.4, 0.1], slope @ axes)
        reached = target.log_density(trials)
        if not reached.max() > value[0] - 0.1:
            return None
        surprise = abs(reached.max() - value[0] - slope @ slope / 2)
        point, value = trials[reached.argmax()], reached.max(keepdims=True)
        if surprise < 0.1 and eigenvalues.min() > 0 and axes.any(0).sum() == len(axes):
            log_volume = np.linalg.slogdet(axes[:, axes.any(0)])[1]
            return Station(point, axes, float(value[0] + log_volume))
    return None


def _walk(
    target: po.Target, point: po.Array, axes: po.Array, stride: po.Array, depth: float
) -> list[Station] | None:
    """Stations along a stride, both ways, until Laplace's mass is `depth` below its summit."""
    if not (first := _station(target, point, axes)):
        return None
    stations = [first]
    for step in (stride, -stride):
        while len(stations) < MOST_STATIONS:
            last, summit = stations[-1], max(station.log_mass for station in stations)
            if last.log_mass < summit - depth:
                break
            if not (station := _station(target, last.point + step, last.axes)):
                # Far enough out, a density may do as it likes.
                if last.log_mass > summit - min(depth, 4):
                    return None
                break
            stations.append(station)
            masses = [station.log_mass for station in stations[-3:]]
            # Where the mass changes steadily, as down a neck, longer strides lose nothing.
            if len(masses) == 3:
                bend = abs(masses[0] - 2 * masses[1] + masses[2])
                step = step * (1.5 if bend < (0.7 if masses[2] < summit - 1 else 0.05) else 1)
        stations.reverse()
    return stations if 3 <= len(stations) < MOST_STATIONS else None


@np.errstate(all="ignore")
def nested_laplace_map(
    target: po.Target, summit: po.Gaussian, bulk: po.Gaussian | None
) -> TriangularMap | None:
    """A map for a density whose width at its `summit` depends strongly on a few scales.

    The others are taken as normal given the strongest. Any further scales are placed at their own
    marginal modes. The walks begin at the `bulk`, if a climb has passed through it.
    """
    space = target.space
    if space.dim == 1 or remaining(target) < 400 * space.dim:
        return None
    start, strides = bulk or summit, _leaders(target, summit, fewest=bulk is not None)
    if not len(strides):
        return None
    leaders = np.abs(strides).argmax(1)
    point, axes, alongs = start.mean, _across(space, start, strides), []
    for stride in strides[1:]:
        if not (stations := _walk(target, point, axes, stride, depth=1.0)):
            return None
        masses = np.array([station.log_mass for station in stations])
        points = np.array([station.point for station in stations])
        best = int(np.clip(masses.argmax(), 1, len(masses) - 2))
        near, places = slice(best - 1, best + 2), points @ stride / (stride @ stride)
        bend, slope, _ = np.polyfit(places[near] - places[best], masses[near], 2)
        along = np.polyfit(places[near], points[near], 1)[0]
        point = points[best] + np.clip(slope / (-2 * bend), -1, 1) * along
        axes = stations[best].axes
        alongs.append(along / np.sqrt(max(-2 * bend, 0.1)))
    depth = DEPTHS[space.dim > 32]
    if not (strides[0].any() and (stations := _walk(target, point, axes, strides[0], depth))):
        return None
    nested = NestedLaplaceMap(
        leaders[0], leaders[1:].tolist(), sorted(stations, key=lambda s: s.point[leaders[0]])
    )
    centre = max(stations, key=lambda station: station.log_mass).point
    local = nested.inverse(centre + np.array([0 * centre, *alongs]))[0]
    mean, root = np.zeros(space.dim), np.eye(space.dim)
    mean[1 : len(leaders)] = centre[leaders[1:]]
    root[:, 1 : len(leaders)] = (local[1:] - local[0]).T
    return TriangularMap(po.Gaussian(mean, root), nested=nested)
