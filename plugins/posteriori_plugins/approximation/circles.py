"""Coordinates in which a ridge that winds across the seams of several angles is in one piece.

Whole-number sums of angles, such as a + b, are angles too. Those that the posterior pins down take
the place of the model's own, and each one's seam is put opposite the mode.
"""

import itertools

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import remaining
from posteriori_plugins.distributions.defensive import DefensiveMixture
from posteriori_plugins.distributions.triangular import TriangularMap
from posteriori_plugins.modes.census import KEPT, Census, as_modes

# A sum replaces an angle if it has less than this share of the angle's variance.
NARROWER = 0.1
# An angle whose sd is a smaller share of a turn is too narrow to wind.
LEAST_SPREAD = 0.02


def _log_slopes(logits: po.Array) -> po.Array:
    return np.asarray((special.log_expit(logits) + special.log_expit(-logits)).sum(1))


@attrs.frozen(eq=False)
class Unwinding:
    """A `Transform` from the logits of sums of angles to those of the angles, all in turns.

    Parameters
    ----------
    angles
        Which free coordinates are angles. The others stay as they are.
    sums
        Whole numbers, a row for each sum, whose inverse is whole too.
    centre
        The angles at which every sum is halfway between its ends.
    """

    angles: po.Array
    sums: po.Array
    centre: po.Array

    def forward(self, latent: po.Array) -> tuple[po.Array, po.Array]:
        offsets = special.expit(latent[:, self.angles]) - 0.5
        turns = self.centre + offsets @ np.round(np.linalg.inv(self.sums)).T
        points = self._with_angles(latent, turns)
        return points, self._log_det(latent, points)

    def inverse(self, points: po.Array) -> tuple[po.Array, po.Array]:
        turns = (special.expit(points[:, self.angles]) - self.centre) @ self.sums.T + 0.5
        latent = self._with_angles(points, turns)
        return latent, self._log_det(latent, points)

    def _with_angles(self, points: po.Array, turns: po.Array) -> po.Array:
        points, margin = np.array(points), np.finfo(float).epsneg
        points[:, self.angles] = special.logit(np.clip(turns % 1, margin, 1 - margin))
        return points

    def _log_det(self, latent: po.Array, points: po.Array) -> po.Array:
        return _log_slopes(points[:, self.angles]) - _log_slopes(latent[:, self.angles])


@attrs.frozen
class _Unwound:
    """The target as a density of an Unwinding's latent points."""

    target: po.Target
    unwinding: Unwinding

    @property
    def space(self) -> po.Space:
        return self.target.space

    @property
    def remaining(self) -> int:
        return remaining(self.target)

    def log_density(self, latent: po.Array) -> po.Array:
        points, log_det = self.unwinding.forward(latent)
        return np.asarray(self.target.log_density(points) - log_det)


def _narrow_sums(covariance: po.Array) -> po.Array:
    """Lagrange's reduction: add multiples of one row to another while that narrows it much."""
    sums = np.eye(len(covariance))
    for i, j in [*itertools.permutations(range(len(sums)), 2)] * len(sums):
        own, shared, other = (sums[a] @ covariance @ sums[b] for a, b in [(i, i), (i, j), (j, j)])
        multiple = round(shared / other)
        remainder = own - 2 * multiple * shared + multiple**2 * other
        if own > LEAST_SPREAD**2 and remainder < NARROWER * own:
            sums[i] -= multiple * sums[j]
    return sums


def _unwinding(angles: po.Array, gaussian: po.Gaussian) -> Unwinding | None:
    centre = special.expit(gaussian.mean[angles])
    root = gaussian.root[angles] * (centre * (1 - centre))[:, None]
    if not np.abs(root).max(1).all():
        return None
    sums = _narrow_sums(root @ root.T)
    return None if (sums == np.eye(len(sums))).all() else Unwinding(angles, sums, centre)


@np.errstate(all="ignore")
def unwound_proposal(
    target: po.Target, modes: po.Modes, rng: np.random.Generator
) -> DefensiveMixture | None:
    """A map at each mode that is left after unwinding, or None if no ridge winds."""
    angles = target.space.circular
    if angles.sum() < 2 or modes.diagnostics:
        return None
    # A normal that was matched to a bent ridge is too round to show how it winds.
    tried = (_unwinding(angles, mode.gaussian) for mode in (*modes, *modes.endpoints))
    if not (unwinding := next(filter(None, tried), None)):
        return None
    census = Census(_Unwound(target, unwinding), rng)
    if census.affordable < len(modes):
        return None
    starts = unwinding.inverse(np.array([mode.point for mode in modes]))[0]
    values = census.target.log_density(starts)
    if not (values > -np.inf).all():
        return None
    census.climb_from(starts, values)
    found = as_modes(census, [], "")
    maps = tuple(TriangularMap(mode.gaussian, nested=unwinding) for mode in found)
    return DefensiveMixture(maps, np.maximum(found.shares, np.exp(-KEPT)))
