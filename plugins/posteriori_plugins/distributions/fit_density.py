"""Fitting a TriangularMap to log densities that have already been evaluated.

The loss is the generalised Kullback-Leibler divergence, sum(q - p - p log(q / p)) over the points.
Like maximum likelihood it covers the mass, but it is a regression on the density's own values, so
its noise vanishes as the fit improves, and a few points for each coefficient are enough.
"""

import functools
import itertools
from typing import NamedTuple

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.distributions.features import (
    LEADING,
    LINEAR,
    LOG_RADIUS,
    SATURATING,
    SQUARE,
    UNIT,
    Factors,
    all_features,
)
from posteriori_plugins.distributions.triangular import (
    BEND,
    LEFT,
    LOG_SCALE,
    RIGHT,
    ROLES,
    SHIFT,
    SKEW,
    Pullback,
    TriangularMap,
    bounded_log_powers,
    pull_back,
)

# The effective points that each term needs, each needs after the first FEW_TERMS, and a cap.
POINTS_PER_TERM, POINTS_PER_LATER_TERM, FEW_TERMS, MOST_TERMS = 3.5, 11, 100, 720
# A term joins when it would remove this many times the loss that a useless one would, and at
# least this share of the goal.
SIGNIFICANT, LEAST_GAIN = 5.0, 0.02
# Features of one role are alike, so only the best few of each compete at once.
CANDIDATES = 3
# Beyond this log of p over q, a point pulls the map towards itself less than in proportion.
OUTLIER = 8.0
# Below this log of p over q, a point's weight in a step falls no further.
LOWEST_GAP = -4
# Only this many leading coordinates rotate, since each costs a pass over the points.
ROTATING = 5
# The log of the factor by which a fit may move its mass away from the points, and for each dim.
MOST_ESCAPED, ESCAPED_PER_DIM = 3.0, 0.3
# Levenberg and Marquardt's schedule.
FIRST_DAMPING, LEAST_DAMPING, RELAX, STIFFEN, ATTEMPTS = 1e-3, 1e-5, 6, 8, 5
# The ridge penalty on a coordinate's place and scale, relative to that on other terms.
CONSTANT_RIDGE = 0.01
# A step is slow if it keeps this share of the loss. A poor fit may be creeping towards a
# breakthrough, but one within NEAR_GOAL times its goal has little to gain.
SLOW_WHEN_POOR, SLOW_WHEN_GOOD, NEAR_GOAL = 0.92, 0.75, 8
# When the terms fill this share of their room, up to this share of them may be dropped.
CROWDED, MOST_PRUNED = 0.9, 0.2

type Terms = tuple[po.Array, ...]
"""Indices of coefficients: their roles, coordinates and features."""


class WeightedPoints(NamedTuple):
    """Free points, the target's log density there, and truncated weights that sum to one."""

    points: po.Array
    values: po.Array
    weights: po.Array
    log_volumes: po.Array
    """The log of `weights / p`, which stays finite where the target has no density."""

    def compare(self, log_fit: po.Array) -> tuple[po.Array, po.Array, float]:
        """For a fit q: the weights that it implies, the log of p over q, and the loss."""
        logs = log_fit + self.log_volumes
        logs -= logs.max()
        fitted = np.exp(logs)
        total = fitted.sum()
        gaps = self.values + self.log_volumes - logs + np.log(total)
        gaps = np.where(self.weights > 0, np.minimum(gaps, 1e6), -np.inf)
        losses = np.clip(gaps, -700, OUTLIER) + OUTLIER * np.log(np.maximum(gaps / OUTLIER, 1))
        return fitted / total, gaps, float(self.weights @ losses)


