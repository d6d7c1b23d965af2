"""A log density and its gradient together."""

from collections.abc import Callable

import attrs
import numpy as np

from posteriori._base.errors import TargetError, UnsupportedTarget
from posteriori._base.types import Array
from posteriori._model.protocols import Target

Scores = tuple[Array, Array]


def value_and_gradient(target: Target, points: Array) -> Scores:
    """The log densities `(n,)` of free points, and their gradients `(n, dim)`.

    Each point costs one evaluation if the target has a `value_and_gradient`, and otherwise two.
    Where the density is zero, or the point is not finite, they are -inf and NaN.
    """
    if getattr(target, "gradient", None) is None:
        raise UnsupportedTarget("This needs a gradient, and the target has none.")
    points = np.asarray(points, dtype=float)
    together = getattr(target, "value_and_gradient", None)
    return scores_where(
        np.isfinite(points).all(1),
        together or (lambda finite: in_two_calls(target, finite)),
        points.shape[1],
        points,
    )


def in_two_calls(target: Target, points: Array) -> Scores:
    """The gradient is asked for only where there is density."""
    values, gradients = target.log_density(points), np.full(points.shape, np.nan)
    if (possible := values > -np.inf).any():
        gradients[possible] = target.gradient(points[possible])  # type: ignore[attr-defined]
    return values, gradients


def scores_where(
    chosen: Array, function: Callable[..., Scores], width: int, *arrays: Array
) -> Scores:
    """`function` of the chosen rows of some arrays, and -inf and `width` NaNs for the others."""
    if len(chosen) and chosen.all():
        return function(*arrays)
    values, gradients = np.full(len(chosen), -np.inf), np.full((len(chosen), width), np.nan)
    if chosen.any():
        values[chosen], gradients[chosen] = function(*(array[chosen] for array in arrays))
    return values, gradients


@attrs.frozen(eq=False)
class SideBySide:
    """A target's `value_and_gradient` as one table, which workers and checkpoints can carry."""

    function: Callable[[Array], Scores]

    def __call__(self, points: Array) -> Array:
        values, gradients = self.function(points)
        if (shapes := (np.shape(values), np.shape(gradients))) != (points.shape[:1], points.shape):
            raise TargetError(
                f"value_and_gradient must give shapes {points.shape[:1]} and {points.shape}, "
                f"but gave {shapes[0]} and {shapes[1]}."
            )
        return np.column_stack([values, gradients])
