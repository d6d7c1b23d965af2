"""The basis functions of a triangular map. Arrays hold one row for each coordinate."""

import functools
import itertools

import numpy as np

import posteriori as po

# Functions of one standardised coordinate. All but SQUARE grow at most linearly outside the data.
# LOG_RADIUS is of all the coordinates up to that one, and lets tails be heavy in them together.
ONE, LINEAR, SQUARE, LOG_RADIUS, HINGE, SATURATING, *CURVES = range(10)
# The first few coordinates, where hyperparameters are put, have every function. Only the first
# dozen have products, so that the number of features is linear in the dimension.
LEADING, INTERACTING = 3, 12
# SATURATING and CURVES level off beyond this many sds, where points are too few to shape them.
PLATEAU = 2.5

type Factor = tuple[int, int]
"""A coordinate and a kind of function."""
type Feature = tuple[Factor, Factor]
UNIT: Factor = (-1, ONE)


def _powers(u: po.Array) -> po.Array:
    powers, saturated = np.ones((2 + len(CURVES), len(u))), np.tanh(u / PLATEAU)
    for k in range(1, len(powers)):
        np.multiply(powers[k - 1], saturated, out=powers[k])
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
    features = [(UNIT, UNIT)]
    for i in range(dim - 1):
        if i >= INTERACTING:
            features += [((i, LINEAR), UNIT), ((i, LOG_RADIUS), UNIT)]
            continue
        alone, in_products = [LINEAR, SQUARE, SATURATING], [LINEAR]
        if i > 1:
            alone.append(LOG_RADIUS)
        if i < LEADING:
            alone += [HINGE, *CURVES]
            in_products += CURVES[:2]
        features += [((i, kind), UNIT) for kind in alone]
        products = itertools.product(range(min(i, LEADING)), in_products, [SATURATING, *CURVES[:3]])
        features += [((i, own), (k, other)) for k, own, other in products]
    return tuple(features)


class Factors(dict[Factor, po.Array]):
    """Functions of standardised coordinates `u`, each computed when it is first needed.

    The constants centre each one, roughly, under a standard normal.
    """

    def __init__(self, u: po.Array) -> None:
        super().__init__({UNIT: np.ones(u.shape[1])})
        self.u = u

    def __missing__(self, key: Factor) -> po.Array:
        i, kind = key
        u = self.u[i]
        if kind == LINEAR:
            self[key] = u
        elif kind == SQUARE:
            self[key] = np.minimum(u * u, 1e4) - 1
        elif kind == HINGE:
            self[key] = 2 * np.sqrt(1 + u * u) - 2.7
        elif kind == SATURATING:
            self[key] = PLATEAU * np.tanh(u / PLATEAU)
        elif kind == LOG_RADIUS:
            so_far = self.u[: i + 1]
            self[key] = np.log((4 + np.einsum("in,in->n", so_far, so_far)) / (5 + i))
        else:
            curves = _orthonormal() @ _powers(u)
            self.update({(i, curve): row for curve, row in zip(CURVES, curves, strict=True)})
        return self[key]

    def products(self, features: tuple[Feature, ...], out: po.Array | None = None) -> po.Array:
        """The value of each feature, one to a row."""
        out = np.empty((len(features), self.u.shape[1])) if out is None else out
        for row, (first, second) in zip(out, features, strict=True):
            np.multiply(self[first], self[second], out=row)
        return out
