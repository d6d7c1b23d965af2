"""A first map for a funnel, from the shape that a climb measured far down its neck.

Samples reach too little of a neck to learn that shape, and a map that has it slightly wrong loses
the neck's mass without any sign in its weights.
"""

from __future__ import annotations

import numpy as np

import posteriori as po
from posteriori_plugins._climb import Peak, newton_axes, slopes_along
from posteriori_plugins._frames import in_order, likely_causes
from posteriori_plugins._scan import remaining
from posteriori_plugins._tails import improper
from posteriori_plugins._warp import BEND, LEFT, LINEAR, LOG_SCALE, ROLES, UNIT, Warp

MOST_CANDIDATES, MOST_LEADERS = 16, 4
FAR_OFF = 2.0
MOST_STRIDES = 12
# In e-folds of width: how far below the bulk a deep neck lies, and where the bulk is measured.
DEEP = 4.0
STATIONS = np.arange(-3.0, 3.1, 0.5)


def _widths(target: po.Target, points: po.Array, axes: po.Array) -> tuple[po.Array, ...]:
    """Each point's log density; along each axis, the log sd and the peak's offset in sds."""
    values = target.log_density(points)
    slope, curvature = po.differences(target, points, values, axes / 4, cross=False)
    sds = 1 / np.sqrt(-curvature.diagonal(axis1=1, axis2=2))
    return values, np.log(sds / 4), slope * sds


def _leaders(target: po.Target, neck: po.Gaussian) -> po.Array:
    """Strides that add volume, one to a row, in the few coordinates that most change it."""
    space, sds = target.space, np.linalg.norm(neck.root, axis=1)
    candidates = np.argsort(-likely_causes(space), kind="stable")[:MOST_CANDIDATES]
    steps = np.where(space.linear, sds, np.minimum(sds, 0.5))
    points = neck.mean + np.concatenate([np.zeros((1, space.dim)), np.diag(steps)[candidates]])
    values, log_sds, _ = _widths(target, points, np.stack([neck.root.T] * len(points)))
    # A step that leaves the neck altogether measures only rounding.
    growth = np.nansum(log_sds[1:] - log_sds[0], axis=1) * (values[1:] > values[0] - 1e4)
    # A growth of g for each sd means that the marginal mode lies about g sds away.
    ranked = np.argsort(-np.abs(growth))[: min(MOST_LEADERS, space.dim - 1)]
    ranked = ranked[(np.abs(growth[ranked]) > FAR_OFF) | (np.arange(len(ranked)) == 0)]
    strides = np.diag(np.where(space.linear, 2 * sds, np.minimum(4 * sds, 0.6)))
    return np.asarray(strides[candidates[ranked]] * np.sign(growth[ranked, None]))


def _across(space: po.Space, frame: po.Gaussian, strides: po.Array) -> po.Array:
    """Axes, one to a row, that whiten the frame when the strides' coordinates are held still."""
    return np.asarray(
        in_order(space, frame, np.where(strides.any(0), 1e9, 1)).root.T[len(strides) :]
    )


@np.errstate(all="ignore")
def first_warp(target: po.Target, neck: po.Gaussian, bulk: po.Array) -> Warp | None:
    """A map for a density that rises into a `neck` from its mass, which lies towards `bulk`."""
    space = target.space
    if space.dim == 1 or remaining(target) < 400 * space.dim:
        return None
    strides = _leaders(target, neck)
    way = (bulk - neck.mean) * (strides[0] != 0)
    if opened := _opened(target, neck, way, _across(space, neck, strides[:1])):
        return opened
    marginal = marginal_laplace(target, neck, strides)
    return Warp(marginal) if marginal else None


@np.errstate(all="ignore")
def marginal_laplace(
    target: po.Target, start: po.Gaussian, strides: po.Array | None = None
) -> po.Gaussian | None:
    """A normal at the marginal mode of the leading scales, and the others' mode given them."""
    strides = _leaders(target, start) if strides is None else strides
    point, axes, leading = start.mean, _across(target.space, start, strides), []
    for stride in strides:
        if not (profile := _profiled(target, point, stride, axes)):
            return None
        point, along, axes = profile
        leading.append(along)
    return po.Gaussian(point, np.column_stack([*leading, axes.T]))


