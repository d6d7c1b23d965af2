"""A triangular transport map between standard normal points z and free points.

Each whitened coordinate u is shifted and scaled by functions of those before it, then skewed and
given its own two tails by the sinh-arcsinh transform:

    r[j] = (u[j] - shift[j](u[:j])) / exp(log_scale[j](u[:j])) - bend[j](u[:j])
    z[j] = sinh(power * (asinh(r[j]) - skew[j])) / power

The shift is linear, and all that is curved comes after the scaling. Its flaws then shrink with the
scale, so that the map stays true far down the neck of a funnel.

Inside the map, arrays hold one row for each coordinate, which is the faster layout.
"""

import functools
import math
from typing import NamedTuple

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.distributions.features import Factors, Feature
from posteriori_plugins.distributions.transforms import Transform

# The roles of coefficients. Those from SKEW on are constants, and the last two are log powers.
SHIFT, LOG_SCALE, BEND, SKEW, RIGHT, LEFT = range(6)
ROLES = 6
LOG_SCALE_RANGE = (-40, 20)
# Bounds on a tail's log power. Much lighter tails would also pull in the defensive components.
LIGHTEST_TAIL, HEAVIEST_TAIL = 0.6, 1.8
# Well inside the range of floats, so that no partial product is likely to have lost digits.
LARGEST_LOG_PRODUCT = 300.0


class Pullback(NamedTuple):
    """The steps from u to z, which the fit differentiates. `t` is `asinh(r) - skew`."""

    z: po.Array
    log_det: po.Array
    scaled: po.Array
    r: po.Array
    inverse_scale: po.Array
    t: po.Array
    power: po.Array
    cosh: po.Array
    hypot_squared: po.Array

    def log_density(self) -> po.Array:
        """Of u under the map, up to a constant."""
        return np.asarray(self.log_det - np.einsum("in,in->n", self.z, self.z) / 2)


def bounded_log_powers(log_powers: po.Array) -> tuple[po.Array, po.Array]:
    """The tails' log powers held smoothly within bounds, and the derivative of that."""
    bounds = np.where(log_powers > 0, LIGHTEST_TAIL, HEAVIEST_TAIL)
    shares = np.tanh(log_powers / bounds)
    return bounds * shares, 1 - shares**2


def _tail_powers(log_powers: po.Array, side: po.Array) -> po.Array:
    right, left = np.exp(bounded_log_powers(log_powers)[0])
    # This is faster than `np.where` on signs that are random.
    return np.asarray(left + (right - left) * (side > 0))


def log_product(factors: po.Array) -> po.Array:
    """The sum of the logs of each column, by one log wherever floats can hold the product."""
    with np.errstate(over="ignore", under="ignore", divide="ignore", invalid="ignore"):
        found: po.Array = np.log(factors.prod(0))
        if len(extreme := np.flatnonzero(~(np.abs(found) < LARGEST_LOG_PRODUCT))):
            found[extreme] = np.log(factors[:, extreme]).sum(0)
    return found


def pull_back(u: po.Array, products: po.Array, coefficients: po.Array) -> Pullback:
    """Whitened coordinates to normal ones, given the features' values."""
    used = np.flatnonzero(coefficients.any((0, 1)))
    linear = coefficients[:SKEW, :, used].reshape(SKEW * len(u), len(used))
    shift, log_scale, bend = (linear @ products[used]).reshape(SKEW, *u.shape)
    constants = coefficients[..., :1]
    inverse_scale = np.exp(-np.clip(log_scale, *LOG_SCALE_RANGE))
    scaled = (u - shift) * inverse_scale
    r = scaled - bend
    # Without AVX-512, NumPy's arcsinh and sinh are several times slower than its log and exp.
    hypot_squared = 1 + r * r
    hypot = np.sqrt(hypot_squared)
    t = np.copysign(np.log(hypot + np.abs(r)), r) - constants[SKEW]
    power = _tail_powers(constants[RIGHT:], t)
    grown = np.exp(np.clip(power * t, -150, 150))
    cosh = (grown + 1 / grown) / 2
    sinh, log_det = grown - cosh, log_product(cosh * inverse_scale / hypot)
    return Pullback(sinh / power, log_det, scaled, r, inverse_scale, t, power, cosh, hypot_squared)


