"""A distribution with heavy tails that covers every mode, from which sampling can start."""

from typing import Any

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import MixtureDistribution
from posteriori_plugins.distributions.transforms import Affine, TransformedDistribution

# A t's radius spreads more than a normal's, the more so in many dimensions, so df rises with them.
LEAST_DF, DF_PER_DIM = 3.0, 0.25
# Laplace's masses can be far off, so this much weight is shared equally among the modes.
EQUAL_WEIGHT = 0.3
# The weight of the prior, or of a t of this scale about the origin, beside 1 for Laplace's masses.
DEFENSIVE_WEIGHT, DEFENSIVE_SCALE = 0.15, 2.0


@attrs.frozen(eq=False)
class _Prior:
    target: Any

    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        uniform = np.maximum(rng.random((n, self.target.space.dim)), 2.0**-54)
        return np.asarray(self.target.from_unit_cube(uniform))

    def log_density(self, points: po.Array) -> po.Array:
        with np.errstate(all="ignore"):
            return np.asarray(np.fmax(self.target.log_prior(points), -np.inf))


def covering_distribution(target: po.Target, found: po.Modes) -> MixtureDistribution:
    """Student's t at each mode, and a little of the prior or of a wide distribution."""
    dim = target.space.dim
    parts: list[Any] = [
        TransformedDistribution((Affine.of(mode.gaussian),), max(LEAST_DF, DF_PER_DIM * dim))
        for mode in found.modes
    ]
    if all(getattr(target, name, None) for name in ("from_unit_cube", "log_prior")):
        parts.append(_Prior(target))
    else:
        parts.append(TransformedDistribution((Affine.scaling(dim, DEFENSIVE_SCALE),), LEAST_DF))
    weights = np.append(found.shares + EQUAL_WEIGHT / len(found.modes), DEFENSIVE_WEIGHT)
    return MixtureDistribution(parts, weights)
