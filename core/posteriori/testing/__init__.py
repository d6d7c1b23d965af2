"""Targets with exact answers, and checks that catch wrong methods."""

from posteriori.testing._cases import Case
from posteriori.testing._checks import (
    Check,
    assert_near_truth,
    check_approximator,
    check_integrator,
    check_optimizer,
    check_sampler,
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
    "assert_near_truth",
    "check_approximator",
    "check_integrator",
    "check_optimizer",
    "check_sampler",
    "checks",
    "conjugate_targets",
    "parametrize_with_checks",
    "random_case",
]
