"""Whatever a user gives as a distribution, as a Prior.

SciPy keeps its base classes private and `scipy.stats` is slow to import, so distributions are
known by the names of their classes.
"""

import functools
import math
from typing import Any

import numpy as np
lazy from scipy import stats

from posteriori._base.errors import TargetError
from posteriori._priors.discrete import DiscretePrior
from posteriori._priors.kernel_density import from_kde
from posteriori._priors.multivariate import Dirichlet, Elliptical, Flat, Stacked, Wishart
from posteriori._priors.univariate import (
    FrozenPrior,
    Mixture,
    Prior,
    RandomVariablePrior,
    ends_of,
    shape_names,
)
from posteriori._space.space import is_support
from posteriori._space.supports import Circular, Integer

DISCRETE = {"rv_discrete_frozen", "DiscreteDistribution", "rv_sample"}


@functools.lru_cache(maxsize=256)
def _lineage(kind: type) -> frozenset[str]:
    return frozenset(c.__name__ for c in kind.__mro__ if c.__module__.startswith("scipy.stats"))


def scipy_classes(given: Any) -> frozenset[str]:
    """The names of the classes from `scipy.stats` that an object, or a class, descends from."""
    return _lineage(given if isinstance(given, type) else type(given))


def as_prior(given: Any) -> Prior:
    """A SciPy distribution of either style, a support, or a list of these, as a Prior."""
    if isinstance(given, Prior):
        return given
    if classes := scipy_classes(given):
        return _converted(given, classes)
    if isinstance(given, Circular):
        return _uniform_on(given)
    if isinstance(given, Integer) and np.isfinite(ends := ends_of(given)).all():
        return DiscretePrior(stats.randint(ends[0] + 0.5, ends[1] + 0.5))
    if is_support(given):
        return Flat(given)
    if isinstance(given, np.ndarray):
        given = given.tolist()
    if isinstance(given, list | tuple) and given:
        return Stacked([as_prior(entry) for entry in given], (len(given),))
    advice = (
        "Make the whole prior one function of the other parameters."
        if callable(given)
        else "Use a SciPy distribution, such as stats.norm(0, 10) or stats.uniform(0, 1)."
    )
    raise TargetError(f"{given!r:.80} is not a distribution. {advice}")


def _uniform_on(circle: Circular) -> Prior:
    """The uniform distribution on a circle, which is the von Mises of no concentration."""
    lower, upper = ends_of(circle)
    prior = FrozenPrior(stats.vonmises, [0.0, (lower + upper) / 2, (upper - lower) / (2 * math.pi)])
    prior.lower, prior.upper = lower, upper  # Scaling back would round the ends.
    return prior


def _converted(given: Any, classes: frozenset[str]) -> Prior:
    if classes & DISCRETE and not isinstance(given, type):
        return DiscretePrior(given)
    if "gaussian_kde" in classes and not isinstance(given, type):
        return from_kde(given)
    if "rv_continuous_frozen" in classes:
        return FrozenPrior(given.dist, frozen_arguments(given))
    if "rv_continuous" in classes and not (given.shapes or vars(stats).get(given.name) is given):
        return FrozenPrior(given, [0.0, 1.0])
    if isinstance(given, type) or classes & {"rv_continuous", "rv_discrete", "multi_rv_generic"}:
        name = getattr(given, "__name__", type(given).__name__).removesuffix("_gen")
        raise TargetError(
            f"{name} is a family of distributions, not one of them. Call it with its arguments, "
            "as in stats.norm(0, 10)."
        )
    if isinstance(given, stats.Normal):
        return FrozenPrior(stats.norm, [given.mu, given.sigma])
    if isinstance(given, stats.Uniform):
        return FrozenPrior(stats.uniform, [given.a, given.b - given.a])
    if isinstance(given, stats.Mixture):
        parts: list[Any] = [as_prior(component) for component in given.components]
        return Mixture(parts, [np.asarray(weight) for weight in given.weights])
    if "ContinuousDistribution" in classes:
        return RandomVariablePrior(given)
    if "multivariate_normal_frozen" in classes:
        return Elliptical(given.mean, given.cov, math.inf)
    if "multivariate_t_frozen" in classes:
        return Elliptical(given.loc, given.shape, given.df)
    if "dirichlet_frozen" in classes:
        return Dirichlet(np.asarray(given.alpha, dtype=float))
    if classes & {"wishart_frozen", "invwishart_frozen"}:
        return Wishart(given.df, given.scale, inverse="invwishart_frozen" in classes)
    raise TargetError(
        f"SciPy's {type(given).__name__.removesuffix('_frozen')} is not among the priors on offer. "
        "Add its log density to your own and use po.from_log_density."
    )


def frozen_arguments(frozen: Any) -> list[Any]:
    """The shapes, location and scale of an old-style distribution, as they were passed."""
    names = [*shape_names(frozen.dist), "loc", "scale"]
    passed = {"loc": 0.0, "scale": 1.0} | dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    return [passed[name] for name in names]
