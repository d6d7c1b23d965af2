"""A wide, cheap first look at a target."""

import numpy as np

import posteriori as po
from posteriori.toolkit import refuse_as_empty, remaining
from posteriori_plugins.optimization.bounded_steps import too_far

FIRST_LOOK = 96
# One point in so many lies near the start or the origin, whatever the prior.
GUESS_EVERY = 4
SEARCH_ROUNDS = (512, 4096, 16384)
# A round of more numbers than this, 256 MB of them, is left out.
MOST_SEARCHED_NUMBERS = 2**25
# Paths start from the best share of a first look. The rest would spend a path on getting near.
STARTING_SHARE = 2 / 3


def scatter(target: po.Target, n: int, rng: np.random.Generator) -> po.Array:
    """Points from the prior or across the bounds, and at many scales where neither says how far."""
    space = target.space
    uniform = (rng.permuted(np.tile(np.arange(n), (space.dim, 1)), axis=1).T + 0.5) / n
    points = np.log(uniform / (1 - uniform))
    scales = np.exp(np.clip(rng.normal(0, 1.5, (n, 1)), -1.5, 4))
    points *= np.where(space.linear, scales, np.where(space.boxed, 1, np.clip(scales, 1, 2)))
    # An earlier fit's modes are climbed from anyway, and must not draw the look towards them.
    if (start := getattr(target, "start", None)) is not None and not getattr(
        target, "earlier", None
    ):
        sizes = np.where(space.linear, np.abs(start) + 1e-3, 1)
        points[::GUESS_EVERY] = start + 0.1 * points[::GUESS_EVERY] * sizes
    if from_prior := getattr(target, "from_unit_cube", None):
        # A vague prior's draws are nearly all absurd, so some points stay near the origin.
        drawn = np.arange(n) % GUESS_EVERY > 0
        points[drawn] = from_prior(uniform[drawn])
    return np.asarray(points)


def prior_draws(target: po.Target, n: int, rng: np.random.Generator) -> po.Array:
    """Draws from the prior or, without one, `scatter`."""
    if not (from_prior := getattr(target, "from_unit_cube", None)):
        return scatter(target, n, rng)
    return np.asarray(from_prior(np.maximum(rng.random((n, target.space.dim)), 2.0**-54)))


def _search(target: po.Target, n: int, rng: np.random.Generator) -> po.Array:
    """Points over twenty orders of magnitude, most of them positive, for a hidden support."""
    shape = (n, target.space.dim)
    decades = rng.normal(0, 2, (n, 1)) * rng.random((n, 1)) + rng.normal(0.5, 1.2, shape)
    signs = np.where(rng.random(shape) < rng.choice([0.5, 0.9, 1], (n, 1)), 1, -1)
    logs = np.where(target.space.boxed, rng.logistic(size=shape), 2.3 * decades)
    return np.where(target.space.linear, signs * 10**decades, logs)


def initial_points(target: po.Target, rng: np.random.Generator) -> tuple[po.Array, po.Array]:
    """Points with density, best first, and their log densities."""
    points = scatter(target, FIRST_LOOK, rng)
    points[0] = 0
    if (start := getattr(target, "start", None)) is not None:
        points[1] = start
    # The origin may be nowhere near the prior.
    guesses = np.arange(0, FIRST_LOOK, GUESS_EVERY)
    far = too_far(target, points[None, guesses], None if start is None else start[None])[0]
    points = np.delete(points, guesses[far], axis=0)
    values = target.log_density(points)
    for size in SEARCH_ROUNDS:
        # One very low constant everywhere is a stand-in for zero density.
        flat = getattr(target, "lowest", 0) == getattr(target, "highest", 1) < -100
        too_many = size > remaining(target) / 2 or size * target.space.dim > MOST_SEARCHED_NUMBERS
        if (values.max() > -np.inf and not flat) or too_many:
            break
        wider = _search(target, size, rng)
        found = target.log_density(wider)
        if not flat or getattr(target, "lowest", 0) < getattr(target, "highest", 1):
            points, values = wider, found
    if values.max() == -np.inf:
        refuse_as_empty(target)
    order = np.argsort(-values)[: np.count_nonzero(values > -np.inf)]
    return points[order], values[order]


def dispersed_starts(
    target: po.Target, count: int, rng: np.random.Generator
) -> tuple[po.Array, po.Array]:
    """Up to `count` points with density, any start among them, and each coordinate's spread."""
    points, _ = initial_points(target, rng)
    eligible = max(int(STARTING_SHARE * len(points)), min(count, len(points)))
    starts = points[np.unique(np.linspace(0, eligible - 1, count).astype(int))]
    start = getattr(target, "start", None)
    if start is not None and not (starts == start).all(1).any():
        starts[-1] = start
    return starts, _spread(points)


def _spread(points: po.Array) -> po.Array:
    """Each coordinate's median distance from its median, or 1 if that is zero."""
    distances = np.median(np.abs(points - np.median(points, axis=0)), axis=0)
    return np.where(distances > 0, distances, 1)
