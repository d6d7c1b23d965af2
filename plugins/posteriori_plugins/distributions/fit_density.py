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
from posteriori_plugins.distributions import triangular
from posteriori_plugins.distributions.triangular import (
    BEND,
    LOG_SCALE,
    ROLES,
    SHIFT,
    SKEW,
    Factors,
    Pulled,
    TriangularMap,
    pull,
)

MOST_TERMS = 720
POINTS_PER_TERM = 3.5
# A term joins when it would remove this many times the loss that a useless one would.
SIGNIFICANT = 5.0
OUTLIER = 8.0
TURNING = 5
# The log of the factor by which a fit in few dimensions may move its mass away from the points.
MOST_ESCAPED = 3.0


class WeightedPoints(NamedTuple):
    """Free points, the target's log density there, and weights `p / g` capped to sum to one."""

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
        # A far outlier should pull the map towards itself, but less than in proportion.
        pains = np.clip(gaps, -700, OUTLIER) + OUTLIER * np.log(np.maximum(gaps / OUTLIER, 1))
        return fitted / total, gaps, float(self.weights @ pains)


@functools.cache
def _welcome(dim: int) -> po.Array:
    """How welcome each feature is, if at all, in each coordinate's shift, scale and bend."""
    features = triangular.all_features(dim)
    needs = np.array([first[0] for first, _ in features])
    kinds = np.array([first[1] for first, _ in features])
    plain = np.array([second == triangular.UNIT for _, second in features])
    earlier = needs < np.arange(dim)[:, None]
    driven = needs < triangular.DRIVERS
    straight = plain & (kinds == triangular.LINEAR)
    shifts = earlier & straight
    bends = earlier & (kinds != triangular.ENERGY) & (driven | (kinds != triangular.SATURATING))
    scales = (
        earlier & (kinds != triangular.SQUARE) & (driven | (plain & (kinds != triangular.LINEAR)))
    )
    scales &= (kinds != triangular.ENERGY) | (needs == np.arange(dim)[:, None] - 1)
    # Among terms that fit alike, the straight ones extrapolate best.
    return np.stack([2.0 * shifts, scales * (1.0 + straight), bends]).astype("f4")


def _scores(pulled: Pulled, coefficients: po.Array) -> po.Array:
    """The derivatives of the map's log density by each role of each coordinate."""
    z, _, scaled, r, inverse_scale, t, power, cosh, hypot_squared = pulled
    scores = np.empty((ROLES, *z.shape), dtype=np.float32)
    by_t = z * (cosh - power * power / cosh)
    by_r = by_t / np.sqrt(hypot_squared) + r / hypot_squared
    scores[SHIFT], scores[LOG_SCALE], scores[SKEW] = by_r * inverse_scale, by_r * scaled - 1, by_t
    scores[BEND] = by_r
    by_power = z * z - t * by_t
    scores[SKEW + 1] = by_power * (t > 0)
    scores[SKEW + 2] = by_power - scores[SKEW + 1]
    scores[SKEW + 1 :] *= triangular.squashed(coefficients[SKEW + 1 :, :, :1])[1]
    return np.clip(scores, -1e6, 1e6, out=scores)


class _State(NamedTuple):
    """Coefficients and coordinates, and how well they fit."""

    coefficients: po.Array
    turn: po.Array
    """The matrix that has been applied to the coordinates of the first frame."""
    products: po.Array
    pulled: Pulled
    fitted: po.Array
    """The weights that the map implies, which sum to one."""
    gaps: po.Array
    """The log of p over q."""
    loss: float


def _log_density(pulled: Pulled) -> po.Array:
    return np.asarray(pulled.log_slopes - np.einsum("in,in->n", pulled.z, pulled.z) / 2)


def _used(coefficients: po.Array) -> po.Array:
    """Which features have a term. The constant always counts."""
    return np.asarray(coefficients.any((0, 1)) | (np.arange(coefficients.shape[2]) == 0))


