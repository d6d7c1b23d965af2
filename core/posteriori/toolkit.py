"""What the author of a method needs, and a user does not. Everything here takes free points."""

from posteriori._base.diagnostic import infinite_moment
from posteriori._estimation.checks import pareto_shape
from posteriori._evaluation.monitored import precision, refuse_as_empty
from posteriori._numerics.curvature import Curvature
from posteriori._numerics.differences import differences
from posteriori._numerics.distributions import InFreeCoordinates
from posteriori._results.stop import mass_error, rounding_error

__all__ = [
    "Curvature",
    "InFreeCoordinates",
    "differences",
    "infinite_moment",
    "mass_error",
    "pareto_shape",
    "precision",
    "refuse_as_empty",
    "rounding_error",
]
