"""Fitting transformed t distributions to draws. Every choice is made on held-out draws."""

import contextlib
from collections.abc import Sequence

import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import MixtureDistribution, StudentT
from posteriori_plugins.distributions.em import fit_gaussian_mixture
from posteriori_plugins.distributions.transforms import (
    Affine,
    ConditionalAffine,
    Transform,
    TransformedDistribution,
    hat_basis,
    squared_norms,
)

TRAINING_SHARE = 0.75
# What a richer fit must add to the mean log density to be worth its arithmetic.
WORTHWHILE = 0.03
# Enough rows to fit a few numbers to, and to fit a mixture to.
FEW_ROWS, MANY_ROWS = 1024, 3000
# The quantiles at one sd each side of a normal's mean.
ONE_SD = (0.16, 0.84)
# A row's squared length is capped at this many times the median.
LONGEST_SQUARE = 30.0
# The least variance, as a share of the largest, and where all rows are alike.
LEAST_VARIANCE, SPARE_VARIANCE = 1e-12, 1e-2

DEGREES_OF_FREEDOM = (3.0, 6.0, 12.0, 25.0, 60.0, 150.0, 1000.0)
# For each unit of log df. Tails that are too heavy cost little, and light ones trap particles.
LIGHT_TAIL_PENALTY = 0.004
# Scales start near their best values, so that few iterations are needed.
SCALE_ITERATIONS = 4
LEAST_SQUARED_SCALE = 1e-4

MOST_LAYERS = 4
# A ConditionalAffine's knots, as normal scores of its first coordinate, and their least spacing.
SCORES, LEAST_GAP = np.linspace(-2.4, 2.4, 7), 1e-6
# In sds. Values are clipped here, so that outliers do not decide a regression.
LARGEST_SCORE, LARGEST_RESIDUAL = 3.0, 4.0
# The weight of a spline's squared second differences, in draws.
ROUGHNESS_PENALTY = 40.0
# Minus the mean of log |z| for a standard normal z.
LOG_SD_BIAS = 0.635

MOST_CLUSTERS, CLUSTER_DF, EM_ITERATIONS = 16, 8.0, 8
# A cluster needs this many draws for each dimension, and its mean counts as one more dimension.
DRAWS_PER_DIM = 8
# A mixture that trails the best fit by this much will not catch up by doubling again.
HOPELESS = 0.5


def split_draws(draws: po.Array) -> list[po.Array]:
    """The rows to fit to, and those that are held out."""
    return np.split(draws, [int(TRAINING_SHARE * len(draws))])


@np.errstate(all="ignore")
def fit_to_draws(
    draws: po.Array, guess: Affine, rng: np.random.Generator
) -> tuple[MixtureDistribution, Affine]:
    """A mixture of TransformedDistributions for these draws, and the map that whitens them.

    Draws that depend on each other must be adjacent. `guess` whitens them roughly.
    """
    train, held = split_draws(draws)
    affine = guess.after(whitening(guess.whiten(train)))
    plain = _with_best_tails(affine, (), train)
    best = MixtureDistribution([_with_layers(plain, affine, train, held)], np.ones(1))
    score, previous, count = _score(best, held), _score(plain, held), 2
    # Clustering costs the cube of the dimension, and seldom helps in many.
    while count <= min(MOST_CLUSTERS, DRAWS_PER_DIM * len(train) / (draws.shape[1] + 6) ** 3):
        clustered = _clustered(train, affine, count, rng)
        found = _score(clustered, held)
        if found > score + 2 * WORTHWHILE:
            best, score = clustered, found
        if count > 2 and found < max(previous + WORTHWHILE, score - HOPELESS):
            break
        previous, count = found, 2 * count
    return best, affine


def _score(distribution: po.Distribution, held: po.Array) -> float:
    return float(distribution.log_density(held).mean())


