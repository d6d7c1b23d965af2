"""The evidence by bridge sampling."""

import math

import numpy as np
from scipy import special

import posteriori as po


def bridge(
    proposed: po.Array, sampled: po.Array, log_weights: po.Array
) -> tuple[po.Estimate, float]:
    """The log evidence, and the share of its variance that is due to the proposal's draws.

    Parameters
    ----------
    proposed, sampled
        Log target minus log proposal, at independent draws from the proposal and at the target's
        draws. The latter are in equal runs, one for each independent replicate.
    log_weights
        The replicates' weights.

    References
    ----------
    Meng and Wong (1996), Statistica Sinica 6(4).
    """
    weights = special.softmax(log_weights)
    sampled, value = sampled.reshape(len(weights), -1), float(np.median(sampled))
    for _ in range(100):
        ours = special.expit(proposed - value)
        theirs = special.expit(value - sampled).mean(1)
        above, below = max(ours.mean(), 1e-300), max(weights @ theirs, 1e-300)
        value += (step := math.log(above) - math.log(below))
        if abs(step) < 1e-5:
            break
    first = np.var(ours / above) / len(ours)
    second = np.square(weights * (theirs / below - 1)).sum() / max(1 - weights @ weights, 1e-12)
    return po.Estimate(value, math.sqrt(first + second)), float(first / (first + second + 1e-300))