@functools.cache
def _preferences(dim: int) -> po.Array:
    """How welcome each feature is, if at all, in each coordinate's shift, scale and bend."""
    features, coordinates = all_features(dim), np.arange(dim)[:, None]
    needs, kinds = np.array([first for first, _ in features]).T
    alone = np.array([second == UNIT for _, second in features])
    earlier, leading, straight = needs < coordinates, needs < LEADING, alone & (kinds == LINEAR)
    shifts = earlier & straight
    bends = earlier & (kinds != LOG_RADIUS) & (leading | (kinds != SATURATING))
    scales = earlier & (kinds != SQUARE) & (leading | (alone & (kinds != LINEAR)))
    scales &= (kinds != LOG_RADIUS) | (needs == coordinates - 1)
    # Among terms that fit alike, the straight ones extrapolate best.
    favour = np.where(straight, 2, 1)
    return np.stack([favour * shifts, favour * scales, bends]).astype(np.float32)


def _scores(pulled: Pullback, coefficients: po.Array) -> po.Array:
    """The derivatives of the map's log density by each role of each coordinate."""
    z, _, scaled, r, inverse_scale, t, power, cosh, hypot_squared = pulled
    scores = np.empty((ROLES, *z.shape), dtype=np.float32)
    by_t = z * (cosh - power * power / cosh)
    by_r = by_t / np.sqrt(hypot_squared) + r / hypot_squared
    by_power = z * z - t * by_t
    scores[SHIFT], scores[LOG_SCALE] = by_r * inverse_scale, by_r * scaled - 1
    scores[BEND], scores[SKEW] = by_r, by_t
    scores[RIGHT] = by_power * (t > 0)
    scores[LEFT] = by_power - scores[RIGHT]
    scores[RIGHT:] *= bounded_log_powers(coefficients[RIGHT:, :, :1])[1]
    return np.clip(scores, -1e6, 1e6, out=scores)


class _Iterate(NamedTuple):
    """Coefficients and coordinates, and what `WeightedPoints.compare` says of them."""

    coefficients: po.Array
    mixing: po.Array
    """The matrix that has been applied to the first whitened coordinates."""
    products: po.Array
    pulled: Pullback
    fitted: po.Array
    gaps: po.Array
    loss: float


def _used(coefficients: po.Array) -> po.Array:
    """Which features have a term. The constant always counts."""
    used = coefficients.any((0, 1))
    used[0] = True
    return np.asarray(used)


