"""Bayesian computation from a NumPy log density, with error bars that hold."""

from posteriori._api import approximate, infer, maximize, sample
from posteriori._approximation import Approximation
from posteriori._checkpoint import CheckpointError
from posteriori._curvature import (
    Curvature,
    curvature,
    derivatives,
    difference_step,
    find_axes,
    rounding_noise,
)
from posteriori._differences import differences
from posteriori._distributions import Gaussian, InFreeCoordinates
from posteriori._errors import BudgetExhausted, ConvergenceWarning, TargetError, UnsupportedTarget
from posteriori._interrupt import Interrupted
from posteriori._matrix_supports import correlation, covariance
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
from posteriori._registry import (
    MethodFactory,
    MethodInfo,
    PluginWarning,
    available_methods,
    hookimpl,
    register,
    resolve,
    unregister,
)
from posteriori._results import Diagnostic, Draws, Estimate
from posteriori._space import Space
from posteriori._stop import Stop
from posteriori._summary import Summary
from posteriori._supports import Support, circular, interval, ordered, positive, real, simplex
from posteriori._types import Array
from posteriori._views import WithoutJacobian, natural_jacobian
from posteriori._weights import infinite_moment, pareto_shape
lazy import posteriori.adapters as adapters
lazy from posteriori._comparison import (
    Comparison,
    bayes_factor,
    log_bayes_factor,
    model_probabilities,
)
lazy from posteriori._prior_kinds import flat, given, iid, lkj, mixture, truncated
lazy from posteriori._storage import FileFormatError, load

__all__ = [
    "Approximation",
    "Approximator",
    "Array",
    "BudgetExhausted",
    "CheckpointError",
    "Comparison",
    "ConvergenceWarning",
    "Curvature",
    "Diagnostic",
    "Distribution",
    "Draws",
    "Estimate",
    "FileFormatError",
    "Gaussian",
    "HasGradient",
    "HasHessian",
    "HasPrior",
    "HasUnitCube",
    "InFreeCoordinates",
    "Integrator",
    "Interrupted",
    "MethodFactory",
    "MethodInfo",
    "Mode",
    "Optimizer",
    "PluginWarning",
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
    "adapters",
    "approximate",
    "available_methods",
    "bayes_factor",
    "circular",
    "correlation",
    "covariance",
    "curvature",
    "derivatives",
    "difference_step",
    "differences",
    "find_axes",
    "flat",
    "from_likelihood",
    "from_log_density",
    "given",
    "hookimpl",
    "iid",
    "infer",
    "infinite_moment",
    "interval",
    "lkj",
    "load",
    "log_bayes_factor",
    "maximize",
    "mixture",
    "model_probabilities",
    "natural_jacobian",
    "ordered",
    "pareto_shape",
    "positive",
    "precision",
    "real",
    "refuse_as_empty",
    "register",
    "resolve",
    "rounding_noise",
    "sample",
    "simplex",
    "truncated",
    "unregister",
]
