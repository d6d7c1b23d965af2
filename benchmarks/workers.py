"""Workers and checkpoints: what two workers gain, what a record costs, and what many would gain."""

import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import special, stats
from timing import print_table

import posteriori as po

SECONDS_EACH = 0.001
REPEATS = 3
MANY = (16, 128, 1024)


def logistic(dim, rows=200):
    """The vectorised log likelihood of a simulated logistic regression."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(dim, rows))
    sign = np.where(rng.random(rows) < special.expit(rng.normal(0, 0.5, dim) @ x), 1, -1)
    return lambda beta: special.log_expit(sign * (beta @ x)).sum(-1)


def target_of(log_likelihood, dim, vectorized=False):
    priors = {"beta": stats.norm(np.zeros(dim), 2.5)}
    return po.from_likelihood(log_likelihood, priors, vectorized=vectorized)


def costly(function):
    """The same function, which now keeps a core busy for a millisecond."""

    def slow(beta):
        until = time.thread_time() + SECONDS_EACH
        value = function(beta)
        while time.thread_time() < until:
            pass
        return value

    return slow


def wall_clock_rows():
    """Whole runs by the wall clock, since CPU time would miss the workers and the disk."""
    cheap = logistic(3)
    target = target_of(costly(cheap), 3)
    best = {}
    with tempfile.TemporaryDirectory() as folder:
        for repeat in range(REPEATS):
            for name, options in {
                "plain": {},
                "checkpoint": {"checkpoint": Path(folder, f"{repeat}.db")},
                "two workers, started": {"workers": 2},
            }.items():
                po.infer(target_of(cheap, 3), rng=1, workers=options.get("workers"), progress=False)
                began = time.perf_counter()
                evaluations = po.infer(target, rng=1, progress=False, **options).evaluations
                best[name] = min(best.get(name, math.inf), time.perf_counter() - began)
    for name, seconds in best.items():
        change = f"{seconds / best['plain'] - 1:+.1%}"
        yield name, evaluations, seconds, best["plain"] / seconds, change


def batches_by_stage(dim, tol):
    """The size of every batch that the default method asks for."""
    function, stages, route = logistic(dim), {}, []

    def log_likelihood(beta):
        stages.setdefault(route[0][-1], []).append(len(beta))
        return function(beta)

    class Watched:
        def integrate(self, target, *, rng, stop):
            route.append(stop.status.route)
            return po.resolve("auto", "integrator").integrate(target, rng=rng, stop=stop)

    target = target_of(log_likelihood, dim, vectorized=True)
    po.infer(target, method=Watched(), tol=tol, rng=1, batch_size=10**9, progress=False)
    return stages


def speed_up(sizes, workers):
    """Evaluations per round, if each takes as long and a batch waits for the one before."""
    return sum(sizes) / sum(math.ceil(size / workers) for size in sizes)


def computed_rows():
    for dim, tol in [(2, 0.01), (5, 0.01), (10, 0.01), (25, 0.01), (10, 0.001)]:
        stages = batches_by_stage(dim, tol)
        sizes = [size for stage in stages.values() for size in stage]
        widths = ", ".join(f"{name} {sum(part):,} in {len(part)}" for name, part in stages.items())
        gains = (f"{speed_up(sizes, workers):.0f}" for workers in MANY)
        yield dim, tol, widths, *gains


def main():
    columns = (f"{workers:,} workers" for workers in MANY)
    print_table(["Parameters", "`tol`", "Evaluations in batches", *columns], computed_rows())
    if "--counts" not in sys.argv:
        header = ["At 1 ms an evaluation", "Evaluations", "Seconds", "Speed-up", "Change in time"]
        print_table(header, wall_clock_rows())


if __name__ == "__main__":
    main()
