"""NumPyro models of hundreds to thousands of parameters, on simulated data.

Each function simulates its data and returns a model of no arguments.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist
from numpyro import sample
from scipy import special


def effects(name, count, *, centred, mean=0.0):
    """Normal effects with an unknown scale."""
    scale = sample(f"{name}_scale", dist.HalfNormal(1))
    if centred:
        return sample(name, dist.Normal(mean, scale).expand([count]))
    return mean + scale * sample(name, dist.Normal().expand([count]))


def varying_intercepts(groups, *, centred, rows=2, trials=8):
    """Logistic regression on two predictors, with an intercept for each group."""
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(groups), rows), rng.normal(size=(groups * rows, 2))
    y = rng.binomial(trials, special.expit(rng.normal(-0.5, 0.8, groups)[group] + x @ [0.7, -0.3]))

    def model():
        mean = sample("mean", dist.Normal(0, 2.5))
        slopes = sample("slopes", dist.Normal(0, 2.5).expand([2]))
        intercepts = effects("intercepts", groups, centred=centred, mean=mean)
        sample("y", dist.Binomial(trials, logits=intercepts[group] + x @ slopes), obs=y)

    return model


def crossed_effects(raters=300, films=100, ratings=3000):
    """Ratings, as the sum of a rater's and a film's effect."""
    rng = np.random.default_rng(0)
    rater, film = rng.integers(raters, size=ratings), rng.integers(films, size=ratings)
    y = rng.normal(3 + rng.normal(0, 0.4, raters)[rater] + rng.normal(0, 0.6, films)[film], 0.9)

    def model():
        mean = sample("mean", dist.Normal(0, 5))
        noise = sample("noise", dist.HalfNormal(2))
        leniency = effects("leniency", raters, centred=False)
        quality = effects("quality", films, centred=False)
        sample("y", dist.Normal(mean + leniency[rater] + quality[film], noise), obs=y)

    return model


def item_response(people=300, items=20):
    """The two-parameter logistic model of who answers which question rightly."""
    rng = np.random.default_rng(0)
    lead = rng.normal(size=(people, 1)) - rng.normal(size=items)
    y = rng.binomial(1, special.expit(rng.lognormal(0, 0.3, items) * lead))

    def model():
        ability = sample("ability", dist.Normal().expand([people]))
        difficulty = effects("difficulty", items, centred=True)
        discrimination = sample("discrimination", dist.LogNormal(0, 0.5).expand([items]))
        sample("y", dist.Bernoulli(logits=discrimination * (ability[:, None] - difficulty)), obs=y)

    return model


def random_walk(steps=500):
    """Counts whose log rate follows a centred random walk."""
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(3 + rng.normal(0, 0.1, steps).cumsum()))

    def model():
        level = sample("level", dist.Normal(0, 5))
        scale = sample("scale", dist.HalfNormal(0.5))
        walk = sample("walk", dist.GaussianRandomWalk(scale, steps))
        sample("y", dist.Poisson(jnp.exp(level + walk)), obs=y)

    return model


MODELS = {
    "centred_1000": partial(varying_intercepts, 1000, centred=True),
    "non_centred_1000": partial(varying_intercepts, 1000, centred=False),
    "centred_10000": partial(varying_intercepts, 10_000, centred=True),
    "non_centred_10000": partial(varying_intercepts, 10_000, centred=False),
    "crossed_effects": crossed_effects,
    "item_response": item_response,
    "random_walk": random_walk,
}
