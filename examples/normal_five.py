"""Five normal observations, by every textbook method.

    y ~ Normal(mu, sigma²),  mu ~ Normal(0, 100²),  sigma ~ Uniform(0, 10)

With so few data the posterior of sigma is skewed, and that of mu has heavy tails. The mode and the
normal approximation are therefore well off, while the four integrators agree within their errors.
"""

import numpy as np
from scipy import stats

import posteriori as po

Y = np.array([2.68, 1.19, -0.97, -0.98, -1.03])


def log_likelihood(mu, sigma):
    return stats.norm.logpdf(Y, mu[:, None], sigma[:, None]).sum(axis=-1)


TARGET = po.from_likelihood(
    log_likelihood, {"mu": stats.norm(0, 100), "sigma": stats.uniform(0, 10)}, vectorized=True
)


def modes():
    """The MAP by each optimizer."""
    return {name: po.maximize(TARGET, method=name, rng=1) for name in ("newton", "bfgs")}


def answers():
    """For each method: E[mu], sd[mu], E[sigma], P(sigma > 3) and the log evidence."""
    rows = {}
    for name in ("grid", "laplace", "monte_carlo", "rejection", "importance"):
        if name == "laplace":
            # An approximation has no error bars, so its row is plain numbers from its draws.
            fit = po.approximate(TARGET, method=name, rng=1)
            draws = fit.draws(100_000, rng=1)
            mu, sigma = draws["mu"], draws["sigma"]
            rows[name] = mu.mean(), mu.std(), sigma.mean(), (sigma > 3).mean(), fit.log_evidence
        else:
            post = po.infer(TARGET, method=name, rng=len(rows), progress=False)
            wide = post.probability(lambda sigma: sigma > 3, vectorized=True)
            rows[name] = post.mean("mu"), post.sd("mu"), post.mean("sigma"), wide, post.log_evidence
    return rows


def main():
    for name, mode in modes().items():
        values = ", ".join(f"{key} = {value:.4f}" for key, value in mode.values.items())
        print(f"MAP by {name + ':':8}{values}  ({mode.evaluations} evaluations)")
    header = "E[mu]", "sd[mu]", "E[sigma]", "P(sigma > 3)", "log evidence"
    print("\n" + " " * 12 + "".join(f"{title:>24}" for title in header))
    for name, row in answers().items():
        cells = (repr(cell) if isinstance(cell, po.Estimate) else f"{cell:.3f}" for cell in row)
        print(f"{name:12}" + "".join(f"{cell:>24}" for cell in cells))


if __name__ == "__main__":
    main()
