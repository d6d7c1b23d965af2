"""The built-in methods, for composing by hand."""

from posteriori_plugins.auto import Auto
from posteriori_plugins.bfgs import BFGS
from posteriori_plugins.gauss_hermite import GaussHermite
from posteriori_plugins.grid import Grid
from posteriori_plugins.importance import Importance
from posteriori_plugins.inverse_cdf import InverseCDF
from posteriori_plugins.laplace import Laplace
from posteriori_plugins.mixture import Mixture
from posteriori_plugins.monte_carlo import MonteCarlo
from posteriori_plugins.newton import Newton
from posteriori_plugins.rejection import Rejection
from posteriori_plugins.tempering import Tempering
from posteriori_plugins.transport import Transport

__all__ = [
    "BFGS",
    "Auto",
    "GaussHermite",
    "Grid",
    "Importance",
    "InverseCDF",
    "Laplace",
    "Mixture",
    "MonteCarlo",
    "Newton",
    "Rejection",
    "Tempering",
    "Transport",
]
