"""Targets with exact answers, and checks that catch wrong methods."""

from posteriori.testing._cases import Case
from posteriori.testing._checks import (
    Check,
    assert_near_truth,
    check_approximator,
    check_integrator,
    check_mode_finder,
    check_optimizer,
    check_sampler,
    check_stage,
    checks,
    parametrize_with_checks,
)
from posteriori.testing._families import (
    FAMILIES,
    BetaBinomial,
    DirichletMultinomial,
    GammaPoisson,
    LinearRegression,
    Normal,
    NormalInverseGamma,
)
from posteriori.testing._optimizers import Spiked
from posteriori.testing._strategies import conjugate_targets, random_case
from posteriori.testing._two_modes import TwoModes

__all__ = [
    "FAMILIES",
    "BetaBinomial",
    "Case",
    "Check",
    "DirichletMultinomial",
    "GammaPoisson",
    "LinearRegression",
    "Normal",
    "NormalInverseGamma",
    "Spiked",
    "TwoModes",
    "assert_near_truth",
    "check_approximator",
    "check_integrator",
    "check_mode_finder",
    "check_optimizer",
    "check_sampler",
    "check_stage",
    "checks",
    "conjugate_targets",
    "parametrize_with_checks",
    "random_case",
]
