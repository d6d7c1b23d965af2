"""Going out into a proper prior's tail only by steps, since a solver may stall out there."""

import numpy as np

import posteriori as po

# A step may double a point's depth below the typical log prior, and add this many nats and one for
# each dimension: about five sds of a normal.
LONGEST_STEP = 10.0


@np.errstate(all="ignore")
def too_far(target: po.Target, trials: po.Array, origins: po.Array | None = None) -> po.Array:
    """Which `trials`, `(n, k, dim)`, are more than a step from their `origins`, `(n, dim)`.

    Without origins, the steps are from the bulk of the prior.
    """
    n, count, dim = trials.shape
    if (typical := getattr(target, "typical_log_prior", None)) is None:
        return np.zeros((n, count), dtype=bool)
    points = trials if origins is None else np.concatenate([trials, origins[:, None]], axis=1)
    log_prior = target.log_prior(points.reshape(-1, dim)).reshape(n, -1)  # type: ignore[attr-defined]
    depths = typical - log_prior
    reached = depths[:, count:].max(1, keepdims=True, initial=0)
    return np.asarray(depths[:, :count] > 2 * reached + LONGEST_STEP + dim)
