"""A triangular map between standard normal points and free points.

In a whitened frame y, each coordinate is shifted and scaled by functions of those before it, then
skewed and given its own two tails:

    r[j] = (y[j] - shift[j](y[:j])) / exp(log_scale[j](y[:j])) - bend[j](y[:j])
    z[j] = sinh(power * (asinh(r[j]) - skew[j])) / power

The shift is linear, and all that is curved comes after the scaling. Its flaws then shrink with the
scale, so that the map stays true far down the neck of a funnel.

That covers regressions with unknown noise, funnels, hierarchies and curved ridges. Arrays here
hold one row for each coordinate and one column for each point.
"""

import functools
import itertools
import math
from typing import NamedTuple

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.hierarchy.laplace_map import NestedLaplaceMap

SHIFT, LOG_SCALE, BEND, SKEW, RIGHT, LEFT = range(6)
ROLES = 6
# Functions of one standardised coordinate. All but SQUARE grow at most linearly outside the data.
ONE, LINEAR, SQUARE, ENERGY, HINGE, SATURATING, *CURVES = range(10)
DRIVERS = 3
INTERACTING = 12

Factor = tuple[int, int]
Feature = tuple[Factor, Factor]
UNIT: Factor = (-1, ONE)


def _powers(u: po.Array) -> po.Array:
    powers = np.empty((6, len(u)))
    powers[0], t = 1, np.tanh(u / 2.5)
    for k in range(1, 6):
        np.multiply(powers[k - 1], t, out=powers[k])
    return powers


@functools.cache
def _orthonormal() -> po.Array:
    """The combinations of `_powers` that make CURVES orthonormal under a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    powers = _powers(nodes)
    return np.linalg.inv(np.linalg.cholesky(powers * weights @ powers.T / weights.sum()))[2:]


@functools.cache
def all_features(dim: int) -> tuple[Feature, ...]:
    """Every product of two factors that a fit may use, ordered by the last coordinate needed."""
    drivers = range(min(DRIVERS, dim - 1))
    features = [(UNIT, UNIT)]
    for i in range(dim - 1):
        kinds = [
            LINEAR,
            SQUARE,
            SATURATING,
            *([ENERGY] * (i > 1)),
            *([HINGE, *CURVES] * (i in drivers)),
        ]
        if i >= INTERACTING:
            kinds = [LINEAR, ENERGY]
        features += [((i, kind), UNIT) for kind in kinds]
        for k in drivers[: i if i < INTERACTING else 0]:
            own = [LINEAR, *(CURVES[:2] * (i in drivers))]
            pairs = itertools.product(own, [SATURATING, *CURVES[:3]])
            features += [((i, mine), (k, theirs)) for mine, theirs in pairs]
    return tuple(features)


class Factors(dict[Factor, po.Array]):
    """Functions of standardised coordinates `u`, each computed when it is first needed."""

    def __init__(self, u: po.Array) -> None:
        super().__init__({UNIT: np.ones(u.shape[1])})
        self.u = u

    def __missing__(self, key: Factor) -> po.Array:
        (i, kind), u = key, self.u[key[0]]
        if kind == LINEAR:
            self[key] = u
        elif kind == SQUARE:
            self[key] = np.minimum(u * u, 1e4) - 1
        elif kind == HINGE:
            self[key] = 2 * np.sqrt(1 + u * u) - 2.7
        elif kind == SATURATING:
            self[key] = 2.5 * np.tanh(u / 2.5)
        elif kind == ENERGY:
            self[key] = np.log((4 + np.einsum("in,in->n", *[self.u[: i + 1]] * 2)) / (5 + i))
        else:
            curves = _orthonormal() @ _powers(u)
            self.update({(i, curve): row for curve, row in zip(CURVES, curves, strict=True)})
        return self[key]

    def products(self, features: tuple[Feature, ...], out: po.Array | None = None) -> po.Array:
        out = np.empty((len(features), self.u.shape[1])) if out is None else out
        for row, (first, second) in zip(out, features, strict=True):
            np.multiply(self[first], self[second], out=row)
        return out


class Pulled(NamedTuple):
    """The steps from y to z, which the fit differentiates."""

    z: po.Array
    log_slopes: po.Array
    scaled: po.Array
    r: po.Array
    inverse_scale: po.Array
    t: po.Array
    power: po.Array
    cosh: po.Array
    hypot_squared: po.Array


def squashed(log_powers: po.Array) -> tuple[po.Array, po.Array]:
    """The tails' log powers held smoothly within bounds, and the slope of that.

    Much lighter tails would also pull in the heavy-tailed copies, which guard the fit.
    """
    bounds = np.where(log_powers > 0, 0.6, 1.8)
    shares = np.tanh(log_powers / bounds)
    return bounds * shares, 1 - shares**2


def _tail_powers(shape: po.Array, side: po.Array) -> po.Array:
    right, left = np.exp(squashed(shape[RIGHT - SKEW :])[0])
    return np.asarray(left + (right - left) * (side > 0))


def pull(u: po.Array, products: po.Array, coefficients: po.Array) -> Pulled:
    """Standardised coordinates to normal ones, given the features' values."""
    used = np.flatnonzero(coefficients.any((0, 1)))
    linear = coefficients[:SKEW, :, used].reshape(SKEW * len(u), len(used))
    shift, log_scale, bend = (linear @ products[used]).reshape(SKEW, *u.shape)
    shape = coefficients[SKEW:, :, :1]
    inverse_scale = np.exp(-np.clip(log_scale, -40, 20))
    scaled = (u - shift) * inverse_scale
    r = scaled - bend
    t = np.arcsinh(r) - shape[0]
    power = _tail_powers(shape, t)
    sinh = np.sinh(np.clip(power * t, -150, 150))
    cosh, hypot_squared = np.sqrt(1 + sinh * sinh), 1 + r * r
    log_slopes = np.log(cosh * inverse_scale / np.sqrt(hypot_squared)).sum(0)
    return Pulled(sinh / power, log_slopes, scaled, r, inverse_scale, t, power, cosh, hypot_squared)


