"""Thin tails, which hold variance long after they stop holding mass.

A tail that bends away from the proposal gets no draws, so no weight shows it. Where the draws begin
to fit badly, the tail is followed outwards by Laplace's approximation to the marginal density.

References
----------
Tierney and Kadane (1986), JASA 81(393), 82-86.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import match_moments
from posteriori_plugins.approximation.pilots import PilotBatch
from posteriori_plugins.distributions.defensive import DefensiveMixture
from posteriori_plugins.distributions.triangular import TriangularMap
from posteriori_plugins.hierarchy.conditional import conditional_modes

# Each step takes a few Hessians, which is too dear in more dimensions.
MOST_DIM = 20
# A tail begins this many sds out. It is followed if the proposal misplaces this share of an entry's
# variance there, and so many are at most.
TAIL_SDS, MISPLACED_VARIANCE, MOST_TAILS = 3.0, 0.05, 3
# The first step, in sds; how a step changes after a success and a failure; and the most steps.
FIRST_STEP, GROWTH, SHRINKAGE, MOST_STEPS = 0.75, 1.2, 0.4, 20
# A tail has ended where a step adds less than this share of the variance.
NEGLIGIBLE_VARIANCE = 1e-4
# A normal's sd along the tail is this share of its step, so that neighbours overlap.
OVERLAP = 0.7
# The proposal fails to reach a place whose points would get this many times the mean weight.
OUTSIZED = 10.0
# The normals along the tails get this many points for each of the proposal's own.
TAIL_SHARE = 0.3


class _Section(NamedTuple):
    """A part of a tail, with its share of the variance of the entry that it matters to most."""

    gaussian: po.Gaussian
    variance: float
    log_density: float


@np.errstate(all="ignore")
def with_tails(
    target: po.Target, batch: PilotBatch, tol: float, *, is_rough: bool
) -> DefensiveMixture | None:
    """The batch's proposal with normals along its tails, if it misses variance that matters.

    A rough density can hold anything between the steps, so none of its tails counts as reached.
    """
    if target.space.dim > MOST_DIM or not batch.efficiency:
        return None
    weights = special.softmax(batch.values - batch.log_proposal)
    natural = np.nan_to_num(target.space.natural(batch.points))
    mean = weights @ natural
    sd = np.sqrt(weights @ np.square(np.where(weights[:, None] > 0, natural - mean, 0)))
    z = np.nan_to_num((natural - mean) / sd)
    sides = np.clip(np.concatenate([z, -z], axis=1), 0, 1e6)
    misplaced = (weights if is_rough else np.abs(batch.excess)) @ np.where(
        sides > TAIL_SDS, sides**2, 0
    )
    worst = [i for i in np.argsort(-misplaced)[:MOST_TAILS] if misplaced[i] > MISPLACED_VARIANCE]
    if not worst:
        return None
    proposal, sections = batch.proposal, []
    bulk = match_moments(proposal.maps[0].gaussian, batch.points, weights)
    tails = weights * (sides.T[worst] > TAIL_SDS - 1)
    starts = tails @ batch.points / tails.sum(1, keepdims=True)
    if is_rough:  # Past a cliff there are no draws, but there may be a plateau.
        starts = np.vstack([starts, 2 * bulk.mean - starts[0]])
    for start in starts:
        axis = int(np.argmax(np.abs(start - bulk.mean) / bulk.sds))
        found = []
        for gaussian, value, log_mass in _along_marginal(target, bulk, start, axis):
            squares = np.nan_to_num((target.space.natural(gaussian.mean[None]) - mean) / sd) ** 2
            variance = float(np.exp(log_mass - batch.log_evidence) * squares.max())
            if not NEGLIGIBLE_VARIANCE < variance < math.inf:
                break
            found.append(_Section(gaussian, variance, value - batch.log_evidence))
        missed = [section for section in found if is_rough or _is_missed(proposal, section)]
        if sum(section.variance for section in missed) > tol:
            sections += found
    if not sections:
        return None
    # The root evens out the shares, as Laplace's masses are rough.
    shares = np.sqrt([section.variance for section in sections])
    maps = [TriangularMap(section.gaussian) for section in sections]
    return DefensiveMixture(
        (*proposal.maps, *maps), np.append(proposal.shares, TAIL_SHARE * shares / shares.sum())
    )


def _is_missed(proposal: DefensiveMixture, section: _Section) -> bool:
    log_weight = section.log_density - proposal.log_density(section.gaussian.mean[None])[0]
    return bool(log_weight > math.log(OUTSIZED))


def _along_marginal(
    target: po.Target, bulk: po.Gaussian, point: po.Array, axis: int
) -> Iterator[tuple[po.Gaussian, float, float]]:
    """Normals at ever further values of one coordinate, each with its log height and log mass."""
    dim = len(point)
    free = np.arange(dim) != axis
    precision = bulk.whitener @ bulk.whitener.T
    axes = np.zeros((1, dim - 1, dim))
    axes[0][:, free] = np.linalg.inv(np.linalg.cholesky(precision[np.ix_(free, free)]))
    step = (point - bulk.mean) * FIRST_STEP * bulk.sds[axis] / abs(point - bulk.mean)[axis]
    previous = None
    for _ in range(MOST_STEPS):
        found = conditional_modes(target, point[None], axes)
        if found.log_masses[0] == -np.inf:
            if previous is None:
                return
            step = SHRINKAGE * step
            point = previous + step
            continue
        point, axes = found.points[0], found.axes
        step = step if previous is None else point - previous
        gaussian = po.Gaussian(point, np.vstack([axes[0], OVERLAP * step]).T)
        log_mass = found.log_masses[0] + (dim - 1) * math.log(2 * math.pi) / 2
        value = float(target.log_density(point[None])[0])
        yield gaussian, value, log_mass + math.log(abs(step[axis]))
        previous, step = point, GROWTH * step
        point = previous + step
