"""A broad part of the posterior round a narrow core, which the core's draws would seldom reach."""

import math

import numpy as np

import posteriori as po
from posteriori.toolkit import remaining

# The shells that are probed, in units of the core's typical distance, and the rays through them.
SCALES, RAYS = np.geomspace(1, 32, 11), 9
# A halo is at least this much wider than its core. Heavy-tailed copies reach anything narrower.
LEAST_SCALE = 2.0
# It counts if one of its shells holds this share of the first shell's second moment.
LEAST_MOMENT = 0.05


def halo_around(
    target: po.Target, mode: po.LocalMode, rng: np.random.Generator
) -> po.Gaussian | None:
    """The mode's normal, widened to where the mass along most rays comes to a second maximum."""
    dim, gaussian = target.space.dim, mode.gaussian
    if remaining(target) < 10 * RAYS * len(SCALES):
        return None
    z = rng.standard_normal((RAYS, dim))
    z *= math.sqrt(dim) / np.linalg.norm(z, axis=1, keepdims=True)
    points = gaussian.mean + SCALES[:, None, None] * (z @ gaussian.root.T)
    values = target.log_density(points.reshape(-1, dim)).reshape(len(SCALES), RAYS)
    with np.errstate(invalid="ignore"):
        moments = np.sort(values, axis=1)[:, RAYS // 2] + (dim + 2) * np.log(SCALES)
        is_maximum = (moments[1:-1] > moments[:-2]) & (moments[1:-1] >= moments[2:])
    counts = is_maximum & (moments[1:-1] > moments[0] + math.log(LEAST_MOMENT))
    if not len(shells := 1 + np.flatnonzero(counts & (SCALES[1:-1] >= LEAST_SCALE))):
        return None
    # A normal's second moment is densest at a distance of the root of dim + 2.
    scale = SCALES[shells[moments[shells].argmax()]] * math.sqrt(dim / (dim + 2))
    return po.Gaussian(gaussian.mean, scale * gaussian.root)
