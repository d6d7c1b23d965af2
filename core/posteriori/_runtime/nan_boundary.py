"""Whether points where the log density was NaN border on real posterior mass."""

import numpy as np

from posteriori._base.diagnostic import Diagnostic
from posteriori._base.types import Array
from posteriori._estimation.solution import Solution
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._numerics.distributions import RIDGE
from posteriori._numerics.weights import weighted_moments, weighted_sds

# The nearest few NaN points are traced from the nearest of so many posterior draws.
DRAWS, MOST_TRACED = 48, 6
# Those further than about ten sds from every draw are not: a squared distance, and more of it for
# each dimension.
NEAR, NEAR_PER_DIM = 100, 4
# Each round of the search for the boundary tries so many points on each line.
ROUNDS, SECTIONS = 6, 7
# The density has faded if it is this many nats below all but the lowest of the draws.
FADED = 4
# Past this many coordinates their correlations cost too much, and are too noisy, to scale distance.
MOST_CORRELATED = 200


def check_nan_boundary(solution: Solution, target: MonitoredTarget) -> list[Diagnostic]:
    """Walk from the posterior to the nearest NaN points, to see whether the density fades first."""
    if not target.faults:
        return []
    faults = np.concatenate(target.faults)
    draws = solution.points[solution.weighted.resample(DRAWS, np.random.default_rng(0))]
    squares = _squared_distances(solution, faults, draws)
    nearest = np.argsort(squares.min(1))[:MOST_TRACED]
    nearest = nearest[squares[nearest].min(1) < NEAR + NEAR_PER_DIM * target.space.dim]
    if len(nearest) and target.remaining >= DRAWS + MOST_TRACED * SECTIONS * ROUNDS:
        typical, starts = target.log_density(draws), squares[nearest].argmin(1)
        last = _last_values(target, draws[starts], typical[starts], faults[nearest])
        nearest = nearest[last > np.sort(typical)[1] - FADED]
    if not len(nearest):
        return []
    target.raise_error_at(faults[nearest])
    return [
        Diagnostic(
            f"The log density was NaN, or raised an error, at {target.fault_count:,} points, and "
            "some border on real posterior mass, such as "
            f"{target.space.describe(faults[nearest[0]])}. They were taken as zero density.",
            "If they are impossible, return -inf there or narrow the support; if not, mend the "
            "formula.",
            fault="model",
            code="nan",
        )
    ]


@np.errstate(all="ignore")
def _squared_distances(solution: Solution, faults: Array, draws: Array) -> Array:
    """Mahalanobis distances, `(faults, draws)`."""
    points, weights = solution.points, solution.weights
    if points.shape[1] > MOST_CORRELATED:
        mean, sds = weights @ points, weighted_sds(points, weights) + 1e-300
        near, far = (draws - mean) / sds, (faults - mean) / sds
    else:
        mean, covariance = weighted_moments(points, weights)
        sds = np.sqrt(covariance.diagonal()) + 1e-300
        correlation = np.nan_to_num(covariance / np.outer(sds, sds)) + RIDGE * np.eye(len(sds))
        whitener = np.linalg.inv(np.linalg.cholesky(correlation)).T / sds[:, None]
        near, far = (draws - mean) @ whitener, (faults - mean) @ whitener
    squares = (far**2).sum(1)[:, None] - 2 * far @ near.T + (near**2).sum(1)
    return np.asarray(np.nan_to_num(squares, nan=1e300))


def _last_values(target: MonitoredTarget, inside: Array, values: Array, outside: Array) -> Array:
    """The log density just before it ends, on each line from inside to outside."""
    shares, rows = np.linspace(0, 1, SECTIONS + 2)[:, None], np.arange(len(inside))
    for _ in range(ROUNDS):
        path = inside[:, None] + shares * (outside - inside)[:, None]
        between = target.log_density(path[:, 1:-1].reshape(-1, target.space.dim))
        along = np.column_stack([values, between.reshape(-1, SECTIONS), [-np.inf] * len(rows)])
        last = np.maximum((along == -np.inf).argmax(1) - 1, 0)
        inside, outside, values = path[rows, last], path[rows, last + 1], along[rows, last]
    return values
