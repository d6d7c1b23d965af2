"""A gradient for a model that has none, if its likelihood is a sum of terms in one coordinate each.

That is so when each group's data depend on that group's own parameter. The prior's gradient is
free, and each term's slope is read from a table. Any force gives Hamiltonian chains the right
distribution, so the table's flaws cost only acceptance.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import posteriori as po
from posteriori.toolkit import TargetView, remaining
from posteriori_plugins.optimization.starts import prior_draws

# Each table's knots are evenly spaced in asinh of the distance from a centre, out to 27 spreads.
KNOTS = np.linspace(-4, 4, 65)
# A likelihood is separable if swapping coordinates between two points keeps the sum of their values
# to this share, in every one of so many trials that has density.
TOLERANCE, TRIALS = 1e-8, 8
REFERENCE_DRAWS = 64


def _log_likelihood(target: Any, points: po.Array) -> po.Array:
    return np.asarray(target.log_density(points) - target.log_prior(points))


def _reference(target: po.Target, rng: np.random.Generator) -> po.Array:
    draws = prior_draws(target, REFERENCE_DRAWS, rng)
    return np.asarray(draws[np.isfinite(draws).all(1)])


def is_separable(target: po.Target, rng: np.random.Generator) -> bool:
    """Whether it has priors with a gradient, and a likelihood with no term in two coordinates."""
    cost = len(KNOTS) * target.space.dim
    if getattr(target, "log_prior_gradient", None) is None or remaining(target) < 4 * cost:
        return False
    return _is_additive(functools.partial(_log_likelihood, target), _reference(target, rng), rng)


def is_separable_hierarchy(target: Any, rng: np.random.Generator) -> bool:
    """Whether the priors tie the coordinates together, and the likelihood does not."""
    if getattr(target, "log_prior_gradient", None) is None:
        return False
    is_tied = not _is_additive(target.log_prior, _reference(target, rng), rng)
    return is_tied and is_separable(target, rng)


@np.errstate(all="ignore")
def _is_additive(
    function: Callable[[po.Array], po.Array], draws: po.Array, rng: np.random.Generator
) -> bool:
    low, high = np.quantile(draws, [0.35, 0.65], axis=0)
    first, second = low + (high - low) * rng.random((2, TRIALS, len(low)))
    swapped = rng.random(first.shape) < 0.5
    corners = [first, second, np.where(swapped, first, second), np.where(swapped, second, first)]
    values = function(np.concatenate(corners)).reshape(4, TRIALS)
    values = values[:, np.isfinite(values).all(0)]
    gaps = np.abs(np.array([1, 1, -1, -1]) @ values)
    return bool(len(gaps) > 1 and (gaps <= TOLERANCE * (1 + np.abs(values).sum(0))).all())


class Tabulated(TargetView):
    """The target, with the gradient that tables round some points give."""

    hessian = None

    @np.errstate(all="ignore")
    def __init__(self, target: po.Target, points: po.Array) -> None:
        super().__init__(target)
        low, self._centre, high = np.quantile(points, [0.16, 0.5, 0.84], axis=0)
        self._spreads = np.where(high > low, (high - low) / 2, 1)
        offsets, slopes = np.outer(self._spreads, np.sinh(KNOTS)), []
        for axis, own in enumerate(offsets):
            line = np.tile(self._centre, (len(KNOTS), 1))
            line[:, axis] += own
            slopes.append(np.gradient(_log_likelihood(target, line), own))
        # Past the last knot with density, its slope goes on.
        self._slopes = np.array([
            np.interp(KNOTS, KNOTS[known], row[known]) if known.any() else 0 * KNOTS
            for row, known in zip(slopes, np.isfinite(slopes), strict=True)
        ])  # fmt: skip

    @classmethod
    def over_the_prior(cls, target: po.Target, rng: np.random.Generator) -> Tabulated:
        return cls(target, _reference(target, rng))

    @np.errstate(all="ignore")
    def gradient(self, points: po.Array) -> po.Array:
        places = (np.arcsinh((points - self._centre) / self._spreads) - KNOTS[0]) / (
            KNOTS[1] - KNOTS[0]
        )
        places = np.clip(np.nan_to_num(places), 0, len(KNOTS) - 1.000001)
        below, axes = places.astype(int), np.arange(self.space.dim)
        left, right = self._slopes[axes, below], self._slopes[axes, below + 1]
        return np.asarray(
            left + (places - below) * (right - left) + self.log_prior_gradient(points)
        )

    def value_and_gradient(self, points: po.Array) -> tuple[po.Array, po.Array]:
        return self.log_density(points), self.gradient(points)
