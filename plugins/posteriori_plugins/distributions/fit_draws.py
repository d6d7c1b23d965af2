"""Fitting charts to draws. Every choice is made on draws that were held back."""

import contextlib

import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import MixtureDistribution, StudentT, log_sum_exp
from posteriori_plugins.distributions.transforms import (
    Affine,
    ConditionalAffine,
    TransformedDistribution,
    hats,
    pick,
    squared_norms,
    turning,
)

FREEDOMS = (3.0, 6.0, 12.0, 25.0, 60.0, 150.0, 1000.0)
# A ConditionalAffine's knots, as normal scores of the coordinate that drives it.
SCORES = np.linspace(-2.4, 2.4, 7)
MOST_BENDS = 4
MOST_CLUSTERS = 16
# In sds. The squares of draws that lie further out would overflow.
FARTHEST = 1e100
# What a richer fit must add to the mean log density to be worth its arithmetic.
WORTHWHILE = 0.03


def fit_atlas(
    draws: po.Array, frame: Affine, rng: np.random.Generator
) -> tuple[MixtureDistribution, Affine]:
    """A mixture of charts for these draws, and the map that whitens them.

    Draws that depend on each other must be adjacent. `frame` is the previous whitening.
    """
    train, held = np.split(draws, [3 * len(draws) // 4])
    with np.errstate(all="ignore"):
        frame = frame.then(whitening(frame.forward(train)[0]))
        best = MixtureDistribution([_bent(train, held, frame)], np.ones(1))
        score, previous, count = _score(best, held), _score(_finished([frame], train), held), 2
        while count <= min(MOST_CLUSTERS, 8 * len(train) / (draws.shape[1] + 6) ** 3):
            clustered = _clustered(train, frame, count, rng)
            found = _score(clustered, held)
            if found > score + 2 * WORTHWHILE:
                best, score = clustered, found
            if count > 2 and found < max(previous + WORTHWHILE, score - 0.5):
                break
            previous, count = found, 2 * count
    return best, frame


def _score(distribution: po.Distribution, held: po.Array) -> float:
    return float(distribution.log_density(held).mean())


def _tamed(rows: po.Array) -> po.Array:
    """Rows with the farthest pulled in, so that a heavy tail cannot rule their moments."""
    squares = squared_norms(rows) + 1e-300
    return np.asarray(rows * np.sqrt(np.minimum(1, 30 * np.median(squares) / squares))[:, None])


def rough_frame(points: po.Array, fallback: Affine | None = None) -> Affine:
    """Each coordinate's own place and scale."""
    low, centre, high = np.quantile(points, [0.16, 0.5, 0.84], axis=0)
    spare = 1.0 if fallback is None else np.diag(fallback.colour)
    return Affine.along(centre, np.eye(len(centre)), np.where(high > low, (high - low) / 2, spare))


def whitening(rows: po.Array) -> Affine:
    """The map to zero mean and unit covariance, with no more trust in the rows than they earn.

    Each half of the rows measures the spread along the other half's principal axes, which
    leaves rows that are already white nearly alone (Lam 2016, Annals of Statistics 44(3)).
    """
    rough = np.median(rows[:: max(1, len(rows) // 512)], axis=0)
    centre = rough + _tamed(rows - rough).mean(0)
    halves = [half.T @ half / len(half) for half in np.array_split(_tamed(rows - centre), 2)]
    covariance = np.zeros_like(halves[0])
    for own, other in (halves, halves[::-1]):
        axes = np.linalg.eigh(own)[1]
        covariance += (axes * (other @ axes * axes).sum(0)) @ axes.T / 2
    variances, axes = np.linalg.eigh(covariance)
    floor = 1e-12 * variances[-1] if variances[-1] > 0 else 1e-2
    return Affine.along(centre, axes, np.sqrt(np.maximum(variances, floor)))


def _finished(steps: list[Affine | ConditionalAffine], train: po.Array) -> TransformedDistribution:
    """The chart of these steps, the last of them affine, with the best df and scale."""
    *first, last = steps
    assert isinstance(last, Affine)
    latent = TransformedDistribution(tuple(steps), 1.0).latent(
        train[:: max(1, len(train) // 1024)]
    )[0]
    squares, dim = squared_norms(latent) + 1e-300, train.shape[1]
    fits = []
    for df in FREEDOMS:
        variance = np.median(squares) / dim
        for _ in range(4):
            weights = 1 / (df + squares / variance)
            variance = weights @ squares / (dim * weights.sum())
        fit = StudentT(dim, df).at_squared_radii(squares / variance).mean() - dim / 2 * np.log(
            variance
        )
        # Tails that are too heavy cost little, and tails that are too light trap particles.
        fits.append((fit - 0.004 * np.log(df), df, max(variance, 1e-4)))
    _, df, variance = max(fits)
    scaling = Affine.scaling(dim, np.sqrt(variance))
    return TransformedDistribution((*first, last.then(scaling)), df)


def _bent(train: po.Array, held: po.Array, frame: Affine) -> TransformedDistribution:
    """One chart, with Bends added for as long as they help."""
    best = _finished([frame], train)
    score = _score(best, held)
    drivers = (train - frame.centre) / np.linalg.norm(frame.colour, axis=0)
    for _ in range(MOST_BENDS):
        (*first, last), latent = best.steps, best.latent(train)[0]
        assert isinstance(last, Affine)
        trials = []
        # Draws that are degenerate, or from a tail with no variance, support no bend.
        with contextlib.suppress(np.linalg.LinAlgError):
            for direction in _directions(drivers, latent) if np.isfinite(latent).all() else ():
                if parts := _bend(latent, direction):
                    chart = _finished([*first, last.then(parts[0]), *parts[1:]], train)
                    trials.append((_score(chart, held), chart))
        found, chart = max(trials, key=lambda trial: trial[0], default=(score, best))
        if not found > score + WORTHWHILE:
            break
        best, score = chart, found
    return best


def _directions(drivers: po.Array, latent: po.Array) -> po.Array:
    """Latent directions of the two parameters that most scale, or bend, the latent points."""
    levels, tame = np.clip(drivers, -3, 3), np.clip(latent, -3, 3)
    levels = (levels - levels.mean(0)) / (levels.std(0) + 1e-300)
    logs = np.log(np.square(latent) + 0.1)
    sway = squared_norms(levels.T @ logs) + squared_norms((levels**2 - 1).T @ tame) / 2
    chosen = drivers[:, np.argsort(-sway)[:2]]
    tamed = _tamed(latent)
    slopes = np.linalg.solve(tamed.T @ tamed, tamed.T @ chosen).T
    return np.asarray(slopes / np.linalg.norm(slopes, axis=1, keepdims=True))


def _bend(latent: po.Array, direction: po.Array) -> tuple[Affine, ConditionalAffine, Affine] | None:
    """A turn that puts `direction` first, the ConditionalAffine that it drives, and a whitening after it.

    In a normal hierarchy the precision is `A + B / scale**2`. The axes that make both matrices
    diagonal serve at every scale, and are those of the covariance at either end of the driver.
    """
    count, dim = latent.shape
    driver = latent @ direction
    knots = np.quantile(driver, special.ndtr(SCORES))
    if not np.diff(knots).min() > 1e-6:
        return None
    basis = hats(driver, knots)[0]
    smooth = np.linalg.pinv(basis.T @ basis) @ basis.T
    across = turning(direction[:, None]).whiten[:, 1:]
    rest = latent @ across
    ranked = (rest - basis @ (smooth @ rest))[np.argsort(driver)]
    ends = [_tamed(end) for end in (ranked[: count // 4], ranked[-(count // 4) :])]
    narrow = min(ends, key=lambda end: float(np.linalg.slogdet(end.T @ end)[1]))
    axes = np.column_stack([direction, across @ np.linalg.eigh(narrow.T @ narrow)[1]])
    turned = latent @ axes
    means, log_scales = _regress(basis[: 3 * count // 4], turned[: 3 * count // 4])
    spare, residuals = basis[3 * count // 4 :], turned[3 * count // 4 :]
    logs = spare @ log_scales
    gain = residuals**2 / 2 - logs - np.square((residuals - spare @ means) * np.exp(-logs)) / 2
    useful = gain.mean(0) > 0
    bend = ConditionalAffine(
        knots, SCORES, np.where(useful, means, 0), np.where(useful, log_scales, 0)
    )
    straightened = bend.forward(turned)[0]
    if not np.isfinite(straightened).all():
        return None
    return Affine.along(np.zeros(dim), axes, np.ones(dim)), bend, whitening(straightened)


def _regress(basis: po.Array, columns: po.Array) -> tuple[po.Array, po.Array]:
    """Each column's mean and log sd as broken lines, by Fisher scoring."""
    size = basis.shape[1]
    curvature = np.diff(np.eye(size), 2, axis=0)
    smooth = np.linalg.solve(basis.T @ basis + 40 * curvature.T @ curvature, basis.T)
    products = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
    means = smooth @ columns
    log_scales = smooth @ np.log(np.square(columns - basis @ means) + 1e-12) / 2 + 0.635
    for _ in range(4):
        weights = np.exp(-2 * np.clip(basis @ log_scales, -14, 14))
        normal = (weights.T @ products).reshape(-1, size, size)
        normal += 1e-9 * normal.max((1, 2), keepdims=True) * np.eye(size)
        means = np.linalg.solve(normal, ((weights * columns).T @ basis)[..., None])[..., 0].T
        squares = np.minimum(np.square(columns - basis @ means) * weights, 16)
        log_scales = smooth @ (basis @ log_scales + (squares - 1) / 2)
    return means, log_scales


def _clustered(
    train: po.Array, frame: Affine, count: int, rng: np.random.Generator
) -> MixtureDistribution:
    """Up to `count` affine charts, by stochastic expectation-maximisation."""
    white, dim = frame.forward(train[:: max(1, len(train) // 3000)])[0], train.shape[1]
    white = np.clip(np.nan_to_num(white), -FARTHEST, FARTHEST)
    gaps = np.full((1, len(white)), 1.0)
    for i in range(count):
        odds = np.minimum(gaps.min(0), 9 * dim) + 1e-300
        gap = squared_norms(white - white[rng.choice(len(white), p=odds / odds.sum())])[None]
        gaps = np.concatenate([gaps, gap]) if i else gap
    labels = gaps.argmin(0)
    for _ in range(12):
        groups = [white[labels == k] for k in range(count)]
        groups = [group for group in groups if len(group) > 8 * dim + 8] or [white]
        maps = [_plain_whitening(group) for group in groups]
        shares = np.array([len(group) for group in groups])
        terms = MixtureDistribution(
            [TransformedDistribution((step,), 12.0) for step in maps], shares
        ).terms(white)
        labels = pick(terms - log_sum_exp(terms), rng)
    return MixtureDistribution(
        [TransformedDistribution((frame.then(step),), 8.0) for step in maps], shares
    )


def _plain_whitening(rows: po.Array) -> Affine:
    centre = rows.mean(0)
    variances, axes = np.linalg.eigh((rows - centre).T @ (rows - centre) / len(rows))
    return Affine.along(centre, axes, np.sqrt(np.maximum(variances, 1e-12)))
