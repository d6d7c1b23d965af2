"""The built-in methods, for composing by hand."""

from posteriori_plugins.approximation.laplace import Laplace
from posteriori_plugins.approximation.laplace_mixture import LaplaceMixture
from posteriori_plugins.approximation.mixture import Mixture
from posteriori_plugins.approximation.nested_laplace import NestedLaplace
from posteriori_plugins.approximation.transport import Transport
from posteriori_plugins.auto.pipeline import Auto
from posteriori_plugins.auto.routing import When
from posteriori_plugins.auto.wide import ChainsIfWide
from posteriori_plugins.exact.default import Exact
from posteriori_plugins.exact.inverse_cdf import InverseCDF
from posteriori_plugins.exact.monte_carlo import MonteCarlo
from posteriori_plugins.exact.rejection import Rejection
from posteriori_plugins.hamiltonian.integrator import Hamiltonian
from posteriori_plugins.importance.adaptive import AdaptiveImportance
from posteriori_plugins.importance.self_normalised import Importance
from posteriori_plugins.mcmc.kernel_mixture import run_chains
from posteriori_plugins.mcmc.kernels import (
    HMC,
    PCN,
    IndependenceMH,
    MarkovKernel,
    RandomWalk,
    Tuning,
)
from posteriori_plugins.mcmc.particles import GeometricPath, Particles
from posteriori_plugins.modes.global_search import GlobalSearch
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.modes.propriety import ProprietyCheck
from posteriori_plugins.optimization.bfgs import BFGS
from posteriori_plugins.optimization.lbfgs import LBFGS
from posteriori_plugins.optimization.newton import Newton
from posteriori_plugins.pathfinder.approximator import Pathfinder
from posteriori_plugins.quadrature.gauss_hermite import GaussHermite
from posteriori_plugins.quadrature.grid import Grid
from posteriori_plugins.smc.tempering import Tempering

__all__ = [
    "BFGS",
    "HMC",
    "LBFGS",
    "PCN",
    "AdaptiveImportance",
    "Auto",
    "ChainsIfWide",
    "Exact",
    "GaussHermite",
    "GeometricPath",
    "GlobalSearch",
    "Grid",
    "Hamiltonian",
    "Importance",
    "IndependenceMH",
    "InverseCDF",
    "Laplace",
    "LaplaceMixture",
    "MarkovKernel",
    "Mixture",
    "MonteCarlo",
    "MultiStart",
    "NestedLaplace",
    "Newton",
    "Particles",
    "Pathfinder",
    "ProprietyCheck",
    "RandomWalk",
    "Rejection",
    "Tempering",
    "Transport",
    "Tuning",
    "When",
    "run_chains",
]
