"""Fitting a Warp to log densities that have already been evaluated.

The loss is the generalised Kullback-Leibler divergence, sum(q - p - p log(q / p)) over the points.
Like maximum likelihood it covers the mass, but it is a regression on the density's own values, so
its noise vanishes as the fit improves, and a few points for each coefficient are enough.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori_plugins import _warp
from posteriori_plugins._warp import LOG_SCALE, ROLES, SHIFT, SKEW, Factors, Pulled, Warp, pull

MOST_TERMS = 720
POINTS_PER_TERM = 3.5
# A term joins when it would remove this many times the loss that a useless one would.
SIGNIFICANT = 5.0


class Evidence(NamedTuple):
    """Free points, the target's log density there, and weights `p / g` capped to sum to one."""

    points: po.Array
    values: po.Array
    weights: po.Array
    log_volumes: po.Array
    """The log of `weights / p`, which stays finite where the target has no density."""


@functools.cache
def _allowed(dim: int) -> po.Array:
    """Which features may enter the shift and the log scale of each coordinate."""
    features = _warp.all_features(dim)
    needs = np.array([first[0] for first, _ in features])
    kinds = np.array([first[1] for first, _ in features])
    plain = np.array([second == _warp.UNIT for _, second in features])
    earlier = needs < np.arange(dim)[:, None]
    driven = needs < _warp.DRIVERS
    shifts = earlier & (kinds != _warp.ENERGY) & (driven | (kinds != _warp.SATURATING))
    scales = earlier & (kinds != _warp.SQUARE) & (driven | (plain & (kinds != _warp.LINEAR)))
    scales &= (kinds != _warp.ENERGY) | (needs == np.arange(dim)[:, None] - 1)
    return np.stack([shifts, scales])


def _scores(pulled: Pulled) -> po.Array:
    """The derivative of the map's log density by each role of each coordinate, `(ROLES, dim, n)`."""
    z, _, r, inverse_scale, t, power, cosh, hypot_squared = pulled
    scores = np.empty((ROLES, *z.shape), dtype=np.float32)
    by_t = z * (cosh - power * power / cosh)
    by_r = by_t / np.sqrt(hypot_squared) + r / hypot_squared
    scores[SHIFT], scores[LOG_SCALE], scores[SKEW] = by_r * inverse_scale, by_r * r - 1, by_t
    by_power = z * z - t * by_t
    scores[SKEW + 1] = by_power * (t > 0)
    scores[SKEW + 2] = by_power - scores[SKEW + 1]
    return np.clip(scores, -1e6, 1e6, out=scores)


