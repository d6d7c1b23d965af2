"""A model's prior, as a Posterior."""

import attrs
import numpy as np

from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import TargetError
from posteriori._base.float_errors import tolerant
from posteriori._base.types import Seed
from posteriori._base.validation import DEFAULT_TOL
from posteriori._model.annotations import Annotations
from posteriori._model.protocols import Target
from posteriori._priors.joint import MOST_LOST, Priors
from posteriori._results.posterior import Posterior
from posteriori._runtime.deterministics import with_deterministics
from posteriori._runtime.prior_tails import missing_moments

# Enough for every mean to meet the default `tol` with a margin.
DRAWS = 2**14


@tolerant
def prior(target: Target, *, rng: Seed = None) -> Posterior:
    """The prior as a Posterior of independent draws, so that every question works on it.

    The likelihood is never called. A prior without a mean, such as a Cauchy, says so in its verdict
    and gives no warning: its quantiles, probabilities and predictions hold.

    Raises
    ------
    TargetError
        If the model has no priors of its own, or a flat one, or a factor or Potential that may be
        part of its prior.
    """
    priors = getattr(target, "priors", None)
    if not isinstance(priors, Priors):
        raise TargetError(
            "prior needs a model from po.from_likelihood, NumPyro or PyMC: in one log density the "
            "prior cannot be told from the likelihood."
        )
    points = target.space.unconstrain(priors.sample(DRAWS, np.random.default_rng(rng)))
    usable, doubts = np.isfinite(points).all(1), []
    if (lost := 1 - usable.mean()) > MOST_LOST:
        label = target.space.labels[np.isfinite(points).sum(0).argmin()]
        cause = f"{lost:.1%} of the draws gave {label} no value inside its support, and were lost."
        doubts.append(Diagnostic(cause, "Narrow the priors.", fault="model", code="saturated"))
    solution = Posterior.from_samples(target, points)._solution
    # The draws are exact, so an sd that is merely rough shows in its error and is no fault.
    doubts += missing_moments(priors, solution.weighted)
    solution = attrs.evolve(
        solution.annotated(doubts, route=("prior",)),
        tol=DEFAULT_TOL,
        annotations=getattr(target, "annotations", Annotations()),
    )
    return Posterior(with_deterministics(solution, target))
