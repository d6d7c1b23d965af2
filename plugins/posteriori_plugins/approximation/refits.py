"""The ways in which a DefensiveMixture can be fitted to evaluated points."""

from collections.abc import Callable

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import effective_size, log_sum_exp, match_moments
from posteriori_plugins.approximation.pilots import PilotBatch
from posteriori_plugins.approximation.training import TrainingSet
from posteriori_plugins.distributions import ordering
from posteriori_plugins.distributions.defensive import DefensiveMixture
from posteriori_plugins.distributions.em import fit_gaussian_mixture
from posteriori_plugins.distributions.fit_density import WeightedPoints, fit_map
from posteriori_plugins.distributions.triangular import TriangularMap

MOST_COMPONENTS = 24
# A map is refitted if it has more points than these, and a new one needs these effective points.
FEWEST_POINTS, FEWEST_PER_DIM, NEW_COMPONENT_PER_DIM = 10, 2, 15
# A map keeps this much of its old share, so that one unlucky batch cannot lose a mode.
INERTIA = 0.03
# A point belongs to each map that has more than this log share of its density.
LEAST_LOG_RESPONSIBILITY = -4

type Refit = Callable[[TriangularMap, WeightedPoints], TriangularMap]


@attrs.frozen
class Refits:
    """Ways to fit one map.

    Parameters
    ----------
    pilot
        The first batch, if it was close enough to show which coordinates bend the others.
    """

    space: po.Space
    steps: int
    goal: float
    pilot: PilotBatch | None

    def _on_axes(self, gaussian: po.Gaussian, sample: WeightedPoints) -> TriangularMap:
        if pilot := self.pilot:
            ordered = ordering.by_residuals(self.space, gaussian, pilot.points, pilot.excess)
        else:
            ordered = ordering.by_causality(self.space, gaussian, sample)
        start = TriangularMap(ordering.standardised(ordered, sample))
        return fit_map(start, sample, self.steps, self.goal)

    def continued(self, old: TriangularMap, sample: WeightedPoints) -> TriangularMap:
        """From where the last fit ended."""
        if old.features or old.nested:
            return fit_map(old, sample, self.steps, self.goal)
        return self._on_axes(old.gaussian, sample)

    def uncorrelated(self, old: TriangularMap, sample: WeightedPoints) -> TriangularMap:
        """Afresh, without correlations that may hold only at the mode."""
        diagonal = po.Gaussian(old.gaussian.mean, np.diag(old.gaussian.sds))
        return self._on_axes(ordering.standardised(diagonal, sample), sample)

    def rotated(self, old: TriangularMap, sample: WeightedPoints) -> TriangularMap:
        """Afresh, for curvature that does not lie along the model's axes."""
        start = TriangularMap(ordering.by_third_moments(old.gaussian, sample), rotates=True)
        return fit_map(start, sample, self.steps, self.goal)

    def affine(self, old: TriangularMap, sample: WeightedPoints) -> TriangularMap:
        return TriangularMap(match_moments(old.gaussian, sample.points, sample.weights))


def refit(mixture: DefensiveMixture, way: Refit, training: TrainingSet) -> DefensiveMixture:
    """Improve each map on its own part of the target, and weigh the parts."""

    def improved(old: TriangularMap, own: TrainingSet) -> TriangularMap:
        has_enough = own.alive > FEWEST_POINTS + FEWEST_PER_DIM * old.dim
        return way(old, own.weighted()) if has_enough else old

    if len(mixture.maps) == 1:
        return DefensiveMixture((improved(mixture.maps[0], training),))
    terms = mixture.terms(training.points)
    log_responsibilities = terms - log_sum_exp(terms)
    weights = special.softmax(training.values + training.log_volumes)
    masses = np.exp(log_responsibilities) @ weights
    masses = np.maximum((1 - INERTIA) * masses + INERTIA * mixture.shares, 1e-9)
    maps = []
    for old, logs in zip(mixture.maps, log_responsibilities, strict=True):
        own = training._replace(values=training.values + logs)
        maps.append(improved(old, own.part(logs > LEAST_LOG_RESPONSIBILITY)))
    return DefensiveMixture(tuple(maps), masses)


def split(
    mixture: DefensiveMixture, rng: np.random.Generator, training: TrainingSet
) -> DefensiveMixture:
    """A mixture of normals, with up to about twice the components."""
    points, _, weights, _ = training.weighted()
    gaussians = [old.gaussian for old in mixture.maps]
    whole = match_moments(gaussians[0], points, weights)
    supported = int(effective_size(weights) / (NEW_COMPONENT_PER_DIM * points.shape[1]))
    extra = max(0, min(2 * len(gaussians) + 1, MOST_COMPONENTS, supported) - len(gaussians))
    shares = np.append(mixture.shares, np.full(extra, 1 / len(gaussians)))
    centres = points[rng.choice(len(points), extra, p=weights)]
    gaussians += [po.Gaussian(centre, whole.root / 2) for centre in centres]
    gaussians, shares = fit_gaussian_mixture(points, weights, gaussians, shares)
    return DefensiveMixture(tuple(map(TriangularMap, gaussians)), shares)
