"""Finding every place where a target has mass, by a search with a stopping rule."""

import math

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import budgeted, heaviest_first, refuse_if_too_wide, remaining
from posteriori_plugins.modes.batched_newton import climb
from posteriori_plugins.modes.census import (
    LEFT_OUT,
    MATTERS,
    MOST_QUADRATIC_MODES,
    Census,
    as_modes,
    first_climbs,
    search_effort,
    still_finding,
    too_many_modes,
)
from posteriori_plugins.modes.chords import SHARES, examine
from posteriori_plugins.modes.declared import Unmixed
from posteriori_plugins.modes.degeneracy import check_degenerate
from posteriori_plugins.modes.earlier import climb_from_earlier
from posteriori_plugins.modes.global_search import GlobalSearch
from posteriori_plugins.modes.images import images
from posteriori_plugins.modes.lattice_scan import SCAN_COST, scan_round
from posteriori_plugins.modes.profiles import check_ridge
from posteriori_plugins.modes.ridges import is_level_ridge
from posteriori_plugins.optimization.starts import prior_draws, scatter

# A round climbs from at least so many of its draws, and one in so many, if they show any
# irregularity at all.
FEWEST_CLIMBS, DRAWS_PER_CLIMB, LEAST_IRREGULARITY = 3, 64, 1e-3
# Below this dimension chords run through each other's ground, so fewer draws see as much.
CROWDED_DIM = 3
MOST_ROUNDS, MOST_CLIMBS = 8, 48
# No further round begins once this share of the budget is spent.
BUDGET_SHARE = 0.4
# Long climbs stop at this share, so that something is left to integrate with.
SEARCH_SHARE = 0.75
# A normal covers a mode that lies within this many of its sds.
COVERED = 2.0
# The density is rugged once this many modes have each been reached only once.
RUGGED_SINGLETONS = 6
# The draws round the heaviest mode, for a target without a prior, lie so many of its sds away.
NEAREST, FARTHEST = 4.0, 60.0
# They move a log or a logit as if its sd were at most this.
AROUND_LOG = 0.2


@attrs.frozen(kw_only=True)
class MultiStart:
    """Climb from draws of the prior until the share of it in basins not yet seen is small.

    A draw whose chord to a known mode shows no second basin is counted for that mode, so little is
    climbed where one mode is evident. The unseen share is Good and Turing's estimate, from the
    modes that were reached only once. A target without a prior has draws at many scales instead.

    Parameters
    ----------
    draws
        How many a round examines. A basin with a share s of the prior escapes them with a chance of
        about exp(-s * draws). `search=` multiplies it.
    unseen, unseen_if_several
        The estimated share at which it stops: with one mode that matters, and with more. `search=`
        divides them.
    global_search
        Takes over when new modes keep coming, or None to report that as a doubt.

    References
    ----------
    Good (1953), Biometrika 40(3), 237-264; Boender and Rinnooy Kan (1987), Mathematical
    Programming 37(1), 59-80.
    """

    draws: int = attrs.field(default=192, validator=attrs.validators.ge(1))
    unseen: float = attrs.field(default=0.05, validator=attrs.validators.gt(0))
    unseen_if_several: float = attrs.field(default=0.0004, validator=attrs.validators.gt(0))
    global_search: GlobalSearch | None = attrs.field(default=GlobalSearch())

    @np.errstate(all="ignore")
    def find_modes(self, target: po.Target, *, rng: np.random.Generator) -> po.Modes:
        refuse_if_too_wide(target.space.dim, "The search for modes")
        if getattr(target, "mixed_priors", None):
            return self._by_components(target, rng)
        if hasattr(target, "remaining"):
            target = budgeted(target, po.Stop(budget=int(SEARCH_SHARE * remaining(target))))[0]
        if climb_from_earlier(census := Census(target, rng)):
            found = as_modes(census, [], "an earlier search, whose starts have not risen")
            return attrs.evolve(found, is_familiar=True)
        census.landmarks = None
        first_climbs(census)
        if check_degenerate(target, census.heaviest):
            return po.Modes([census.heaviest])
        tally = self._count_basins(census)
        if tally.is_endless_ridge:
            return po.Modes([census.heaviest], endpoints=census.modes)
        account = f"{tally.draws:,} starts, with about {tally.unseen:.1%} of their range unexplored"
        doubts = []
        keep_coming = (tally.is_rugged or tally.still_finding) and not is_level_ridge(census)
        if keep_coming and self.global_search:
            draws, finished = self.global_search.extend(census)
            account = f"a global search of {tally.draws + draws:,} draws"
            doubts = [] if finished else [still_finding(len(census.modes))]
        elif keep_coming:
            doubts = [still_finding(len(census.modes))]
        return as_modes(census, doubts, account)

    def _by_components(self, target: po.Target, rng: np.random.Generator) -> po.Modes:
        """Search with the mixture priors smoothed, then try the choices of their components."""
        centre = np.median(prior_draws(target, self.draws, rng), axis=0)
        unmixed = Unmixed(target, centre)
        found = self.find_modes(unmixed, rng=rng)
        if check_degenerate(unmixed, found[0]):
            return found
        modes, lost = unmixed.mixed_modes(found)
        modes += _uncovered(target, modes)
        modes = [*heaviest_first(modes)]
        doubts = [*found.diagnostics]
        if lost + po.Modes(modes).shares[MOST_QUADRATIC_MODES:].sum() > LEFT_OUT:
            doubts.append(too_many_modes())
        return po.Modes(modes[:MOST_QUADRATIC_MODES], doubts, account=found.account)

    def _count_basins(self, census: Census) -> _Tally:
        target, tally, effort = census.target, _Tally(), search_effort(census.target)
        looked_round: list[po.LocalMode] = []
        reserved = (1 - BUDGET_SHARE) * remaining(target)
        for _ in range(MOST_ROUNDS):
            mattering, extra = set(census.within(MATTERS)), np.empty((0, target.space.dim))
            if not any(census.heaviest is mode for mode in looked_round):
                looked_round.append(census.heaviest)
                extra = images(target.space, census.heaviest)
                _scan(census)
            goal = (self.unseen if len(mattering) == 1 else self.unseen_if_several) / effort
            wanted = self.draws * effort * min(1, target.space.dim / CROWDED_DIM)
            wanted = max(wanted, 1 / goal - tally.draws)
            count = int(min(wanted, (remaining(target) - reserved) / (2 * len(SHARES))))
            if count < 1 or check_degenerate(target, census.heaviest):
                break
            _census_round(census, tally, _draws(census, count), extra[:count], goal)
            tally.still_finding = not mattering >= set(census.within(MATTERS))
            # Such a ridge has endless maxima, which are not worth listing.
            if tally.still_finding and check_ridge(target, heaviest_first(census.modes)):
                tally.is_endless_ridge = True
                break
            if tally.is_rugged or (tally.unseen <= goal and not tally.still_finding):
                break
        return tally


