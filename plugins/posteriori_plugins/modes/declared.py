"""The modes that a mixture prior declares: one for each choice of components.

A spike has a basin too small for any search to find, and a slab under it has no maximum of its own.
So the search runs with each mixture replaced by one wide normal, and each mode that it finds is
multiplied by the components in closed form.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import TargetView

# The choices that are carried from one entry to the next hold at most this many numbers in all.
BEAM_NUMBERS, WIDEST_BEAM = 2**22, 4096
# The closed form is exact only for normal densities, so a choice is kept down to this log share.
KEPT_DEPTH = 16.0


class Unmixed(TargetView):
    """The target with each mixture prior replaced by the normal with its mean and variance."""

    gradient = hessian = mixed_priors = None

    def __init__(self, target: po.Target, point: po.Array) -> None:
        super().__init__(target)
        self._mixed = target.mixed_priors  # type: ignore[attr-defined]
        self.entries = self._mixed.components(point)
        self.axes = [entry.axis for entry in self.entries]
        self.means = np.array([np.average(e.means, weights=e.weights) for e in self.entries])
        self.sds = np.sqrt([
            np.average(entry.sds**2 + (entry.means - mean) ** 2, weights=entry.weights)
            for entry, mean in zip(self.entries, self.means, strict=True)
        ])  # fmt: skip

    def log_density(self, points: po.Array) -> po.Array:
        found = np.array(self.target.log_density(points))
        inside = points[possible := found > -np.inf]
        normal = _log_normal(inside[:, self.axes], self.means, self.sds).sum(1)
        found[possible] += normal - self._mixed.log_density(inside)
        return found

    def mixed_modes(self, modes: Sequence[po.LocalMode]) -> tuple[list[po.LocalMode], float]:
        """The true target's modes, from this one's. Also the share of mass that was left out."""
        means = np.array([mode.point for mode in modes])
        covariances = np.array([mode.gaussian.covariance for mode in modes])
        masses, lost = np.array([mode.log_mass for mode in modes]), 0.0
        width = int(np.clip(BEAM_NUMBERS // self.space.dim**2, 2, WIDEST_BEAM))
        for entry, mean, sd in zip(self.entries, self.means, self.sds, strict=True):
            choices = [
                _swapped(means, covariances, masses + np.log(weight), entry.axis, (mean, sd), new)
                for weight, *new in zip(entry.weights, entry.means, entry.sds, strict=True)
            ]
            means, covariances, masses = map(np.concatenate, zip(*choices, strict=True))
            order = np.argsort(-masses)
            lost += special.softmax(masses)[order[width:]].sum()
            means, covariances, masses = (
                means[order[:width]],
                covariances[order[:width]],
                masses[order[:width]],
            )
        kept = masses > masses[0] - KEPT_DEPTH
        gaussians = map(po.Gaussian, means[kept], _roots(covariances[kept]), strict=True)
        pairs = zip(gaussians, masses[kept], strict=True)
        return [
            po.LocalMode(gaussian, mass - gaussian.log_volume) for gaussian, mass in pairs
        ], lost


def _log_normal(x: po.Array, mean: po.Array | float, sd: po.Array | float) -> po.Array:
    return np.asarray(-0.5 * ((x - mean) / sd) ** 2 - np.log(sd * math.sqrt(2 * math.pi)))


def _swapped(
    means: po.Array,
    covariances: po.Array,
    log_masses: po.Array,
    axis: int,
    old: Sequence[float],
    new: Sequence[float],
) -> tuple[po.Array, po.Array, po.Array]:
    """Normals of these masses, with one coordinate's normal prior, a mean and an sd, replaced."""
    mean, column = means[:, axis], covariances[:, axis]
    variance = column[:, axis]
    # The likelihood's own precision is what the old prior leaves, and is not negative.
    new_variance = 1 / (np.maximum(1 / variance - old[1] ** -2, 0) + new[1] ** -2)
    pull = (new[0] - mean) / new[1] ** 2 - (old[0] - mean) / old[1] ** 2
    gain = _log_normal(mean, *new) - _log_normal(mean, *old)
    gain += (pull**2 * new_variance + np.log(new_variance / variance)) / 2
    slopes = column / variance[:, None]
    shrinkage = (variance - new_variance)[:, None, None] * slopes[:, None] * slopes[..., None]
    return (
        means + slopes * (pull * new_variance)[:, None],
        covariances - shrinkage,
        log_masses + gain,
    )


def _roots(covariances: po.Array) -> po.Array:
    """Square roots, which survive the rounding that a very narrow spike leaves."""
    sds = np.sqrt(np.abs(covariances.diagonal(axis1=1, axis2=2)))[..., None] + 1e-300
    variances, axes = np.linalg.eigh(covariances / sds / sds.mT)
    return np.asarray(sds * axes * np.sqrt(np.maximum(variances, 1e-14))[:, None])
