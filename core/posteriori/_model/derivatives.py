"""A user's gradient and Hessian, carried to free coordinates."""

from collections.abc import Callable

import numpy as np

from posteriori._base.types import Array, Function
from posteriori._model.user_density import UserDensity, UserFunction
from posteriori._model.user_derivatives import (
    SlopeOf,
    UserDerivative,
    UserGradient,
    UserHessian,
    UserJoint,
)
from posteriori._priors.joint import Priors
from posteriori._space.chain_rule import Pullback
lazy from posteriori._priors.derivatives import PriorDerivatives

# Calls one of the user's functions, of a named kind, on rows of natural values.
Evaluate = Callable[[str, UserFunction, Array], Array]


def _directly(kind: str, function: UserFunction, rows: Array) -> Array:
    return np.asarray(function(rows))  # type: ignore[operator]


class FreeDerivative:
    """A function of free points `(n, dim)`. It is NaN wherever there is no density to derive.

    Attributes
    ----------
    kernel
        The user's own function.
    cost
        How many calls of the user's functions each point takes.
    checked
        Whether it has been found to agree with differences.
    """

    cost = 1
    checked = False

    def __init__(self, priors: Priors | None, kernel: UserDerivative) -> None:
        self.kernel, self.space, self._pullback = kernel, kernel.space, Pullback(kernel.space)
        self._priors = priors and PriorDerivatives(priors)

    def __call__(self, points: Array) -> Array:
        return self.through(_directly, points)

    def through(self, evaluate: Evaluate, points: Array) -> Array:
        """The derivative, with every call of a user's function made by `evaluate`."""
        points = np.asarray(points, dtype=float).reshape(-1, self.space.dim)
        with np.errstate(all="ignore"):
            if len(points) and (usable := self._pullback.is_inside(points)).all():
                return self._derive(evaluate, points)
            found = np.full((len(points), *self._shape), np.nan)
            if len(points) and usable.any():
                found[usable] = self._derive(evaluate, points[usable])
        return found

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self.space.dim,) * self.kernel.order

    def _derive(self, evaluate: Evaluate, points: Array) -> Array:
        raise NotImplementedError


def _all_or_nothing(found: Array) -> Array:
    """NaN throughout any point's derivative of which some entry is not finite."""
    if not np.isfinite(found.sum()):
        found[~np.isfinite(found).all(tuple(range(1, found.ndim)))] = np.nan
    return found


class FreeGradient(FreeDerivative):
    """The gradient of a Model's log density."""

    def _derive(self, evaluate: Evaluate, points: Array) -> Array:
        rows = self._pullback.natural(points)
        return self._completed(points, evaluate("gradient", self.kernel, rows))

    def _completed(self, points: Array, natural: Array) -> Array:
        found = self._pullback.gradient(points, natural)
        return _all_or_nothing(found + self._priors.gradient(points) if self._priors else found)


class FreeJoint(FreeGradient):
    """The kernel's value, and beside it the gradient of the whole log density."""

    @property
    def _shape(self) -> tuple[int, ...]:
        return (1 + self.space.dim,)

    def _derive(self, evaluate: Evaluate, points: Array) -> Array:
        table = evaluate("value_and_gradient", self.kernel, self._pullback.natural(points))
        return np.hstack([table[:, :1], self._completed(points, table[:, 1:])])


class FreeHessian(FreeDerivative):
    """The Hessian of a Model's log density. A support whose map bends needs a gradient too."""

    def __init__(
        self,
        density: UserDensity,
        priors: Priors | None,
        kernel: UserHessian,
        slope: UserDerivative | None,
    ) -> None:
        super().__init__(priors, kernel)
        self._slope, self._density = slope, density
        bent = np.zeros(self.space.dim, dtype=bool)
        for at in self.space.columns.values():
            bent[at] = not self.space.linear[at].all()
        self._bent = np.flatnonzero(bent)
        self.cost = 1 + (int(bent.any()) if slope else 2 * len(self._bent))

    def _derive(self, evaluate: Evaluate, points: Array) -> Array:
        rows, jacobian = self.space.natural(points), self._pullback.jacobian(points)
        found = jacobian.transpose(0, 2, 1) @ evaluate("hessian", self.kernel, rows) @ jacobian
        if len(self._bent):
            if self._slope:
                natural = evaluate("gradient", self._slope, rows)
            else:
                natural = self._differenced(evaluate, points, jacobian, found)
            found += self._pullback.hessian(points, natural)
        return _all_or_nothing(found + self._priors.hessian(points) if self._priors else found)

    def _differenced(
        self, evaluate: Evaluate, points: Array, jacobian: Array, second: Array
    ) -> Array:
        """The natural gradient along the bent supports, with steps that the Hessian scales."""
        bent, (count, dim) = self._bent, points.shape
        steps = 1e-4 / np.sqrt(np.fmax(1, np.abs(second[:, bent, bent])))
        ends = points[:, None] + np.stack([steps, -steps])[..., None] * np.eye(dim)[bent]
        rows = self.space.natural(ends.reshape(-1, dim))
        up, down = evaluate("log_density", self._density, rows).reshape(2, count, -1)
        size = np.abs(jacobian[:, :, bent]).max(1) + 1e-300
        inverse = np.linalg.pinv(np.nan_to_num(jacobian[:, :, bent] / size[:, None]))
        return np.asarray(np.einsum("ni,nik->nk", (up - down) / (2 * steps * size), inverse))


class PriorGradient:
    """The gradient of a Model's log prior, Jacobian included. It is NaN where there is none."""

    def __init__(self, priors: Priors) -> None:
        self._pullback, self._priors = Pullback(priors.space), PriorDerivatives(priors)

    @np.errstate(all="ignore")
    def __call__(self, points: Array) -> Array:
        points = np.asarray(points, dtype=float).reshape(-1, self._pullback.space.dim)
        found = np.full(points.shape, np.nan)
        if (usable := self._pullback.is_inside(points)).any():
            inside = points[usable]
            found[usable] = self._pullback.gradient(inside) + self._priors.gradient(inside)
        return _all_or_nothing(found)


def free_derivatives(
    density: UserDensity, priors: Priors | None, gradient: Function | None, hessian: Function | None
) -> tuple[FreeGradient | None, FreeJoint | None, FreeHessian | None]:
    """Functions of free points, with the Jacobian's and the priors' parts added."""
    slope: UserDerivative | None
    if isinstance(gradient, UserJoint):
        slope, joint = SlopeOf(gradient), FreeJoint(priors, gradient)
    else:
        slope = None if gradient is None else UserGradient(gradient, density, "gradient")
        joint = None
    bend = None if hessian is None else UserHessian(hessian, density, "Hessian")
    return (
        FreeGradient(priors, slope) if slope else None,
        joint,
        FreeHessian(density, priors, bend, slope) if bend else None,
    )
