"""From dispersed starts, along L-BFGS paths, to one normal for each mode that matters."""

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import MixtureDistribution, refuse_as_empty
from posteriori_plugins.optimization.limited_memory import Ascent, evaluate, require_gradient
from posteriori_plugins.optimization.starts import dispersed_starts
from posteriori_plugins.pathfinder.normal import LowRankGaussian, on_path
from posteriori_plugins.pathfinder.refinement import Fit, climb_smoothed, notable_gap, refinements

# There are fewer paths where a batch would hold more numbers than this, down to the least.
PATHS, BATCH_NUMBERS, LEAST_PATHS = 16, 2**18, 4
# Steps for which logs and logits stay where they began.
HELD_STEPS = 20
# The ELBO is estimated after these steps. Past the usual number, only while the best one rises.
CHECKPOINTS, USUAL_STEPS = (5, 10, 20, 40, 80, 160, 320, 640), 40
# Antithetic pairs of draws for each estimate. All paths share them, which steadies the ranking.
ELBO_PAIRS = 1
# A path ends when its step promises less than this, which is 0.0014 sd from a mode.
LEAST_GAIN = 1e-6
# Refinement seldom gains more than this for each coordinate, so a path further behind is dropped.
MOST_GAIN = 1.0
# Two points are in separate modes if the density dips by so much at one of these shares of the way.
CHORD, VALLEY_DEPTH = np.array([0.1, 0.3, 0.5, 0.7, 0.9, 1.0]), 0.5
# Steps in which a path on a bent ridge can come round to a mode that is already known.
REJOINING_STEPS = 20
# This share of the weight is spread evenly, so that a few dozen draws show every mode.
EVEN_SHARE = 0.5


@attrs.frozen(eq=False, kw_only=True)
class Paths:
    """What `search` found.

    Attributes
    ----------
    fits
        A normal and its ELBO for each separate mode that is not negligible, best first.
    ends, values
        Each path's last point and its log density, highest first. In a hierarchy the highest may
        be far down a funnel's neck.
    """

    fits: tuple[Fit, ...]
    ends: po.Array
    values: po.Array

    @property
    def mixture(self) -> MixtureDistribution:
        """Of the fits, weighted partly by their ELBO and partly alike."""
        masses = np.ones(1)
        if len(self.fits) > 1:
            masses = np.exp([fit.elbo - self.fits[0].elbo for fit in self.fits])
        weights = (1 - EVEN_SHARE) * masses / masses.sum() + EVEN_SHARE / len(masses)
        return MixtureDistribution([fit.normal for fit in self.fits], weights)


def _with_scales_held(target: po.Target, points: po.Array, scales: po.Array) -> po.Array:
    """The points, after a climb in which no log or logit moves.

    Far from the data, the quickest way up is to call them all noise and let every group collapse
    on to its mean. A path does not come back from there.
    """
    linear = target.space.linear
    if linear.all() or not linear.any():
        return points

    def held(points: po.Array) -> tuple[po.Array, po.Array]:
        values, gradients = evaluate(target, points)
        return values, gradients * linear

    ascent = Ascent(target, points, *held(points), scales, objective=held)
    ascent.advance(HELD_STEPS, LEAST_GAIN)
    return ascent.points


def _best_on_paths(
    ascent: Ascent, rng: np.random.Generator
) -> tuple[list[LowRankGaussian], po.Array]:
    """Follow the paths. For each, the normal along it with the highest ELBO, and that ELBO."""
    count, dim = ascent.points.shape
    z = rng.standard_normal((ELBO_PAIRS, dim))
    z = np.concatenate([z, -z])
    normals = [on_path(ascent, path) for path in range(count)]
    elbos, taken = np.full(count, -np.inf), 0
    for checkpoint in CHECKPOINTS:
        moving, record = np.flatnonzero(ascent.active), elbos.max()
        if not len(moving):
            break
        ascent.advance(checkpoint - taken, LEAST_GAIN)
        taken = checkpoint
        latest = [on_path(ascent, int(path)) for path in moving]
        draws = np.concatenate([normal.mean + normal.offsets(z) for normal in latest])
        means = ascent.target.log_density(draws).reshape(len(moving), -1).mean(1)
        for path, normal, mean in zip(moving, latest, means, strict=True):
            if (elbo := mean + np.square(z).sum(1).mean() / 2 + normal.log_volume) >= elbos[path]:
                normals[path], elbos[path] = normal, elbo
        if taken >= USUAL_STEPS and not elbos.max() > record + notable_gap(dim):
            break
    return normals, elbos


