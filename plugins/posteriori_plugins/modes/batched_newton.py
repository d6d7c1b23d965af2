"""Rough Newton climbs from many starts at once, two calls to an iteration.

They locate each mode to a fraction of an sd and measure its shape, which is all that an
integrator needs. The exact optimisers are `Newton` and `BFGS`.
"""

import math

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import precision, remaining
from posteriori_plugins.optimization.newton_step import newton_axes, slopes_along

# No proper density that floats can hold is wider than this.
ENDLESS_WIDTH = 1e40
STRIDES = np.array([0.02, 0.12, 0.4, 1.0, 1.8, 3.5, 8.0, 24.0])
CROSSINGS = np.array([0.15, 0.4, 0.7, 0.9])
ITERATIONS = 80
SETTLED_GAIN = 0.05
# A log or logit with a wider sd than this is flat, not normal.
WIDEST_LOG = 4.0
LONGEST_LOG_STEP = 5.0
NECK_DEPTH = 2.5
CRAWLS, LONG_CLIMB = 3, 9


def rises_again(target: po.Target, heights: po.Array) -> po.Array:
    """For rows of log densities that lead away from a mode, where they climb out of a valley."""
    lowest = np.minimum.accumulate(heights, axis=-1)
    with np.errstate(invalid="ignore"):
        # A constant added to the density must hide no more than its own rounding.
        noise = 1e-6 * np.abs(heights[..., :1] - heights) + 8 * precision(target) * np.abs(heights)
        return np.asarray(heights - lowest > 0.3 + noise)


def _scales_held(
    space: po.Space, slope: po.Array, information: po.Array, axes: po.Array
) -> tuple[po.Array, po.Array]:
    """Newton's step in the linear coordinates alone, and the gain that it promises.

    Far from the mode a model is seldom concave in its scales and locations together, but it is
    often quadratic in the locations, and this step then saves a long crawl.
    """
    held = np.count_nonzero(~space.linear)
    basis = np.linalg.qr(axes[..., ~space.linear], mode="complete")[0][..., held:].mT
    along = (basis @ slope[..., None])[..., 0]
    reduced, along, *_ = newton_axes(along, basis @ information @ basis.mT, basis @ axes)
    return (along[:, None] @ reduced)[:, 0] * space.linear, np.square(along).sum(1) / 2


def tamed(space: po.Space, axes: po.Array) -> po.Array:
    """Axes shortened so that none moves a log or a logit absurdly far."""
    if space.linear.all():
        return axes
    reach = np.abs(axes[..., ~space.linear]).max(-1, keepdims=True)
    return np.asarray(axes / np.maximum(reach / WIDEST_LOG, 1))


def is_endless(axes: po.Array) -> po.Array:
    """Whether axes have grown past what any proper density that floats can hold would give."""
    return np.asarray(np.abs(axes).max((-2, -1)) > ENDLESS_WIDTH)


@attrs.define
class _NewtonState:
    """The climbers that are still going, one to a row."""

    points: po.Array
    values: po.Array
    axes: po.Array
    failures: po.Array
    # Where each has seen the most mass. In a funnel the density rises on into a neck without any.
    best_mass: po.Array
    best_values: po.Array
    best_points: po.Array
    best_axes: po.Array

    def keep(self, rows: po.Array) -> _NewtonState:
        return _NewtonState(*(field[rows] for field in attrs.astuple(self, recurse=False)))

    def note_mass(self, measured: po.Array) -> po.Array:
        """Trace Laplace's mass where it was measured. Returns how far each is below its best."""
        mass = self.values + np.linalg.slogdet(self.axes)[1]
        better = measured & (mass > self.best_mass)
        self.best_mass[better], self.best_values[better] = mass[better], self.values[better]
        self.best_points[better], self.best_axes[better] = self.points[better], self.axes[better]
        return np.asarray(self.best_mass - mass)

    def far_down_a_neck(self, lost_mass: po.Array) -> po.Array:
        """Which climbers are deep enough to show a neck's shape, or have lost all mass."""
        if not (lost := lost_mass > 4 * NECK_DEPTH).any():
            return lost
        sds = np.linalg.norm(self.best_axes, axis=1, keepdims=True)
        now, best = (np.linalg.norm(a / sds, axis=2).min(1) for a in (self.axes, self.best_axes))
        return np.asarray(lost & ((now < 1e-3 * best) | (lost_mass > 20 * NECK_DEPTH)))

    def mode(self, row: int, regular: bool, lost_mass: float) -> po.LocalMode:
        point, value, root = self.points[row], self.values[row], self.axes[row].T
        neck = None
        if lost_mass > NECK_DEPTH:
            # At a kink the measured width collapses too, but the density does not rise.
            if regular or value > self.best_values[row] + 2:
                neck = _invertible(point, root)
            point, value, root = self.best_points[row], self.best_values[row], self.best_axes[row].T
        regular = regular and lost_mass <= NECK_DEPTH
        return po.LocalMode(_invertible(point, root), float(value), regular, neck)


