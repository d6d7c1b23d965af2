"""Laplace's approximation to a target with its hyperparameters held still, and choosing them.

Draws cannot tell the shape of a funnel's neck that they have not entered, but the density can.
Given its scales, a hierarchy is nearly normal however narrow it is.

References
----------
Tierney and Kadane (1986), JASA 81(393), 82-86.
"""

from typing import Any, NamedTuple

import numpy as np

import posteriori as po
from posteriori.toolkit import differences, remaining
from posteriori_plugins.distributions.ordering import likely_causes
from posteriori_plugins.optimization.newton_step import newton_axes, slopes_along

NEWTON_STEPS = 6
# The shares of a Newton step that are tried, all in one call.
STEP_LENGTHS = np.array([1, 0.4, 0.1])
# The density counts as quadratic once a step gains what was predicted to within this, as a log.
PREDICTION_ERROR = 0.1
# In sds: the step of the differences that measure a width.
WIDTH_STEP = 0.25

MOST_CANDIDATES, MOST_HYPERPARAMETERS = 16, 4
# A candidate's prior odds of being a hyperparameter are at least this share of the best.
LEAST_ODDS = 0.2
# A growth in log volume of g for each sd puts the marginal mode about g sds from the joint one.
LEAST_GROWTH = 2.0
# Where the log density has fallen by this much, differences measure only rounding.
LARGEST_FALL = 1e4
# The longest steps: in sds of a linear coordinate, and in the log of a scale.
LINEAR_STEP, LOG_STEP = 0.7, 0.6


class ConditionalLaplace(NamedTuple):
    """Normal approximations, one for each value of the coordinates that are held.

    Parameters
    ----------
    points
        The held values and the conditional mode of the rest, `(n, dim)`.
    axes
        One sd in each direction of the rest, `(n, k, dim)`.
    log_masses
        The held values' marginal density up to a constant, or -inf where there is no clear mode.
    """

    points: po.Array
    axes: po.Array
    log_masses: po.Array

    def take(self, rows: Any) -> ConditionalLaplace:
        return ConditionalLaplace(*(field[rows] for field in self))

    @classmethod
    def concatenate(cls, parts: list[ConditionalLaplace]) -> ConditionalLaplace:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@np.errstate(all="ignore")
def conditional_modes(target: po.Target, points: po.Array, axes: po.Array) -> ConditionalLaplace:
    """Newton's method from each of `points`, `(n, dim)`, along its own `axes`, `(n, k, dim)`.

    The axes span the k coordinates that are not held, and are about one sd long.
    """
    points, axes = points.copy(), axes.copy()
    log_masses, dim = np.full(len(points), -np.inf), points.shape[1]
    moving, cost = axes.any((0, 1)), (dim + 2) ** 2
    if moving.sum() != axes.shape[1] or remaining(target) < cost * len(points):
        return ConditionalLaplace(points, axes, log_masses)
    values = np.array(target.log_density(points))
    rows = np.flatnonzero(values > -np.inf)
    for _ in range(NEWTON_STEPS):
        if not 0 < cost * len(rows) <= remaining(target):
            break
        measured = slopes_along(target, points[rows], values[rows], axes[rows], cross=True)
        axes[rows], slope, eigenvalues, _ = newton_axes(*measured, axes[rows])
        trials = points[rows, None] + STEP_LENGTHS[:, None] * (slope[:, None] @ axes[rows])
        reached = target.log_density(trials.reshape(-1, dim)).reshape(len(rows), -1)
        gain = reached.max(1) - values[rows]
        points[rows] = trials[np.arange(len(rows)), reached.argmax(1)]
        values[rows] = reached.max(1)
        climbed = gain > -PREDICTION_ERROR
        as_predicted = np.abs(gain - np.square(slope).sum(1) / 2) < PREDICTION_ERROR
        converged = as_predicted & (eigenvalues.min(1) > 0)
        done = rows[converged]
        log_masses[done] = values[done] + np.linalg.slogdet(axes[done][..., moving])[1]
        rows = rows[climbed & ~converged]
    return ConditionalLaplace(points, axes, log_masses)


def conditional_axes(space: po.Space, gaussian: po.Gaussian, steps: po.Array) -> po.Array:
    """Axes, one to a row, that whiten the Gaussian when the coordinates of `steps` are held.

    They are Cholesky's, with likely causes first, so that they stay uncorrelated down a neck.
    """
    held = steps.any(0)
    order = np.argsort(-np.where(held, np.inf, likely_causes(space)), kind="stable")
    rotation = np.linalg.qr((gaussian.root / gaussian.sds[:, None])[order].T)[0]
    return np.asarray((gaussian.root @ rotation).T[held.sum() :] * ~held)


def log_widths(target: po.Target, points: po.Array, axes: po.Array) -> tuple[po.Array, po.Array]:
    """Each point's log density, and its log sd along each of the shared `axes`, in their units."""
    values = target.log_density(points)
    steps = np.broadcast_to(WIDTH_STEP * axes, (len(points), *axes.shape))
    curvature = differences(target, points, values, steps, cross=False)[1]
    return values, -np.log(-curvature.diagonal(axis1=1, axis2=2) / WIDTH_STEP**2) / 2


@np.errstate(all="ignore")
def hyperparameter_steps(
    target: po.Target,
    gaussian: po.Gaussian,
    fewest: int = 1,
    *,
    most_candidates: int = MOST_CANDIDATES,
    follow: bool = False,
) -> po.Array:
    """A step in each of the few coordinates that most change the density's width in the others.

    There is one to a row, the strongest first, and each points the way that adds volume.

    Parameters
    ----------
    fewest
        This many are returned however weak they are, if the target has that many candidates.
    most_candidates
        Each costs `2 dim + 1` evaluations.
    follow
        Whether the other coordinates move with each candidate, by the Gaussian's correlations.
        That keeps the probes on a ridge, if the Gaussian fits the bulk of the mass.
    """
    space, sds = target.space, gaussian.sds
    odds = likely_causes(space)
    candidates = np.flatnonzero(odds > LEAST_ODDS * odds.max())[:most_candidates]
    directions = gaussian.covariance / sds[:, None] ** 2 if follow else np.eye(space.dim)
    probes = np.where(space.linear, sds, np.minimum(sds, 0.5))[:, None] * directions
    points = np.vstack([gaussian.mean, gaussian.mean + probes[candidates]])
    values, log_sds = log_widths(target, points, gaussian.root.T)
    growth = np.nansum(log_sds[1:] - log_sds[0], axis=1)
    growth[~(values[1:] > values[0] - LARGEST_FALL)] = 0
    count = max(fewest, np.count_nonzero(np.abs(growth) > LEAST_GROWTH))
    ranked = np.argsort(-np.abs(growth))[: min(count, MOST_HYPERPARAMETERS, space.dim - 1)]
    # No marginal of a log scale is much narrower than if it governed every other coordinate.
    longest = min(LOG_STEP, 2 / space.dim**0.5)
    lengths = np.where(space.linear, LINEAR_STEP * sds, np.clip(2 * sds, longest / 4, longest))
    return np.asarray(np.diag(lengths)[candidates[ranked]] * np.sign(growth[ranked, None]))
