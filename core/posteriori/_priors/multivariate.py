"""Priors over whole vectors and matrices, and priors built out of other priors."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._priors.univariate import Entrywise, Prior, between, ends_of, strata
from posteriori._space.chain_rule import chart_of
from posteriori._space.matrices import SLACK, Correlation, Covariance, cholesky, diagonal
from posteriori._space.supports import (
    SMALLEST,
    Circular,
    Integer,
    Interval,
    Simplex,
    Support,
    _as_shape,
    ordered,
    real,
)


class Joint(Prior):
    """A prior whose support is known from the start."""

    def __init__(self, support: Support) -> None:
        self._support = support

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.support})"

    @property
    def support(self) -> Support:
        return self._support


class Flat(Joint):
    """A density of one all over a support."""

    proper = False

    def log_density(self, values: Array) -> Array:
        return np.where(np.isfinite(self.support.unconstrain(values)).all(1), 0.0, -np.inf)

    def from_unit_cube(self, uniform: Array) -> Array:
        raise TargetError("Nothing can be drawn from a flat prior.")


class Elliptical(Joint):
    """The multivariate t, which with infinite degrees of freedom is the normal."""

    def __init__(self, centre: Array, matrix: Array, df: float) -> None:
        size = len(centre)
        super().__init__(real(size))
        try:
            self.centre, self.root, self.df = centre, np.linalg.cholesky(matrix), df
        except np.linalg.LinAlgError:
            raise TargetError("Its matrix must be positive definite, not singular.") from None
        if not (np.isfinite(centre).all() and np.isfinite(self.root).all()):
            raise TargetError("Its mean and its matrix must be finite.")
        if not (np.abs(matrix - matrix.T) <= SLACK * np.abs(matrix).max()).all():
            raise TargetError("Its matrix must be symmetric.")
        self._whiten = np.linalg.inv(self.root).T
        self._log_volume = np.log(np.diag(self.root)).sum() + size / 2 * math.log(2 * math.pi)
        if df < math.inf:
            self._log_volume += size / 2 * math.log(df / 2)
            self._log_volume += special.betaln(df / 2, size / 2) - special.gammaln(size / 2)

    def log_density(self, values: Array) -> Array:
        z = (values - self.centre) @ self._whiten
        distance = np.einsum("ni,ni->n", z, z)
        if self.df < math.inf:
            distance = (self.df + len(self.centre)) * np.log1p(distance / self.df)
        return np.asarray(-0.5 * distance - self._log_volume)

    def from_unit_cube(self, uniform: Array) -> Array:
        if self.df == math.inf:
            z = special.ndtri(uniform)
        else:
            # Given the entries before it, each is a t with one more degree of freedom.
            freedom = self.df + np.arange(len(self.centre))
            z = np.sign(0.5 - uniform) * special.stdtrit(freedom, np.minimum(uniform, 1 - uniform))
            growth = 1 + z[:, :-1] ** 2 / freedom[:-1]
            z[:, 1:] *= np.sqrt(self.df * np.cumprod(growth, axis=1) / freedom[1:])
        return np.asarray(self.centre + z @ self.root.T)


class Dirichlet(Joint):
    """Shares that sum to one."""

    def __init__(self, alpha: Array) -> None:
        if len(alpha) < 2 or not np.isfinite(alpha).all():
            raise TargetError(f"A Dirichlet needs two finite concentrations or more, not {alpha}.")
        super().__init__(Simplex(len(alpha)))
        self.alpha = alpha
        self._log_volume = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())

    def log_density(self, values: Array) -> Array:
        found = (np.log(values) * (self.alpha - 1)).sum(1) - self._log_volume
        return np.where(np.abs(values.sum(1) - 1) < SLACK, found, -np.inf)

    def from_unit_cube(self, uniform: Array) -> Array:
        own, later = self.alpha[:-1], np.cumsum(self.alpha[:0:-1])[::-1]
        values = np.ones((len(uniform), len(self.alpha)))
        # What a break leaves is found from its own tail, since 1 - taken may round to zero.
        values[:, 1:] = np.cumprod(special.betaincinv(later, own, 1 - uniform), axis=1)
        values[:, :-1] *= special.betaincinv(own, later, uniform)
        return np.clip(values, SMALLEST, 1 - 2.0**-53)


class Wishart(Joint):
    """The Wishart or the inverse Wishart, with SciPy's arguments."""

    def __init__(self, df: float, scale: Array, inverse: bool) -> None:
        size = len(scale)
        super().__init__(Covariance(size))
        self.df, self.inverse = df, inverse
        self.root = np.linalg.cholesky(np.linalg.inv(scale) if inverse else scale)
        self._whiten = np.linalg.inv(self.root)
        log_scale = np.log(np.diag(self.root)).sum() + size * math.log(2) / 2
        self._log_volume = df * log_scale + special.multigammaln(df / 2, size)

    def log_density(self, values: Array) -> Array:
        factor, size = cholesky(values), len(self.root)
        half_log_det = np.log(diagonal(factor)).sum(1)
        if self.inverse:
            z = np.empty_like(factor)
            for i in range(size):
                known = np.einsum("nm,nmj->nj", factor[:, i, :i], z[:, :i])
                z[:, i] = (self._whiten.T[i] - known) / factor[:, i, i, None]
        else:
            z = self._whiten @ factor
        power = (-self.df if self.inverse else self.df) - size - 1
        return np.asarray(power * half_log_det - 0.5 * (z * z).sum((1, 2)) - self._log_volume)

    def from_unit_cube(self, uniform: Array) -> Array:
        # Bartlett's decomposition.
        size = len(self.root)
        (rows, columns), each = Correlation(size).below, np.arange(size)
        factor: Array = np.zeros((len(uniform), size, size))
        squares = 2 * special.gammaincinv((self.df - each) / 2, uniform[:, :size])
        factor[:, each, each] = np.sqrt(np.maximum(squares, 1e-100))
        factor[:, rows, columns] = special.ndtri(uniform[:, size:])
        factor = self.root @ factor
        factor = np.linalg.inv(factor.mT) if self.inverse else factor
        return np.asarray(factor @ factor.mT)


