"""How often a second mode is missed, by its width, its distance and the dimension.

    python benchmarks/hidden_modes.py [RUNS]

Each target is two round normals of equal mass, under a normal prior with sd 5. The first has sd
0.5. A run has missed if it converged with a log evidence more than 0.1 too low.
"""

import sys
import warnings

import numpy as np
from scipy import stats
from timing import print_table

import posteriori as po

PRIOR_SD, FIRST_SD = 5.0, 0.5
DIMS = (1, 2, 5, 10)
# The second mode's width as a share of the first's, and its distance in the first's sds.
CASES = [
    (1, 15),
    (1 / 2, 15),
    (1 / 4, 15),
    (1 / 10, 15),
    (1 / 2, 5),
    (1 / 4, 5),
    (1 / 4, 1),
    (1 / 10, 1),
]


def is_missed(dim, width, distance, search, seed):
    rng = np.random.default_rng(seed)
    step = rng.normal(size=dim)
    first = rng.normal(size=dim)
    centres = np.array([first, first + distance * FIRST_SD * step / np.linalg.norm(step)])
    sds = FIRST_SD * np.array([[1], [width]])
    # Dividing by each one's own evidence gives them equal mass, and the whole a log evidence of 0.
    logs = stats.norm.logpdf(centres, 0, np.hypot(PRIOR_SD, sds)).sum(1) + np.log(2)
    logs += dim * np.log(np.sqrt(2 * np.pi) * sds[:, 0])

    def log_likelihood(x):
        return np.logaddexp.reduce(-np.square((x[:, None] - centres) / sds).sum(2) / 2 - logs, 1)

    priors = {"x": po.iid(stats.norm(0, PRIOR_SD), dim)}
    post = po.infer(
        po.from_likelihood(log_likelihood, priors, vectorized=True), search=search, rng=seed
    )
    return post.converged and post.log_evidence.value < -0.1


def main():
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 40
    warnings.simplefilter("ignore", po.ConvergenceWarning)

    def rates(*case):
        shares = (
            np.mean([is_missed(*case, search, seed) for seed in range(runs)]) for search in (1, 10)
        )
        return "{:.0%} ({:.0%})".format(*shares)

    print(f"The share of {runs} runs that missed, and in brackets with search=10.\n")
    print_table(
        ["width", "distance", *(f"{dim}-D" for dim in DIMS)],
        ([f"1/{1 / w:.0f}", far, *(rates(dim, w, far) for dim in DIMS)] for w, far in CASES),
    )


if __name__ == "__main__":
    main()
