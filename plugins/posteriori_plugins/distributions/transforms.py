"""Distributions that are Student's t in some smooth coordinates, and mixtures of them."""

import math
from typing import Any, Protocol

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import StudentT

LARGEST_LOG_SCALE = 40.0


class Transform(Protocol):
    """A smooth one-to-one map from latent points z to points x, both `(n, dim)`.

    Both directions also give log |dz/dx|, which added to z's log density is that of x.
    """

    def forward(self, latent: po.Array, /) -> tuple[po.Array, Any]:
        """From z to x."""

    def inverse(self, points: po.Array, /) -> tuple[po.Array, Any]:
        """From x to z."""


@attrs.frozen(eq=False)
class Affine:
    """`z = (x - centre) @ whiten`. Like a ConditionalAffine, both ways give log |dz/dx| too."""

    centre: po.Array
    whiten: po.Array
    colour: po.Array
    log_det: float

    @classmethod
    def of(cls, gaussian: po.Gaussian) -> Affine:
        """The map that makes this Gaussian a standard one."""
        dim = len(gaussian.mean)
        whiten = po.Gaussian(np.zeros(dim), gaussian.root).whiten(np.eye(dim))
        log_det = dim * math.log(2 * math.pi) / 2 - gaussian.log_volume
        return cls(gaussian.mean, whiten, gaussian.root.T, log_det)

    @classmethod
    def along(cls, centre: po.Array, axes: po.Array, sds: po.Array) -> Affine:
        """The map on to the orthonormal columns of `axes`, in units of `sds`."""
        return cls(centre, axes / sds, (axes * sds).T, -float(np.log(sds).sum()))

    @classmethod
    def scaling(cls, dim: int, sd: float) -> Affine:
        return cls.along(np.zeros(dim), np.eye(dim), np.full(dim, sd))

    @property
    def following(self) -> po.Array:
        """Steps of one sd in each coordinate, one to a row, with the others following it."""
        return np.asarray((self.colour / np.linalg.norm(self.colour, axis=0)).T @ self.colour)

    def then(self, other: Affine) -> Affine:
        return Affine(
            self.centre + other.centre @ self.colour,
            self.whiten @ other.whiten,
            other.colour @ self.colour,
            self.log_det + other.log_det,
        )

    def forward(self, points: po.Array) -> tuple[po.Array, Any]:
        return (points - self.centre) @ self.whiten, self.log_det

    def inverse(self, latent: po.Array) -> tuple[po.Array, Any]:
        return self.centre + latent @ self.colour, self.log_det


def turning(directions: po.Array) -> Affine:
    """A rotation after which the first coordinates span these columns, in their order."""
    axes = np.linalg.qr(directions, mode="complete")[0]
    return Affine.along(np.zeros(len(axes)), axes, np.ones(len(axes)))


def hats(values: po.Array, knots: po.Array) -> tuple[po.Array, po.Array]:
    """The basis of broken lines that run straight past the end knots, and each value's segment."""
    segment = np.searchsorted(knots[1:-1], values)
    share = (values - knots[segment]) / np.diff(knots)[segment]
    basis, rows = np.zeros((len(values), len(knots))), np.arange(len(values))
    basis[rows, segment], basis[rows, segment + 1] = 1 - share, share
    return basis, segment


@attrs.frozen(eq=False)
class ConditionalAffine:
    """The first coordinate, made normal, sets the place and the scale of every other.

    It straightens a curved ridge, and is the non-centred form of a hierarchy. The other fields
    hold values at the `knots`. The first columns of `means` and `log_scales` are not used.
    """

    knots: po.Array
    scores: po.Array
    means: po.Array
    log_scales: po.Array

    def _terms(self, basis: po.Array, segment: po.Array) -> tuple[po.Array, po.Array, po.Array]:
        log_scales = np.clip(basis @ self.log_scales, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE)
        log_slopes = np.log(np.diff(self.scores) / np.diff(self.knots))
        log_det = log_slopes[segment] - log_scales[:, 1:].sum(1)
        return basis @ self.means, np.exp(log_scales), log_det

    def forward(self, points: po.Array) -> tuple[po.Array, Any]:
        basis, segment = hats(points[:, 0], self.knots)
        means, scales, log_det = self._terms(basis, segment)
        latent = (points - means) / scales
        latent[:, 0] = basis @ self.scores
        return latent, log_det

    def inverse(self, latent: po.Array) -> tuple[po.Array, Any]:
        basis, segment = hats(latent[:, 0], self.scores)
        means, scales, log_det = self._terms(basis, segment)
        points = means + scales * latent
        points[:, 0] = basis @ self.knots
        return points, log_det


def squared_norms(rows: po.Array) -> po.Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


@attrs.frozen(eq=False)
class TransformedDistribution:
    """The distribution of points that `steps` map to a standard t with this `df`."""

    steps: tuple[Affine | ConditionalAffine, ...]
    df: float

    @property
    def dim(self) -> int:
        first = self.steps[0]
        assert isinstance(first, Affine)
        return len(first.centre)

    def latent(self, points: po.Array) -> tuple[po.Array, Any]:
        """The points in the chart's coordinates, and log |dz/dx|."""
        total = 0.0
        for step in self.steps:
            points, log_det = step.forward(points)
            total = total + log_det
        return points, total

    def points(self, latent: po.Array) -> tuple[po.Array, Any]:
        """The inverse of `latent`, with the same log |dz/dx|."""
        total = 0.0
        for step in reversed(self.steps):
            latent, log_det = step.inverse(latent)
            total = total + log_det
        return latent, total

    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        with np.errstate(all="ignore"):
            return self.points(StudentT(self.dim, self.df).sample(n, rng))[0]

    def log_density(self, points: po.Array) -> po.Array:
        with np.errstate(all="ignore"):
            latent, log_det = self.latent(points)
            found = StudentT(self.dim, self.df).log_density(latent) + log_det
        return np.asarray(np.fmax(found, -np.inf))


def pick(log_shares: po.Array, rng: np.random.Generator) -> po.Array:
    """For each column of normalised log probabilities, a random row."""
    below = np.cumsum(np.exp(log_shares[:-1]), axis=0) < rng.random(log_shares.shape[1])
    return np.asarray(below.sum(0))