def _across_a_valley(target: po.Target, point: po.Array, others: po.Array) -> po.Array:
    """Which other points are parted from this one by a dip in the density."""
    points = point + CHORD[:, None] * (others[:, None] - point)
    values = target.log_density(np.concatenate([point[None], *points]))
    chords = np.column_stack([np.full(len(others), values[0]), values[1:].reshape(-1, len(CHORD))])
    before = np.maximum.accumulate(chords, axis=1)
    after = np.maximum.accumulate(chords[:, ::-1], axis=1)[:, ::-1]
    return np.asarray((chords < np.minimum(before, after) - VALLEY_DEPTH).any(1))


def _apart(
    target: po.Target,
    normal: LowRankGaussian,
    points: po.Array,
    at_a_mode: po.Array,
    rng: np.random.Generator,
) -> po.Array:
    """Which points are in another mode than this normal.

    A chord also dips where it cuts the bend of a ridge. So unless a point's path came to rest, it
    first gets a chance to climb to the normal.
    """
    apart = _across_a_valley(target, normal.mean, points)
    if (unsure := apart & ~at_a_mode).any():
        z = rng.standard_normal((1, len(normal.mean)))
        starts = np.concatenate([normal.mean[None], points[unsure]])
        ends = climb_smoothed(target, normal, starts, z, REJOINING_STEPS)
        apart[unsure] = _across_a_valley(target, ends[0], ends[1:])
    return apart


def _new_fit(
    target: po.Target,
    normal: LowRankGaussian,
    known: list[Fit],
    rng: np.random.Generator,
    floor: float,
) -> Fit | None:
    """The normal refined, or None as soon as it has come round to a known mode."""
    means = np.array([fit.normal.mean for fit in known])
    for fit in refinements(target, normal, rng, floor):
        if known and not _across_a_valley(target, fit.normal.mean, means).all():
            return None
    return fit


@np.errstate(all="ignore")
def search(target: po.Target, rng: np.random.Generator, paths: int | None = None) -> Paths:
    """Run Pathfinder, by default on 16 paths, or as few as 4 in very many dimensions."""
    require_gradient(target, "Pathfinder", "laplace")
    dim = target.space.dim
    paths = paths or int(np.clip(BATCH_NUMBERS // dim, LEAST_PATHS, PATHS))
    starts, scales = dispersed_starts(target, paths, rng)
    starts = _with_scales_held(target, starts, scales)
    values, gradients = evaluate(target, starts)
    if not (usable := values > -np.inf).any():
        refuse_as_empty(target)
    ascent = Ascent(target, starts[usable], values[usable], gradients[usable], scales)
    normals, elbos = _best_on_paths(ascent, rng)

    waiting = np.lexsort((-ascent.values, -elbos))
    waiting = waiting[elbos[waiting] >= elbos.max() - 2 * notable_gap(dim) - MOST_GAIN * dim]
    means = np.array([normal.mean for normal in normals])
    fits: list[Fit] = []
    floor = -np.inf
    while len(waiting):
        path, waiting = waiting[0], waiting[1:]
        if (fit := _new_fit(target, normals[path], fits, rng, floor)) is None:
            continue
        floor = max(floor, fit.elbo - notable_gap(dim))
        waiting = waiting[_apart(target, fit.normal, means[waiting], ~ascent.active[waiting], rng)]
        fits.append(fit)
    fits.sort(key=lambda fit: -fit.elbo)
    highest = np.argsort(-ascent.values)
    return Paths(
        fits=(fits[0], *(fit for fit in fits[1:] if fit.elbo > floor)),
        ends=ascent.points[highest],
        values=ascent.values[highest],
    )
