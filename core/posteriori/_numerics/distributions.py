"""Distributions of free points that methods share."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from scipy import special

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._numerics.weights import effective_size, log_sum_exp, weighted_moments
from posteriori._priors.univariate import placed
from posteriori._space.space import Space
from posteriori._space.supports import Circular, Support
lazy from posteriori._priors.joint import Priors

# Keeps the covariance of points that lie in a plane positive definite.
RIDGE = 1e-9


@attrs.frozen(eq=False)
class Gaussian:
    """The normal distribution of `mean + root @ z`, whose covariance is `root @ root.T`."""

    mean: Array = attrs.field(converter=np.atleast_1d)
    root: Array = attrs.field(converter=np.atleast_2d)

    @property
    def covariance(self) -> Array:
        return np.asarray(self.root @ self.root.T)

    @functools.cached_property
    def log_volume(self) -> float:
        """Minus the log density at the mean."""
        return float(np.linalg.slogdet(self.root)[1] + len(self.mean) * math.log(2 * math.pi) / 2)

    @functools.cached_property
    def _inverse(self) -> tuple[Array, Array]:
        # Scaling the rows first keeps parameters of wildly different sizes from losing digits.
        scale = np.abs(self.root).max(1)
        return scale, np.linalg.inv(self.root / scale[:, None]).T

    @functools.cached_property
    def whitener(self) -> Array:
        """The matrix that takes a row of offsets from the mean to its `z`."""
        scale, inverse = self._inverse
        return np.asarray(inverse / scale[:, None])

    @property
    def sds(self) -> Array:
        """Each coordinate's marginal standard deviation."""
        return np.asarray(np.linalg.norm(self.root, axis=1))

    @property
    def conditional_sds(self) -> Array:
        """Each coordinate's standard deviation when the others are held still."""
        return np.asarray(1 / np.linalg.norm(self.whitener, axis=1))

    def whiten(self, points: Array) -> Array:
        """The `z` of each point."""
        scale, inverse = self._inverse
        return np.asarray((points - self.mean) / scale @ inverse)

    def distances(self, points: Array) -> Array:
        """From the mean, in sds."""
        return np.asarray(np.linalg.norm(self.whiten(points), axis=-1))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return np.asarray(self.mean + rng.standard_normal((n, len(self.mean))) @ self.root.T)

    def from_unit_cube(self, uniform: Array) -> Array:
        return np.asarray(self.mean + special.ndtri(uniform) @ self.root.T)

    def log_density(self, points: Array) -> Array:
        z = self.whiten(points)
        return np.asarray(-0.5 * np.einsum("...i,...i", z, z) - self.log_volume)


@attrs.frozen
class StudentT:
    """The standard multivariate t, with `df` degrees of freedom."""

    dim: int
    df: float

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        spread = np.sqrt(self.df / rng.chisquare(self.df, (n, 1)))
        return np.asarray(spread * rng.standard_normal((n, self.dim)))

    def log_density(self, points: Array) -> Array:
        return self.at_squared_radii(np.einsum("ij,ij->i", points, points))

    def at_squared_radii(self, squares: Array) -> Array:
        """The log density at these squared distances from the origin."""
        power = (self.df + self.dim) / 2
        constant = math.lgamma(power) - math.lgamma(self.df / 2)
        constant -= self.dim / 2 * math.log(self.df * math.pi)
        return np.asarray(constant - power * np.log1p(squares / self.df))


def _normalised(weights: Array) -> Array:
    return np.asarray(weights / np.sum(weights))


@attrs.frozen(eq=False)
class MixtureDistribution:
    """A mixture of distributions, in proportion to `weights`."""

    components: Sequence[Any]
    weights: Array = attrs.field(converter=_normalised)

    def terms(self, points: Array) -> Array:
        """The log of each component's weight times its density, one row for each."""
        each = np.array([component.log_density(points) for component in self.components])
        return np.asarray(each + np.log(self.weights)[:, None])

    def log_density(self, points: Array) -> Array:
        return log_sum_exp(self.terms(points))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        pairs = zip(self.components, rng.multinomial(n, self.weights), strict=True)
        drawn = [component.sample(count, rng) for component, count in pairs if count]
        return drawn[0] if len(drawn) == 1 else np.concatenate(drawn)[rng.permutation(n)]


