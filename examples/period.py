"""A planet's period from radial velocities: from the prior check to the table."""

import numpy as np
from scipy import stats

import posteriori as po

rng = np.random.default_rng(2)
EPOCH = 2_460_300.0
TRUTH = {"period": 17.3, "amplitude": 9.0, "phase": 2.2, "jitter": 1.0}
days, errors = EPOCH + np.sort(rng.uniform(0, 90, 36)), rng.uniform(1, 2, 36)
priors = {
    "period": stats.loguniform(2, 200),
    "amplitude": stats.halfnorm(0, 20),
    "phase": po.circular(),
    "jitter": stats.halfnorm(0, 3),
}


def curve(days, period, amplitude, phase):
    return amplitude * np.sin(2 * np.pi * (days - EPOCH - 45) / period + phase)


def simulate(period, amplitude, phase, jitter, rng):
    return rng.normal(curve(days, period, amplitude, phase), np.hypot(errors, jitter))


velocities = simulate(**TRUTH, rng=rng)


def terms(period, amplitude, phase, jitter):
    mean = curve(days, period[:, None], amplitude[:, None], phase[:, None])
    return stats.norm.logpdf(velocities, mean, np.hypot(errors, jitter[:, None]))


def main():
    target = po.from_likelihood(terms, priors, vectorized=True, pointwise=True)
    figures = [po.prior(target, rng=1).plot_predictive(simulate, velocities)]
    post = po.infer(target, rng=1)
    print(post, post.best_fit, post.loo(), sep="\n\n")
    labels = {"period": "$P$ (d)", "amplitude": "$K$ (m/s)", "phase": r"$\phi$"}
    figures.append(post.plot(labels=labels, truths=TRUTH))
    figures.append(post.plot_curve(curve, days, velocities, yerr=errors))
    print(post.summary().to_latex(labels=labels))
    return post, figures


if __name__ == "__main__":
    for number, figure in enumerate(main()[-1]):
        figure.savefig(f"period_{number}.png")
