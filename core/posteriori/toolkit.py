"""What the author of a method needs, and a user does not. Everything here takes free points."""

from posteriori._base.diagnostic import infinite_moment
from posteriori._evaluation.gradients import value_and_gradient
from posteriori._evaluation.monitored import precision, refuse_as_empty
from posteriori._evaluation.noise import check_noise
from posteriori._evaluation.views import TargetView, remaining
from posteriori._methods.stages import StagedIntegrator, as_stage
from posteriori._model.limits import MOST_DENSE_DIM, refuse_if_too_wide
from posteriori._model.protocols import (
    HasGradient,
    HasHessian,
    HasPrior,
    HasPriorGradient,
    HasUnitCube,
    HasValueAndGradient,
)
from posteriori._numerics.curvature import Curvature
from posteriori._numerics.differences import differences
from posteriori._numerics.distributions import (
    InFreeCoordinates,
    MixtureDistribution,
    StudentT,
    match_moments,
)
from posteriori._numerics.weights import (
    LOWEST_LOG,
    effective_size,
    growth_factor,
    log_sum_exp,
    pareto_shape,
    resample,
    tempering_exponent,
    weighted_moments,
)
from posteriori._results.modes import heaviest_first, report_modes
from posteriori._results.state import EvaluatedPoints
from posteriori._results.stop import budgeted, mass_error, rounding_error

__all__ = [
    "LOWEST_LOG",
    "MOST_DENSE_DIM",
    "Curvature",
    "EvaluatedPoints",
    "HasGradient",
    "HasHessian",
    "HasPrior",
    "HasPriorGradient",
    "HasUnitCube",
    "HasValueAndGradient",
    "InFreeCoordinates",
    "MixtureDistribution",
    "StagedIntegrator",
    "StudentT",
    "TargetView",
    "as_stage",
    "budgeted",
    "check_noise",
    "differences",
    "effective_size",
    "growth_factor",
    "heaviest_first",
    "infinite_moment",
    "log_sum_exp",
    "mass_error",
    "match_moments",
    "pareto_shape",
    "precision",
    "refuse_as_empty",
    "refuse_if_too_wide",
    "remaining",
    "report_modes",
    "resample",
    "rounding_error",
    "tempering_exponent",
    "value_and_gradient",
    "weighted_moments",
]
