"""A search of the whole prior at the modes' own width, for densities with very many optima."""

import math

import attrs
import numpy as np
lazy from scipy.spatial import distance

import posteriori as po
from posteriori.toolkit import heaviest_first, refuse_if_too_wide, remaining
from posteriori_plugins.modes.census import (
    KEPT,
    MATTERS,
    Census,
    as_modes,
    first_climbs,
    search_effort,
    still_finding,
)
from posteriori_plugins.modes.chords import likeliest_modes
from posteriori_plugins.modes.degeneracy import check_degenerate
from posteriori_plugins.modes.earlier import climb_from_earlier
from posteriori_plugins.optimization.starts import prior_draws

# A coordinate is redrawn with a chance between these, the more often the more widths apart the
# known modes lie along it. It is the highest at this many.
REDRAWN, RUGGED_WIDTHS = (0.1, 0.9), 10.0
# The other coordinates come from one of this many of the heaviest modes.
PARENTS = 4
# Prior draws by which a mode's width is measured as a share of the prior.
REFERENCE_DRAWS = 2048
FEWEST_DRAWS, MOST_DRAWS = 4096, 65_536
# So many of a round's highest points are compared, and this many are climbed from.
ELITE, CLIMBS = 1024, 48
# Points within this many sds of a known mode, beyond its typical set, are part of it.
EXPLAINED = 3.0
# With more modes that matter than this, climbing to them all is hopeless.
MOST_MATTERING = 256
FEWEST_ROUNDS, MOST_ROUNDS = 2, 16


@attrs.frozen(kw_only=True)
class GlobalSearch:
    """Redraw the coordinates in which the known modes differ, and climb from the best draws.

    The other coordinates keep a good mode's values, so a narrow mode along a period or a change
    point is hit far more often than by whole draws. It stops once the draws are as dense as the
    modes are narrow, a round has found nothing that matters, and the heaviest mode has been reached
    again.

    Parameters
    ----------
    density
        The draws for each width of the narrowest modes, across the prior. `search=` multiplies it.
    most_draws
        A limit on what that may ask for. `search=` multiplies it.

    References
    ----------
    Preuss (2010), GECCO 12 Companion, 1711-1718, for choosing starts by their nearest better point.
    """

    density: float = attrs.field(default=10.0, validator=attrs.validators.gt(0))
    most_draws: int = attrs.field(default=400_000, validator=attrs.validators.ge(1))

    @np.errstate(all="ignore")
    def find_modes(self, target: po.Target, *, rng: np.random.Generator) -> po.Modes:
        refuse_if_too_wide(target.space.dim, "The search for modes")
        climb_from_earlier(census := Census(target, rng))
        first_climbs(census)
        if check_degenerate(target, census.heaviest):
            return po.Modes([census.heaviest])
        draws, finished = self.extend(census)
        doubts = [] if finished else [still_finding(len(census.modes))]
        return as_modes(census, doubts, f"a global search of {draws:,} draws")

    def extend(self, census: Census) -> tuple[int, bool]:
        """Add to a census. Returns the draws that were made, and whether the rule was met."""
        target, effort, drawn = census.target, search_effort(census.target), 0
        reference = np.sort(prior_draws(target, REFERENCE_DRAWS, census.rng), axis=0)
        for rounds in range(1, MOST_ROUNDS + 1):
            mattering, chances = set(census.within(MATTERS)), _chances(census)
            wanted = effort * min(self.density * _widths_across(census, reference), self.most_draws)
            size = int(np.clip((wanted - drawn) / 2, FEWEST_DRAWS * effort, MOST_DRAWS * effort))
            if 2 * size > remaining(target) or not census.affordable:
                return drawn, False
            _round(census, size, chances)
            drawn += size
            now = census.within(MATTERS)
            if len(now) > MOST_MATTERING or check_degenerate(target, census.heaviest):
                return drawn, False
            if rounds >= FEWEST_ROUNDS and drawn >= wanted and not _is_new(census, mattering):
                return drawn, True
        return drawn, False


def _is_new(census: Census, known: set[int]) -> bool:
    """Whether a mode that matters is not among the known, or the heaviest was reached only once."""
    once = census.hits[census.modes.index(census.heaviest)] < 2 and census.heaviest.is_quadratic
    return once or any(census.modes[i].is_quadratic for i in set(census.within(MATTERS)) - known)


def _chances(census: Census) -> po.Array:
    """For each coordinate, the chance of being redrawn."""
    points = np.array([mode.point for mode in census.modes])
    widths = np.median([mode.gaussian.sds for mode in census.modes], axis=0)
    apart = np.subtract(*np.quantile(points, [0.9, 0.1], axis=0)) / widths
    if len(points) < PARENTS:
        return np.full(len(widths), 0.5)
    return np.asarray(np.clip(apart / RUGGED_WIDTHS, *REDRAWN))


def _widths_across(census: Census, reference: po.Array) -> float:
    """How many times the narrower modes fit across the prior, along the finest coordinate."""
    count, shares = len(reference), []
    for mode in census.modes:
        ranks = (reference < mode.point).sum(0)
        low, high = np.maximum(ranks - count // 64, 0), np.minimum(ranks + count // 64, count - 1)
        columns = np.arange(len(ranks))
        spacing = (reference[high, columns] - reference[low, columns]) / (high - low)
        shares.append((2 * mode.gaussian.sds / spacing).min() / count)
    return float(1 / max(np.nanquantile(shares, 0.1), 1e-12))


def _round(census: Census, size: int, chances: po.Array) -> None:
    target, rng = census.target, census.rng
    parents = heaviest_first(census.modes)[:PARENTS]
    kept = np.array([mode.point for mode in parents])[rng.integers(len(parents), size=size)]
    redrawn = rng.random((size, len(chances))) < chances
    redrawn[~redrawn.any(1), chances.argmax()] = True
    points = np.where(redrawn, prior_draws(target, size, rng), kept)
    values = target.log_density(points)
    rows = np.argsort(-values)[: min(8 * ELITE, np.count_nonzero(values > -np.inf))]
    radius = EXPLAINED + math.sqrt(target.space.dim)
    explained = np.zeros(len(rows), dtype=bool)
    for i in census.within(KEPT):
        inside = census.modes[i].gaussian.distances(points[rows]) < radius
        inside &= values[rows] < census.modes[i].log_density + 1
        census.hits[i] += bool((inside & redrawn[rows, chances.argmax()]).any())
        explained |= inside
    if len(rows := rows[~explained][:ELITE]):
        widths = np.median([mode.gaussian.sds for mode in census.modes], axis=0)
        rows = rows[_isolated(points[rows] / widths)][: min(CLIMBS, census.affordable)]
        homes = likeliest_modes(census.modes, points[rows])
        census.climb_from(points[rows], values[rows], homes)


def _isolated(ranked: po.Array) -> po.Array:
    """Which of some points, the best first, are far from any better one."""
    gaps = distance.squareform(distance.pdist(ranked))
    gaps[np.triu_indices(len(gaps))] = np.inf
    nearest = gaps.min(1)
    return np.asarray(nearest >= np.quantile(nearest, 0.75, method="lower"))