class _Fit:
    def __init__(self, start: Warp, evidence: Evidence) -> None:
        self.frame, dim = start.frame, len(start.frame.mean)
        self.features = _warp.all_features(dim)
        self.u = np.ascontiguousarray(start.frame.whiten(evidence.points).T)
        self.products = Factors(self.u).products(self.features)
        self.single = self.products.astype(np.float32)
        self.single_squared = np.square(self.single)
        self.evidence = evidence
        self.effective = 1 / (evidence.weights @ evidence.weights)
        self.coefficients = np.zeros((ROLES, dim, len(self.features)))
        if start.features:
            where = {feature: i for i, feature in enumerate(self.features)}
            self.coefficients[:, :, [where[f] for f in start.features]] = start.coefficients
        self.active = self.coefficients != 0
        self.active[:SKEW, :, 0] = True
        self.room = int(min(MOST_TERMS, self.effective / POINTS_PER_TERM))

    def judge(self, coefficients: po.Array) -> tuple[float, Pulled, po.Array, po.Array]:
        """The loss, the map's workings, the fitted weights, and the log of p over q."""
        pulled, (_, values, weights, log_volumes) = (
            pull(self.u, self.products, coefficients),
            self.evidence,
        )
        log_fitted = pulled.log_slopes - np.einsum("in,in->n", pulled.z, pulled.z) / 2 + log_volumes
        log_fitted -= log_fitted.max()
        fitted = np.exp(log_fitted)
        total = fitted.sum()
        gaps = np.where(weights > 0, values + log_volumes - log_fitted + np.log(total), -np.inf)
        # A far outlier should pull the map towards itself, but no harder than in proportion.
        loss = weights @ np.where(
            gaps > 8, 8 + 8 * np.log(np.maximum(gaps, 8) / 8), np.maximum(gaps, -700)
        )
        return float(loss), pulled, fitted / total, gaps

    def recruit(
        self, scores: po.Array, residuals: po.Array, weights: po.Array, loss: float
    ) -> None:
        """Activate the terms that best explain what is left."""
        gains = np.zeros(self.active.shape, dtype=np.float32)
        pushes, sizes = scores * residuals, np.square(scores) * weights
        gains[SKEW:, :, 0] = pushes[SKEW:].sum(-1) ** 2 / (sizes[SKEW:].sum(-1) + 1e-20)
        gains[:SKEW] = np.square(pushes[:SKEW] @ self.single.T) * _allowed(len(self.u))
        gains[:SKEW] /= sizes[:SKEW] @ self.single_squared.T + 1e-20
        gains[self.active] = 0
        # Features of one role are alike, so only the best few of each compete at once.
        gains *= gains >= np.sort(gains, axis=-1)[..., -min(2, gains.shape[-1]), None]
        threshold = max(SIGNIFICANT * 2 * loss / self.effective, 2e-5)
        count = min((gains > threshold).sum(), (self.room - self.active.sum() + 1) // 2)
        if count > 0:
            self.active.flat[np.argsort(gains, axis=None)[-count:]] = True

    def run(self, iterations: int, goal: float) -> None:
        """Levenberg-Marquardt steps, each with newly recruited terms."""
        loss, pulled, fitted, gaps = self.judge(self.coefficients)
        damping, slow = 1e-3, 0
        for _ in range(iterations):
            # The logarithmic mean of p and q makes a step exact whichever of them is the larger.
            excess = (self.evidence.weights - fitted) / np.maximum(gaps / 8, 1)
            weights = np.where(np.abs(gaps) > 1e-6, excess / np.maximum(gaps, -4), fitted)
            excess32, weights32 = excess.astype(np.float32), weights.astype(np.float32)
            scores = _scores(pulled)
            self.recruit(scores, excess32, weights32, loss)
            roles, rows, columns = terms = np.nonzero(self.active)
            jacobian = scores[roles, rows]
            jacobian *= self.single[columns]
            jacobian -= (jacobian @ (weights32 / weights32.sum()))[:, None]
            gradient = (jacobian @ excess32).astype(float)
            jacobian *= np.sqrt(weights32)
            gram = (jacobian @ jacobian.T).astype(float)
            # A weak pull towards zero, as strong as the misfit, keeps unsupported terms small.
            ridge = (4 * loss / self.effective + 1e-6) * np.where(
                (columns == 0) & (roles < SKEW), 0.01, 1
            )
            gradient -= ridge * self.coefficients[terms]
            for _ in range(5):
                trial = self.coefficients.copy()
                damped = gram + np.diag(ridge + damping * gram.diagonal())
                trial[terms] += np.linalg.solve(damped, gradient)
                if (verdict := self.judge(trial))[0] < loss:
                    break
                damping = 8 * max(damping, 2e-3)
            else:
                return
            slow = slow + 1 if verdict[0] > 0.9 * loss else 0
            self.coefficients, damping = trial, max(damping / 6, 1e-5)
            loss, pulled, fitted, gaps = verdict
            if loss < goal or slow >= 2:
                return


def fit_warp(start: Warp, evidence: Evidence, iterations: int, goal: float) -> Warp:
    """Improve a map, in its own frame, until its divergence from the target is below `goal`."""
    fit = _Fit(start, evidence)
    fit.run(iterations, goal)
    used = fit.coefficients.any((0, 1))
    used[0] = True
    features = tuple(feature for feature, keep in zip(fit.features, used, strict=True) if keep)
    return Warp(start.frame, features, fit.coefficients[:, :, used])
