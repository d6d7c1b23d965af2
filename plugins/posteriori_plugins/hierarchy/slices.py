"""Laplace's approximation on slices of a target, where one or two parameters are held still.

Draws cannot tell the shape of a neck that they have not entered, but the density can. Given its
scales, a hierarchy is nearly normal however narrow it is.

References
----------
Tierney and Kadane (1986), JASA 81(393), 82-86.
"""

from typing import Any, NamedTuple

import numpy as np

import posteriori as po
from posteriori.toolkit import differences
from posteriori_plugins.distributions.transforms import Affine, turning

NEWTON_STEPS = 5
DIFFERENCE = 0.02
LEAST_STIFFNESS = 0.04


def suspects(target: po.Target, frame: Affine, rng: np.random.Generator) -> po.Array:
    """The two free coordinates that most change the density's shape in the others."""
    dim, chosen = len(frame.centre), np.empty(0, dtype=int)
    points = frame.centre + np.concatenate([np.zeros((1, dim)), frame.following, -frame.following])
    values = target.log_density(points)
    for known in range(2):
        # A scale and its effects sway each other, so the first suspect is then held still.
        rest = driven_by(frame, chosen).colour[known:]
        across = np.linalg.qr(rng.standard_normal((len(rest), min(len(rest), 12))))[0].T @ rest
        steps = np.broadcast_to(DIFFERENCE * across, (len(points), *across.shape))
        with np.errstate(all="ignore"):
            slope, curvature = differences(target, points, values, steps, cross=False)
            stiffness = np.abs(np.einsum("nii->ni", curvature)) + 0.1 * DIFFERENCE**2
            stretching = np.log(stiffness[1 : dim + 1] / stiffness[dim + 1 :])
            bending = (slope[1 : dim + 1] + slope[dim + 1 :] - 2 * slope[0]) / stiffness[0] ** 0.5
        # Bounded parameters are the usual scales, and so get the benefit of any doubt.
        sway = np.nansum(stretching**2 + bending**2, axis=1) * np.where(target.space.linear, 1, 4)
        sway[chosen] = -1
        chosen = np.append(chosen, sway.argmax())
    return chosen


def driven_by(frame: Affine, axes: po.Array) -> Affine:
    """The frame, turned so that its first coordinates alone move these free ones."""
    return frame.then(turning(frame.colour[:, axes]))


class Slices(NamedTuple):
    """Normal approximations, in a frame whose first coordinates are the drivers.

    Parameters
    ----------
    points
        The drivers' values, and the conditional mode of the rest.
    roots
        One sd in each direction of the rest, one to a row.
    log_masses
        The drivers' marginal density, or -inf where there is no clear mode.
    first_misses
        How many sds the first guess was off.
    """

    points: po.Array
    roots: po.Array
    log_masses: po.Array
    first_misses: po.Array

    def take(self, rows: Any) -> Slices:
        return Slices(*(field[rows] for field in self))


def slices(
    target: po.Target, frame: Affine, points: po.Array, roots: po.Array, stop: po.Stop
) -> Slices:
    """Newton's method on all slices at once, from guesses at their `points` and `roots`."""
    (count, dim), points, roots = points.shape, points.copy(), roots.copy()
    drivers, rows = dim - roots.shape[1], np.arange(count)
    log_masses, first_misses = np.full(count, -np.inf), np.zeros(count)
    for iteration in range(NEWTON_STEPS):
        if not 0 < len(rows) * (dim + 2) ** 2 < 2 * stop.remaining:
            break
        free = frame.inverse(points[rows])[0]
        values, steps = target.log_density(free), DIFFERENCE * roots[rows] @ frame.colour[drivers:]
        slope, curvature = differences(target, free, values, steps)
        smooth = np.isfinite(curvature).all((1, 2))
        rows, values = rows[smooth], values[smooth]
        stiffness, axes = np.linalg.eigh(-curvature[smooth] / DIFFERENCE**2)
        whitening = axes.mT / np.sqrt(np.maximum(np.abs(stiffness), LEAST_STIFFNESS))[..., None]
        newton = np.einsum("nij,nj->ni", whitening, slope[smooth] / DIFFERENCE)
        roots[rows], misses = whitening @ roots[rows], np.linalg.norm(newton, axis=1)
        points[rows, drivers:] += np.einsum("ni,nij->nj", newton, roots[rows])
        if not iteration:
            first_misses[rows] = misses
        done = (misses < 0.7) & (stiffness[:, 0] > LEAST_STIFFNESS)
        log_masses[rows[done]] = (values + misses**2 / 2 + np.linalg.slogdet(roots[rows])[1])[done]
        rows = rows[~done]
    return Slices(points, roots, log_masses, first_misses)


def central_slice(target: po.Target, frame: Affine, drivers: int, stop: po.Stop) -> Slices:
    dim = len(frame.centre)
    return slices(target, frame, np.zeros((1, dim)), np.eye(dim - drivers)[None], stop)


def joined(parts: list[Slices]) -> Slices:
    return Slices(*map(np.concatenate, zip(*parts, strict=True)))