def _thinned(rows: po.Array, count: int) -> po.Array:
    return rows[:: max(1, len(rows) // count)]


def _winsorised(rows: po.Array) -> po.Array:
    """Rows with the farthest pulled in, so that a heavy tail cannot rule their moments."""
    squares = squared_norms(rows) + 1e-300
    shrinkage = np.minimum(1, LONGEST_SQUARE * np.median(squares) / squares)
    return np.asarray(rows * np.sqrt(shrinkage)[:, None])


def standardising(points: po.Array, spare_sds: po.Array | float = 1.0) -> Affine:
    """Each coordinate's own location and scale, from its quantiles."""
    low, centre, high = np.quantile(points, [ONE_SD[0], 0.5, ONE_SD[1]], axis=0)
    return Affine(centre, np.diag(np.where(high > low, (high - low) / 2, spare_sds)))


def whitening(rows: po.Array) -> Affine:
    """The map from zero mean and unit covariance, with no more trust in the rows than they earn.

    Each half of the rows measures the spread along the other half's principal axes, which
    leaves rows that are already white nearly alone (Lam 2016, Annals of Statistics 44(3)).
    """
    median = np.median(_thinned(rows, FEW_ROWS), axis=0)
    centre = median + _winsorised(rows - median).mean(0)
    halves = [half.T @ half / len(half) for half in np.array_split(_winsorised(rows - centre), 2)]
    covariance = np.zeros_like(halves[0])
    for own, other in (halves, halves[::-1]):
        axes = np.linalg.eigh(own)[1]
        covariance += (axes * (other @ axes * axes).sum(0)) @ axes.T / 2
    variances, axes = np.linalg.eigh(covariance)
    floor = LEAST_VARIANCE * variances[-1] if variances[-1] > 0 else SPARE_VARIANCE
    return Affine(centre, axes * np.sqrt(np.maximum(variances, floor)))


def _with_best_tails(
    first: Affine, later: Sequence[Transform], train: po.Array
) -> TransformedDistribution:
    """The t that these steps transform, with its df and scale by penalised maximum likelihood."""
    latent = TransformedDistribution((first, *later), 1.0).inverse(_thinned(train, FEW_ROWS))[0]
    squares, dim = squared_norms(latent) + 1e-300, train.shape[1]
    fits = []
    for df in DEGREES_OF_FREEDOM:
        variance = np.median(squares) / dim
        for _ in range(SCALE_ITERATIONS):
            weights = 1 / (df + squares / variance)
            variance = weights @ squares / (dim * weights.sum())
        fit = StudentT(dim, df).at_squared_radii(squares / variance).mean()
        fit -= dim / 2 * np.log(variance) + LIGHT_TAIL_PENALTY * np.log(df)
        fits.append((fit, df, max(variance, LEAST_SQUARED_SCALE)))
    _, df, variance = max(fits)
    return TransformedDistribution((first.after(Affine.scaling(dim, variance**0.5)), *later), df)


def _with_layers(
    best: TransformedDistribution, affine: Affine, train: po.Array, held: po.Array
) -> TransformedDistribution:
    """The distribution with ConditionalAffine layers added for as long as they help."""
    score, standardised = _score(best, held), (train - affine.mean) / affine.sds
    for _ in range(MOST_LAYERS):
        (first, *later), latent = best.steps, best.inverse(train)[0]
        if not np.isfinite(latent).all():
            break
        trials = []
        # Draws that are degenerate, or from a tail with no variance, support no layer.
        with contextlib.suppress(np.linalg.LinAlgError):
            for direction in _conditioning_directions(standardised, latent):
                if parts := _fit_layer(latent, direction):
                    inner, layer, rotation = parts
                    trial = _with_best_tails(inner, (layer, first.after(rotation), *later), train)
                    trials.append((_score(trial, held), trial))
        found, trial = max(trials, key=lambda pair: pair[0], default=(score, best))
        if not found > score + WORTHWHILE:
            break
        best, score = trial, found
    return best


def _conditioning_directions(standardised: po.Array, latent: po.Array) -> po.Array:
    """Latent directions of the two parameters that most scale, or bend, the latent points."""
    levels = np.clip(standardised, -LARGEST_SCORE, LARGEST_SCORE)
    levels = (levels - levels.mean(0)) / (levels.std(0) + 1e-300)
    log_squares = np.log(np.square(latent) + 0.1)  # The offset keeps zeros from ruling the logs.
    scaling = squared_norms(levels.T @ log_squares)
    bending = squared_norms((levels**2 - 1).T @ np.clip(latent, -LARGEST_SCORE, LARGEST_SCORE))
    chosen = standardised[:, np.argsort(-scaling - bending / 2)[:2]]
    regressors = _winsorised(latent)
    slopes = np.linalg.solve(regressors.T @ regressors, regressors.T @ chosen).T
    return np.asarray(slopes / np.linalg.norm(slopes, axis=1, keepdims=True))


def _fit_layer(
    latent: po.Array, direction: po.Array
) -> tuple[Affine, ConditionalAffine, Affine] | None:
    """A whitening, a ConditionalAffine, and the rotation that makes `direction` its first axis."""
    leading = latent @ direction
    knots = np.quantile(leading, special.ndtr(SCORES))
    if not np.diff(knots).min() > LEAST_GAP:
        return None
    basis = hat_basis(leading, knots)[0]
    axes = _shared_axes(latent, direction, basis)
    rotated = latent @ axes
    (train_basis, held_basis), (train, held) = split_draws(basis), split_draws(rotated)
    means, log_scales = _regress(train_basis, train)
    logs = held_basis @ log_scales
    gain = held**2 / 2 - logs - np.square((held - held_basis @ means) * np.exp(-logs)) / 2
    useful = gain.mean(0) > 0
    means, log_scales = np.where(useful, means, 0), np.where(useful, log_scales, 0)
    layer = ConditionalAffine(knots, SCORES, means, log_scales)
    straightened = layer.inverse(rotated)[0]
    if not np.isfinite(straightened).all():
        return None
    return whitening(straightened), layer, Affine(np.zeros(len(axes)), axes)


def _shared_axes(latent: po.Array, direction: po.Array, basis: po.Array) -> po.Array:
    """Orthonormal columns: `direction`, then axes that suit the rest wherever along it they are.

    In a normal hierarchy the precision is `A + B / scale**2`. The axes that make both matrices
    diagonal serve at every scale, and are those of the covariance at the narrow end.
    """
    across = np.linalg.qr(direction[:, None], mode="complete")[0][:, 1:]
    rest = latent @ across
    residuals = rest - basis @ (np.linalg.pinv(basis.T @ basis) @ (basis.T @ rest))
    lowest, *_, highest = np.array_split(residuals[np.argsort(latent @ direction)], 4)
    scatters = [end.T @ end for end in map(_winsorised, (lowest, highest))]
    narrow = min(scatters, key=lambda scatter: float(np.linalg.slogdet(scatter)[1]))
    return np.column_stack([direction, across @ np.linalg.eigh(narrow)[1]])


def _regress(basis: po.Array, columns: po.Array) -> tuple[po.Array, po.Array]:
    """Each column's mean and log sd as linear splines, by Fisher scoring."""
    size = basis.shape[1]
    second = np.diff(np.eye(size), 2, axis=0)
    smooth = np.linalg.solve(basis.T @ basis + ROUGHNESS_PENALTY * second.T @ second, basis.T)
    products = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
    means = smooth @ columns
    log_scales = smooth @ np.log(np.square(columns - basis @ means) + 1e-12) / 2 + LOG_SD_BIAS
    for _ in range(SCALE_ITERATIONS):
        weights = np.clip(np.exp(-2 * basis @ log_scales), LEAST_VARIANCE, 1 / LEAST_VARIANCE)
        normal = (weights.T @ products).reshape(-1, size, size)
        normal += 1e-9 * normal.max((1, 2), keepdims=True) * np.eye(size)
        means = np.linalg.solve(normal, ((weights * columns).T @ basis)[..., None])[..., 0].T
        squares = np.minimum(np.square(columns - basis @ means) * weights, LARGEST_RESIDUAL**2)
        log_scales = smooth @ (basis @ log_scales + (squares - 1) / 2)
    return means, log_scales


def _clustered(
    train: po.Array, affine: Affine, count: int, rng: np.random.Generator
) -> MixtureDistribution:
    """Up to `count` t distributions, by expectation-maximisation from k-means++ seeds."""
    white = np.nan_to_num(affine.whiten(_thinned(train, MANY_ROWS)))
    white = _winsorised(np.clip(white, -1e100, 1e100))
    size, dim = white.shape
    seeds, nearest = [], np.full(size, np.inf)
    for _ in range(count):
        odds = np.minimum(nearest, LARGEST_SCORE**2 * dim) + 1e-300
        seeds.append(white[rng.choice(size, p=odds / odds.sum())])
        nearest = np.minimum(nearest, squared_norms(white - seeds[-1]))
    root = np.sqrt(max(nearest.mean() / dim, LEAST_VARIANCE)) * np.eye(dim)
    starts = [po.Gaussian(seed, root) for seed in seeds]
    gaussians, shares = fit_gaussian_mixture(
        white, np.full(size, 1 / size), starts, np.ones(count), EM_ITERATIONS
    )
    kept = np.flatnonzero(shares >= min(DRAWS_PER_DIM * (dim + 1) / size, shares.max()))
    steps = [affine.after(Affine.of(gaussians[k])) for k in kept]
    components = [TransformedDistribution((step,), CLUSTER_DF) for step in steps]
    return MixtureDistribution(components, shares[kept])
