"""Targets made from a user's function."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from posteriori._base.float_errors import tolerant, tolerant_methods
from posteriori._base.types import Array, Function
from posteriori._model.annotations import Annotations
from posteriori._model.derivatives import PriorGradient, free_derivatives
from posteriori._model.limits import require_gradient_if_wide
from posteriori._model.pointwise import PointwiseDensity
from posteriori._model.user_density import UserDensity
from posteriori._model.user_derivatives import UserJoint, ValueOf
from posteriori._space.space import Space
from posteriori._space.supports import Support
lazy from posteriori._priors.components import MixedPriors
lazy from posteriori._priors.conditional import in_hierarchy
lazy from posteriori._priors.joint import Priors


@runtime_checkable
class EarlierFit(Protocol):
    """A Posterior, as this layer can know it."""

    def _seeds(self, space: Space) -> tuple[Array | None, Any]: ...


Start = Mapping[str, ArrayLike] | ArrayLike | EarlierFit | None


def start_in(space: Space, start: Start) -> tuple[Array | None, Any]:
    """A user's `start=` as a free point, and as what an earlier run learnt. Either may be None."""
    if start is None:
        return None, None
    return (
        start._seeds(space) if isinstance(start, EarlierFit) else (space.start_point(start), None)
    )


@tolerant_methods
class Model:
    """A user's log density or log likelihood, as a Target.

    Its log density is the sum of the `kernel`, which is the user's function, and a cheap `base`:
    the Jacobian and any priors.

    Attributes
    ----------
    proper
        False if a prior is known not to be normalised, so that there is no evidence.
    normalised
        Whether the density is known to have kept its constants.
    mixed_priors
        The priors that are mixtures, or None.
    batch_size
        The most rows that one call of the kernel may get, or None to go by its memory use.
    automatic_gradient
        Whether a library derived the gradient, so that a faulty one is dropped and not refused.
    joint
        From free points to the kernel's value and then the whole gradient, side by side, if one
        call gives both.
    densities_by_joint
        How many log densities a run takes from `joint` before the kernel repays its compiling.
    pointwise
        From rows of natural values to the log likelihood of each observation, or None.
    deterministics
        For each quantity that the model itself derives, a function from such rows to its values.
    """

    batch_size: int | None = None
    automatic_gradient = False
    densities_by_joint = 0
    pointwise: Callable[[Array], Array] | None = None
    deterministics: Mapping[str, Callable[[Array], Array]] = frozendict()
    annotations = Annotations()

    def __init__(
        self,
        kernel: UserDensity,
        priors: Priors | None,
        start: Start,
        gradient: Function | None,
        hessian: Function | None,
    ) -> None:
        self.kernel, self.priors, self.space = kernel, priors, kernel.space
        self.proper = priors is None or priors.proper
        self.normalised = priors is not None and priors.proper
        self.start, self.earlier = start_in(self.space, start)
        if self.space.layout.integers:  # Sums over integers are differenced.
            gradient = hessian = None
        if isinstance(kernel, PointwiseDensity):
            self.pointwise = kernel.terms
        self.gradient, self.joint, self.hessian = free_derivatives(
            kernel, priors, gradient, hessian
        )
        self.value_and_gradient = self._value_and_gradient if self.joint else None
        require_gradient_if_wide(self)
        mixed = priors and MixedPriors(priors)
        self.mixed_priors = mixed if mixed and mixed.names else None
        self.log_prior = self._log_prior if priors else None
        continuous = not self.space.layout.integers
        self.log_prior_gradient = PriorGradient(priors) if priors and continuous else None
        self.from_unit_cube = self._from_unit_cube if priors and priors.has_unit_cube else None

    def __repr__(self) -> str:
        return f"Target({self.space})"

    def base(self, points: Array) -> tuple[Array, Array]:
        """The kernel's rows for these points, and all of the log density but the kernel."""
        rows, base = self.space.natural(points), self.space.log_jacobian(points)
        if self.priors:
            base += self.priors.of_rows(rows)
        return rows, base

    def log_density(self, points: Array) -> Array:
        """The log density of free points `(n, dim)`."""
        rows, total = self.base(np.asarray(points, dtype=float).reshape(-1, self.space.dim))
        if (possible := total > -np.inf).any():
            total[possible] += self.kernel(rows[possible])
        return np.where(np.isnan(total), -np.inf, total)

    def _value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        assert self.joint is not None
        points = np.asarray(points, dtype=float).reshape(-1, self.space.dim)
        table = self.joint(points)
        total = table[:, 0] + self.base(points)[1]
        possible = total > -np.inf
        return np.where(possible, total, -np.inf), np.where(possible[:, None], table[:, 1:], np.nan)

    def _log_prior(self, points: Array) -> Array:
        return self.base(points)[1]

    def _from_unit_cube(self, uniform: Array) -> Array:
        assert self.priors is not None
        return self.space.unconstrain(self.priors.from_unit_cube(uniform))


