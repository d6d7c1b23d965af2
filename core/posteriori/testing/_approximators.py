"""Checks for an Approximator, which may be rough on a skewed target but not on a normal one."""

import itertools
import math

import numpy as np
from scipy import special

from posteriori._base.types import Array
from posteriori._numerics.distributions import Gaussian
from posteriori.testing import _conduct
from posteriori.testing._trials import Run, Trial, fail, shared

RUNS, WORK, DRAWS = 36, 1e7, 20_000
# Sampling noise, in standard errors, that is passed less than once in a billion times.
SURE = 6.5
# A proposal is often widened on purpose, and never narrowed.
WIDTH_LEEWAY = 2.5


def _finite_draws(points: Array, run: Run, what: str) -> Array:
    """The finite rows of a batch of draws. Others stand for natural values outside the support."""
    points, shape = np.asarray(points), (DRAWS, run.case.space.dim)
    if points.shape != shape or np.isfinite(points).all(1).mean() < 0.5:
        fail(f"{what} must give free points.", run, expected=f"finite values of shape {shape}",
             actual=f"{points!r:.80} of shape {points.shape}")  # fmt: skip
    return np.asarray(points[np.isfinite(points).all(1)])


@shared
def _draws(trial: Trial, run: Run) -> Array:
    points = run.result.distribution.sample(DRAWS, trial.generator(6, run.seed))
    return _finite_draws(points, run, "distribution.sample")


def _moment_match(points: Array) -> Gaussian:
    return Gaussian(points.mean(0), np.linalg.cholesky(np.atleast_2d(np.cov(points.T))))


def matches_the_posterior(trial: Trial) -> None:
    """Its centre and width are the posterior's, along every axis and principal direction."""
    for run in trial.trusted(RUNS, WORK):
        case, found = run.case, _draws(trial, run)
        exact = case.space.unconstrain(case.sample(DRAWS, trial.generator(7, run.seed)))
        fitted = _moment_match(exact)
        # Heavy tails must not pick the directions, so they are clipped.
        spread = np.atleast_2d(np.cov(np.clip(fitted.whiten(found), -5, 5).T))
        principal = np.linalg.inv(fitted.root).T @ np.linalg.eigh(spread)[1]
        directions = np.hstack([np.eye(case.space.dim), principal])
        names = [*case.space.labels, *["a combination of parameters"] * case.space.dim]
        for name, direction in zip(names, directions.T, strict=True):
            low, middle, high = np.quantile(exact @ direction, [0.2, 0.5, 0.8])
            own_low, own_middle, own_high = np.quantile(found @ direction, [0.2, 0.5, 0.8])
            sd = (high - low) / (2 * special.ndtri(0.8))
            shift, ratio = (own_middle - middle) / sd, (own_high - own_low) / (high - low)
            noise = SURE * math.sqrt(4 / DRAWS)
            if not abs(shift) <= max(trial.tol, noise) + 1.2 * case.skew:
                what = f"In free coordinates, the median of {name} is {shift:+.2g} sds off."
                fail(what, run, expected=f"{middle:.9g}", actual=f"{own_middle:.9g}")
            room = 1 + max(trial.tol, noise) + 0.6 * case.skew
            if not 1 / room <= ratio <= room + (WIDTH_LEEWAY - 1) * trial.tol:
                what = f"In free coordinates, the width of {name} is {ratio:.3g} times the truth."
                expected = f"{high - low:.4g} between the 20% and 80% quantiles"
                fail(what, run, expected=expected, actual=f"{own_high - own_low:.4g}")


def right_evidence(trial: Trial) -> None:
    """The log evidence, if it reports one, is right within `tol`, or more on a skewed target."""
    for run in trial.trusted(RUNS, WORK):
        if (found := run.result.log_evidence) is not None:
            case = run.case
            room = trial.tol + 2 * getattr(found, "error", 0) + case.space.dim * case.skew**2
            if not abs(float(found) - case.log_evidence) <= room:
                what = f"The log evidence is off by {float(found) - case.log_evidence:+.3g}."
                expected = f"{case.log_evidence:.12g} within {room:.2g}"
                fail(what, run, expected=expected, actual=f"{float(found):.12g}")


def _features(z: Array) -> Array:
    """Bounded functions that feel mass, place, width, tails and correlation. One to a row."""
    squashed, (first, second) = np.tanh(z.T), np.triu_indices(z.shape[1])
    products = squashed[first] * squashed[second]
    products[first == second] -= 0.4
    return np.vstack([np.ones(len(z)), squashed, products, np.tanh(z.T / 3) ** 2 - 0.1])


def _bridge(trial: Trial, run: Run, what: str, drawn: Array) -> None:
    """Compare draws with the claimed density q, through a normal density r.

    If they agree, f r / (q + r) under q has the mean of f q / (q + r) under r, for any f. Both are
    bounded, so their errors can be trusted whatever the tails.
    """
    rng, pilot = trial.generator(8, run.seed), _draws(trial, run)
    fitted = _moment_match(np.clip(pilot, *np.quantile(pilot, [0.02, 0.98], axis=0)))
    reference = Gaussian(fitted.mean, 1.15 * fitted.root)
    sides = []
    for points, sign in (_finite_draws(drawn, run, what), 1), (reference.sample(DRAWS, rng), -1):
        claimed = np.asarray(run.result.distribution.log_density(points))
        if claimed.shape != (len(points),):
            expected, actual = f"shape {(len(points),)}", f"shape {claimed.shape}"
            fail("log_density must give one number a point.", run, expected=expected, actual=actual)
        share = special.expit(sign * (reference.log_density(points) - claimed))
        terms = _features(reference.whiten(points)) * share
        mean = terms.sum(1) / DRAWS
        sides.append((mean, (np.square(terms).sum(1) / DRAWS - mean**2) / DRAWS))
    (own, own_variance), (other, other_variance) = sides
    misses = np.abs(own - other) / np.sqrt(own_variance + other_variance + 1e-12)
    if not misses.max() <= SURE:
        fail(
            f"{what} and distribution.log_density describe different distributions, or the "
            "density is not normalised. Importance weights from them would be wrong.",
            run,
            expected="agreement, and a total mass of 1",
            actual=f"a gap of {misses.max():.3g} errors, and a mass near {other[0] / own[0]:.4g}",
        )


def density_matches_draws(trial: Trial) -> None:
    """Its `log_density` is normalised, and is the density of `sample` and `from_unit_cube`."""
    for run in itertools.islice(trial.trusted(RUNS, WORK), trial.round):
        made, rng = run.result.distribution, trial.generator(10, run.seed)
        _bridge(trial, run, "distribution.sample", made.sample(DRAWS, rng))
        if (mapping := getattr(made, "from_unit_cube", None)) is not None:
            uniform = rng.random((DRAWS, run.case.space.dim))
            _bridge(trial, run, "distribution.from_unit_cube", mapping(uniform))


def uses_its_seed(trial: Trial) -> None:
    """Its distribution gives other draws for another generator."""
    run = next(trial.trusted())
    first, second = (run.result.distribution.sample(4, trial.generator(9, i)) for i in range(2))
    if _conduct.same(first, second):
        what = "distribution.sample ignores the seed of its `rng`."
        fail(what, run, expected="different draws", actual=f"{first[0]} both times")


CHECKS = (
    *_conduct.CHECKS,
    uses_its_seed,
    density_matches_draws,
    matches_the_posterior,
    right_evidence,
)
