"""The normal approximation to a binomial proportion, closing on the exact posterior.

With y ~ Binomial(n, theta) and a uniform prior the posterior is Beta(y + 1, n - y + 1), the MAP is
y / n, and the observed information is y / theta**2 + (n - y) / (1 - theta)**2.
"""

import numpy as np
from scipy import stats

import posteriori as po
from posteriori.methods import Laplace

SIZES = (5, 20, 100, 1000, 10_000)
SHARE = 0.2


def binomial(y: int, n: int) -> po.Target:
    return po.from_likelihood(
        lambda theta: stats.binom.logpmf(y, n, theta), {"theta": stats.uniform()}, vectorized=True
    )


def total_variation(approximation: po.Approximation, y: int, n: int) -> float:
    """The most by which the approximation can misstate the probability of any set."""
    exact, space = stats.beta(y + 1, n - y + 1), approximation.space
    theta = exact.ppf((np.arange(4000) + 0.5) / 4000)
    points = space.unconstrain({"theta": theta})
    log_density = approximation.distribution.log_density(points) - space.log_jacobian(points)
    return float(np.maximum(0, 1 - np.exp(log_density - exact.logpdf(theta))).mean())


def compare(y: int, n: int) -> dict[str, float]:
    target = binomial(y, n)
    mode = po.maximize(target, rng=0)
    theta = y / n
    textbook = po.approximate(target, method=Laplace(jacobian=False), rng=0)
    in_logit = po.approximate(target, rng=0)
    return {
        "n": n,
        "MAP": mode.values["theta"],
        "information": mode.sd["theta"] ** -2,
        "by formula": y / theta**2 + (n - y) / (1 - theta) ** 2,
        "distance": total_variation(textbook, y, n),
        "in the logit": total_variation(in_logit, y, n),
        # The exact evidence is 1 / (n + 1), whatever y is.
        "evidence miss": textbook.log_evidence + np.log(n + 1),
    }


def main() -> list[dict[str, float]]:
    rows = [compare(round(SHARE * n), n) for n in SIZES]
    print("".join(f"{title:>15}" for title in rows[0]))
    for row in rows:
        print("".join(f"{value:>15.5g}" for value in row.values()))
    print("\nDistances are total variation from the exact Beta. They fall as 1 / sqrt(n).")
    return rows


if __name__ == "__main__":
    main()
