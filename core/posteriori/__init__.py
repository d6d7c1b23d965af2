"""Bayesian computation from a NumPy log density, with error bars that hold."""

from posteriori._api import approximate, infer, maximize, sample
from posteriori._approximation import Approximation
from posteriori._differences import differences
from posteriori._distributions import Gaussian, InFreeCoordinates
from posteriori._errors import BudgetExhausted, ConvergenceWarning, TargetError, UnsupportedTarget
from posteriori._metered import precision, refuse_as_empty
from posteriori._mode import Mode
from posteriori._model import from_likelihood, from_log_density
from posteriori._posterior import Posterior
from posteriori._protocols import (
    Approximator,
    Distribution,
    HasGradient,
    HasHessian,
    HasPrior,
    HasUnitCube,
    Integrator,
    Optimizer,
    Sampler,
    Target,
)
from posteriori._registry import MethodFactory, available_methods, hookimpl, resolve
from posteriori._results import Diagnostic, Draws, Estimate
from posteriori._space import Space
from posteriori._stop import Stop
from posteriori._summary import Summary
from posteriori._supports import Support, circular, interval, ordered, positive, real, simplex
from posteriori._types import Array
from posteriori._views import WithoutJacobian
from posteriori._weights import infinite_moment, pareto_shape

__all__ = [
    "Approximation",
    "Approximator",
    "Array",
    "BudgetExhausted",
    "ConvergenceWarning",
    "Diagnostic",
    "Distribution",
    "Draws",
    "Estimate",
    "Gaussian",
    "HasGradient",
    "HasHessian",
    "HasPrior",
    "HasUnitCube",
    "InFreeCoordinates",
    "Integrator",
    "MethodFactory",
    "Mode",
    "Optimizer",
    "Posterior",
    "Sampler",
    "Space",
    "Stop",
    "Summary",
    "Support",
    "Target",
    "TargetError",
    "UnsupportedTarget",
    "WithoutJacobian",
    "approximate",
    "available_methods",
    "circular",
    "differences",
    "from_likelihood",
    "from_log_density",
    "hookimpl",
    "infer",
    "infinite_moment",
    "interval",
    "maximize",
    "ordered",
    "pareto_shape",
    "positive",
    "precision",
    "real",
    "refuse_as_empty",
    "resolve",
    "sample",
    "simplex",
]
