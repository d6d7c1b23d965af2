"""A first map for a funnel, from the shape that a climb measured far down its neck.

Samples reach too little of a neck to learn that shape, and a map that has it slightly wrong loses
the neck's mass without any sign in its weights.
"""

from __future__ import annotations

import numpy as np

import posteriori as po
from posteriori_plugins._frames import in_order
from posteriori_plugins._warp import BEND, LEFT, LINEAR, LOG_SCALE, ROLES, UNIT, Warp

# Where the funnel is measured, in e-folds of its width from the place of most mass seen so far.
STATIONS = np.arange(-3.0, 3.1, 0.5)


def _widths(target: po.Target, points: po.Array, axes: po.Array) -> tuple[po.Array, ...]:
    """At each point: the log density; and along each axis the log sd and the peak's offset in sds."""
    values = target.log_density(points)
    slope, curvature = po.differences(target, points, values, axes / 4, cross=False)
    sds = 1 / np.sqrt(-curvature.diagonal(axis1=1, axis2=2))
    return values, np.log(sds / 4), slope * sds


def funnel(target: po.Target, neck: po.Gaussian, bulk: po.Gaussian) -> Warp | None:
    """The map that opens from the neck towards the bulk, if one coordinate governs its width."""
    space, sds = target.space, np.linalg.norm(bulk.root, axis=1)
    # The coordinates that are squeezed may have moved far too, but they are not the cause.
    travel = np.abs(neck.mean - bulk.mean) / sds
    squeeze = np.minimum(np.linalg.norm(neck.root, axis=1) / sds, 1)
    frame = in_order(space, neck, (0.3 + travel * squeeze) ** 2)
    leads = np.abs(frame.root[:, 0]) / np.linalg.norm(frame.root, axis=1)
    way = (bulk.mean - neck.mean) * (np.arange(space.dim) == leads.argmax())
    axes = frame.root.T[1:]
    near = _widths(target, neck.mean + np.outer([0, 0.1], way), np.stack([axes, axes]))[1]
    openings = 10 * (near[1] - near[0])
    if not (np.isfinite(openings).all() and (depth := openings.max(initial=0)) > 2):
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
    coefficients = np.zeros((ROLES, space.dim, 2))
    coefficients[LOG_SCALE, 1:] = np.column_stack([np.full(len(rates), 0.1), rates])
    coefficients[BEND, 1:, 0] = np.clip(offsets[best], -2, 2) / 2
    coefficients[LOG_SCALE, 0, 0], coefficients[LEFT, 0, 0] = -0.5, -0.9
    root = np.column_stack([way / depth, grown[best].T * np.exp(log_sds[best])])
    features = ((UNIT, UNIT), ((0, LINEAR), UNIT))
    return Warp(po.Gaussian(stations[best], root), features, coefficients, pinned=True)
