"""The modes found so far, and how often each has been reached."""

import numpy as np

import posteriori as po
from posteriori.toolkit import heaviest_first, remaining
from posteriori_plugins.modes.batched_newton import climb, iteration_cost
from posteriori_plugins.modes.chords import likeliest_modes
from posteriori_plugins.modes.climbers import is_same_mode
from posteriori_plugins.modes.degeneracy import check_degenerate
from posteriori_plugins.modes.funnels import unpooled_modes
from posteriori_plugins.modes.kinks import at_its_kink
from posteriori_plugins.modes.moments import match_irregular
from posteriori_plugins.modes.relevance import log_relevance
from posteriori_plugins.modes.stalled import restart_stalled
from posteriori_plugins.optimization.starts import initial_points

# Modes whose log relevance is this far below the heaviest's are forgotten. Those within the second
# number matter enough to keep a search going.
KEPT, MATTERS = 25.0, 12.0
MOST_RESTARTS = 6
# Climbs are begun only if the budget allows each this many full steps.
STEPS_IN_A_CLIMB = 8


class Census:
    """A search's record. `hits` counts, for each mode, the starts that led to it."""

    def __init__(self, target: po.Target, rng: np.random.Generator) -> None:
        self.target, self.rng = target, rng
        self.modes: list[po.LocalMode] = []
        self.hits: list[int] = []
        self.landmarks: tuple[po.Array, po.Array] | None = None

    @property
    def heaviest(self) -> po.LocalMode:
        return max(self.modes, key=lambda mode: mode.log_mass)

    def within(self, depth: float) -> list[int]:
        """The indices of the modes whose log relevance is within `depth` of the heaviest's."""
        relevance = log_relevance(self.target.space, self.modes)
        return [*np.flatnonzero(~(relevance < relevance.max() - depth)).tolist()]

    @property
    def affordable(self) -> int:
        """How many more climbs the budget allows, while leaving as much again for the rest."""
        return remaining(self.target) // (
            2 * STEPS_IN_A_CLIMB * iteration_cost(self.target.space.dim)
        )

    def add(self, mode: po.LocalMode, hits: int = 0) -> int:
        """Record a mode, unless it is known. Returns its index."""
        same = (i for i, other in enumerate(self.modes) if is_same_mode(mode, other))
        if (index := next(same, len(self.modes))) == len(self.modes):
            self.modes.append(mode)
            self.hits.append(0)
        self.hits[index] += hits
        return index

    def climb_from(
        self,
        points: po.Array,
        values: po.Array,
        homes: po.Array | None = None,
        axes: po.Array | None = None,
    ) -> po.Array:
        """Climb, and give the index of each start's mode. A start borrows the shape of its home."""
        if homes is not None and all(self.modes[home].is_quadratic for home in set(homes.tolist())):
            shapes = {
                home: self._scales_first(self.modes[home].gaussian) for home in set(homes.tolist())
            }
            axes = np.array([shapes[home] for home in homes.tolist()])
        known = len(self.modes)
        new, ends = climb(self.target, points, values, self.modes, axes)
        least = max(mode.log_mass for mode in [*self.modes, *new]) - KEPT
        indices = [*range(known)]
        for mode in new:
            # Far below the best, a rough end is not worth the evaluations that would place it.
            placed = self._placed(mode) if mode.log_mass > least or not known else mode
            indices.append(self.add(placed))
        ends = np.array(indices)[ends]
        for index in ends.tolist():
            self.hits[index] += 1
        return ends

    def _placed(self, mode: po.LocalMode) -> po.LocalMode:
        """The mode, or a better one above it if its climb ended at a kink, a stall or a neck."""
        target = self.target
        mode = at_its_kink(target, mode, self.rng)
        for restart in (restart_stalled, unpooled_modes):
            for _ in range(MOST_RESTARTS):
                if not (better := restart(target, mode)):
                    break
                mode = at_its_kink(target, better[0], self.rng)
        return mode

    def _scales_first(self, gaussian: po.Gaussian) -> po.Array:
        """Its axes, turned so that those along linear coordinates leave the others be."""
        order = np.argsort(self.target.space.linear, kind="stable")
        turn = np.linalg.qr((gaussian.root / gaussian.sds[:, None])[order].T)[0]
        return np.asarray((gaussian.root @ turn).T)


# The first climbs start from every third of the best points of a first look.
MOST_FIRST_CLIMBS, FIRST_CLIMBS_TIMES_DIM = 4, 24
# Each rough mode costs thousands of evaluations to fit, and many of them lie along one ridge.
MOST_QUADRATIC_MODES, MOST_ROUGH_MODES = 1024, 32
# The share of the mass that may be left out with the lightest modes.
LEFT_OUT = 1e-4
# A rough mode is a smooth one again if it is within this many of its own sds, and this log mass.
SAME_PLACE, SAME_MASS = 1.0, 0.5


def search_effort(target: po.Target) -> float:
    """The user's `search=`."""
    return float(getattr(target, "search", 1.0))


def first_climbs(census: Census) -> Census:
    """The census, with the modes above the best points of a wide first look."""
    points, values = initial_points(census.target, census.rng)
    count = int(np.clip(FIRST_CLIMBS_TIMES_DIM // census.target.space.dim, 1, MOST_FIRST_CLIMBS))
    homes = likeliest_modes(census.modes, points[: 3 * count : 3]) if census.modes else None
    census.climb_from(points[: 3 * count : 3], values[: 3 * count : 3], homes)
    return census


def as_modes(census: Census, doubts: list[po.Diagnostic], account: str) -> po.Modes:
    """The modes that are worth keeping, with normals that cover them."""
    target = census.target
    if check_degenerate(target, census.heaviest):
        return po.Modes([census.heaviest])
    kept = heaviest_first(census.modes[i] for i in census.within(KEPT))
    smooth = [mode for mode in kept if mode.is_quadratic]
    rough = [mode for mode in kept if not mode.is_quadratic][:MOST_ROUGH_MODES]
    if smooth and po.Modes(smooth).shares[MOST_QUADRATIC_MODES:].sum() > LEFT_OUT:
        doubts = [too_many_modes()]
    matched = match_irregular(target, rough, census.rng)
    matched = smooth[:MOST_QUADRATIC_MODES] + [m for m in matched if not _is_slope_of(m, smooth)]
    return po.Modes(matched, doubts, census.modes, account, census.landmarks)


def _is_slope_of(rough: po.LocalMode, smooth: list[po.LocalMode]) -> bool:
    """Whether the mass round a stalled climb turns out to be that of the heaviest smooth mode."""
    if rough.neck or not smooth or rough.log_mass > smooth[0].log_mass + SAME_MASS:
        return False
    return bool(rough.gaussian.distances(smooth[0].point) < SAME_PLACE)


def too_many_modes() -> po.Diagnostic:
    return po.Diagnostic(
        f"The posterior has over {MOST_QUADRATIC_MODES:,} separate modes, so some are missing.",
        "Remove symmetries, for instance with po.ordered, narrow the priors, or mix fewer of them.",
        code="many_modes",
        lasting=True,
    )


def still_finding(count: int) -> po.Diagnostic:
    return po.Diagnostic(
        f"The search was still finding modes that matter when it ended, with {count:,} found, so "
        "some of the mass may be missing.",
        "Raise search= and max_evaluations, or narrow the priors of the parameters that the modes "
        "differ in.",
        code="unfinished_search",
        lasting=True,
    )
