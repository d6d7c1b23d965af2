"""How points were placed, which decides how the error of a weighted mean is measured.

Every estimate is, to first order, the weighted mean of some influence function that has weighted
mean zero. A design turns influences, one row for each quantity, into standard errors.
"""

from typing import Any

import attrs
import numpy as np
from scipy import special

from posteriori._base.types import Array


def widening(degrees_of_freedom: Any) -> Any:
    """The factor that makes two estimated standard errors a 95% interval."""
    return special.stdtrit(degrees_of_freedom, 0.975) / 1.96


def effective_terms(squares: Array) -> Array:
    """For each row of squared terms, about how many of them their sum rests on."""
    shares = squares / (squares.sum(-1, keepdims=True) + 1e-300)
    return np.asarray(1 / (np.einsum("...i,...i", shares, shares) + 1e-12))


@attrs.frozen(eq=False)
class Independent:
    """`count` independent points, of which those without mass have been dropped."""

    count: int

    def error(self, weights: Array, influence: Array) -> Array:
        squares = np.square(influence * weights)
        return np.asarray(np.sqrt(squares.sum(1)) * widening(effective_terms(squares) + 1))

    def evidence_error(self, weights: Array) -> float:
        if self.count < 2:
            return np.inf
        squares = np.square(weights - 1 / self.count)
        variance = squares.sum() + (self.count - len(weights)) / self.count**2
        degrees = effective_terms(np.square(weights)) + 1
        return float(np.sqrt(variance * self.count / (self.count - 1)) * widening(degrees))


@attrs.frozen(eq=False)
class Replicated:
    """Independent replicates, each of any inner design, that start at the indices `edges`."""

    edges: Array

    def _totals(self, terms: Array) -> Array:
        filled = self.edges[1:] > self.edges[:-1]
        totals = np.zeros((*terms.shape[:-1], len(filled)))
        totals[..., filled] = np.add.reduceat(terms, self.edges[:-1][filled], axis=-1)
        return totals

    def _spread(self, terms: Array) -> Array:
        totals = self._totals(terms)
        count = totals.shape[-1]
        degrees = np.minimum(count - 1, effective_terms(np.square(terms)) + 1)
        return np.asarray(np.sqrt(count * totals.var(-1, ddof=1)) * widening(degrees))

    def error(self, weights: Array, influence: Array) -> Array:
        return self._spread(influence * weights)

    def evidence_error(self, weights: Array) -> float:
        # Even spacing does not tame a rare outsized weight, and few replicates may all lack one.
        outsized = weights.max() - weights @ weights
        return float(np.hypot(self._spread(weights), outsized))


@attrs.frozen(eq=False)
class Deterministic:
    """A quadrature rule. It has no sampling error, only its disagreement with embedded rules."""

    def error(self, weights: Array, influence: Array) -> Array:
        return np.zeros(len(influence))

    def evidence_error(self, weights: Array) -> float:
        return 0.0


@attrs.frozen(eq=False)
class Enumerated(Deterministic):
    """Every state of discrete parameters. Nothing lies between them, so no event is undecided."""