class _Fit:
    """Levenberg-Marquardt steps on a sparse set of terms, which grows by forward selection."""

    def __init__(self, start: TriangularMap, sample: WeightedPoints) -> None:
        dim = start.dim
        self.sample, self.features, self.rotates = (
            sample,
            all_features(dim),
            start.rotates and dim > 1,
        )
        self.u = np.ascontiguousarray(start.gaussian.whiten(sample.points).T)
        self.ess = ess = 1 / (sample.weights @ sample.weights)
        self.room = int(
            min(ess / POINTS_PER_TERM, FEW_TERMS + ess / POINTS_PER_LATER_TERM, MOST_TERMS)
        )
        coefficients = np.zeros((ROLES, dim, len(self.features)))
        if start.features:
            where = {feature: i for i, feature in enumerate(self.features)}
            coefficients[:, :, [where[f] for f in start.features]] = start.coefficients
        self.active = coefficients != 0
        self.active[:BEND, :, 0] = True
        # A leading coordinate may turn towards any later one.
        self.pairs: tuple[po.Array, ...] = (
            np.triu_indices(min(ROTATING, dim), 1, dim) if self.rotates else ()
        )
        products = Factors(self.u).products(self.features)
        self.state = self._judged(coefficients, np.eye(dim), products)
        self._take_products()
        self._steps, self._damping = 0, FIRST_DAMPING
        self._least_cover = self._cover(self.state) - MOST_ESCAPED - ESCAPED_PER_DIM * dim

    def _take_products(self) -> None:
        """Single precision is enough to choose a step, since the loss then checks it."""
        self._single = self.state.products.astype(np.float32)
        self._squares = np.square(self._single)

    def _judged(self, coefficients: po.Array, mixing: po.Array, products: po.Array) -> _Iterate:
        pulled = pull_back(mixing @ self.u if self.rotates else self.u, products, coefficients)
        verdict = self.sample.compare(pulled.log_density())
        return _Iterate(coefficients, mixing, products, pulled, *verdict)

    def _cover(self, state: _Iterate) -> float:
        """The log of the map's mass among the points, which the loss leaves free."""
        heaviest = state.fitted.argmax()
        logs = state.pulled.log_density()[heaviest] + self.sample.log_volumes[heaviest]
        return float(logs - np.log(state.fitted[heaviest]))

    def _select(self, scores: po.Array, excess: po.Array, weights: po.Array, least: float) -> None:
        """Activate the terms that best explain what is left."""
        gains = np.zeros(self.active.shape, dtype=np.float32)
        pushes, sizes = scores * excess, np.square(scores) * weights
        gains[SKEW:, :, 0] = pushes[SKEW:].sum(-1) ** 2 / (sizes[SKEW:].sum(-1) + 1e-20)
        n, shape = len(excess), gains[:SKEW].shape
        gains[:SKEW] = np.square(pushes[:SKEW].reshape(-1, n) @ self._single.T).reshape(shape)
        gains[:SKEW] /= (sizes[:SKEW].reshape(-1, n) @ self._squares.T + 1e-20).reshape(shape)
        gains[:SKEW] *= _preferences(len(self.u))
        gains[self.active | ~np.isfinite(gains)] = 0
        cutoffs = np.sort(gains, axis=-1)[..., -min(CANDIDATES, gains.shape[-1]), None]
        hopeful = np.flatnonzero((gains >= cutoffs) & (gains > least))
        if (count := min(len(hopeful), (self.room - self.active.sum() + 1) // 2)) > 0:
            self.active.flat[hopeful[np.argsort(gains.ravel()[hopeful])[-count:]]] = True

    def _rotation_scores(self) -> po.Array:
        """The derivatives of the map's log density by the mixing of each pair, by differences."""
        u, base = self.state.mixing @ self.u, self.state.pulled.log_density()
        used, (turned, towards) = _used(self.state.coefficients), self.pairs
        features = tuple(itertools.compress(self.features, used))
        coefficients, gradient = self.state.coefficients[..., used], []
        for k in range(turned.max() + 1):
            moved = u.copy()
            moved[k] += 1e-6
            pulled = pull_back(moved, Factors(moved).products(features), coefficients)
            gradient.append(np.clip((pulled.log_density() - base) * 1e6, -1e6, 1e6))
        return np.asarray(np.array(gradient)[turned] * u[towards], dtype=np.float32)

    def _moved(self, terms: Terms, step: po.Array) -> _Iterate:
        coefficients, count = self.state.coefficients.copy(), len(terms[0])
        coefficients[terms] += step[:count]
        if not self.rotates:
            return self._judged(coefficients, self.state.mixing, self.state.products)
        shear = np.eye(len(self.u))
        shear[self.pairs] = step[count:]
        mixing = shear @ self.state.mixing
        return self._judged(coefficients, mixing, Factors(mixing @ self.u).products(self.features))

    def _residuals(self) -> tuple[po.Array, po.Array]:
        """Each point's excess weight, and its weight in the Gauss-Newton matrix."""
        fitted, gaps = self.state.fitted, self.state.gaps
        excess = (self.sample.weights - fitted) / np.maximum(gaps / OUTLIER, 1)
        # The logarithmic mean of p and q makes a step exact whichever of them is the larger.
        weights = np.where(np.abs(gaps) > 1e-6, excess / np.maximum(gaps, LOWEST_GAP), fitted)
        return excess.astype(np.float32), np.abs(weights).astype(np.float32)

    def _normal_equations(
        self, terms: Terms, scores: po.Array, excess: po.Array, weights: po.Array
    ) -> tuple[po.Array, po.Array]:
        roles, rows, columns = terms
        jacobian = scores[roles, rows]
        jacobian *= self._single[columns]
        if self.rotates:
            jacobian = np.concatenate([jacobian, self._rotation_scores()])
        jacobian -= (jacobian @ (weights / weights.sum()))[:, None]
        gradient = (jacobian @ excess).astype(float)
        jacobian *= np.sqrt(weights)
        return (jacobian @ jacobian.T).astype(float), gradient

    def step(self, least_gain: float) -> bool:
        """Take one step, if any lowers the loss."""
        state, self._steps = self.state, self._steps + 1
        scores, (excess, weights) = _scores(state.pulled, state.coefficients), self._residuals()
        noise = 2 * max(state.loss, 0) / self.ess
        self._select(scores, excess, weights, max(SIGNIFICANT * noise, least_gain))
        roles, _, columns = terms = np.nonzero(self.active)
        gram, gradient = self._normal_equations(terms, scores, excess, weights)
        # A weak pull towards zero, as strong as the noise, keeps unsupported terms small.
        optional, current = np.zeros(len(gram), dtype=bool), np.zeros(len(gram))
        optional[: len(roles)] = (columns > 0) | (roles >= SKEW)
        current[: len(roles)] = state.coefficients[terms]
        ridge = (2 * noise + 1e-6) * np.where(optional, 1, CONSTANT_RIDGE)
        gradient -= ridge * current
        prunes = self._steps % 2 and len(roles) > CROWDED * self.room > FEW_TERMS
        for _ in range(ATTEMPTS):
            damped = gram + np.diag(ridge + self._damping * gram.diagonal())
            step, dropped = np.linalg.solve(damped, gradient), np.empty(0, dtype=int)
            if prunes:
                step, dropped = _pruned(damped, current, step, optional, noise * SIGNIFICANT / 2)
            trial, prunes = self._moved(terms, step), False
            if trial.loss < state.loss and self._cover(trial) > self._least_cover:
                self.active[tuple(part[dropped] for part in terms)] = False
                self.state, self._damping = trial, max(self._damping / RELAX, LEAST_DAMPING)
                if self.rotates:
                    self._take_products()
                return True
            self._damping = STIFFEN * max(self._damping, FIRST_DAMPING)
        return False


def _pruned(
    gram: po.Array, current: po.Array, step: po.Array, optional: po.Array, least: float
) -> tuple[po.Array, po.Array]:
    """The best step that also takes the most useless terms to zero, and which they are."""
    inverse, aim = np.linalg.inv(gram), current + step
    worth = np.where(optional, aim**2 / inverse.diagonal(), np.inf)
    dropped = np.argsort(worth)[: min((worth < least).sum(), int(MOST_PRUNED * len(worth)))]
    multipliers = np.linalg.solve(inverse[np.ix_(dropped, dropped)], aim[dropped])
    step = step - inverse[:, dropped] @ multipliers
    step[dropped] = -current[dropped]
    return step, dropped


def fit_map(start: TriangularMap, sample: WeightedPoints, steps: int, goal: float) -> TriangularMap:
    """Improve a map until its divergence from the target is below `goal`, or stops falling."""
    if start.nested:
        inner, log_det = start.nested.inverse(sample.points)
        values, log_volumes = sample.values - log_det, sample.log_volumes + log_det
        sample = WeightedPoints(inner, values, sample.weights, log_volumes)
    fit, was_slow = _Fit(start, sample), False
    for _ in range(steps):
        before = fit.state.loss
        if not fit.step(LEAST_GAIN * goal):
            break
        slow_share = SLOW_WHEN_GOOD if before < NEAR_GOAL * goal else SLOW_WHEN_POOR
        is_slow = fit.state.loss > slow_share * before
        if fit.state.loss < goal or (is_slow and was_slow):
            break
        was_slow = is_slow
    used = _used(fit.state.coefficients)
    root = start.gaussian.root @ np.linalg.inv(fit.state.mixing)
    return attrs.evolve(
        start,
        gaussian=po.Gaussian(start.gaussian.mean, root),
        features=tuple(itertools.compress(fit.features, used)),
        coefficients=fit.state.coefficients[..., used],
    )
