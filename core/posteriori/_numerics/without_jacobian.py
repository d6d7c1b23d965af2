"""A target and its space, seen in natural coordinates."""

import numpy as np

from posteriori._base.types import Array
from posteriori._evaluation.views import TargetView
from posteriori._model.limits import refuse_if_too_wide
from posteriori._model.protocols import Target
from posteriori._numerics.bounds import Slid, slide_to_bounds
from posteriori._space.chain_rule import Pullback
from posteriori._space.space import Space


class WithoutJacobian(TargetView):
    """A target's log density of the natural values, still as a function of free points.

    Its maximum is the textbook MAP. It is no density of the free points, so do not integrate it.
    It keeps the target's gradient, Hessian and prior.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.gradient = self._gradient if getattr(target, "gradient", None) else None
        self.hessian = self._hessian if getattr(target, "hessian", None) else None
        self.log_prior = self._log_prior if getattr(target, "log_prior", None) else None
        if getattr(target, "value_and_gradient", None):
            self.value_and_gradient = self._value_and_gradient
        if getattr(target, "log_prior_gradient", None):
            self.log_prior_gradient = self._log_prior_gradient
        self._pullback = Pullback(self.space)

    def log_density(self, points: Array) -> Array:
        return self._less_jacobian(self.target.log_density(points), points)

    def _less_jacobian(self, values: Array, points: Array) -> Array:
        found = np.array(values, dtype=float)
        possible = found > -np.inf
        found[possible] -= self.space.log_jacobian(points[possible])
        return found

    def slide_to_bounds(self, point: Array, value: float, movable: Array) -> Slid:
        """Put each movable coordinate on its bound if the density is highest there.

        The result has the new `point` and `value`, a mask of the coordinates `held` on a bound,
        and `pole`: a coordinate towards whose bound the density grows without limit, or None.
        """
        return slide_to_bounds(self, point, value, movable)

    def _log_prior(self, points: Array) -> Array:
        found: Array = self.target.log_prior(points)  # type: ignore[attr-defined]
        return np.asarray(found - self.space.log_jacobian(points))

    def _gradient(self, points: Array) -> Array:
        found: Array = self.target.gradient(points)  # type: ignore[attr-defined]
        return np.asarray(found - self._pullback.gradient(points))

    def _value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        values, gradients = self.target.value_and_gradient(points)  # type: ignore[attr-defined]
        with np.errstate(all="ignore"):
            return self._less_jacobian(values, points), gradients - self._pullback.gradient(points)

    def _log_prior_gradient(self, points: Array) -> Array:
        found: Array = self.target.log_prior_gradient(points)  # type: ignore[attr-defined]
        return np.asarray(found - self._pullback.gradient(points))

    def _hessian(self, points: Array) -> Array:
        found: Array = self.target.hessian(points)  # type: ignore[attr-defined]
        return np.asarray(found - self._pullback.hessian(points))


def natural_jacobian(space: Space, point: Array) -> Array:
    """The derivatives of the flattened natural values at one free point, `(layout.size, dim)`."""
    refuse_if_too_wide(space.dim, "The Jacobian")
    return np.asarray(Pullback(space).jacobian(point[None])[0])
