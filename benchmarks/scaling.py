"""Time, evaluations and peak memory, at the usual and at ten times the usual size.

Each row has a fresh process. Memory is its peak resident size as Linux reports it, which takes in
Python, the libraries and the data. The last rows ask for a `tol` out of reach, to spend a budget.
"""

import resource
import warnings

import problems
from timing import afresh, print_table, timed

import posteriori as po

DIM, ROWS, BUDGET, UNREACHABLE = 10, 1000, 50_000, 1e-7


def least_squares(rng, dim, rows):
    """A regression that visits every row for every point, with `sigma` among the `dim`."""
    x = problems.predictors(rng, rows, dim - 1, 0.5)
    y = rng.normal(size=dim - 1) @ x + rng.normal(size=rows)

    def log_density(b, beta, sigma):
        misfit = beta @ x - y
        squares = b.np.einsum("...i,...i", misfit, misfit)
        return -squares / (2 * sigma**2) - rows * b.np.log(sigma)

    return {"beta": po.real(dim - 1), "sigma": po.positive()}, log_density


LOGISTIC = problems.logistic_regression
CASES = [
    ("usual", LOGISTIC, DIM, ROWS, {}),
    ("ten times the parameters", LOGISTIC, 10 * DIM, ROWS, {}),
    ("ten times the data", LOGISTIC, DIM, 10 * ROWS, {}),
    ("a million rows, linear", least_squares, 4, 1_000_000, {}),
    ("a budget spent", LOGISTIC, DIM, ROWS, {"tol": UNREACHABLE, "max_evaluations": BUDGET}),
    ("ten times that", LOGISTIC, DIM, ROWS, {"tol": UNREACHABLE, "max_evaluations": 10 * BUDGET}),
]


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(name, builder, dim, rows, options):
    # A small run first keeps imports out of the figures.
    po.infer(problems.build(LOGISTIC, dim=5, rows=50).target(), rng=0, progress=False)
    target = problems.build(builder, dim=dim, rows=rows).target()
    before = peak_megabytes()
    with warnings.catch_warnings(action="ignore", category=po.ConvergenceWarning):
        seconds, post = timed(lambda: po.infer(target, rng=0, progress=False, **options))
    peak, verdict = peak_megabytes(), "yes" if post.converged else "no"
    return name, dim, rows, seconds, post.evaluations, peak, peak - before, verdict


def main():
    header = ["Regression", "Parameters", "Rows", "Seconds", "Evaluations", "Peak MB"]
    print_table(
        [*header, "Of which the run, MB", "Converged"], (afresh(measure, *case) for case in CASES)
    )


if __name__ == "__main__":
    main()
