"""A chart from Laplace's approximation at each value of one parameter.

Draws cannot tell the shape of a neck that they have not entered, but the density can. Given its
scale, a hierarchy is nearly normal however narrow it is.

References
----------
Tierney and Kadane (1986), JASA 81(393), 82-86.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

import posteriori as po
from posteriori_plugins._charts import Affine, Bend, Chart, turning

MOST_KNOTS = 24
NEWTON_STEPS = 5
DIFFERENCE = 0.02
# The march ends where the parameter's marginal density has fallen by this much, as a log.
DEPTH = 10.0


def suspects(target: po.Target, frame: Affine, rng: np.random.Generator) -> po.Array:
    """The two free coordinates along which the density's slope and curvature change most."""
    dim = len(frame.centre)
    points = frame.centre + np.concatenate([np.zeros((1, dim)), frame.following, -frame.following])
    across = np.linalg.qr(rng.standard_normal((dim, min(dim, 8))))[0].T @ frame.colour
    steps = np.broadcast_to(DIFFERENCE * across, (len(points), *across.shape))
    slope, curvature = po.differences(
        target, points, target.log_density(points), steps, cross=False
    )
    with np.errstate(all="ignore"):
        stiffness = np.abs(np.einsum("nii->ni", curvature)) + 0.1 * DIFFERENCE**2
        stretching = np.log(stiffness[1 : dim + 1] / stiffness[dim + 1 :])
        bending = (slope[1 : dim + 1] + slope[dim + 1 :] - 2 * slope[0]) / stiffness[0] ** 0.5
    return np.argsort(-np.nansum(stretching**2 + bending**2, axis=1))[:2]


class _Slice(NamedTuple):
    """The conditional mode in turned coordinates, a root of the covariance, and the log mass."""

    point: po.Array
    root: po.Array
    log_mass: float
    first_miss: float


def _conditional(
    target: po.Target, turned: Affine, point: po.Array, root: po.Array, stop: po.Stop
) -> _Slice | None:
    """Newton's method over all coordinates but the first, from a guess at the answer."""
    misses: list[float] = []
    while len(misses) < NEWTON_STEPS and stop.remaining > (len(point) + 2) ** 2:
        free = turned.inverse(point[None])[0]
        value, steps = target.log_density(free), DIFFERENCE * root @ turned.colour[1:]
        slope, curvature = po.differences(target, free, value, steps[None])
        if not np.isfinite(curvature).all():
            return None
        stiffness, axes = np.linalg.eigh(-curvature[0] / DIFFERENCE**2)
        whitening = (axes / np.sqrt(np.maximum(np.abs(stiffness), 0.04))).T
        newton, root = whitening @ slope[0] / DIFFERENCE, whitening @ root
        misses.append(float(np.linalg.norm(newton)))
        point = point + np.append(0, newton @ root)
        if misses[-1] < 0.7 and stiffness[0] > 0.04:
            log_mass = value[0] + misses[-1] ** 2 / 2 + np.linalg.slogdet(root)[1]
            return _Slice(point, root, log_mass, misses[0])
    return None


def _march(
    target: po.Target, turned: Affine, centre: _Slice, stride: float, stop: po.Stop
) -> list[_Slice]:
    """Slices ever further from the centre, as far apart as straight lines between them allow."""
    slices, heading = [centre], np.eye(len(centre.point))[0]
    for _ in range(MOST_KNOTS):
        last = slices[-1]
        if last.log_mass < max(each.log_mass for each in slices) - DEPTH:
            break
        found = _conditional(target, turned, last.point + stride * heading, last.root, stop)
        if found is None:
            if abs(stride := stride / 3) < 0.05:
                break
            continue
        slices.append(found)
        heading = (found.point - last.point) / stride
        change = np.abs(np.log(np.linalg.svd(found.root @ np.linalg.inv(last.root))[1])).max()
        stride *= 1.3 if found.first_miss < 1.5 and change < 0.7 else 0.85
    return slices[1:]


def _normal_scores(knots: po.Array, log_masses: po.Array) -> po.Array:
    """Of the knots, under a marginal density that is log-linear between them."""
    heights = np.maximum(log_masses - log_masses.max(), -25)
    between = np.diff(knots) * np.exp(heights[:-1]) * special.exprel(np.diff(heights))
    masses = np.concatenate([np.exp(heights[:1]), between, np.exp(heights[-1:])])
    return np.asarray(special.ndtri(np.cumsum(masses)[:-1] / masses.sum()))


def profile(target: po.Target, frame: Affine, axis: int, stop: po.Stop) -> Chart | None:
    """The chart driven by this free coordinate, or None if its slices are far from normal."""
    dim = len(frame.centre)
    turned = frame.then(turning(frame.colour[:, axis] / np.linalg.norm(frame.colour[:, axis])))
    with np.errstate(all="ignore"):
        if not (centre := _conditional(target, turned, np.zeros(dim), np.eye(dim - 1), stop)):
            return None
        below, above = (_march(target, turned, centre, stride, stop) for stride in (-0.6, 0.6))
    if min(len(below), len(above)) < 1:
        return None
    slices = [*below[::-1], centre, *above]
    points, roots = np.array([s.point for s in slices]), np.array([s.root for s in slices])
    # In a normal hierarchy, the axes that serve the centre and the neck serve every slice.
    neck = roots[np.linalg.slogdet(roots)[1].argmin()]
    colour = np.eye(dim)
    colour[1:, 1:] = np.linalg.svd(neck @ np.linalg.inv(centre.root))[2] @ centre.root
    whiten = np.linalg.inv(colour)
    aligned = Affine(np.zeros(dim), whiten, colour, float(np.linalg.slogdet(whiten)[1]))
    log_scales = np.zeros_like(points)
    log_scales[:, 1:] = np.log(np.linalg.norm(roots @ whiten[1:, 1:], axis=1))
    scores = _normal_scores(points[:, 0], np.array([each.log_mass for each in slices]))
    if not (np.diff(scores).min() > 0 and math.isfinite(scores.sum())):
        return None
    bend = Bend(points[:, 0], 0.9 * scores, points @ whiten, log_scales)
    return Chart((turned.then(aligned), bend), 6.0 + 2 * dim)
