"""A batch of evaluated points, as a verdict on the proposal that they came from."""

import math

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori_plugins.approximation.rqmc import Replicates
from posteriori_plugins.distributions.defensive import DefensiveMixture
from posteriori_plugins.distributions.features import LEADING

# Numbers in the points by which a proposal is judged. Every batch keeps its own.
MOST_JUDGED = 2**21
NOTHING = np.empty(0)
# One far point may not make an estimate's variance more than this many times the evidence's.
MOST_INFLATION = 10
# In the divergence, the guess is mixed with this share of the target, which bounds each term.
SMOOTHING = 0.02
# A point counts more than its weight from this many sds out, and at most this many times more.
FAR_SDS, MOST_INFLUENCE = 2, 100
# Over slabs of this many points, these steps between log weights mean blurred and lost.
SLAB, SCATTERS = 16, np.array([2.0, 8.0])
# With less than this share of log weights blurred, no slab can be, and none is looked at.
FEW_BLURRED = 0.003
# A tail lies beyond one sd, and holds at most this share of the points.
TAIL_SHARE = 1 / 8
# The mass within this many sds of where a tail is lost stands for the mass beyond.
MARGIN = 0.4


@attrs.frozen(eq=False)
class PilotBatch:
    """Fresh points from one proposal, and what they say of it.

    Parameters
    ----------
    values
        The target's log densities.
    log_ideal
        The log weights that the points would have if the proposal's guess were exact.
    excess
        The normalised weights less the ideal ones.
    influence
        The normalised weights, raised for points so far out that they matter more to a mean.
    efficiency
        The effective sample size, as a share of the points.
    excess_variance
        The variance, for each point, that the proposal's flaws add to the worst estimate.
    divergence
        Kullback and Leibler's, which is steadier than `excess_variance` while the fit is poor.
    """

    proposal: DefensiveMixture
    points: po.Array
    values: po.Array
    log_proposal: po.Array
    log_ideal: po.Array
    excess: po.Array = NOTHING
    influence: po.Array = NOTHING
    efficiency: float = 0.0
    excess_variance: float = np.inf
    divergence: float = np.inf
    log_evidence: float = -np.inf

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, proposal: DefensiveMixture, run: Replicates) -> PilotBatch:
        space = run.target.space
        points, log_proposal, log_guess, values = fields = run.flat(MOST_JUDGED // space.dim)
        if not (usable := np.isfinite(log_proposal) & np.isfinite(points).all(1)).all():
            points, log_proposal, log_guess, values = (field[usable] for field in fields)
        log_weights, log_ideal = values - log_proposal, log_guess - log_proposal
        batch = cls(proposal, points, values, log_proposal, log_ideal)
        if log_weights.max(initial=-np.inf) == -np.inf:
            return batch
        weights, ideal = special.softmax(log_weights), special.softmax(log_ideal)
        squares = _standardised_squares(space.natural(points), weights)
        flaws = np.square(weights - ideal) * (weights + ideal > 1e-12)
        of_evidence, of_worst_mean = flaws.sum(), np.nan_to_num(flaws @ squares).max()
        variance = np.clip(of_worst_mean, of_evidence, MOST_INFLATION * of_evidence)
        farthest = np.sqrt(np.nan_to_num(squares.max(1)))
        ratios = (weights + 1e-300) / (ideal + SMOOTHING * weights + 1e-300)
        heaviest = log_weights.argmax()
        return attrs.evolve(
            batch,
            excess=weights - ideal,
            influence=weights * np.clip(farthest / FAR_SDS, 1, MOST_INFLUENCE),
            efficiency=1 / (weights @ weights) / len(points),
            excess_variance=len(points) * variance,
            divergence=weights @ np.log(ratios) + SMOOTHING,
            log_evidence=log_weights[heaviest] - math.log(weights[heaviest] * len(usable)),
        )

    def uncovered_mass(self) -> po.Array:
        """The influence of points next to where the proposal blurs, and where it loses the target.

        Down a funnel or along a bent ridge the weights do not grow: they scatter, and nearly all
        are tiny, so that the tail seems to end. What lies just inside that point, along each
        leading coordinate, tells how much may lie beyond it.
        """
        alive, worst = self.values > -np.inf, np.zeros(len(SCATTERS))
        log_weights = (self.values - self.log_proposal)[alive]
        ratios = log_weights - self.log_ideal[alive]
        ratios -= np.median(ratios)
        if np.mean(np.abs(ratios) > SCATTERS[0]) < FEW_BLURRED:
            return worst
        # A tail that is only heavier than the guess is not lost: the heavy copies reach it.
        ratios = np.minimum(ratios, SCATTERS[0])
        weights, influence = special.softmax(log_weights), self.influence[alive]
        heaviest = self.proposal.maps[self.proposal.shares.argmax()]
        leading = heaviest.whiten(self.points[alive])[:, :LEADING]
        leading -= weights @ leading
        for row in (leading / np.sqrt(weights @ np.square(leading))).T:
            order = np.argsort(row)
            for u, ranked in ((row, order), (-row, order[::-1])):
                count = min((u > 1).sum(), int(TAIL_SHARE * len(u))) // SLAB * SLAB
                slabs = ranked[len(u) - count :].reshape(-1, SLAB)
                for level, slab in enumerate(_first_scattered(ratios[slabs])):
                    if slab < len(slabs):
                        frontier = u[slabs[slab, SLAB // 2]]
                        worst[level] = max(worst[level], influence[u > frontier - MARGIN].sum())
        return worst


def _standardised_squares(natural: po.Array, weights: po.Array) -> po.Array:
    """Squared distances from the mean in sds, found in two steps so that none overflows."""
    offsets = np.abs(natural - weights @ natural)
    squares = np.square(np.minimum(offsets / (weights @ offsets + 1e-300), 1e100))
    return np.asarray(squares / (weights @ squares + 1e-300))


def _first_scattered(log_ratios: po.Array) -> po.Array:
    """For each of SCATTERS, the first slab from which on they all scatter that much."""
    # Differences between neighbours remove any smooth error in the tail's own weight.
    medians = np.sort(np.abs(np.diff(log_ratios)))[:, SLAB // 2 - 1]
    least_from_here_on = np.minimum.accumulate(medians[::-1])[::-1]
    return np.searchsorted(least_from_here_on, SCATTERS)
