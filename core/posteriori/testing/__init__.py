"""Targets with exact answers, and checks that catch wrong methods."""

from posteriori.testing._cases import Case
from posteriori.testing._families import (
    FAMILIES,
    BetaBinomial,
    DirichletMultinomial,
    GammaPoisson,
    LinearRegression,
    Normal,
    NormalInverseGamma,
)
from posteriori.testing._strategies import conjugate_targets, random_case

__all__ = [
    "FAMILIES",
    "BetaBinomial",
    "Case",
    "DirichletMultinomial",
    "GammaPoisson",
    "LinearRegression",
    "Normal",
    "NormalInverseGamma",
    "conjugate_targets",
    "random_case",
]