def _invertible(mean: po.Array, root: po.Array) -> po.Gaussian:
    """A normal that is no thinner than floats can invert."""
    sds = np.abs(root).max(1, keepdims=True)
    left, sizes, right = np.linalg.svd(root / sds)
    if sizes[-1] < 1e-13:
        root = sds * (left * np.maximum(sizes, 1e-13)) @ right
    return po.Gaussian(np.array(mean), np.array(root))


def climb(
    target: po.Target, points: po.Array, values: po.Array, known: list[po.LocalMode], *, wary: bool
) -> tuple[list[po.LocalMode], bool]:
    """The new modes above these starts, and whether the way up was rugged.

    A climber is dropped once a straight uphill path leads from it to a known mode or to a higher
    climber. From far below such paths lead nearly anywhere, so a `wary` one must first come close.
    """
    space, (n, dim) = target.space, points.shape
    axes = np.eye(dim) * np.where(space.linear, 0.03 * np.abs(points) + 0.1, 0.1)[:, None]
    state = points, values, axes, np.zeros(n), np.full(n, -np.inf), values, points, axes
    party, found = _NewtonState(*map(np.array, state)), list[po.LocalMode]()
    record = [values.max()]
    # In many dimensions most iterations only rescale the last full Hessian's axes.
    period, since_full = 1 if getattr(target, "gradient", None) or dim <= 32 else dim // 8, dim
    for iteration in range(1, ITERATIONS + 1):
        full = since_full >= period
        since_full = 1 if full else since_full + 1
        slope, information = slopes_along(target, party.points, party.values, party.axes, full)
        smooth = np.isfinite(information).all((1, 2))
        measured = slope, information, party.axes
        axes, slope, eigenvalues, scale = newton_axes(*measured)
        party.axes = tamed(space, axes)
        shortened = np.abs(party.axes).max(-1) / np.abs(axes).max(-1)
        stretch = np.abs(np.log(scale)).max(1) - np.log(np.abs(eigenvalues).min(1) + 1e-300) / 2
        in_scale = (stretch < 2.5) | (shortened.min(1) < 1)
        promised = np.square(slope * shortened).sum(1) / 2
        lost_mass = party.note_mass(
            full & smooth & (np.abs(eigenvalues).min(1) > 1e-3) & (scale.max(1) < 99)
        )
        strides = STRIDES * (0.01**party.failures)[:, None]
        # Along a log the density is often nearly straight, and Newton's step absurdly long.
        longest = LONGEST_LOG_STEP / np.abs(party.axes[..., ~space.linear]).max(-1, initial=0)
        step = np.clip(slope * shortened, -longest, longest)
        moves = strides[..., None] * (step[:, None] @ party.axes)
        exact_gain = None
        if full and eigenvalues.min() < 0 and 0 < space.linear.sum() < dim:
            move, exact_gain = _scales_held(space, *measured)
            moves = np.concatenate([moves, move[:, None]], axis=1)
        before = party.values
        joined = _advance(
            target, party, moves, exact_gain, known + found, iteration > 1 + (not known), wary
        )
        record.append(max(record[-1], party.values.max()))
        useful = party.values - before > np.minimum(0.02 * promised, SETTLED_GAIN)
        party.failures = np.where(useful | (stretch > 4), 0, party.failures + 1)
        level = (promised < SETTLED_GAIN) & in_scale
        if full and iteration == 1 and eigenvalues.min() < 0:
            since_full = period
        elif not full:
            since_full += period * int(((promised < 10 * SETTLED_GAIN) | ~useful).any())
        concave = smooth & (eigenvalues.min(1) > 0)
        done = full & ((level & (concave | (iteration > 3))) | (party.failures >= 3))
        done |= party.far_down_a_neck(lost_mass) | is_endless(party.axes) | (party.values > 1e100)
        cost = len(done) * dim * (dim + 40) / 2
        done |= iteration == ITERATIONS or cost > remaining(target) / 2
        for row in np.flatnonzero(done & ~joined):
            regular = bool(level[row] and concave[row] and shortened[row].min() == 1)
            mode = party.mode(int(row), regular, lost_mass[row])
            if not any(_same(mode, other) for other in known + found):
                found.append(mode)
        if (over := done | joined).all():
            break
        if over.any():
            party = party.keep(~over)
    # On a smooth hill Newton's method closes most of the gap at every step, and here it crawled.
    gaps = record[-1] - np.array(record)
    crawls = ((gaps[1:] > 0.4 * gaps[:-1]) & (gaps[1:] > 2)).sum()
    return found, bool(crawls >= CRAWLS * period or (crawls and iteration >= LONG_CLIMB * period))