class LKJ(Joint):
    """Correlation matrices, with a density proportional to `det ** (eta - 1)`."""

    def __init__(self, support: Correlation, eta: float) -> None:
        super().__init__(support)
        # The partial correlations are independent, each a Beta(b, b) stretched over (-1, 1).
        self.eta, self._b = eta, eta + (support.size - 2 - support.below[1]) / 2
        self._log_volume = special.betaln(0.5, self._b).sum()

    def log_density(self, values: Array) -> Array:
        log_det = 2 * np.log(diagonal(cholesky(values))).sum(1)
        unit = (np.abs(diagonal(values) - 1) < SLACK).all(1)
        return np.where(unit, (self.eta - 1) * log_det - self._log_volume, -np.inf)

    def from_unit_cube(self, uniform: Array) -> Array:
        tail = special.betaincinv(self._b, self._b, np.minimum(uniform, 1 - uniform))
        size = special.logit(np.maximum(tail, SMALLEST)) / 2
        return self.support.constrain(np.sign(0.5 - uniform) * size)


class Sorted(Joint):
    """Independent draws from one distribution, in increasing order."""

    def __init__(self, part: Entrywise, size: int) -> None:
        super().__init__(ordered(size, float(part.support.lower[0])))
        self.part = part.broadcast((size,))

    def log_density(self, values: Array) -> Array:
        found = self.part.log_density(values) + math.lgamma(values.shape[1] + 1)
        return np.where((np.diff(values) > 0).all(1), found, -np.inf)

    def from_unit_cube(self, uniform: Array) -> Array:
        return np.sort(self.part.from_unit_cube(uniform))


class JointMixture(Joint):
    """The whole parameter comes from one of several priors on the same support."""

    def __init__(self, parts: Sequence[Prior], weights: Sequence[Array]) -> None:
        super().__init__(parts[0].support)
        if not all(same_support(part.support, self.support) and part.proper for part in parts):
            raise TargetError(f"The parts of a mixture must be proper, on one support: {parts}.")
        if not all(weight.ndim == 0 and weight >= 0 for weight in weights):
            raise TargetError(f"Each weight must be one number, not negative, but got {weights}.")
        self.parts, self.weights = parts, weights

    def log_density(self, values: Array) -> Array:
        pairs = zip(self.parts, self.weights, strict=True)
        terms = (part.log_density(values) + np.log(weight) for part, weight in pairs)
        return np.asarray(functools.reduce(np.logaddexp, terms))

    def from_unit_cube(self, uniform: Array) -> Array:
        values = np.empty((len(uniform), *self.support.shape))
        pieces = strata(uniform[:, 0], self.weights)
        for part, (reached, level) in zip(self.parts, pieces, strict=True):
            values[reached] = part.from_unit_cube(np.column_stack([level, uniform[:, 1:]])[reached])
        return values


