"""Bayesian computation from a NumPy log density, with error bars that hold."""

from posteriori._analysis.summary import Summary
from posteriori._api import approximate, infer, maximize, sample
from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import (
    BudgetExhausted,
    ConvergenceWarning,
    TargetError,
    UnsupportedTarget,
)
from posteriori._base.estimate import Estimate
from posteriori._base.types import Array
from posteriori._methods.protocols import (
    Approximator,
    Integrator,
    ModeFinder,
    Optimizer,
    Sampler,
    Stage,
)
from posteriori._methods.registry import (
    MethodFactory,
    MethodInfo,
    PluginWarning,
    available_methods,
    hookimpl,
    register,
    resolve,
    unregister,
)
from posteriori._model.model import from_likelihood, from_log_density
from posteriori._model.protocols import (
    Distribution,
    Target,
)
from posteriori._numerics.curvature import (
    curvature,
    derivatives,
    difference_step,
    find_axes,
    rounding_noise,
)
from posteriori._numerics.distributions import Gaussian
from posteriori._numerics.without_jacobian import WithoutJacobian, natural_jacobian
from posteriori._results.approximation import Approximation
from posteriori._results.draws import Draws
from posteriori._results.mode import Mode
from posteriori._results.modes import LocalMode, ModeReport, Modes
from posteriori._results.posterior import Posterior
from posteriori._results.state import State
from posteriori._results.stop import Stop
from posteriori._runtime.checkpoint import CheckpointError
from posteriori._runtime.interrupt import Interrupted
from posteriori._space.matrices import correlation, covariance
from posteriori._space.space import Space
from posteriori._space.supports import (
    Support,
    circular,
    integer,
    interval,
    ordered,
    positive,
    real,
    simplex,
)
lazy import posteriori.adapters as adapters
lazy import posteriori.toolkit as toolkit
lazy from posteriori._analysis.loo.result import LeaveOneOut
lazy from posteriori._analysis.sensitivity import Sensitivity
lazy from posteriori._analysis.storage import FileFormatError
lazy from posteriori._priors.constructors import flat, given, iid, lkj, mixture, truncated
lazy from posteriori._results.comparison import (
    Comparison,
    bayes_factor,
    log_bayes_factor,
    model_probabilities,
)
lazy from posteriori._results.posterior import load
lazy from posteriori._results.ranking import Ranking, compare
lazy from posteriori._runtime.prior import prior

__all__ = [
    "Approximation",
    "Approximator",
    "Array",
    "BudgetExhausted",
    "CheckpointError",
    "Comparison",
    "ConvergenceWarning",
    "Diagnostic",
    "Distribution",
    "Draws",
    "Estimate",
    "FileFormatError",
    "Gaussian",
    "Integrator",
    "Interrupted",
    "LeaveOneOut",
    "LocalMode",
    "MethodFactory",
    "MethodInfo",
    "Mode",
    "ModeFinder",
    "ModeReport",
    "Modes",
    "Optimizer",
    "PluginWarning",
    "Posterior",
    "Ranking",
    "Sampler",
    "Sensitivity",
    "Space",
    "Stage",
    "State",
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
    "compare",
    "correlation",
    "covariance",
    "curvature",
    "derivatives",
    "difference_step",
    "find_axes",
    "flat",
    "from_likelihood",
    "from_log_density",
    "given",
    "hookimpl",
    "iid",
    "infer",
    "integer",
    "interval",
    "lkj",
    "load",
    "log_bayes_factor",
    "maximize",
    "mixture",
    "model_probabilities",
    "natural_jacobian",
    "ordered",
    "positive",
    "prior",
    "real",
    "register",
    "resolve",
    "rounding_noise",
    "sample",
    "simplex",
    "toolkit",
    "truncated",
    "unregister",
]