def _same(mode: po.LocalMode, other: po.LocalMode) -> bool:
    apart = other.gaussian.distances(mode.point), mode.gaussian.distances(other.point)
    typical = math.sqrt(len(mode.point))
    if mode.neck and other.neck:
        return bool(min(apart) < 10 * typical)
    if mode.is_quadratic and other.is_quadratic:
        return bool(max(apart) < 1 + 0.1 * typical)
    return bool(min(apart) < 1.5 * typical and max(apart) < 6 * typical)


def _advance(
    target: po.Target,
    party: _NewtonState,
    moves: po.Array,
    exact_gain: po.Array | None,
    modes: list[po.LocalMode],
    may_join: bool,
    wary: bool,
) -> po.Array:
    """Move each climber by the best of its moves. Returns which have joined another."""
    n, count, dim = moves.shape
    trials = party.points[:, None] + moves
    may_join = may_join and (n > 1 or bool(modes))
    if may_join:
        goals, heights = _goals(party, modes)
        path = goals[:, None] + CROSSINGS[::-1, None] * (party.points - goals)[:, None]
        trials = np.concatenate([trials, path[:, ::-1]], axis=1)
    found = target.log_density(trials.reshape(-1, dim)).reshape(n, -1)
    rows, best = np.arange(n), found[:, :count].argmax(1)
    if exact_gain is not None:
        # If the last move gains just what it promised, it has solved the locations for good.
        solved = np.abs((found[:, count - 1] - party.values) / exact_gain - 1) < 0.1
        best[solved & (exact_gain > 2 * dim)] = count - 1
    reached, joined = found[rows, best], np.zeros(n, dtype=bool)
    if may_join:
        profile = np.column_stack([heights, found[:, count:], party.values])
        joined = ~rises_again(target, profile).any(1) & (
            heights > np.maximum(party.values, reached) - 0.1
        )
        if wary:
            joined &= heights - reached < dim
        # The hyperparameter has only itself to join.
        joined &= (goals != party.points).any(1)
    better = reached > party.values
    party.points = np.where(better[:, None], trials[rows, best], party.points)
    party.values = np.where(better, reached, party.values)
    return joined


def _goals(party: _NewtonState, modes: list[po.LocalMode]) -> tuple[po.Array, po.Array]:
    """For each climber the nearest higher mode or, if there is none, the nearest higher climber."""
    points, values = party.points, party.values
    offsets = (points - points[:, None]) / np.abs(party.axes).max(1, keepdims=True)
    gaps = np.where(values > values[:, None], np.square(offsets).sum(2), np.inf)
    nearest = np.where(gaps.min(1) < np.inf, gaps.argmin(1), np.arange(len(points)))
    goals, heights = points[nearest], values[nearest]
    if modes:
        tops = np.array([mode.log_density for mode in modes])
        gaps = np.array([mode.gaussian.distances(points) for mode in modes]).T
        gaps[tops < values[:, None] - 0.1] = np.inf
        nearest, some = gaps.argmin(1), gaps.min(1) < np.inf
        goals[some] = np.array([mode.point for mode in modes])[nearest[some]]
        heights[some] = tops[nearest[some]]
    return goals, heights
