"""From an integrator's points and weights to a Solution."""

import math
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posteriori._base.estimate import Estimate
from posteriori._base.types import Array
from posteriori._estimation.designs import Replicated
from posteriori._estimation.quantities import Names
from posteriori._estimation.sample_table import FILLED_POINTS, InterpolatedSample, SampleTable
from posteriori._estimation.solution import Solution
from posteriori._estimation.weighted_sample import EPSILON, Design, WeightedSample, weigh
from posteriori._evaluation.monitored import precision, refuse_as_empty
from posteriori._model.protocols import Target
from posteriori._priors.joint import Priors

Fill = Callable[[int, int, np.random.Generator], tuple[Array, Array, Array]]
FILL_REPLICATES = 16


class Weighed(NamedTuple):
    weighted: WeightedSample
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
    target: Target, points: Array, log_weights: Any, design: Design, log_embedded: Any = None
) -> Weighed:
    """The weighted sample, the points that it kept, and the log of the weights' sum."""
    log_weights = np.asarray(log_weights, dtype=float)
    if log_weights.shape != (len(points),):
        raise ValueError(f"{len(points)} points need as many log weights, not {log_weights.shape}.")
    if log_embedded is not None:
        log_embedded = np.asarray(log_embedded, dtype=float)
        if log_embedded.shape[1:] != log_weights.shape or not (log_embedded < np.inf).all():
            raise ValueError(
                f"Rivals are log weights below +inf, of shape (m, {len(points)}), "
                f"but got {log_embedded!r:.80} of shape {log_embedded.shape}."
            )
        log_embedded = log_embedded if len(log_embedded) else None
    if not np.isfinite(points).all():
        usable = np.isfinite(points).all(1)
        log_weights = np.where(usable, log_weights, -np.inf)
        log_embedded = None if log_embedded is None else np.where(usable, log_embedded, -np.inf)
    top = log_weights.max()
    if top == -np.inf:
        refuse_as_empty(target)
    if not top < np.inf:
        raise ValueError(
            "Some log weights are NaN or +inf. Is the proposal's density zero at its own draws?"
        )
    weights, embedded, kept, design, log_total = weigh(log_weights, design, log_embedded)
    size = abs(getattr(target, "highest", log_total))
    noise = precision(target) * size / 2 if math.isfinite(size) else 0.0
    points = points[kept]
    weighted = WeightedSample(target.space.natural(points).T, weights, design, embedded, noise)
    error = weighted.evidence_error() + noise + EPSILON * (16 + abs(log_total))
    return Weighed(weighted, points, Estimate(log_total, error))


def interpolation(
    target: Target, fill: Fill, rule: WeightedSample, factor: float
) -> InterpolatedSample:
    """Turn a rule's `fill` into a source of replicated samples of about `n` points."""

    def make(n: int, rng: np.random.Generator) -> SampleTable:
        size = math.ceil(n / FILL_REPLICATES)
        points, log_weights, log_embedded = fill(FILL_REPLICATES, size, rng)
        design = Replicated(size * np.arange(FILL_REPLICATES + 1))
        kept = weighed(target, points, log_weights, design, log_embedded)
        return SampleTable(kept.weighted, kept.points)

    seed = zlib.crc32(rule.table[:, :64].tobytes())
    return InterpolatedSample(make, seed=seed, size=round(factor * FILLED_POINTS))


def solution_of(
    target: Target, kept: Weighed, evidence: bool, interpolation: InterpolatedSample | None = None
) -> Solution:
    """Weighed points, with what the target declares of its names and priors."""
    declared = getattr(target, "priors", None)
    priors = declared if isinstance(declared, Priors) else None
    return Solution(
        samples=SampleTable(kept.weighted, kept.points),
        log_evidence=kept.log_evidence if evidence else None,
        names=Names.of(target.space),
        interpolation=interpolation,
        priors=priors,
        proper=getattr(target, "proper", True) and (priors is None or priors.proper),
        normalised=getattr(target, "normalised", priors is not None),
    )