@attrs.frozen(eq=False, slots=False)
class TriangularMap:
    """The map. With no features it is affine.

    Parameters
    ----------
    frame
        Free points are `frame.mean + frame.root @ u`.
    coefficients
        `(ROLES, dim, len(features))`. The first feature is the constant.
    turns
        Whether a fit may turn the frame, which is so when its axes are not the model's own.
    nested
        A further map, from the frame's points to free ones.
    """

    frame: po.Gaussian
    features: tuple[Feature, ...] = ()
    coefficients: po.Array = attrs.field(factory=lambda: np.empty(0))
    turns: bool = attrs.field(default=False, kw_only=True)
    nested: NestedLaplaceMap | None = attrs.field(default=None, kw_only=True)

    @functools.cached_property
    def _log_volume(self) -> float:
        return self.frame.log_volume - len(self.frame.mean) * math.log(2 * math.pi) / 2

    def standardise(self, points: po.Array) -> po.Array:
        """Free points in the frame's coordinates, `(n, dim)`."""
        return self.frame.whiten(self.nested.inverse(points)[0] if self.nested else points)

    def inverse(self, points: po.Array) -> tuple[po.Array, po.Array]:
        """Free points `(n, dim)` to z `(dim, n)`, and the log of |dz / dx|."""
        points, log_slopes = (
            self.nested.inverse(points) if self.nested else (points, 0 * points[:, 0])
        )
        u = np.ascontiguousarray(self.frame.whiten(points).T)
        if not self.features:
            return u, log_slopes - self._log_volume
        pulled = pull(u, Factors(u).products(self.features), self.coefficients)
        return pulled.z, log_slopes + pulled.log_slopes - self._log_volume

    def forward(self, z: po.Array) -> tuple[po.Array, po.Array]:
        """z `(dim, n)` to free points `(n, dim)`, and the log of |dz / dx|."""
        u, log_slopes = z, np.full(z.shape[1], -self._log_volume)
        if self.features:
            u, bent = self._unwind(z)
            log_slopes += bent
        points = (self.frame.root @ u + self.frame.mean[:, None]).T
        if self.nested:
            points, carried = self.nested.forward(points)
            log_slopes += carried
        return points, log_slopes

    def _unwind(self, z: po.Array) -> tuple[po.Array, po.Array]:
        shape = self.coefficients[SKEW:, :, :1]
        u, log_slopes = z.copy(), np.zeros(z.shape[1])
        if len(shaped := np.flatnonzero(shape.any((0, 2)))):
            power = _tail_powers(shape[:, shaped], z[shaped])
            sinh = power * z[shaped]
            r = u[shaped] = np.sinh(np.arcsinh(sinh) / power + shape[0, shaped])
            log_slopes += np.log((1 + sinh * sinh) / (1 + r * r)).sum(0) / 2
        factors, products = Factors(u), np.empty((len(self.features), z.shape[1]))
        needs, ready = [feature[0][0] for feature in self.features], 0
        for j, known in enumerate(np.searchsorted(needs, np.arange(len(z)))):
            factors.products(self.features[ready:known], products[ready:known])
            shift, log_scale, bend = self.coefficients[:SKEW, j, :known] @ products[:known]
            log_scale = np.minimum(np.maximum(log_scale, -40), 20)
            u[j] = shift + (u[j] + bend) * np.exp(log_scale)
            log_slopes -= log_scale
            ready = known
        return u, log_slopes
