"""Supports for correlation and covariance matrices."""

import math

import attrs
import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._space.supports import _as_shape

# Past this, the product of two standard deviations overflows.
LARGEST_LOG_SD = 300.0
# How far a typed or float32 matrix may be from symmetry, or its diagonal from one.
SLACK = 1e-6


def cholesky(matrices: Array) -> Array:
    """Lower factors of `(n, k, k)`, with NaN where a matrix is not symmetric positive definite.

    NumPy's would raise for the whole batch.
    """
    factor = np.zeros(matrices.shape)
    with np.errstate(all="ignore"):
        for j in range(matrices.shape[1]):
            rest = matrices[:, j:, j] - np.einsum("nim,nm->ni", factor[:, j:, :j], factor[:, j, :j])
            factor[:, j:, j] = rest / np.sqrt(rest[:, :1])
        sd = np.sqrt(diagonal(matrices))
        gap = np.abs(matrices - matrices.mT) / (sd[:, :, None] * sd[:, None, :])
    factor[~((gap < SLACK).all((1, 2)) & (diagonal(factor) > 0).all(1))] = np.nan
    return factor


def diagonal(matrices: Array) -> Array:
    """The diagonals of `(n, k, k)`, as `(n, k)`."""
    return np.diagonal(matrices, axis1=1, axis2=2)


def _log_sech(free: Array) -> Array:
    size = np.abs(free)
    return np.asarray(math.log(2) - size - np.log1p(np.exp(-2 * size)))


@attrs.frozen
class Correlation:
    """Correlation matrices, from the inverse tanh of their canonical partial correlations.

    References
    ----------
    Lewandowski, Kurowicka and Joe (2009), Journal of Multivariate Analysis 100(9), 1989-2001.
    """

    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size, self.size)

    @property
    def dim(self) -> int:
        return self.size * (self.size - 1) // 2

    @property
    def below(self) -> tuple[Array, ...]:
        """The row and the column of each free coordinate."""
        return np.nonzero(np.tri(self.size, k=-1, dtype=bool))

    def constrain(self, free: Array) -> Array:
        (rows, columns), each = self.below, np.arange(self.size)
        factor, log_left = np.zeros((2, len(free), *self.shape))
        factor[:, rows, columns], factor[:, each, each] = np.tanh(free), 1.0
        log_left[:, rows, columns + 1] = _log_sech(free)
        factor *= np.exp(np.cumsum(log_left, axis=2))
        product = factor @ factor.mT
        # Shrinking by a few roundings keeps far-out matrices positive definite in floating point.
        values: Array = (product + product.mT) * (0.5 - self.size * 2.0**-51)
        values[:, each, each] = 1.0
        return values

    def unconstrain(self, values: Array) -> Array:
        factor, (rows, columns) = cholesky(values), self.below
        left = np.sqrt(np.cumsum(factor[:, :, ::-1] ** 2, axis=2))[:, :, ::-1]
        free = np.arcsinh(factor[:, rows, columns] / left[:, rows, columns + 1])
        return np.where((np.abs(diagonal(values) - 1) < SLACK).all(1)[:, None], free, np.nan)

    def log_jacobian(self, free: Array) -> Array:
        return np.asarray((_log_sech(free) * (self.size - self.below[1])).sum(1))


@attrs.frozen
class Covariance:
    """Positive definite matrices, from their log standard deviations and their correlations.

    Unlike the entries of a Cholesky factor, these coordinates only shift when units change.
    """

    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size, self.size)

    @property
    def dim(self) -> int:
        return self.size * (self.size + 1) // 2

    def constrain(self, free: Array) -> Array:
        sd = np.exp(np.clip(free[:, : self.size], -LARGEST_LOG_SD, LARGEST_LOG_SD))
        correlations = Correlation(self.size).constrain(free[:, self.size :])
        return np.asarray(correlations * (sd[:, :, None] * sd[:, None, :]))

    def unconstrain(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            sd = np.sqrt(diagonal(values))
            correlations = values / (sd[:, :, None] * sd[:, None, :])
            return np.hstack([np.log(sd), Correlation(self.size).unconstrain(correlations)])

    def log_jacobian(self, free: Array) -> Array:
        log_sd = np.where(free[:, : self.size] > LARGEST_LOG_SD, -np.inf, free[:, : self.size])
        scales = self.size * math.log(2) + (self.size + 1) * log_sd.sum(1)
        return np.asarray(scales + Correlation(self.size).log_jacobian(free[:, self.size :]))


def _as_size(k: int, least: int, kind: str) -> int:
    shape = _as_shape(k)
    if len(shape) != 1 or shape[0] < least:
        raise TargetError(f"A {kind} matrix needs a number of rows, {least} or more, not {k!r}.")
    return _as_shape(2 * shape)[0]


def covariance(k: int) -> Covariance:
    """A symmetric positive definite `k` by `k` matrix.

    A density is over the entries on and below the diagonal, as the Wishart's is.
    """
    return Covariance(_as_size(k, 1, "covariance"))


def correlation(k: int) -> Correlation:
    """A `k` by `k` correlation matrix. A density is over the entries below the diagonal."""
    return Correlation(_as_size(k, 2, "correlation"))
