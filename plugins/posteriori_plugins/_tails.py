"""Probing far along rays from a peak, for mass or moments that never stop adding up."""

from __future__ import annotations

import numpy as np

import posteriori as po
from posteriori_plugins._climb import Peak, is_endless

FARTHEST_SDS = 1e12
FARTHEST_LOG = 60.0
NEGLIGIBLE = -7.0


def _listed(space: po.Space, weights: po.Array) -> list[str]:
    """The labels of the coordinates that take a real part in a direction."""
    chosen = np.flatnonzero(np.abs(weights) > 0.1 * np.abs(weights).max())
    return list(dict.fromkeys(space.labels[i] for i in chosen))[:8]


def improper(labels: list[str], flat: bool) -> po.Diagnostic:
    """The diagnostic for a density that does not fade along these parameters."""
    names = " and ".join(labels)
    if flat and len(labels) > 1:
        cause = f"{names} are not identified: the density is flat along a combination of them"
    elif flat:
        cause = f"The density does not change with {names}, which is unused or not identified"
    else:
        cause = f"The density does not fall off fast enough along {names}"
    return po.Diagnostic(
        f"{cause}, so the posterior is improper as far out as it was probed.",
        f"Give {names} a proper prior or bounds"
        + (", or fix or remove a parameter." if flat else ", and check the log density's sign."),
        fault="model",
        code="unidentified" if flat else "improper",
    )


def flat_ridge(space: po.Space, peak: Peak) -> list[po.Diagnostic]:
    """A direction in which the climb found no curvature at all."""
    root = peak.gaussian.root
    if peak.log_density > 1e100 or np.abs(peak.gaussian.mean).max() > 1e100:
        return [improper(_listed(space, peak.gaussian.mean), flat=False)]
    if is_endless(root):
        return [improper(_listed(space, np.minimum(np.abs(root).max(1), 1e40)), flat=True)]
    # How many times wider each coordinate is than when the others are held still.
    inflation = np.linalg.norm(root, axis=1) * np.linalg.norm(peak.whitener, axis=1)
    if inflation.max() > 1e10:
        return [improper(_listed(space, np.minimum(inflation, 1e8)), flat=True)]
    return []


def rays(space: po.Space, peak: Peak) -> po.Array:
    """Steps of one sd along each coordinate, alone and with the others following, both ways."""
    root = peak.gaussian.root
    following = (root / np.linalg.norm(root, axis=1, keepdims=True)) @ root.T
    alone = np.diag(1 / np.linalg.norm(peak.whitener, axis=1))
    steps = following if space.dim == 1 else np.concatenate([alone, following])
    return np.concatenate([steps, -steps])


def ray_origin(peak: Peak) -> po.Array:
    """A little off the peak, so that no ray runs down the massless neck of a funnel."""
    dim = len(peak.gaussian.mean)
    return np.asarray(
        peak.gaussian.mean + peak.gaussian.root @ np.cos(np.arange(dim) ** 2) / dim**0.5 / 4
    )


def farthest(space: po.Space, steps: po.Array) -> po.Array:
    """How many steps each ray is followed for."""
    logs = np.abs(steps[:, ~space.linear]).max(1, initial=1e-300)
    return np.asarray(np.minimum(FARTHEST_LOG / logs, FARTHEST_SDS))


def check_tails(
    target: po.Target, peak: Peak, steps: po.Array, far_values: po.Array
) -> list[po.Diagnostic]:
    """Name what diverges, given the log density at the `farthest` point of each ray."""
    space, centre, reach = target.space, ray_origin(peak), farthest(target.space, steps)
    # A second moment gains at most this much from distance, so lower rays need no second look.
    gain = np.log(reach) + 2 * np.maximum(np.log(reach), FARTHEST_LOG * (reach < FARTHEST_SDS))
    suspect = far_values - peak.log_density + gain > NEGLIGIBLE
    if not suspect.any():
        return []
    steps, reach, far_values = steps[suspect], reach[suspect], far_values[suspect]
    logged = reach < FARTHEST_SDS
    lengths = np.stack([np.where(logged, reach / 2, np.sqrt(reach)), reach])
    points = centre + lengths[..., None] * steps
    heights = np.stack([target.log_density(points[0]), far_values]) - peak.log_density
    # The mass in each e-fold of distance, or each unit of a log.
    mass = heights + np.where(logged, 0, np.log(lengths))

    def diverges(terms: po.Array) -> po.Array:
        return np.asarray((terms[1] > NEGLIGIBLE) & (terms[1] > terms[0] - 0.7))

    if (unbounded := diverges(mass + np.log(reach) * logged)).any():
        ray = np.where(unbounded, heights[1], -np.inf).argmax()
        sds = np.linalg.norm(peak.gaussian.root, axis=1)
        flat = bool(np.ptp(heights[:, ray]) < 0.01 and abs(heights[1, ray]) < 0.2)
        return [improper(_listed(space, steps[ray] / sds), flat)]
    here = space.natural(centre[None])
    spread = np.abs(space.natural(centre + peak.gaussian.root.T) - here).max(0) + 1e-300
    there = space.natural(points.reshape(-1, space.dim)).reshape(2, len(steps), -1)
    distance = np.log(np.abs(there - here) / spread + 1e-300)
    first, second = (diverges(mass[..., None] + k * distance).any(0) for k in (1, 2))
    return [
        po.infinite_moment(space.layout.labels[i], 1 if first[i] else 2)
        for i in np.flatnonzero(second)[:3]
    ]
