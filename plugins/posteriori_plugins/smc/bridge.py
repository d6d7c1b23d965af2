"""The evidence by bridge sampling."""

import math

import numpy as np
from scipy import special

import posteriori as po

# The fixed-point iteration for the log evidence.
MOST_ITERATIONS, TOLERANCE = 100, 1e-5
# In standard errors and in tols: how far the tempering weights' log evidence may lie above the
# bridge's, and below it. Weights with a long tail usually fall short of their mean.
MOST_ABOVE, MOST_BELOW = np.array([5, 1]), np.array([8, 5])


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
    for _ in range(MOST_ITERATIONS):
        at_proposed = special.expit(proposed - value)
        at_sampled = special.expit(value - sampled).mean(1)
        above, below = max(at_proposed.mean(), 1e-300), max(weights @ at_sampled, 1e-300)
        value += (step := math.log(above) - math.log(below))
        if abs(step) < TOLERANCE:
            break
    first = np.var(at_proposed / above) / len(at_proposed)
    second = np.square(weights * (at_sampled / below - 1)).sum() / max(1 - weights @ weights, 1e-12)
    return po.Estimate(value, math.sqrt(first + second)), float(first / (first + second + 1e-300))


def check_evidence(bridged: po.Estimate, log_evidence: po.Array, tol: float) -> list[po.Diagnostic]:
    """A doubt if the replicates' tempering weights, which measure all of the mass, disagree."""
    count = len(log_evidence)
    tempered = float(special.logsumexp(log_evidence)) - math.log(count)
    error = math.hypot(np.exp(log_evidence - tempered).std() / count**0.5, bridged.error)
    gap = tempered - bridged.value
    if -MOST_BELOW @ [error, tol] < gap < MOST_ABOVE @ [error, tol]:
        return []
    return [
        po.Diagnostic(
            f"Two measurements of the log evidence differ by {abs(gap):.2g}, so the particles "
            "have probably missed, or misweighed, a part of the posterior.",
            "Raise max_evaluations, or give a start that covers every mode.",
            code="evidence_mismatch",
        )
    ]
