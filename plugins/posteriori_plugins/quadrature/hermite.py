"""A tensor Gauss-Hermite rule, and the density that interpolates its nodes."""

import functools
import math

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import LOWEST_LOG
from posteriori_plugins.quadrature.stretch import SinhStretch

BLOCK_NUMBERS = 2**20
# A marginal's cells reach this far in z past the last node, and no further than the second.
MARGINAL_CELLS, MARGINAL_MARGIN, MARGINAL_REACH = 1024, 3, 14
# A power below one sends more points to the tails, where quantiles need them.
MARGINAL_POWER = 0.85


def hermite_functions(z: po.Array, count: int) -> po.Array:
    """The first Hermite functions, orthonormal on the line, as `(count, n)`."""
    rows = np.zeros((count + 1, len(z)))
    rows[0] = np.exp(-(z**2) / 4) / (2 * math.pi) ** 0.25
    for k in range(count - 1):
        rows[k + 1] = (z * rows[k] - math.sqrt(k) * rows[k - 1]) / math.sqrt(k + 1)
    return rows[:count]


@functools.cache
def _axis(order: int) -> tuple[po.Array, po.Array, po.Array]:
    """Nodes, their log widths, and the rotation from root masses to Hermite coefficients."""
    nodes = special.roots_hermitenorm(order)[0]
    functions = hermite_functions(nodes, order)
    norms = np.linalg.norm(functions, axis=0)
    return nodes, -2 * np.log(norms), functions / norms


@attrs.frozen(eq=False, slots=False)
class HermiteRule:
    """`order` nodes to an axis. The `log_weights` include the density."""

    order: int
    points: po.Array
    log_weights: po.Array

    @classmethod
    def of(cls, target: po.Target, stretch: SinhStretch, order: int) -> HermiteRule:
        nodes, log_widths, _ = _axis(order)
        indices = np.indices((order,) * target.space.dim, np.int16).reshape(target.space.dim, -1).T
        z = nodes[indices]
        points = stretch.points(z)
        log_volumes = stretch.log_jacobian(z) + log_widths[indices].sum(1)
        return cls(order, points, target.log_density(points) + log_volumes)

    @property
    def reach(self) -> float:
        """The last node's z."""
        return float(_axis(self.order)[0][-1])

    @functools.cached_property
    def interpolant(self) -> Interpolant:
        top = max(float(self.log_weights.max()), LOWEST_LOG)
        series = np.exp((self.log_weights - top) / 2).reshape((self.order,) * self.points.shape[1])
        for _ in range(series.ndim):
            series = np.tensordot(series, _axis(self.order)[2], (0, 1))
        return Interpolant(series, top)


@attrs.frozen(eq=False, slots=False)
class Interpolant:
    """The square of a Hermite series. It meets the density of z at the nodes, is never negative,
    and has the rule's own integral."""

    series: po.Array
    log_scale: float

    def log_density(self, z: po.Array) -> po.Array:
        order, half = len(self.series), self.series.ndim // 2
        matrix = self.series.reshape(order**half, -1)
        roots, size = [], max(1, BLOCK_NUMBERS // matrix.shape[1])
        for at in range(0, len(z), size):
            block = z[at : at + size]
            axes = hermite_functions(block.T.ravel(), order).reshape(order, -1, len(block))
            first, second = (_products(part) for part in (axes[:, :half], axes[:, half:]))
            roots.append(np.einsum("in,in->n", first, matrix @ second))
        with np.errstate(divide="ignore"):
            return np.asarray(2 * np.log(np.abs(np.concatenate(roots))) + self.log_scale)

    @functools.cached_property
    def _marginals(self) -> tuple[po.Array, po.Array]:
        """Cells along an axis, and each axis's distribution function at their edges."""
        order = len(self.series)
        reach = min(_axis(order)[0][-1] + MARGINAL_MARGIN, MARGINAL_REACH)
        edges = np.linspace(-1, 1, MARGINAL_CELLS + 1) * reach
        functions, rows = hermite_functions((edges[1:] + edges[:-1]) / 2, order), []
        for axis in range(self.series.ndim):
            flat = np.moveaxis(self.series, axis, 0).reshape(order, -1)
            marginal = (flat @ flat.T @ functions * functions).sum(0)
            masses = np.maximum(marginal, 1e-30) ** MARGINAL_POWER
            rows.append(np.append(0, np.cumsum(masses)) / masses.sum())
        return edges, np.array(rows)

    def spread(self, uniform: po.Array) -> tuple[po.Array, po.Array]:
        """Points `(dim, n)` of the unit cube as z near the density, and their own log density."""
        edges, marginals = self._marginals
        z, log_proposal = np.empty(uniform.T.shape), np.zeros(uniform.shape[1])
        for axis, (levels, below) in enumerate(zip(uniform, marginals, strict=True)):
            z[:, axis] = np.interp(levels, below, edges)
            cell = np.searchsorted(below[1:-1], levels, "right")
            log_proposal += np.log(np.diff(below)[cell] / (edges[1] - edges[0]))
        return z, log_proposal


def _products(axes: po.Array) -> po.Array:
    """From `(order, k, n)`, every product of one function of each axis, `(order**k, n)`."""
    products = np.ones((1, axes.shape[2]))
    for axis in range(axes.shape[1]):
        products = (products[:, None] * axes[:, axis]).reshape(-1, axes.shape[2])
    return products