@attrs.frozen(eq=False, slots=False)
class TriangularMap:
    """A `Transform` of standard normal points. With no features it is affine.

    Parameters
    ----------
    gaussian
        It whitens points, and its root sets the order and the directions of the coordinates.
    coefficients
        `(ROLES, dim, len(features))`. The first feature is the constant.
    rotates
        Whether a fit may change those directions, as when they are not the model's own axes.
    nested
        A further map, from the points of `gaussian` to free ones.
    """

    gaussian: po.Gaussian
    features: tuple[Feature, ...] = ()
    coefficients: po.Array = attrs.field(factory=lambda: np.empty(0))
    rotates: bool = attrs.field(default=False, kw_only=True)
    nested: Transform | None = attrs.field(default=None, kw_only=True)

    @property
    def dim(self) -> int:
        return len(self.gaussian.mean)

    @functools.cached_property
    def _affine_log_det(self) -> float:
        return self.dim * math.log(2 * math.pi) / 2 - self.gaussian.log_volume

    def whiten(self, points: po.Array) -> po.Array:
        """The u of free points."""
        return self.gaussian.whiten(self.nested.inverse(points)[0] if self.nested else points)

    def inverse(self, points: po.Array) -> tuple[po.Array, po.Array]:
        log_det = np.zeros(len(points))
        if self.nested:
            points, nested_log_det = self.nested.inverse(points)
            log_det += nested_log_det
        u = np.ascontiguousarray(self.gaussian.whiten(points).T)
        if not self.features:
            return u.T, log_det + self._affine_log_det
        pulled = pull_back(u, Factors(u).products(self.features), self.coefficients)
        return pulled.z.T, log_det + pulled.log_det + self._affine_log_det

    def forward(self, latent: po.Array) -> tuple[po.Array, po.Array]:
        u, log_det = latent.T, np.full(len(latent), self._affine_log_det)
        if self.features:
            u, curved_log_det = self._push_forward(u)
            log_det += curved_log_det
        points = (self.gaussian.root @ u + self.gaussian.mean[:, None]).T
        if self.nested:
            points, nested_log_det = self.nested.forward(points)
            log_det += nested_log_det
        return points, log_det

    def _push_forward(self, z: po.Array) -> tuple[po.Array, po.Array]:
        """The inverse of `pull_back`, which must take the coordinates in turn."""
        constants = self.coefficients[..., :1]
        u, log_det = z.copy(), np.zeros(z.shape[1])
        if len(shaped := np.flatnonzero(constants[SKEW:].any((0, 2)))):
            power = _tail_powers(constants[RIGHT:, shaped], z[shaped])
            sinh = power * z[shaped]
            r = u[shaped] = np.sinh(np.arcsinh(sinh) / power + constants[SKEW, shaped])
            log_det += np.log((1 + sinh * sinh) / (1 + r * r)).sum(0) / 2
        factors, products = Factors(u), np.empty((len(self.features), z.shape[1]))
        last_needed, ready = [coordinate for (coordinate, _), _ in self.features], 0
        lowest, highest = LOG_SCALE_RANGE
        for j, known in enumerate(np.searchsorted(last_needed, np.arange(len(z)))):
            factors.products(self.features[ready:known], products[ready:known])
            shift, log_scale, bend = self.coefficients[:SKEW, j, :known] @ products[:known]
            log_scale = np.minimum(np.maximum(log_scale, lowest), highest)
            u[j] = shift + (u[j] + bend) * np.exp(log_scale)
            log_det -= log_scale
            ready = known
        return u, log_det
