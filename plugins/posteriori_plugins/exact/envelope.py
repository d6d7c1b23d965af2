"""Finding a proposal and a constant that hold a target's density under them."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import (
    MixtureDistribution,
    log_sum_exp,
    remaining,
    resample,
    tempering_exponent,
)
from posteriori_plugins.distributions.fit_draws import standardising, whitening
from posteriori_plugins.distributions.transforms import Affine, TransformedDistribution
from posteriori_plugins.mcmc.particles import GeometricPath, Particles

# The df and the scale of each defensive t distribution, from light tails to very heavy ones.
DEFENSIVE_TAILS = ((5.0, 1.2), (2.0, 2.0), (0.5, 4.0))
# Each round of probes takes this share of the budget, within limits.
ROUNDS, ROUND_SHARE, FEWEST_PROBES, MOST_PROBES_PER_DIM = 4, 1 / 16, 32, 256
# Weights are flattened until this many are effective for each dimension, to fit a covariance to.
EFFECTIVE_PER_DIM = 8
# The rounds end when no probe weighs more than this many of one round's equal shares.
HEAVIEST_PROBE = 10
# The search for the mixture's weights: its steps, their damping, and the least weight.
ITERATIONS, DAMPING, LEAST_SHARE = 40, 0.1, 0.04
# A high power of the ratio is a smooth stand-in for its maximum.
RATIO_POWER = 8
# A probe that stands for less of the posterior than this cannot raise the envelope.
NEGLIGIBLE = 1e-12
# Room for the top of the ratio to lie a little above the highest probe, as a log.
MARGIN = 0.05


class Probes(NamedTuple):
    """Points across the posterior and far into its tails, and its estimated log evidence."""

    points: po.Array
    log_target: po.Array
    weights: po.Array
    log_evidence: float
    defensive: list[TransformedDistribution]

    def log_ratios(self, proposal: po.Distribution) -> po.Array:
        return np.asarray(self.log_target - proposal.log_density(self.points))


def probe(target: po.Target, guess: po.Distribution, rng: np.random.Generator) -> Probes:
    """Weighted points from a guess at the posterior, then from ever heavier tails round it."""
    dim = target.space.dim
    most = MOST_PROBES_PER_DIM * (dim + 1)
    size = int(np.clip(ROUND_SHARE * remaining(target), FEWEST_PROBES, most))
    used: list[po.Distribution] = [guess]
    seen = GeometricPath(target, guess).draw(size, rng)
    seen, draws = seen.take(seen.log_target > -np.inf), seen.points
    log_weights = seen.log_ratio
    for _ in range(ROUNDS):
        if len(log_weights):
            share = min(0.5, EFFECTIVE_PER_DIM * (dim + 1) / len(log_weights))
            power = tempering_exponent(log_weights, share)
            draws = seen.points[resample(special.softmax(power * log_weights), size, rng)]
        draws = draws[np.isfinite(draws).all(1)]
        defensive = _defensive_components(draws)
        used.append(MixtureDistribution(defensive, np.ones(len(defensive))))
        far = GeometricPath(target, used[-1]).draw(size, rng)
        seen = Particles(*(np.concatenate(pair) for pair in zip(seen, far, strict=True)))
        seen = seen.take(seen.log_target > -np.inf)
        if not len(seen.points):
            raise po.UnsupportedTarget(
                f"Rejection found no density at any of {len(used) * size:,} probes. Raise "
                'max_evaluations, or use method="auto".'
            )
        pooled = MixtureDistribution(used, np.ones(len(used)))
        log_weights = seen.log_target - pooled.log_density(seen.points)
        weights = special.softmax(log_weights)
        # A poor guess places the components poorly, and then their own points place them better.
        if weights.max() * size < HEAVIEST_PROBE:
            break
    log_evidence = float(log_weights.max() - math.log(len(used) * size * weights.max()))
    kept = weights > NEGLIGIBLE
    return Probes(seen.points[kept], seen.log_target[kept], weights[kept], log_evidence, defensive)


def _defensive_components(draws: po.Array) -> list[TransformedDistribution]:
    rough = standardising(draws)
    affine = rough.after(whitening(rough.whiten(draws)))
    return [
        TransformedDistribution((Affine(affine.mean, scale * affine.root),), df)
        for df, scale in DEFENSIVE_TAILS
    ]


def guarded(guess: po.Distribution, probes: Probes) -> MixtureDistribution:
    """The guess mixed with the defensive components, so as to keep the largest ratio lowest."""
    parts = [guess, *probes.defensive]
    logs = np.array([part.log_density(probes.points) for part in parts])
    shares = np.full(len(parts), 1 / len(parts))
    for _ in range(ITERATIONS):
        terms = logs + np.log(shares)[:, None]
        total = log_sum_exp(terms)
        focus = special.softmax(RATIO_POWER * (probes.log_target - total))
        responsibilities = np.exp(terms - total) @ focus
        shares = np.maximum(shares + DAMPING * (responsibilities - shares), LEAST_SHARE)
    return MixtureDistribution(parts, shares)
