"""A dose-response study from fit to saved result. It writes bioassay.png and bioassay.npz.

Five animals got each of four log doses (Racine et al. 1986, Applied Statistics 35(2)).
"""

import numpy as np
from scipy import special, stats

import posteriori as po

dose, deaths = np.array([-0.86, -0.30, -0.05, 0.73]), np.array([0, 1, 3, 5])


def model(link):
    def log_likelihood(alpha, beta):
        return stats.binom.logpmf(deaths, 5, link(alpha[:, None] + beta[:, None] * dose)).sum(1)

    priors = {"alpha": stats.norm(0, 10), "beta": stats.norm(0, 10)}
    return po.from_likelihood(log_likelihood, priors, vectorized=True)


def new_deaths(alpha, beta, rng):
    return rng.binomial(5, special.expit(alpha + beta * 0.2))


post = po.infer(model(special.expit), rng=1).derive(ld50=lambda alpha, beta: -alpha / beta)
factor = po.bayes_factor(post, po.infer(model(special.ndtr), rng=1))
outcomes = post.predict(new_deaths, 20_000, rng=1, vectorized=True)
tighter = post.with_priors({"alpha": stats.norm(0, 5), "beta": stats.norm(0, 5)})
print(post, end="\n\n")
print(f"Bayes factor, logit over probit: {factor}")
print(f"Mean deaths among 5 new animals at dose 0.2: {outcomes.mean():.2f}")
print(f"E[beta] under Normal(0, 5^2) priors: {tighter.mean('beta')}")
post.plot(overlay={"Normal(0, 5²) priors": tighter}).savefig("bioassay.png", dpi=120)
post.save("bioassay.npz")
