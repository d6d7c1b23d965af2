"""The priors that SciPy lacks, and ways to build priors out of SciPy's."""

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats

from posteriori._base.errors import TargetError
from posteriori._base.float_errors import tolerant
from posteriori._base.types import Function
from posteriori._priors.conditional import Given
from posteriori._priors.from_scipy import as_prior, scipy_classes
from posteriori._priors.multivariate import LKJ, Flat, JointMixture, Sorted, Stacked
from posteriori._priors.univariate import Entrywise, FrozenPrior, Mixture, Prior, Truncated
from posteriori._space.matrices import correlation
from posteriori._space.space import is_support
from posteriori._space.supports import Support, _as_shape, real


def as_given(prior: Any) -> Given | None:
    """A prior that depends on other parameters, however it was written; None for any other."""
    if isinstance(prior, Given):
        return prior
    is_function = callable(prior) and not scipy_classes(prior) and not is_support(prior)
    return Given(prior) if is_function else None


def flat(support: Support | None = None) -> Prior:
    """A constant prior over a support, by default the real line.

    It is not normalised, so the posterior has no evidence. For a proper constant prior on an
    interval, use `stats.uniform`, and on a circle the bare `po.circular()`.
    """
    if support is not None and not is_support(support):
        raise TargetError(f"flat takes a support, such as po.positive(), but got {support!r}.")
    return Flat(support or real())


@tolerant
def iid(distribution: Any, shape: int | Sequence[int], *, ordered: bool = False) -> Prior | Given:
    """Independent draws from one distribution, as one array parameter.

    Parameters
    ----------
    distribution
        Any prior, or a function of other parameters as in `given`.
    shape
        As the `size` of SciPy's `rvs`: the parameter's shape, to which array arguments broadcast;
        or for a multivariate distribution, the leading axes.
    ordered
        Sort the draws, as for cut points or the means of a mixture. The density stays normalised.
    """
    sizes = _as_shape(shape)
    if dependent := as_given(distribution):
        if ordered or dependent.support is not None:
            raise TargetError("Call po.iid inside the function, or give po.given the whole shape.")
        return attrs.evolve(dependent, shape=sizes)
    part = as_prior(distribution)
    if ordered:
        if (
            not isinstance(part, Entrywise)
            or part.shape
            or part.circular
            or part.discrete
            or len(sizes) != 1
        ):
            raise TargetError(
                "An ordered prior needs a length and one distribution, continuous on a line."
            )
        return Sorted(part, sizes[0])
    return part.broadcast(sizes) if isinstance(part, Entrywise) else Stacked([part], sizes)


@tolerant
def truncated(
    distribution: Any, lower: ArrayLike | None = None, upper: ArrayLike | None = None
) -> Prior:
    """A univariate distribution, given that it lies between two bounds, and normalised there.

    The bounds are in the parameter's own units, unlike those of `stats.truncnorm`.
    """
    whole = as_prior(distribution)
    if not isinstance(whole, Entrywise) or whole.circular:
        raise TargetError(f"Only a univariate distribution on a line can be truncated: {whole!r}.")
    least = np.asarray(-math.inf if lower is None else lower, dtype=float)
    most = np.asarray(math.inf if upper is None else upper, dtype=float)
    if isinstance(whole, FrozenPrior) and whole.name == "norm" and (least < most).all():
        # This form works in logs, so the bounds may lie any number of sds out.
        with np.errstate(all="ignore"):
            ends = [(end - whole.loc) / whole.scale for end in (least, most)]
        cut = FrozenPrior(stats.truncnorm, [*ends, whole.loc, whole.scale]).broadcast(whole.shape)
        # Scaling back would round the bounds.
        cut.lower, cut.upper = np.where(np.isnan(cut.lower), np.nan, least), most
        return cut
    return Truncated(whole, least, most)


@tolerant
def mixture(distributions: Sequence[Any], weights: Sequence[ArrayLike] | None = None) -> Prior:
    """A draw from one of several distributions, chosen in proportion to the weights.

    With univariate parts each entry of an array parameter chooses for itself. Multivariate parts
    must share one support. The weights are equal by default.
    """
    parts = [as_prior(distribution) for distribution in distributions]
    shares = [
        np.asarray(w, dtype=float) for w in ([1] * len(parts) if weights is None else weights)
    ]
    if not parts or len(shares) != len(parts):
        raise TargetError(
            f"A mixture needs one weight for each distribution, but got {len(shares)} weights for "
            f"{len(parts)}."
        )
    with np.errstate(all="ignore"):
        total = sum(np.abs(share) for share in shares)
        shares = [np.asarray(share / total) for share in shares]
    entrywise = [part for part in parts if isinstance(part, Entrywise)]
    if len(entrywise) == len(parts):
        return Mixture(entrywise, shares)
    return JointMixture(parts, shares)


@tolerant
def lkj(k: int, eta: float = 1.0) -> Prior:
    """A prior for `k` by `k` correlation matrices, proportional to `det ** (eta - 1)`.

    It is uniform at `eta = 1`, and favours weak correlations above that.

    References
    ----------
    Lewandowski, Kurowicka and Joe (2009), Journal of Multivariate Analysis 100(9), 1989-2001.
    """
    if not 0 < eta < math.inf:
        raise TargetError(f"The LKJ prior needs a positive, finite eta, but got {eta}.")
    return LKJ(correlation(k), eta)


def given(function: Function, support: Support | None = None) -> Given:
    """A prior that depends on other parameters, for hierarchies.

    Parameters
    ----------
    function
        Gets the parameters that it names, as at one point, and returns a distribution, as in
        `lambda mu, tau: stats.norm(mu, tau)`.
    support
        The parameter's shape and bounds, which must hold every such distribution. By default
        they are read from the distributions, and an end that moves is left open. Among the priors,
        a bare function means the same.
    """
    if as_given(function) is None:
        raise TargetError(f"given takes a function of other parameters, but got {function!r}.")
    if support is not None and not is_support(support):
        raise TargetError(f"given takes a support, such as po.real(shape=8), but got {support!r}.")
    return Given(function, support)