def bottomless(target: po.Target, peak: Peak) -> list[po.Diagnostic]:
    """A neck that holds as much mass at every depth, as under a 1 / tau prior for a group scale."""
    frame, space = peak.gaussian, target.space
    narrowest = 1 / np.linalg.norm(peak.whitener, axis=1).max()
    if peak.regular or space.dim == 1 or narrowest > 1e-3 or remaining(target) < 400 * space.dim:
        return []
    stride = _leaders(target, frame)[0]
    axes = _across(space, frame, stride[None])
    stations = frame.mean + np.outer([0, 3, 6, 9], stride)
    values, log_sds, _ = _widths(target, stations, np.stack([axes] * len(stations)))
    level = np.ptp(values + log_sds.sum(1)) < 0.3 and np.ptp(log_sds.sum(1)) > 3
    return [improper([space.labels[np.abs(stride).argmax()]], flat=False)] if level else []


def _profiled(
    target: po.Target, point: po.Array, stride: po.Array, axes: po.Array
) -> tuple[po.Array, po.Array, po.Array] | None:
    """The mode of Laplace's marginal density along a stride, a step of one sd, and the axes there.

    It serves shallow necks, as in a non-centred hierarchy, whose joint mode is far from the mass.
    """
    stations: list[tuple[float, po.Array, po.Array]] = []
    while stride.any() and len(stations) < MOST_STRIDES and remaining(target) > 2 * len(point) ** 2:
        value = target.log_density(point[None])
        measured = slopes_along(target, point[None], value, axes[None], cross=True)
        (axes,), (slope,), *_ = newton_axes(*measured, axes[None])
        point = point + slope @ axes
        reached = target.log_density(point[None])[0]
        mass = reached + np.linalg.slogdet(axes @ axes.T)[1] / 2
        # If Newton's step fails, the others are far from normal and Laplace's mass means nothing.
        if not (np.isfinite(mass) and reached > value[0] - 1):
            return None
        stations.append((mass, point, axes))
        masses = [station[0] for station in stations]
        if mass < max(masses) - 0.3 and (best := int(np.argmax(masses))) > 0:
            (before, behind, _), (here, point, axes), (after, ahead, _) = stations[
                best - 1 : best + 2
            ]
            sd = min(1 / np.sqrt(2 * here - before - after + 1e-9), 2.0)
            shift = np.clip((after - before) / 2 * sd**2, -0.5, 0.5)
            return point + shift * (ahead - behind) / 2, sd * (ahead - behind) / 2, axes
        if len(stations) == 2 and mass < masses[0]:
            # The summit is at or behind the start.
            stations, stride = stations[::-1], -stride
            _, point, axes = stations[-1]
        point = point + stride
    return None


def _opened(target: po.Target, neck: po.Gaussian, way: po.Array, axes: po.Array) -> Warp | None:
    """The map that opens from a deep neck, along `way`, towards the bulk."""
    near = _widths(target, neck.mean + np.outer([0, 0.1], way), np.stack([axes, axes]))[1]
    openings = 10 * (near[1] - near[0])
    if not (np.isfinite(openings).all() and (depth := openings.max()) > DEEP):
        return None
    rates = np.where(np.abs(openings) > 0.1 * depth, openings / depth, 0)
    grown = axes * np.exp(np.outer(depth + STATIONS, rates))[..., None]
    stations = neck.mean + np.outer(1 + STATIONS / depth, way)
    values, log_sds, offsets = _widths(target, stations, grown)
    masses = values + (log_sds + np.square(offsets) / 2).sum(1) + STATIONS * rates.sum()
    if not np.isfinite(masses).any():
        return None
    # The sum over axes overstates far offsets, so the first clear summit is the one to trust.
    masses = np.where(np.isfinite(masses), masses, -np.inf)
    best = int(np.argmax(np.append(np.diff(masses) < 0, True) & (masses > -np.inf)))
    coefficients = np.zeros((ROLES, len(way), 2))
    coefficients[LOG_SCALE, 1:] = np.column_stack([np.full(len(rates), 0.1), rates])
    coefficients[BEND, 1:, 0] = np.clip(offsets[best], -2, 2) / 2
    coefficients[LOG_SCALE, 0, 0], coefficients[LEFT, 0, 0] = -0.5, -1.0
    root = np.column_stack([way / depth, grown[best].T * np.exp(log_sds[best])])
    features = ((UNIT, UNIT), ((0, LINEAR), UNIT))
    return Warp(po.Gaussian(stations[best], root), features, coefficients, pinned=True)
