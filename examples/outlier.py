"""A regression with an outlier, compared with a robust one: from the prior check to the table."""

import numpy as np
from scipy import stats

import posteriori as po

rng = np.random.default_rng(4)
x = np.linspace(0, 10, 25)
y = 1 + 0.5 * x + rng.normal(0, 0.4, len(x))
y[-1] -= 8
priors = {"intercept": stats.norm(0, 5), "slope": stats.norm(0, 2), "sigma": stats.lognorm(1)}


def line(x, intercept, slope):
    return intercept + slope * x


def model(noise):
    def terms(intercept, slope, sigma):
        return noise(line(x, intercept[:, None], slope[:, None]), sigma[:, None]).logpdf(y)

    return po.from_likelihood(terms, priors, vectorized=True, pointwise=True)


def simulate(intercept, slope, sigma, rng):
    return rng.normal(line(x, intercept, slope), sigma)


def main():
    normal, robust = model(stats.norm), model(lambda mean, scale: stats.t(3, mean, scale))
    figures = [po.prior(normal, rng=1).plot_predictive(simulate, y)]
    fits = {"normal": po.infer(normal, rng=1), "robust": po.infer(robust, rng=1)}

    def as_far_out(intercept, slope, sigma, rng):
        worst = np.abs(y - line(x, intercept, slope)).max()
        return np.abs(rng.normal(0, sigma, len(x))).max() >= worst

    print("P(a residual as large):", tail := fits["normal"].probability(as_far_out, rng=1))
    print(fits["normal"].loo(), ranking := po.compare(fits), sep="\n\n")
    best = fits[next(iter(ranking))]
    print(best.sensitivity())
    figures.append(best.plot_curve(line, x, y))
    print(best.summary().to_latex(labels={"sigma": r"$\sigma$"}))
    return tail, ranking, best, figures


if __name__ == "__main__":
    for number, figure in enumerate(main()[-1]):
        figure.savefig(f"outlier_{number}.png")
