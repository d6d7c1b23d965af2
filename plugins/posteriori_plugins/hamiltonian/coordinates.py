"""The coordinates in which the chains move, where the target is near to a standard normal."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.hamiltonian.hierarchy import Frame, HierarchyMap, fit_hierarchy
from posteriori_plugins.hamiltonian.metric import low_rank_metric
from posteriori_plugins.pathfinder.normal import LowRankGaussian

# One chain in so many is held back, to judge whether the hierarchy's map helps.
HELD_BACK = 4
# The hyperparameters are the slowest coordinates. So the map must cut their divergence to this
# share, and may raise that of all coordinates by the factor.
CLEAR_WIN, TOLERATED = 0.9, 1.1


@attrs.frozen(eq=False)
class Coordinates:
    """From latent points z through a metric, and then a hierarchy's map if any, to free points."""

    metric: LowRankGaussian
    hierarchy: HierarchyMap | None = None

    def forward(self, latent: po.Array) -> tuple[po.Array, po.Array | float, Frame | None]:
        """The free points, the varying part of the log Jacobian, and what `pull` needs."""
        y = self.metric.mean + self.metric.offsets(latent)
        return self.hierarchy.forward(y) if self.hierarchy else (y, 0.0, None)

    def pull(self, gradients: po.Array, frame: Frame | None) -> po.Array:
        """The gradient of the latent points' log density."""
        if self.hierarchy and frame:
            gradients = self.hierarchy.pull(gradients, frame)
        return self.metric.whiten_gradients(gradients)

    def inverse(self, points: po.Array) -> tuple[po.Array, Frame | None]:
        y, frame = self.hierarchy.inverse(points) if self.hierarchy else (points, None)
        return self.metric.whiten(y), frame

    def divergence(self, points: po.Array, gradients: po.Array) -> po.Array:
        """Fisher's, from the standard normal, at some draws: a term for each coordinate."""
        latent, frame = self.inverse(points)
        return np.asarray(np.square(latent + self.pull(gradients, frame)).mean(0))


def fit_coordinates(
    space: po.Space, points: po.Array, gradients: po.Array, rng: np.random.Generator
) -> Coordinates:
    """A low-rank metric, under a hierarchy's map if that does better on other chains."""
    held = np.arange(len(points)) % HELD_BACK == 0
    seen = points[~held], gradients[~held]
    if hierarchy := fit_hierarchy(space, *seen):
        y, frame = hierarchy.inverse(seen[0])
        pulled = hierarchy.pull(seen[1], frame)
        if np.isfinite(y).all() and np.isfinite(pulled).all():
            nested = Coordinates(low_rank_metric(y, pulled, rng), hierarchy)
            plain = Coordinates(low_rank_metric(*seen, rng))
            ours, theirs = (c.divergence(points[held], gradients[held]) for c in (nested, plain))
            axes = hierarchy.basis.axes
            wins = ours[axes].sum() < CLEAR_WIN * theirs[axes].sum()
            return nested if wins and ours.sum() < TOLERATED * theirs.sum() else plain
    return Coordinates(low_rank_metric(points, gradients, rng))
