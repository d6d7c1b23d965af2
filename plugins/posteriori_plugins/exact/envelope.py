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
from posteriori_plugins.distributions.fit_draws import rough_frame, whitening
from posteriori_plugins.distributions.transforms import Affine, TransformedDistribution
from posteriori_plugins.mcmc.kernel_mixture import GeometricPath, Particles

# The df and the scale of each t distribution that guards the tails.
GUARDS = ((5.0, 1.2), (2.0, 2.0), (0.5, 4.0))
ROUNDS = 4
LEAST_SHARE = 0.04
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
    guards: list[TransformedDistribution]

    def log_ratios(self, proposal: po.Distribution) -> po.Array:
        return np.asarray(self.log_target - proposal.log_density(self.points))


def probe(target: po.Target, guess: po.Distribution, rng: np.random.Generator) -> Probes:
    """Weighted points from a guess at the posterior, then from ever heavier tails round it."""
    dim = target.space.dim
    size = int(np.clip(remaining(target) // 16, 32, 256 * (dim + 1)))
    used: list[po.Distribution] = [guess]
    seen = GeometricPath(target, guess).draw(size, rng)
    seen, draws = seen.take(seen.log_target > -np.inf), seen.points
    log_weights = seen.log_ratio
    for _ in range(ROUNDS):
        if len(log_weights):
            power = tempering_exponent(log_weights, min(0.5, (8 + 8 * dim) / len(log_weights)))
            draws = seen.points[resample(special.softmax(power * log_weights), size, rng)]
        frame = rough_frame(draws := draws[np.isfinite(draws).all(1)])
        frame = frame.then(whitening(frame.forward(draws)[0]))
        guards = [
            TransformedDistribution((frame.then(Affine.scaling(dim, scale)),), dof)
            for dof, scale in GUARDS
        ]
        used.append(MixtureDistribution(guards, np.ones(len(guards))))
        far = GeometricPath(target, used[-1]).draw(size, rng)
        seen = Particles(*(np.concatenate(pair) for pair in zip(seen, far, strict=True)))
        if not len((seen := seen.take(seen.log_target > -np.inf)).points):
            raise po.UnsupportedTarget(
                f"Rejection found no density at any of {len(used) * size:,} probes. Raise "
                'max_evaluations, or use method="auto".'
            )
        log_weights = seen.log_target - MixtureDistribution(used, np.ones(len(used))).log_density(
            seen.points
        )
        weights = special.softmax(log_weights)
        # A poor guess places the guards poorly, and then their own points place them better.
        if weights.max() * size < 10:
            break
    log_evidence = float(log_weights.max() - math.log(len(used) * size * weights.max()))
    kept = weights > NEGLIGIBLE
    return Probes(seen.points[kept], seen.log_target[kept], weights[kept], log_evidence, guards)


def guarded(guess: po.Distribution, probes: Probes) -> MixtureDistribution:
    """The guess mixed with its guards, in the shares that keep the largest ratio lowest."""
    parts = [guess, *probes.guards]
    logs = np.array([part.log_density(probes.points) for part in parts])
    shares = np.full(len(parts), 1 / len(parts))
    for _ in range(40):
        terms = logs + np.log(shares)[:, None]
        total = log_sum_exp(terms)
        # A high power of the ratio is a smooth stand-in for its maximum.
        wishes = np.exp(terms - total) @ special.softmax(8 * (probes.log_target - total))
        shares = np.maximum(0.9 * shares + 0.1 * wishes, LEAST_SHARE)
    return MixtureDistribution(parts, shares)
