"""The proposal from which adaptation starts."""

import itertools
from typing import Protocol

import numpy as np

import posteriori as po
from posteriori.toolkit import MixtureDistribution, match_moments
from posteriori_plugins.approximation.circles import unwound_proposal
from posteriori_plugins.approximation.halo import halo_around
from posteriori_plugins.distributions.defensive import DefensiveMixture
from posteriori_plugins.distributions.em import fit_gaussian_mixture
from posteriori_plugins.distributions.transforms import Transform
from posteriori_plugins.distributions.triangular import TriangularMap
from posteriori_plugins.modes.relevance import log_relevance

# A rough mode's mass is only a guess, so it starts with enough points to be weighed.
LEAST_ROUGH_SHARE = 0.1
NEGLIGIBLE_SHARE = 1e-7
# A halo starts with this many points for each of the modes', and is then fitted like them.
HALO_SHARE = 0.5
# Another method's distribution is imitated on this many of its draws, with up to so many normals,
# until the divergence from it is below this.
IMITATION_DRAWS, MOST_IMITATORS, CLOSE_IMITATION = 2000, 6, 0.3


class Hierarchy(Protocol):
    """What adaptation asks of `NestedLaplace`, or of a replacement for it."""

    def transform(self, target: po.Target, mode: po.LocalMode) -> Transform | None:
        """A map from standard normal points to the mass around a mode, or None if it has none."""


def as_hierarchy(given: Hierarchy | None) -> Hierarchy | None:
    """The same object, once it is seen to be one."""
    if given is None or (hasattr(given, "transform") and not isinstance(given, type)):
        return given
    raise TypeError(
        "hierarchy must be NestedLaplace(), None, or an object with a method "
        f"transform(target, mode), not {given!r:.80}."
    )


def hierarchical_map(
    hierarchy: Hierarchy | None, target: po.Target, mode: po.LocalMode
) -> TriangularMap | None:
    """The hierarchy's transform, if any, as a map that can be fitted further."""
    found = None if hierarchy is None else hierarchy.transform(target, mode)
    if found is None or isinstance(found, TriangularMap):
        return found
    dim = target.space.dim
    return TriangularMap(po.Gaussian(np.zeros(dim), np.eye(dim)), nested=found)


def at_modes(
    space: po.Space, modes: po.Modes, maps: list[TriangularMap | None]
) -> DefensiveMixture:
    """A mixture of each mode's map, or of its Gaussian where it has none."""
    floors = [0 if mode.is_quadratic else LEAST_ROUGH_SHARE for mode in modes]
    shares = np.maximum(modes.shares, floors)
    kept = np.maximum(shares, np.exp(log_relevance(space, modes))) > NEGLIGIBLE_SHARE
    chosen = [own or TriangularMap(mode.gaussian) for mode, own in zip(modes, maps, strict=True)]
    return DefensiveMixture(tuple(itertools.compress(chosen, kept)), shares[kept])


def initial_proposal(
    target: po.Target,
    modes: po.Modes,
    earlier: po.Distribution | None,
    hierarchy: Hierarchy | None,
    rng: np.random.Generator,
) -> DefensiveMixture:
    """A map at every mode, mixed equally with an earlier stage's proposal if there is one.

    No weight can show a mode that a proposal misses, so another method's is never used alone.
    """
    if isinstance(earlier, DefensiveMixture):
        return earlier
    maps = [hierarchical_map(hierarchy, target, mode) if mode.neck else None for mode in modes]
    own = unwound_proposal(target, modes, rng) or at_modes(target.space, modes, maps)
    if modes[0].is_quadratic and (halo := halo_around(target, modes[0], rng)):
        own = DefensiveMixture((*own.maps, TriangularMap(halo)), np.append(own.shares, HALO_SHARE))
    if earlier is None:
        return own
    gaussians, shares = _imitated(earlier, modes[0].gaussian, rng)
    return DefensiveMixture(
        (*own.maps, *map(TriangularMap, gaussians)), np.append(own.shares, shares)
    )


def _imitated(
    distribution: po.Distribution, reference: po.Gaussian, rng: np.random.Generator
) -> tuple[list[po.Gaussian], po.Array]:
    """A mixture of normals like a distribution, with each new one where it fits worst."""
    if isinstance(distribution, po.Gaussian):
        return [distribution], np.ones(1)
    points = distribution.sample(IMITATION_DRAWS, rng)
    points = points[np.isfinite(points).all(1)]
    if len(points) <= points.shape[1]:
        return [], np.empty(0)
    weights, logs = np.full(len(points), 1 / len(points)), distribution.log_density(points)
    whole = match_moments(reference, points, weights)
    gaussians, shares = [whole], np.ones(1)
    while len(gaussians) < MOST_IMITATORS:
        gaps = logs - MixtureDistribution(gaussians, shares).log_density(points)
        if gaps.mean() < CLOSE_IMITATION:
            break
        gaussians.append(po.Gaussian(points[gaps.argmax()], whole.root / 2))
        shares = np.append(shares, shares.mean())
        gaussians, shares = fit_gaussian_mixture(points, weights, gaussians, shares)
    return gaussians, shares
