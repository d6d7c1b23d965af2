"""The design of Markov chains, whose points are correlated."""

import math

import attrs
import numpy as np

from posteriori._base.diagnostic import Diagnostic
from posteriori._base.types import Array
from posteriori._estimation.designs import widening

# Longer chains are summed in blocks first. That leaves the variance of their total as it is.
MOST_BLOCKS = 512
LEAST_DRAWS_A_CHAIN = 10
# Where chains mix well the sequence ends within these lags, which cost a tenth of transforming all.
FIRST_LAGS = 16
# Chains interact if their sum's variance is larger than theirs apart by so many of its own standard
# errors, or in any case by this multiple.
INTERACTION_ERRORS, INTERACTION_EXCESS = 2.5, 1.5


@attrs.frozen(eq=False)
class Chained:
    """Markov chains that ran side by side, stored step by step. They may interact.

    Influences are centred on the mean of all chains, so chains that disagree show as correlation
    that never dies away, and widen the error.
    """

    steps: int
    chains: int

    def error(self, weights: Array, influence: Array) -> Array:
        terms = (influence * weights).reshape(len(influence), self.steps, self.chains)
        if self.steps > MOST_BLOCKS:
            starts = np.arange(0, self.steps, math.ceil(self.steps / MOST_BLOCKS))
            terms = np.add.reduceat(terms, starts, axis=1)
        # The sum over chains shows interaction; single chains show the rest, with less noise.
        together, degrees = _variance_of_total(terms.sum(2, keepdims=True))
        apart, apart_degrees = _variance_of_total(terms)
        excess = np.minimum(INTERACTION_ERRORS * np.sqrt(2 / degrees), INTERACTION_EXCESS)
        interacting = together > apart * (1 + excess)
        variance = np.where(interacting, together, apart)
        degrees = np.where(interacting, degrees, apart_degrees)
        return np.asarray(np.sqrt(variance * (1 + 1 / degrees)) * widening(degrees))

    def evidence_error(self, weights: Array) -> float:
        return float(self.error(np.ones_like(weights), weights[None] - weights.mean())[0])

    def diagnostics(self, effective: float) -> list[Diagnostic]:
        """Diagnostics of chains that are worth `effective` independent draws in all."""
        if effective >= LEAST_DRAWS_A_CHAIN * self.chains:
            return []
        remedy = "Run the chains for longer, drop more warm-up, and look for one that is stuck."
        if self.chains > self.steps:
            remedy += " Check too that the array is (steps, chains, dim)."
        cause = (
            f"Each of {self.chains:,} chains of {self.steps:,} steps is worth only "
            f"{effective / self.chains:.1f} independent draws, too few to show that they agree and "
            "have forgotten their starts."
        )
        return [Diagnostic(cause, remedy, code="short_chains")]


@attrs.frozen(eq=False)
class IndependentChains(Chained):
    """Many chains that never interact. The spread of their totals holds at any autocorrelation."""

    def error(self, weights: Array, influence: Array) -> Array:
        shape = self.steps, self.chains
        totals = np.einsum("isc,sc->ic", influence.reshape(-1, *shape), weights.reshape(shape))
        return np.asarray(np.sqrt(self.chains * totals.var(1, ddof=1)) * widening(self.chains - 1))


def _variance_of_total(terms: Array) -> tuple[Array, Array]:
    """For each row of `(rows, steps, chains)`, the variance of its sum and its degrees of freedom.

    References
    ----------
    Geyer (1992), Statistical Science 7(4): the initial monotone sequence.
    """
    _, steps, chains = terms.shape
    if chains > 1 and steps > FIRST_LAGS:
        covariance = np.zeros((len(terms), steps - steps % 2))
        flat = terms.reshape(len(terms), -1)
        for lag in range(FIRST_LAGS):
            covariance[:, lag] = np.vecdot(
                flat[:, lag * chains :], flat[:, : (steps - lag) * chains]
            )
        first = covariance[:, :FIRST_LAGS]
        if (lasting := (first[:, 0::2] + first[:, 1::2] > 0).all(1)).any():
            covariance[lasting] = _autocovariances(terms[lasting])
    else:
        covariance = _autocovariances(terms)
    pairs = covariance[:, 0::2] + covariance[:, 1::2]
    pairs = np.maximum(np.minimum.accumulate(pairs, axis=1), 0)
    # Antithetic chains can beat independent draws, but the sum is too noisy to say by how much.
    variance = np.maximum(2 * pairs.sum(1) - covariance[:, 0], covariance[:, 0] / 4)
    window = 4 * (pairs > 0).sum(1) + 1
    return variance, np.maximum(steps * chains / window, 1)


def _autocovariances(terms: Array) -> Array:
    """Sums of lagged products over all chains, for an even number of lags."""
    steps = terms.shape[1]
    spectrum = np.fft.rfft(terms, 1 << (2 * steps - 1).bit_length(), axis=1)
    power = (np.square(spectrum.real) + np.square(spectrum.imag)).sum(2)
    return np.fft.irfft(power, axis=1)[:, : steps - steps % 2]
