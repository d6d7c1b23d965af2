"""A chart from Laplace's approximation at each value of one parameter."""

import math

import numpy as np
from scipy import special

import posteriori as po
from posteriori_plugins.distributions.transforms import (
    Affine,
    ConditionalAffine,
    TransformedDistribution,
)
from posteriori_plugins.hierarchy.slices import (
    Slices,
    central_slice,
    driven_by,
    joined,
    slices,
)

MOST_KNOTS = 24
# The march ends where the parameter's marginal density has fallen by this much, as a log.
DEPTH = 10.0


def _march(
    target: po.Target, turned: Affine, centre: Slices, stride: float, stop: po.Stop
) -> list[Slices]:
    """Slices ever further from the centre, as far apart as straight lines between them allow."""
    path, heading = [centre], np.eye(1, centre.points.shape[1])
    for _ in range(MOST_KNOTS):
        last = path[-1]
        if last.log_masses[0] < max(each.log_masses[0] for each in path) - DEPTH:
            break
        found = slices(target, turned, last.points + stride * heading, last.roots, stop)
        if found.log_masses[0] == -np.inf:
            if abs(stride := stride / 3) < 0.05:
                break
            continue
        path.append(found)
        heading = (found.points - last.points) / stride
        change = np.abs(np.log(np.linalg.svdvals(found.roots @ np.linalg.inv(last.roots)))).max()
        stride *= 1.3 if found.first_misses[0] < 1.5 and change < 0.7 else 0.85
    return path[1:]


def _normal_scores(knots: po.Array, log_masses: po.Array) -> po.Array:
    """Of the knots, under a marginal density that is log-linear between them."""
    heights = np.maximum(log_masses - log_masses.max(), -25)
    between = np.diff(knots) * np.exp(heights[:-1]) * special.exprel(np.diff(heights))
    masses = np.concatenate([np.exp(heights[:1]), between, np.exp(heights[-1:])])
    return np.asarray(special.ndtri(np.cumsum(masses)[:-1] / masses.sum()))


def profile(
    target: po.Target, frame: Affine, axis: int, stop: po.Stop
) -> TransformedDistribution | None:
    """The chart driven by this free coordinate, or None if its slices are far from normal."""
    dim = len(frame.centre)
    turned = driven_by(frame, np.array([axis]))
    with np.errstate(all="ignore"):
        if (centre := central_slice(target, turned, 1, stop)).log_masses[0] == -np.inf:
            return None
        below, above = (_march(target, turned, centre, stride, stop) for stride in (-0.6, 0.6))
    if min(len(below), len(above)) < 1:
        return None
    points, roots, log_masses, _ = joined([*below[::-1], centre, *above])
    # In a normal hierarchy, the axes that serve the centre and the neck serve every slice.
    neck = roots[np.linalg.slogdet(roots)[1].argmin()]
    colour = np.eye(dim)
    colour[1:, 1:] = np.linalg.svd(neck @ np.linalg.inv(centre.roots[0]))[2] @ centre.roots[0]
    whiten = np.linalg.inv(colour)
    aligned = Affine(np.zeros(dim), whiten, colour, float(np.linalg.slogdet(whiten)[1]))
    log_scales = np.zeros_like(points)
    log_scales[:, 1:] = np.log(np.linalg.norm(roots @ whiten[1:, 1:], axis=1))
    scores = _normal_scores(points[:, 0], log_masses)
    if not (np.diff(scores).min() > 0 and math.isfinite(scores.sum())):
        return None
    bend = ConditionalAffine(points[:, 0], 0.9 * scores, points @ whiten, log_scales)
    return TransformedDistribution((turned.then(aligned), bend), 6.0 + 2 * dim)
