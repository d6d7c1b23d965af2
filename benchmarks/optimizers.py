"""`maximize` against iminuit's MIGRAD and HESSE, and `approximate` against `maximize`.

Both optimisers get the same density, bounds and start, and no gradient. iminuit calls it one point
at a time; posteriori does so too where the table says scalar.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from iminuit import Minuit
from problems import NUMPY, logistic_regression
from timing import best_of, print_table

import posteriori as po


@dataclass(frozen=True)
class Problem:
    """`log_density` takes `(..., dim)`."""

    name: str
    log_density: Callable[[np.ndarray], np.ndarray]
    start: np.ndarray
    lower: np.ndarray | float = -np.inf
    vectorized: bool = True


def normal(vectorized: bool) -> Problem:
    y = np.random.default_rng(0).normal(3, 2, 50)

    def log_density(x: np.ndarray) -> np.ndarray:
        return -len(y) * np.log(x[..., 1]) - (((y - x[..., :1]) / x[..., 1:]) ** 2).sum(-1) / 2

    return Problem("normal", log_density, np.array([0.0, 1.0]), np.array([-np.inf, 0]), vectorized)


def decay(vectorized: bool) -> Problem:
    t = np.linspace(0, 10, 40)
    y = 5 * np.exp(-0.4 * t) + 1 + np.random.default_rng(1).normal(0, 0.1, len(t))

    def log_density(x: np.ndarray) -> np.ndarray:
        return -50 * ((y - x[..., :1] * np.exp(-x[..., 1:2] * t) - x[..., 2:]) ** 2).sum(-1)

    return Problem("decay", log_density, np.array([1.0, 1.0, 0.0]), vectorized=vectorized)


def logistic(dim: int, correlation: float) -> Problem:
    _, written = logistic_regression(np.random.default_rng(dim), dim, 500, correlation)
    log_density = functools.partial(written, NUMPY)
    return Problem(f"logistic, correlation {correlation}", log_density, np.zeros(dim))


def problems() -> Iterator[Problem]:
    for build in (normal, decay):
        yield from (build(vectorized) for vectorized in (False, True))
    yield logistic(5, 0.5)
    for dim in (20, 50, 100):
        yield from (logistic(dim, correlation) for correlation in (0.0, 0.9))


def minuit(problem: Problem) -> Minuit:
    fit = Minuit(lambda x: -problem.log_density(x), problem.start)
    fit.errordef = Minuit.LIKELIHOOD
    fit.limits = [(end, np.inf) for end in np.broadcast_to(problem.lower, problem.start.shape)]
    return fit.migrad().hesse()


def row(problem: Problem) -> list[object]:
    dim = len(problem.start)
    support = po.interval(problem.lower, np.inf, shape=dim)
    target = po.from_log_density(
        problem.log_density, support, vectorized=problem.vectorized, start=problem.start
    )
    ours, theirs = po.maximize(target, rng=0), minuit(problem)
    apart = np.abs((ours.values["x"] - theirs.values) / ours.sd["x"]).max()
    assert ours.converged
    assert theirs.valid
    assert apart < 0.05
    repeats = 20 if dim < 20 else 2
    runs = (
        lambda: minuit(problem),
        lambda: po.maximize(target, rng=0),
        lambda: po.approximate(target, rng=0),
    )
    milliseconds = [1e3 * best_of(run, repeats) for run in runs]
    calling = "vectorised" if problem.vectorized else "scalar"
    return [problem.name, dim, calling, theirs.nfcn, ours.evaluations, *milliseconds]


def main() -> None:
    header = ["problem", "dim", "density", "iminuit evaluations", "maximize evaluations"]
    print_table([*header, "iminuit ms", "maximize ms", "approximate ms"], map(row, problems()))


if __name__ == "__main__":
    main()
