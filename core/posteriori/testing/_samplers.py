"""Checks for a Sampler.

Each case maps exact draws to independent uniforms, so every test here has a known null
distribution. Evidence is also pooled over cases, where a small common fault adds up.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from posteriori._base.types import Array
from posteriori.testing import _conduct
from posteriori.testing._conduct import examples, fingerprint, same
from posteriori.testing._scores import Score, confirm, evidence_score
from posteriori.testing._trials import Run, Trial, fail, shared

ROUTINE_OPTIONS = {"n": 1000}
MOST_DRAWS, WORK = 100_000, 2e7
# Each of at most 10,000 tests is passed by all but this share of exact samplers.
LEVEL = 1e-8
CUTS = np.array([1e-4, 1e-3, 0.01, 0.1, 0.3, 0.5])
LAGS = (1, 2, 3, 4, 8, 16, 32, 64)
BLOCKS = (10, 100, 1000)


class Finding(NamedTuple):
    """A statistic, its value for exact draws, and the chance of one as far from that."""

    label: str
    expected: float
    actual: float
    chance: float


@shared
def _large(trial: Trial) -> list[Run]:
    """One round of cases again, with as many draws as each one's share of the work allows."""
    pilots, runs = list(trial.trusted(trial.round)), []
    for pilot in pilots:
        # Set-up costs the same for any n, so the cost of a draw is a difference.
        n, bigger = pilot.options["n"], trial.again(pilot, n=5 * pilot.options["n"])
        each = max(bigger.work - pilot.work, 1) / (4 * n)
        size = np.clip(WORK / len(pilots) / each, 10 * n, MOST_DRAWS) * trial.effort
        runs.append(trial.again(pilot, trial.fresh_seed(11, pilot.seed), n=max(int(size), n)))
    return [run for run in runs if not run.doubt] or pilots


@shared
def _uniform(trial: Trial, run: Run) -> Array:
    """One row for each free coordinate."""
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(run.case.to_uniform(run.case.rows(run.result)).T)


def _normal(uniform: Array) -> Array:
    return np.asarray(special.ndtri(np.clip(uniform, 1e-16, 1 - 1e-16)))


def _mean_of(label: str, terms: Array) -> Finding:
    """For uncorrelated terms of mean 0 and variance 1, with a margin for their heavier tails."""
    mean = float(terms.mean())
    return Finding(label, 0, mean, 2 * special.ndtr(-0.95 * abs(mean) * math.sqrt(terms.size)))


def _variance_of(label: str, z: Array) -> Finding:
    total = float(z @ z)
    chance = 2 * min(special.chdtr(len(z), total), special.chdtrc(len(z), total))
    return Finding(label, 1, total / len(z), chance)


def _marginal(name: str, uniform: Array) -> Iterator[Finding]:
    n, z, ranked = len(uniform), _normal(uniform), np.sort(uniform)
    yield _mean_of(f"mean of the normal scores of {name}", z)
    yield _variance_of(f"variance of the normal scores of {name}", z)
    gap = float(np.abs(ranked - (np.arange(n) + 0.5) / n).max())
    # The Dvoretzky-Kiefer-Wolfowitz bound.
    label = f"largest gap from the distribution function of {name}"
    yield Finding(label, 0, gap, 2 * math.exp(-2 * n * gap**2))
    counts = np.searchsorted(ranked, CUTS), n - np.searchsorted(ranked, 1 - CUTS)
    for side, tail in zip(("lowest", "highest"), counts, strict=True):
        for cut, count in zip(CUTS, tail.tolist(), strict=True):
            chance = 2 * min(special.bdtr(count, n, cut), special.bdtrc(count - 1, n, cut))
            yield Finding(f"share of {name} in its {side} {cut:g}", cut, count / n, chance)
    # Narrow bins feel a lattice of values, and a dent that the distribution function smooths over.
    bins = n // 100
    filled = np.diff(np.searchsorted(ranked, np.linspace(0, 1, bins + 1)))
    statistic = float(np.square(filled - n / bins).sum() * bins / n)
    chance = special.chdtrc(bins - 1, 0.97 * statistic)
    yield Finding(f"chi-square of {name} over {bins} bins", bins - 1, statistic, chance)


def _joint(labels: list[str], uniform: Array) -> Iterator[Finding]:
    flat = math.sqrt(12) * (uniform - 0.5)
    curved = (np.square(flat) - 1) / math.sqrt(0.8)
    for i, j in zip(*np.triu_indices(len(uniform), 1), strict=True):
        pair = f"{labels[i]} and {labels[j]}"
        yield _mean_of(f"excess rank correlation of {pair}", flat[i] * flat[j])
        yield _mean_of(f"excess correlation of the spreads of {pair}", curved[i] * curved[j])