@tolerant
def from_log_density(
    f: Function,
    params: Mapping[str, Support | ArrayLike] | Support,
    *,
    vectorized: bool = False,
    gradient: Function | bool | None = None,
    hessian: Function | None = None,
    start: Start = None,
) -> Model:
    """A target from an unnormalised log density of the natural values.

    Parameters
    ----------
    f
        The log density. It may return -inf.
    params
        Supports by name, and `f` is called by keyword; a number fixes a parameter. Or one
        support, named `x`, and `f` takes one array.
    vectorized
        Whether `f` takes arguments with a leading batch axis and returns one value for each row.
    gradient, hessian
        Called like `f`, in natural coordinates. The gradient is a dict by name or one array; the
        Hessian is a matrix over the flattened parameters in their declared order. With
        `gradient=True`, `f` itself returns the pair of its value and its gradient.
    start
        Natural values where the density is positive, in case the search cannot find any. Or an
        earlier Posterior, as in `infer`.
    """
    kernel = UserDensity(_value_of(f, gradient), Space(params), vectorized, "log density")
    return Model(kernel, None, start, _gradient_of(f, gradient, kernel), hessian)


@tolerant
def from_likelihood(
    f: Function,
    priors: Mapping[str, Any] | Any,
    *,
    vectorized: bool = False,
    pointwise: bool = False,
    gradient: Function | bool | None = None,
    hessian: Function | None = None,
    start: Start = None,
) -> Model:
    """A target from a log likelihood and priors, which supply supports, starts and normalisation.

    The other arguments are as in `from_log_density`, and derivatives are those of `f` alone.

    Parameters
    ----------
    priors
        Priors by name, where a number fixes a parameter; or one, named `x`. A prior is a SciPy
        distribution of either style, or a `gaussian_kde`; a list of them; what `iid`, `truncated`,
        `mixture`, `lkj`, `flat` or `given` returns; a support, which is flat; or a function from
        other parameters to a distribution. `f` need not name the members of such a hierarchy that
        it does not use.
    pointwise
        Whether `f` returns one log likelihood for each observation. They are summed here, and
        `Posterior.loo` uses them apart.
    """
    joint, density = Priors(priors), PointwiseDensity if pointwise else UserDensity
    value = _value_of(f, gradient)
    kernel = density(value, joint.space, vectorized, "log likelihood", in_hierarchy(joint.parts))
    return Model(kernel, joint, start, _gradient_of(f, gradient, kernel), hessian)


def _value_of(f: Function, gradient: Function | bool | None) -> Function:
    return ValueOf(f) if gradient is True and callable(f) else f


def _gradient_of(
    f: Function, gradient: Function | bool | None, kernel: UserDensity
) -> Function | None:
    if isinstance(gradient, bool):
        return UserJoint(f, kernel) if gradient else None
    return gradient