def match_moments(reference: Gaussian, points: Array, weights: Array) -> Gaussian:
    """The normal with the weighted points' moments, shrunk in shape towards a reference."""
    shift, spread = weighted_moments(reference.whiten(points), weights)
    shrinkage = min(1.0, len(shift) / effective_size(weights))
    spread += shrinkage * (np.diag(spread.diagonal()) - spread) + RIDGE * np.eye(len(shift))
    root = reference.root @ np.linalg.cholesky(spread)
    return Gaussian(reference.mean + reference.root @ shift, root)


class InFreeCoordinates:
    """A distribution of natural values, seen as one of free points.

    A draw outside the space's support becomes a point that is not finite, to which every target
    gives zero density and every Posterior no weight.

    Parameters
    ----------
    natural
        What `from_likelihood` takes as priors; or, over the flattened parameters, one SciPy
        distribution or one `Distribution`.
    """

    def __init__(self, space: Space, natural: Mapping[str, Any] | Any) -> None:
        self.space = space
        is_distribution = hasattr(natural, "log_density") and hasattr(natural, "sample")
        self._flat: Any = natural if is_distribution else None
        if self._flat is None:
            self._priors = Priors(natural, "distribution")
            given = self._priors.space
            if given.anonymous:
                fits = given.layout.size == space.layout.size
            else:
                fits = given.layout.shapes == space.layout.shapes
            if not fits or given.dim != space.dim:
                raise TargetError(
                    f"The distribution is over {given.supports}, but the model's parameters are "
                    f"{space.supports}."
                )
            if not self._priors.proper:
                raise TargetError(
                    f"The distribution of {', '.join(sorted(self._priors.improper))} is flat, so "
                    "nothing can be drawn from it."
                )
        has_cube = hasattr(natural, "from_unit_cube") if self._flat else self._priors.has_unit_cube
        self.from_unit_cube = self._from_unit_cube if has_cube else None

    def _free(self, values: Mapping[str, Array]) -> Array:
        named, theirs = dict(values), self._priors.space.supports
        if self._priors.space.anonymous:
            named = self.space.layout.split(values["x"].reshape(-1, self.space.layout.size))
            theirs = dict.fromkeys(named, theirs["x"])
        for name, ours in self.space.supports.items():
            if _is_same_circle(ours, theirs[name]):
                named[name] = placed(named[name], ours)
        return self.space.unconstrain(named)

    def _from_unit_cube(self, uniform: Array) -> Array:
        if self._flat:
            return self.space.unconstrain(self._flat.from_unit_cube(uniform))
        ours, theirs = self.space.columns, self._priors.space.supports
        if not self._priors.space.anonymous:
            uniform = np.concatenate([uniform[:, ours[name]] for name in theirs], axis=1)
        return self._free(self._priors.from_unit_cube(uniform))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        if self._flat:
            return self.space.unconstrain(self._flat.sample(n, rng))
        return self._free(self._priors.sample(n, rng))

    def log_density(self, points: Array) -> Array:
        usable = np.isfinite(points).all(1)
        inside, total = points[usable], np.zeros(len(points))
        rows = self.space.natural(inside)
        if self._flat:
            natural = self._flat.log_density(rows)
        else:
            layout = (
                self._priors.space.layout if self._priors.space.anonymous else self.space.layout
            )
            natural = self._priors.log_density(layout.split(rows))
        total[usable] = natural + self.space.log_jacobian(inside)
        return total


def _is_same_circle(a: Support, b: Support) -> bool:
    """Whether two supports are circles of one size, wherever each is cut."""
    if not (isinstance(a, Circular) and isinstance(b, Circular)):
        return False
    return bool(np.allclose((a.upper - a.lower)[:, None], b.upper - b.lower))