def _serial(name: str, uniform: Array) -> Iterator[Finding]:
    flat, z = math.sqrt(12) * (uniform - 0.5), _normal(uniform)
    for lag in (*LAGS, len(z) // 2):
        yield _mean_of(f"autocorrelation of {name} at lag {lag}", flat[lag:] * flat[:-lag])
    for size in (*BLOCKS, len(z) // 8):
        sums = z[: len(z) // size * size].reshape(-1, size).sum(1) / math.sqrt(size)
        yield _variance_of(f"relative variance of the mean of {size} draws of {name}", sums)
    # Shuffled strata pass the above, but fill bins more evenly than chance would.
    bins = len(z) // 100
    filled = np.bincount(np.minimum(uniform * bins, bins - 1).astype(int), minlength=bins)
    statistic = float(np.square(filled - len(z) / bins).sum() * bins / len(z))
    chance = special.chdtr(bins - 1, 1.03 * statistic)
    yield Finding(f"chi-square of {name} over {bins} bins", bins - 1, statistic, chance)


def _judge(run: Run, what: str, findings: Iterator[Finding]) -> None:
    for found in findings:
        if not found.chance >= LEVEL:
            expected = f"{found.label} = {found.expected:g}"
            actual = f"{found.actual:.4g}, which has a chance of {found.chance:.1g}"
            fail(what, run, expected=expected, actual=actual)


def _each_axis(trial: Trial, what: str, test: Callable[[str, Array], Iterator[Finding]]) -> None:
    runs = _large(trial)
    for run in runs:
        for label, row in zip(run.case.space.labels, _uniform(trial, run), strict=True):
            _judge(run, what, test(label, row))
    for name, rows in ("the first", 0), ("the last", -1), ("every", slice(None)):
        pooled = np.concatenate([_uniform(trial, run)[rows].ravel() for run in runs])
        _judge(runs[0], f"{what} This shows over {len(runs)} targets together.",
               test(f"{name} coordinate", pooled))  # fmt: skip


def draws_from_the_target(trial: Trial) -> None:
    """Its draws have the target's distribution: centre, spread, tails and dependence."""
    what = "The draws do not follow the target, and nothing warned of it."
    for run in _large(trial):
        if not np.isfinite(_uniform(trial, run)).all():
            fail(what, run, expected="finite draws", actual="some that are not")
        _judge(run, what, _joint(run.case.space.labels, _uniform(trial, run)))
    _each_axis(trial, what, _marginal)


def draws_are_distinct(trial: Trial) -> None:
    """Its draws do not repeat, as those of a chain, a resampling or a bare grid do."""
    what = "Repeated draws are not independent draws from a continuous target."
    for run in _large(trial):
        n = run.options["n"]
        repeats = n - len(np.unique(np.nan_to_num(_uniform(trial, run)).sum(0)))
        # Random numbers of 30 bits, or a large location, give a few ties honestly.
        if repeats > 8 + 4 * n**2 / 2**31:
            fail(what, run, expected=f"{n:,} distinct draws", actual=f"{repeats:,} repeats")


def draws_are_independent(trial: Trial) -> None:
    """Its draws are not ordered, correlated or stratified."""
    what = "The draws are not independent."
    _each_axis(trial, what, lambda name, uniform: _serial(name, np.nan_to_num(uniform)))


def uses_its_seed(trial: Trial) -> None:
    """Another seed gives other draws."""
    for run in examples(trial):
        drawn = fingerprint(trial, run)
        if same(drawn, fingerprint(trial, trial.again(run, run.seed + 1))):
            what = f"The seed is ignored: rng={run.seed + 1} gives the same draws."
            fail(what, run, expected="different draws", actual=f"{drawn[:3].tolist()} both times")


def gives_any_number(trial: Trial) -> None:
    """It gives exactly the number of draws asked for, even one."""
    for run in examples(trial)[::3]:
        for n in (1, 7):
            trial.again(run, n=n)  # The core raises on a wrong shape.


def right_evidence(trial: Trial) -> None:
    """The log evidence, if it reports one, is right within its error."""

    def rescore(run: Run) -> dict[str, Score]:
        evidence = None if run.doubt else getattr(run.claim, "log_evidence", None)
        return {item.label: item for item in evidence_score(run.case, evidence)}

    scored = [(item, run) for run in _large(trial) for item in rescore(run).values()]
    for suspect, run in sorted(scored, key=lambda pair: -abs(pair[0].z))[:2]:
        if abs(suspect.z) > 3:
            confirm(trial, run, suspect, rescore)


CHECKS = (
    *_conduct.CHECKS,
    uses_its_seed,
    gives_any_number,
    draws_are_distinct,
    draws_from_the_target,
    draws_are_independent,
    right_evidence,
)
