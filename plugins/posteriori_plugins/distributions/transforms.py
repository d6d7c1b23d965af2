"""Smooth maps from latent points to free ones, and the distributions that they make."""

import math
from collections.abc import Sequence
from typing import Any, Protocol, Self

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import StudentT

# Keeps a scale that is extrapolated far beyond the knots from overflowing.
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
class Affine(po.Gaussian):
    """A Gaussian as the Transform `x = mean + root @ z`."""

    @classmethod
    def of(cls, gaussian: po.Gaussian) -> Self:
        return cls(gaussian.mean, gaussian.root)

    @classmethod
    def scaling(cls, dim: int, sd: float) -> Self:
        return cls(np.zeros(dim), sd * np.eye(dim))

    @property
    def log_det(self) -> float:
        return len(self.mean) * math.log(2 * math.pi) / 2 - self.log_volume

    def after(self, inner: Affine) -> Affine:
        """The map whose latent points go through `inner` first."""
        return Affine(self.mean + self.root @ inner.mean, self.root @ inner.root)

    def forward(self, latent: po.Array) -> tuple[po.Array, float]:
        return self.mean + latent @ self.root.T, self.log_det

    def inverse(self, points: po.Array) -> tuple[po.Array, float]:
        return self.whiten(points), self.log_det


def hat_basis(values: po.Array, knots: po.Array) -> tuple[po.Array, po.Array]:
    """The basis of linear splines that run on past the end knots, and each value's segment."""
    segment = np.searchsorted(knots[1:-1], values)
    share = (values - knots[segment]) / np.diff(knots)[segment]
    basis, rows = np.zeros((len(values), len(knots))), np.arange(len(values))
    basis[rows, segment], basis[rows, segment + 1] = 1 - share, share
    return basis, segment


@attrs.frozen(eq=False)
class ConditionalAffine:
    """The Transform in which the first coordinate sets the location and scale of every other.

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

    def forward(self, latent: po.Array) -> tuple[po.Array, po.Array]:
        basis, segment = hat_basis(latent[:, 0], self.scores)
        means, scales, log_det = self._terms(basis, segment)
        points = means + scales * latent
        points[:, 0] = basis @ self.knots
        return points, log_det

    def inverse(self, points: po.Array) -> tuple[po.Array, po.Array]:
        basis, segment = hat_basis(points[:, 0], self.knots)
        means, scales, log_det = self._terms(basis, segment)
        latent = (points - means) / scales
        latent[:, 0] = basis @ self.scores
        return latent, log_det


@attrs.frozen(eq=False)
class Composition:
    """The Transform that takes latent points through each of `steps` in turn."""

    steps: Sequence[Transform]

    def forward(self, latent: po.Array) -> tuple[po.Array, Any]:
        total = 0.0
        for step in self.steps:
            latent, log_det = step.forward(latent)
            total = total + log_det
        return latent, total

    def inverse(self, points: po.Array) -> tuple[po.Array, Any]:
        total = 0.0
        for step in reversed(self.steps):
            points, log_det = step.inverse(points)
            total = total + log_det
        return points, total


@attrs.frozen(eq=False)
class TransformedDistribution(Composition):
    """The distribution into which `steps` take a standard t with `df` degrees of freedom."""

    steps: tuple[Affine, *tuple[Transform, ...]]
    df: float

    @property
    def base(self) -> StudentT:
        return StudentT(len(self.steps[0].mean), self.df)

    @np.errstate(all="ignore")
    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        return self.forward(self.base.sample(n, rng))[0]

    @np.errstate(all="ignore")
    def log_density(self, points: po.Array) -> po.Array:
        latent, log_det = self.inverse(points)
        return np.asarray(np.fmax(self.base.log_density(latent) + log_det, -np.inf))


def squared_norms(rows: po.Array) -> po.Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))
