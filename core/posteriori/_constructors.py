"""From an integrator's points and weights to the clouds that a Posterior holds."""

import math
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posteriori._cloud import EPSILON, Cloud, Design, weigh
from posteriori._designs import Replicated
from posteriori._metered import precision, refuse_as_empty
from posteriori._protocols import Target
from posteriori._results import Estimate
from posteriori._sheets import Filling, Sheet
from posteriori._types import Array

Fill = Callable[[int, int, np.random.Generator], tuple[Array, Array, Array]]
FILL_REPLICATES = 16


class Weighed(NamedTuple):
    cloud: Cloud
    points: Array
    log_evidence: Estimate


def as_points(points: ArrayLike, target: Target, axes: str) -> Array:
    """Check that points have the named axes, the last of which is the target's dimension."""
    array = np.asarray(points, dtype=float)
    if array.ndim != axes.count(",") + 1 or array.shape[-1] != target.space.dim or not array.size:
        raise ValueError(
            f"Expected free points of shape ({axes}) with dim = {target.space.dim}, "
            f"but got {array.shape}."
        )
    return array


def weighed(
    target: Target, points: Array, log_weights: Any, design: Design, log_rivals: Any = None
) -> Weighed:
    """The cloud of these points, those that it kept, and the log of the weights' sum."""
    log_weights = np.asarray(log_weights, dtype=float)
    if log_weights.shape != (len(points),):
        raise ValueError(f"{len(points)} points need as many log weights, not {log_weights.shape}.")
    if log_rivals is not None:
        log_rivals = np.asarray(log_rivals, dtype=float)
        if log_rivals.shape[1:] != log_weights.shape or not (log_rivals < np.inf).all():
            raise ValueError(
                f"Rivals are log weights below +inf, of shape (m, {len(points)}), "
                f"but got {log_rivals!r:.80} of shape {log_rivals.shape}."
            )
        log_rivals = log_rivals if len(log_rivals) else None
    if not np.isfinite(points).all():
        usable = np.isfinite(points).all(1)
        log_weights = np.where(usable, log_weights, -np.inf)
        log_rivals = None if log_rivals is None else np.where(usable, log_rivals, -np.inf)
    top = log_weights.max()
    if top == -np.inf:
        refuse_as_empty(target)
    if not top < np.inf:
        raise ValueError(
            "Some log weights are NaN or +inf. Is the proposal's density zero at its own draws?"
        )
    weights, rivals, kept, design, log_total = weigh(log_weights, design, log_rivals)
    size = abs(getattr(target, "highest", log_total))
    noise = precision(target) * size / 2 if math.isfinite(size) else 0.0
    points = points[kept]
    cloud = Cloud(target.space.natural(points).T, weights, design, rivals, noise)
    error = cloud.evidence_error() + noise + EPSILON * (16 + abs(log_total))
    return Weighed(cloud, points, Estimate(log_total, error))


def filling(target: Target, fill: Fill, rule: Cloud) -> Filling:
    """Turn a rule's `fill` into a source of replicated clouds of about `n` points."""

    def make(n: int, rng: np.random.Generator) -> Sheet:
        size = -(-n // FILL_REPLICATES)
        points, log_weights, log_rivals = fill(FILL_REPLICATES, size, rng)
        design = Replicated(size * np.arange(FILL_REPLICATES + 1))
        kept = weighed(target, points, log_weights, design, log_rivals)
        return Sheet(kept.cloud, kept.points)

    return Filling(make, seed=zlib.crc32(rule.table[:, :64].tobytes()))
