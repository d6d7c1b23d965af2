"""Importing, scalar densities, the grid, a tight `tol` and the test kit, each beside a baseline."""

import dataclasses
import functools
import itertools
import statistics
import subprocess
import sys
import time

import numpy as np
import peers
import problems
from race import flat, reference_run
from scipy import integrate
from timing import best_of, print_table, timed

import posteriori as po
from posteriori import testing

LAZY = ("scipy.stats", "hypothesis", "matplotlib")
IMPORTER = """
import sys, time
began = time.process_time()
import {}
print(time.process_time() - began, *(name for name in {} if name in sys.modules))
"""
GRID_TOL, BOX_SDS = 1e-8, 15


def import_cost(modules):
    """Milliseconds in a fresh process, and which of LAZY it loaded."""
    command = [sys.executable, "-c", IMPORTER.format(modules, LAZY)]
    seconds, *loaded = subprocess.check_output(command, text=True).split()
    return 1e3 * float(seconds), loaded


def imports():
    pairs = [(import_cost("posteriori"), import_cost("numpy, scipy.special")) for _ in range(10)]
    (ours, loaded), (theirs, _) = map(min, zip(*pairs, strict=True))
    header = ["`import posteriori`, ms", "NumPy and `scipy.special`, ms", "Ratio"]
    row = ours, theirs, ours / theirs, ", ".join(loaded) or "none"
    print_table([*header, f"Loaded of {', '.join(LAZY)}"], [row])


class Stopwatch:
    """A function, with its calls and the time inside it. The wall clock is the cheap one."""

    def __init__(self, function):
        self.function, self.calls, self.seconds = function, 0, 0.0

    def __call__(self, *args, **values):
        began = time.perf_counter()
        result = self.function(*args, **values)
        self.seconds += time.perf_counter() - began
        self.calls += 1
        return result

    def overhead(self, run):
        """Seconds per call that `run` spends outside the function, at best of two runs."""
        overheads = []
        for _ in range(2):
            self.calls, self.seconds, began = 0, 0.0, time.perf_counter()
            run()
            overheads.append((time.perf_counter() - began - self.seconds) / self.calls)
        return min(overheads)


def scalar_row(problem):
    """emcee's total is the evaluations that it needs, at its overhead plus the density's cost.

    The need comes from a vectorised chain, which can afford to be long enough to measure it.
    """
    draws, ours = reference_run(problem).draws, Stopwatch(problem.log_density)
    target = dataclasses.replace(problem, log_density=ours).target(vectorized=False)
    our_overhead = ours.overhead(lambda: po.infer(target, rng=0, progress=False))
    theirs = Stopwatch(functools.partial(problem.free_log_density, problems.NUMPY))
    _, steps = peers.ensemble(theirs, draws, 100, vectorize=False)
    their_overhead = theirs.overhead(lambda: list(itertools.islice(steps, 50)))
    density = ours.seconds / ours.calls
    our_total = ours.calls * (density + our_overhead)
    their_total = peers.emcee(problem, draws).evaluations * (density + their_overhead)
    microseconds = (1e6 * each for each in (density, our_overhead, their_overhead))
    return problem.name, *microseconds, our_total, their_total, their_total / our_total


def scalar_densities():
    rows = list(map(scalar_row, problems.choose("ordinary")))
    means = map(statistics.geometric_mean, list(zip(*rows, strict=True))[1:])
    per_point = ["Density, µs a point", "Our overhead, µs", "emcee's, µs"]
    header = ["Scalar density", *per_point, "Our total, s", "emcee's, s", "Times faster"]
    print_table(header, [*rows, ["geometric mean", *means]])


def grid_row(problem):
    """Cubature is given a whitened box round the mass and the integrand's scale. We get neither."""
    reference, space = reference_run(problem), problem.target().space
    centre, root = reference.draws.mean(0), np.linalg.cholesky(np.cov(reference.draws.T))
    density = peers.Counted(problem)
    log_scale = float(density(centre)) + np.log(2 * np.pi)

    def integrand(white):
        points = centre + white @ root.T
        standard = (space.natural(points) - reference.means) / reference.sds
        weights = np.exp(density(points) - log_scale)
        return np.column_stack([weights, weights[:, None] * standard])

    def theirs():
        density.evaluations, corner = 0, np.full(2, BOX_SDS)
        found = integrate.cubature(integrand, -corner, corner, rtol=0, atol=GRID_TOL)
        assert found.status == "converged"
        mass, moments = found.estimate[0], found.estimate[1:]
        log_evidence = np.log(mass * np.linalg.det(root)) + log_scale
        return reference.means + reference.sds * moments / mass, log_evidence

    def ours():
        post = po.infer(problem.target(), method="grid", tol=GRID_TOL, rng=0, progress=False)
        assert post.converged
        return flat(post.mean, problem), post.log_evidence.value, post.evaluations

    (means, log_evidence, evaluations), (their_means, their_evidence) = ours(), theirs()
    gap = max(reference.gap(means, their_means), abs(log_evidence - their_evidence))
    mine, scipy = 1e3 * best_of(ours), 1e3 * best_of(theirs)
    return problem.name, mine, scipy, scipy / mine, evaluations, density.evaluations, float(gap)


def grids():
    chosen = [
        problems.build(problems.survival),
        problems.build(problems.logistic_regression, dim=2, rows=40),
        problems.build(problems.poisson_regression, dim=2, rows=15),
    ]
    header = ["Two parameters at 1e-8", "`grid`, ms", "`cubature`, ms", "Times faster"]
    print_table([*header, "Our evaluations", "Its", "Largest gap"], map(grid_row, chosen))


def tolerance_row(problem):
    def run(tol):
        return timed(lambda: po.infer(problem.target(), tol=tol, rng=0, progress=False))

    run(0.01)
    (loose_seconds, loose), (tight_seconds, tight) = run(0.01), run(0.001)
    growth = tight_seconds / loose_seconds, tight.evaluations / loose.evaluations
    verdict = "yes" if loose.converged and tight.converged else "no"
    return problem.name, tight_seconds, tight.evaluations, *growth, verdict


def tolerances():
    header = ["At `tol=0.001`", "Seconds", "Evaluations", "Time over 0.01's", "Evaluations over"]
    print_table([*header, "Converged"], map(tolerance_row, problems.choose("ordinary")))


def kit():
    cases = [(testing.check_integrator, "importance"), (testing.check_optimizer, "newton")]
    print_table(
        ["The test kit", "Method", "Seconds"],
        (
            (f"`{check.__name__}`", f"`{name}`", timed(functools.partial(check, name))[0])
            for check, name in cases
        ),
    )


def main():
    for part in (imports, scalar_densities, grids, tolerances, kit):
        part()


if __name__ == "__main__":
    main()
