"""Nested Laplace approximations for the warm-up, which reach necks that no particle has entered."""

import math

import numpy as np

import posteriori as po
from posteriori.toolkit import budgeted
from posteriori_plugins.distributions.fit_draws import ONE_SD
from posteriori_plugins.distributions.transforms import Affine, TransformedDistribution
from posteriori_plugins.hierarchy.conditional import hyperparameter_steps
from posteriori_plugins.hierarchy.hyperparameter_grid import (
    HyperparameterGrid,
    fit_hyperparameter_grid,
)
from posteriori_plugins.hierarchy.nested_laplace import LEAST_BUDGET_PER_DIM, fit_nested_laplace
from posteriori_plugins.mcmc.kernel_mixture import KernelMixture
from posteriori_plugins.mcmc.particles import LOWEST_LOG_START, Particles

# Sds of the log importance ratio. Below the first, an affine fit needs no help. Below the second,
# one hyperparameter is enough.
NEARLY_NORMAL, NEARLY_EXACT = 0.8, 0.6
# These fits reach where the draws do not, so they are kept even with an sd this much larger.
ALLOWANCE = 1.5
# Trying this many coordinates as hyperparameters takes half of the least budget.
MOST_CANDIDATES = LEAST_BUDGET_PER_DIM // 4


def nested_laplace_fits(
    mixture: KernelMixture, draws: Particles, stop: po.Stop
) -> tuple[list[TransformedDistribution], HyperparameterGrid | None]:
    """Fits given one hyperparameter and given two, if held-out draws bear them out."""
    target, normal = mixture.path.target, mixture.preconditioner
    dim, components = target.space.dim, mixture.approximation.components
    spread = _log_ratio_sd(mixture.approximation, draws)
    is_affine = len(components) == 1 and len(components[0].steps) == 1
    if dim == 1 or stop.remaining < LEAST_BUDGET_PER_DIM * dim:
        return [], None
    if is_affine and spread < NEARLY_NORMAL:
        return [], None
    allowed = max(1, ALLOWANCE * spread)
    steps = hyperparameter_steps(
        target, normal, fewest=2, most_candidates=MOST_CANDIDATES, follow=True
    )
    steps = steps[:2]
    kept, spread = [], math.inf
    for step in steps:
        limited = budgeted(target, stop.within(stop.remaining / 2))[0]
        if fitted := fit_nested_laplace(limited, normal, step[None]):
            # The fit is close, so its tails need be only a little heavier than a normal's.
            nested = TransformedDistribution((Affine.of(fitted[0]), fitted[1]), df=2.0 * (dim + 3))
            if (found := _log_ratio_sd(nested, draws)) < allowed:
                kept, spread = [nested], found
                break
    if spread < NEARLY_EXACT:
        return kept, None
    grid = fit_hyperparameter_grid(budgeted(target, stop)[0], normal, steps)
    return kept, grid if grid and _log_ratio_sd(grid, draws) < allowed else None


def _log_ratio_sd(distribution: po.Distribution, draws: Particles) -> float:
    """From quantiles, so that the few draws that are missed altogether do not decide it."""
    ratios = draws.log_target - np.fmax(distribution.log_density(draws.points), LOWEST_LOG_START)
    return float(np.ptp(np.quantile(ratios, ONE_SD))) / 2