class Stacked(Joint):
    """Independent priors of one shape along new leading axes. One prior may fill them all."""

    def __init__(self, parts: Sequence[Prior], leading: tuple[int, ...]) -> None:
        self.parts, self.proper = parts, all(part.proper for part in parts)
        _as_shape((*leading, *parts[0].support.shape))  # This is what refuses a huge one.
        self._repeats = math.prod(leading) // len(parts)
        super().__init__(stacked([part.support for part in parts] * self._repeats, leading))

    def log_density(self, values: Array) -> Array:
        shape = self.parts[0].support.shape
        values = values.reshape(len(values) * self._repeats, len(self.parts), *shape)
        terms = sum(part.log_density(values[:, i]) for i, part in enumerate(self.parts))
        return np.asarray(np.reshape(terms, (-1, self._repeats)).sum(1))

    def from_unit_cube(self, uniform: Array) -> Array:
        levels = uniform.reshape(-1, len(self.parts), self.parts[0].support.dim)
        drawn = [part.from_unit_cube(levels[:, i]) for i, part in enumerate(self.parts)]
        return np.stack(drawn, axis=1).reshape(len(uniform), *self.support.shape)


class Repeated:
    """Copies of one support along new leading axes."""

    def __init__(self, each: Support, leading: tuple[int, ...]) -> None:
        self.each, self.count = each, math.prod(leading)
        self.shape, self.dim = (*leading, *each.shape), self.count * each.dim

    def __repr__(self) -> str:
        return f"{self.count} of {self.each} in shape {self.shape}"

    def constrain(self, free: Array) -> Array:
        return self.each.constrain(free.reshape(-1, self.each.dim)).reshape(-1, *self.shape)

    def unconstrain(self, values: Array) -> Array:
        return self.each.unconstrain(values.reshape(-1, *self.each.shape)).reshape(-1, self.dim)

    def log_jacobian(self, free: Array) -> Array:
        terms = self.each.log_jacobian(free.reshape(-1, self.each.dim))
        return np.asarray(terms.reshape(-1, self.count).sum(1))

    def pull_back(self, free: Array, natural: Array) -> Array:
        copies = free.reshape(-1, self.each.dim)
        return (
            chart_of(self.each).pull(copies, natural.reshape(len(copies), -1)).reshape(free.shape)
        )


def repeated(each: Support, leading: tuple[int, ...]) -> Support:
    """Copies of a support along new leading axes, of which there may be none."""
    return Repeated(each, leading) if leading else each


def stacked(supports: Sequence[Support], leading: tuple[int, ...]) -> Support:
    """Supports along new leading axes: intervals of one shape, or copies of anything else."""
    if integers := [s.cells for s in supports if isinstance(s, Integer)]:
        if len(integers) < len(supports):
            raise TargetError(f"The priors in a list are all discrete or all not: {supports}.")
        cells = stacked(integers, leading)
        assert isinstance(cells, Interval)
        return between(*ends_of(cells), cells.shape, discrete=True)
    first, intervals = supports[0], [s for s in supports if isinstance(s, Interval)]
    if len(intervals) == len(supports) and all(s.shape == first.shape for s in supports):
        shape = (*leading, *first.shape)
        kind = Circular if all(isinstance(s, Circular) for s in supports) else Interval
        lower, upper = np.reshape(
            [(s.lower, s.upper) for s in intervals], (-1, 2, first.dim)
        ).swapaxes(0, 1)
        return kind(lower.reshape(shape), upper.reshape(shape), shape)
    if not all(same_support(support, first) for support in supports):
        raise TargetError(f"The priors in a list must be of one shape and kind: {supports}.")
    return repeated(first, leading)


def same_support(a: Support, b: Support) -> bool:
    """Whether two supports hold the same values."""
    if isinstance(a, Integer) and isinstance(b, Integer):
        return same_support(a.cells, b.cells)
    if isinstance(a, Interval) and isinstance(b, Interval):
        return a.shape == b.shape and bool(((a.lower == b.lower) & (a.upper == b.upper)).all())
    if isinstance(a, Repeated) and isinstance(b, Repeated):
        return a.shape == b.shape and same_support(a.each, b.each)
    return a == b