class _Fit:
    """Levenberg-Marquardt steps on a sparse set of terms, which changes as they go."""

    def __init__(self, start: TriangularMap, evidence: WeightedPoints) -> None:
        dim = len(start.frame.mean)
        self.evidence, self.features = evidence, triangular.all_features(dim)
        self.u = np.ascontiguousarray(start.frame.whiten(evidence.points).T)
        self.effective = 1 / (evidence.weights @ evidence.weights)
        self.room = int(
            min(MOST_TERMS, 100 + self.effective / 11, self.effective / POINTS_PER_TERM)
        )
        coefficients = np.zeros((ROLES, dim, len(self.features)))
        if start.features:
            where = {feature: i for i, feature in enumerate(self.features)}
            coefficients[:, :, [where[f] for f in start.features]] = start.coefficients
        self.active = coefficients != 0
        self.active[:BEND, :, 0] = True
        # A leading coordinate may turn towards any later one.
        self.turning = np.nonzero(np.triu(np.ones((dim, dim)), 1)[: TURNING * start.turns])
        self.state = self._judged(
            coefficients, np.eye(dim), Factors(self.u).products(self.features)
        )
        self._steps = 0
        self._take_products()
        self._damping, self._least_cover = 1e-3, self._cover(self.state) - MOST_ESCAPED - 0.3 * dim

    def _take_products(self) -> None:
        """Single precision is enough to choose a step, since the loss then checks it."""
        self._single = self.state.products.astype(np.float32)
        self._squares = np.square(self._single)

    def _judged(self, coefficients: po.Array, turn: po.Array, products: po.Array) -> _State:
        pulled = pull(turn @ self.u if self.turning[0].size else self.u, products, coefficients)
        return _State(
            coefficients, turn, products, pulled, *self.evidence.compare(_log_density(pulled))
        )

    def _cover(self, state: _State) -> float:
        """The log of the map's mass among the points, which the loss leaves free."""
        heaviest = state.fitted.argmax()
        logs = _log_density(state.pulled)[heaviest] + self.evidence.log_volumes[heaviest]
        return float(logs - np.log(state.fitted[heaviest]))

    def _recruit(self, scores: po.Array, excess: po.Array, weights: po.Array, least: float) -> None:
        """Activate the terms that best explain what is left."""
        gains = np.zeros(self.active.shape, dtype=np.float32)
        pushes, sizes = scores * excess, np.square(scores) * weights
        gains[SKEW:, :, 0] = pushes[SKEW:].sum(-1) ** 2 / (sizes[SKEW:].sum(-1) + 1e-20)
        n, shape = len(excess), gains[:SKEW].shape
        gains[:SKEW] = np.square(pushes[:SKEW].reshape(-1, n) @ self._single.T).reshape(shape)
        gains[:SKEW] /= (sizes[:SKEW].reshape(-1, n) @ self._squares.T + 1e-20).reshape(shape)
        gains[:SKEW] *= _welcome(len(self.u))
        gains[self.active | ~np.isfinite(gains)] = 0
        # Features of one role are alike, so only the best few of each compete at once.
        gains *= gains >= np.sort(gains, axis=-1)[..., -min(3, gains.shape[-1]), None]
        count = min((gains > least).sum(), (self.room - self.active.sum() + 1) // 2)
        if count > 0:
            hopeful = np.flatnonzero(gains > least)
            self.active.flat[hopeful[np.argsort(gains.ravel()[hopeful])[-count:]]] = True

    def _turn_scores(self) -> po.Array:
        """The derivatives of the map's log density by each turn, by differences."""
        u, base = self.state.turn @ self.u, _log_density(self.state.pulled)
        used = _used(self.state.coefficients)
        features = tuple(itertools.compress(self.features, used))
        slopes = []
        for k in range(self.turning[0].max() + 1):
            moved = u.copy()
            moved[k] += 1e-6
            pulled = pull(
                moved, Factors(moved).products(features), self.state.coefficients[..., used]
            )
            slopes.append(np.clip((_log_density(pulled) - base) * 1e6, -1e6, 1e6))
        return np.asarray(np.array(slopes)[self.turning[0]] * u[self.turning[1]], dtype=np.float32)

    def _moved(self, terms: tuple[po.Array, ...], step: po.Array) -> _State:
        coefficients, turn, products = (
            self.state.coefficients.copy(),
            self.state.turn,
            self.state.products,
        )
        coefficients[terms] += step[: len(terms[0])]
        if self.turning[0].size:
            shear = np.eye(len(turn))
            shear[self.turning] = step[len(terms[0]) :]
            turn = shear @ turn
            products = Factors(turn @ self.u).products(self.features)
        return self._judged(coefficients, turn, products)

    def step(self, least_gain: float) -> bool:
        """Take one step, if any lowers the loss."""
        state, self._steps = self.state, self._steps + 1
        # The logarithmic mean of p and q makes a step exact whichever of them is the larger.
        excess = (self.evidence.weights - state.fitted) / np.maximum(state.gaps / OUTLIER, 1)
        weights = np.where(
            np.abs(state.gaps) > 1e-6, excess / np.maximum(state.gaps, -4), state.fitted
        )
        excess, weights = excess.astype(np.float32), np.abs(weights).astype(np.float32)
        scores, noise = (
            _scores(state.pulled, state.coefficients),
            2 * max(state.loss, 0) / self.effective,
        )
        self._recruit(scores, excess, weights, max(SIGNIFICANT * noise, least_gain))
        roles, rows, columns = terms = np.nonzero(self.active)
        jacobian = scores[roles, rows]
        jacobian *= self._single[columns]
        if self.turning[0].size:
            jacobian = np.concatenate([jacobian, self._turn_scores()])
        jacobian -= (jacobian @ (weights / weights.sum()))[:, None]
        gradient = (jacobian @ excess).astype(float)
        jacobian *= np.sqrt(weights)
        gram = (jacobian @ jacobian.T).astype(float)
        # A weak pull towards zero, as strong as the excess_variance, keeps unsupported terms small.
        optional, current = np.zeros(len(gram), dtype=bool), np.zeros(len(gram))
        optional[: len(roles)] = (columns > 0) | (roles >= SKEW)
        current[: len(roles)] = state.coefficients[terms]
        ridge = (2 * noise + 1e-6) * np.where(optional, 1, 0.01)
        gradient -= ridge * current
        for attempt in range(5):
            damped = gram + np.diag(ridge + self._damping * gram.diagonal())
            step, dropped = np.linalg.solve(damped, gradient), np.empty(0, dtype=int)
            if attempt == 0 and len(roles) > 0.9 * self.room > 100 and self._steps % 2:
                step, dropped = _pruned(damped, current, step, optional, noise * SIGNIFICANT / 2)
            trial = self._moved(terms, step)
            if trial.loss < state.loss and self._cover(trial) > self._least_cover:
                self.active[tuple(part[dropped] for part in terms)] = False
                self.state, self._damping = trial, max(self._damping / 6, 1e-5)
                if self.turning[0].size:
                    self._take_products()
                return True
            self._damping = 8 * max(self._damping, 1e-3)
        return False


def _pruned(
    gram: po.Array, current: po.Array, step: po.Array, optional: po.Array, least: float
) -> tuple[po.Array, po.Array]:
    """The best step that also takes the most useless terms to zero, and which they are."""
    inverse, aim = np.linalg.inv(gram), current + step
    worth = np.where(optional, aim**2 / inverse.diagonal(), np.inf)
    dropped = np.argsort(worth)[: min((worth < least).sum(), len(worth) // 5)]
    step = step - inverse[:, dropped] @ np.linalg.solve(
        inverse[np.ix_(dropped, dropped)], aim[dropped]
    )
    step[dropped] = -current[dropped]
    return step, dropped


def parabolic(frame: po.Gaussian, evidence: WeightedPoints) -> TriangularMap:
    """A start for a fit, with any strong curvature already taken out by least squares.

    From a straight start the loss is nearly flat in the shape of a thin, curved ridge.
    """
    u, weights = np.ascontiguousarray(frame.whiten(evidence.points).T), evidence.weights
    leading = range(min(TURNING, len(u) - 1))
    factors = [triangular.UNIT, *itertools.product(leading, (triangular.LINEAR, triangular.SQUARE))]
    features = tuple((factor, triangular.UNIT) for factor in factors)
    products = Factors(u).products(features)
    gram, moments = products * weights @ products.T, products * weights @ u.T
    coefficients = np.zeros((ROLES, len(u), len(features)))
    for j in range(1, len(u)):
        k = 1 + 2 * min(j, len(leading))
        slopes = np.linalg.solve(gram[:k, :k] + 1e-9 * np.eye(k), moments[:k, j])
        total, left = weights @ np.square(u[j]), weights @ np.square(u[j] - slopes @ products[:k])
        if 0 < left < 0.6 * total:
            coefficients[BEND, j, :k] = slopes / np.sqrt(left)
            coefficients[LOG_SCALE, j, 0] = np.log(left) / 2
    return TriangularMap(frame, features, coefficients)


def fit_warp(
    start: TriangularMap, evidence: WeightedPoints, iterations: int, goal: float
) -> TriangularMap:
    """Improve a map until its divergence from the target is below `goal`, or stops falling."""
    if start.nested:
        local, log_slopes = start.nested.inverse(evidence.points)
        values, log_volumes = evidence.values - log_slopes, evidence.log_volumes + log_slopes
        evidence = WeightedPoints(local, values, evidence.weights, log_volumes)
    fit, slow = _Fit(start, evidence), 0
    for _ in range(iterations):
        before = fit.state.loss
        if not fit.step(least_gain=goal / 50):
            break
        # A poor fit may be creeping towards a breakthrough, but a good one has little to gain.
        slow = slow + 1 if fit.state.loss > (0.75 if before < 8 * goal else 0.92) * before else 0
        if fit.state.loss < goal or slow == 2:
            break
    used = _used(fit.state.coefficients)
    frame = po.Gaussian(start.frame.mean, start.frame.root @ np.linalg.inv(fit.state.turn))
    features = tuple(itertools.compress(fit.features, used))
    return attrs.evolve(
        start, frame=frame, features=features, coefficients=fit.state.coefficients[..., used]
    )
