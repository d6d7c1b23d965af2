"""How often value ± 2 errors holds the truth, for every integrator in the registry.

    python benchmarks/calibration.py [RUNS] [METHOD ...]

Run `seed` is `infer(random_case(seed).target, method=METHOD, rng=seed)` at the default `tol`. Each
converged run counts once, with the share of its answers that hold: every entry's mean and sd, its
quantiles at 5%, 50% and 95%, its probabilities of lying below the exact ones, and the log evidence.
"""

import argparse
import math
import warnings

import numpy as np
from timing import print_table

import posteriori as po
from posteriori.testing import random_case

LEVELS = (0.05, 0.5, 0.95)
QUESTIONS = ("Means", "Sds", "Quantiles", "Probabilities", "Evidence")
DEFAULT_RUNS = 100


def answers(case, post):
    """Each question's name, its Estimate and the truth."""
    for name in case.supports:
        yield "Means", post.mean(name), case.mean(name)
        yield "Sds", post.sd(name), case.sd(name)
        cuts = case.quantile(name, LEVELS)
        yield "Quantiles", post.quantile(name, LEVELS), cuts
        for level, cut in zip(LEVELS, cuts, strict=True):
            yield "Probabilities", post.probability(below(name, cut), vectorized=True), level
    if post.log_evidence is not None:
        yield "Evidence", post.log_evidence, case.log_evidence


def below(name, cut):
    return lambda **values: values[name] <= cut


def shares_held(case, post):
    held = {}
    for question, estimate, truth in answers(case, post):
        within = np.abs(estimate.value - truth) <= 2 * estimate.error
        held.setdefault(question, []).extend(np.ravel(within))
    return {question: np.mean(flags) for question, flags in held.items()}


def coverage(shares):
    """The mean over runs, and its standard error, since one run's answers err together."""
    if len(shares) < 2:
        return "-"
    return f"{np.mean(shares):.3f} ± {np.std(shares, ddof=1) / math.sqrt(len(shares)):.3f}"


def measure(method, seeds):
    declined, unconverged, converged = 0, 0, []
    for seed in seeds:
        case = random_case(seed)
        try:
            with warnings.catch_warnings(action="ignore", category=po.ConvergenceWarning):
                post = po.infer(case.target, method=method, rng=seed, progress=False)
        except po.UnsupportedTarget:
            declined += 1
        except po.BudgetExhausted:
            unconverged += 1
        else:
            if post.converged:
                converged.append(shares_held(case, post))
            else:
                unconverged += 1
    columns = (coverage([run[name] for run in converged if name in run]) for name in QUESTIONS)
    return f"`{method}`", len(seeds), declined, unconverged, *columns


def main(runs=DEFAULT_RUNS, methods=(), first_seed=0):
    known = [name for name, info in po.available_methods().items() if "integrator" in info.kinds]
    seeds = range(first_seed, first_seed + runs)
    print_table(
        ["Integrator", "Runs", "Declined", "Not converged", *QUESTIONS],
        (measure(method, seeds) for method in methods or known),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=DEFAULT_RUNS)
    parser.add_argument("methods", nargs="*")
    parser.add_argument("--first-seed", type=int, default=0)
    main(**vars(parser.parse_args()))