@attrs.define
class _Tally:
    """Of all draws: how many their chords left in doubt, and where those that were climbed led."""

    draws: int = 0
    doubtful: int = 0
    ends: list[int] = attrs.field(factory=list)
    singletons: int = 0
    still_finding: bool = False
    is_endless_ridge: bool = False

    @property
    def unseen(self) -> float:
        """The chance that one more draw would be in doubt, and would lead to a new mode."""
        in_doubt = (self.doubtful + 1) / (self.draws + 1)
        return in_doubt * (self.singletons + 1) / (min(len(self.ends), self.doubtful) + 1)

    @property
    def is_rugged(self) -> bool:
        return self.singletons >= RUGGED_SINGLETONS


def _census_round(
    census: Census, tally: _Tally, draws: po.Array, extra: po.Array, goal: float
) -> None:
    """Examine fresh draws, and climb from as many of the doubtful as the goal asks.

    The `extra` points are examined too, but are no random sample, and so are not counted.
    """
    points, values, homes, chords = examine(census.target, census.modes, np.vstack([draws, extra]))
    if census.landmarks is None:
        census.landmarks = points, values
    doubtful = (chords.has_valley | chords.has_kink) & (values > -np.inf)
    hinted = len(draws) + np.flatnonzero(doubtful[len(draws) :])
    hinted = hinted[np.argsort(-values[hinted])[:FEWEST_CLIMBS]]
    doubtful[len(draws) :] = False
    for home, count in enumerate(np.bincount(homes[~doubtful & (values > -np.inf)])):
        census.hits[home] += int(count > 0 and census.modes[home].is_quadratic)
    tally.draws, tally.doubtful = tally.draws + len(draws), tally.doubtful + int(doubtful.sum())
    needed = math.ceil(tally.doubtful / tally.draws * (tally.singletons + 1) / goal) - len(
        tally.ends
    )
    # The doubtful go in the order drawn, as the estimate assumes, and then the most irregular.
    odd = np.flatnonzero(
        ~doubtful & (chords.irregularity > LEAST_IRREGULARITY) & (values > -np.inf)
    )
    odd = odd[
        np.argsort(-chords.irregularity[odd])[: max(FEWEST_CLIMBS, len(draws) // DRAWS_PER_CLIMB)]
    ]
    drawn = np.flatnonzero(doubtful)[: np.clip(needed, FEWEST_CLIMBS, MOST_CLIMBS)]
    rows = np.concatenate([hinted, drawn, np.setdiff1d(odd, hinted)])
    if len(rows := rows[: census.affordable]):
        ends = census.climb_from(points[rows], values[rows], homes[rows])
        tally.ends += ends[doubtful[rows]].tolist()
    tally.singletons = sum(census.hits[end] == 1 for end in set(tally.ends))


def _draws(census: Census, count: int) -> po.Array:
    """From the prior or, without one, across the supports and round the heaviest mode."""
    target, rng, space = census.target, census.rng, census.target.space
    if getattr(target, "from_unit_cube", None):
        return prior_draws(target, count, rng)
    gaussian, near = census.heaviest.gaussian, count // 3
    distances = NEAREST * (FARTHEST / NEAREST) ** rng.random((near, 1)) * min(1, 2 / space.dim**0.5)
    sds = np.minimum(gaussian.sds, np.where(space.linear, np.inf, AROUND_LOG))
    around = gaussian.mean + distances * sds * rng.standard_normal((near, space.dim))
    return rng.permutation(
        np.concatenate([scatter(target, count if space.boxed.all() else count - near, rng), around])
    )


def _scan(census: Census) -> None:
    target = census.target
    if remaining(target) > 4 * SCAN_COST.get(target.space.dim, math.inf):
        points, values = scan_round(target, census.modes, census.heaviest)
        if count := min(len(points), 4 * FEWEST_CLIMBS, census.affordable):
            census.climb_from(points[:count], values[:count])


def _uncovered(target: po.Target, modes: list[po.LocalMode]) -> list[po.LocalMode]:
    """The true modes above the heaviest of some approximate ones, where those miss them."""
    points = np.array([mode.point for mode in modes[:FEWEST_CLIMBS]])
    values = target.log_density(points)
    if not (possible := values > -np.inf).any():
        return []
    axes = np.array([mode.gaussian.root.T for mode in modes[:FEWEST_CLIMBS]])
    found = climb(target, points[possible], values[possible], axes=axes[possible]).modes
    return [
        new for new in found if all(mode.gaussian.distances(new.point) > COVERED for mode in modes)
    ]
