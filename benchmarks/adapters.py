"""Each adapter beside its library's own NUTS, on logistic regressions. It takes a few minutes.

Each run has a fresh process and an empty PyTensor cache, so compiling counts on both sides, and
importing on neither. JAX has no sampler of its own, so its row uses NumPyro's. NUTS makes 1,000
warm-up steps and 10,000 draws, about what the default `tol` matches. Times are by the wall clock,
since compilers run in other processes.
"""

import itertools
import os
import tempfile
import time

import numpy as np
from scipy import special
from timing import afresh, print_table

import posteriori as po
from posteriori import adapters

WARM_UP, DRAWS = 1000, 10_000


def simulate(columns):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(40 * columns, columns)) / np.sqrt(columns)
    return design, rng.binomial(1, special.expit(design @ rng.normal(size=columns)))


def numpyro_nuts(kernel, *args, **options):
    import jax
    from numpyro.infer import MCMC

    sampler = MCMC(kernel, num_warmup=WARM_UP, num_samples=DRAWS, progress_bar=False)
    sampler.run(jax.random.key(0), *args, **options)
    return np.asarray(sampler.get_samples()["beta"])


def in_jax(design, y):
    import jax.numpy as jnp
    from numpyro.infer import NUTS

    def log_density(beta):
        logit = design @ beta
        return jnp.sum(y * logit - jnp.logaddexp(0, logit)) - jnp.sum(beta**2) / 8

    def nuts():
        kernel = NUTS(potential_fn=lambda values: -log_density(**values))
        return numpyro_nuts(kernel, init_params={"beta": jnp.zeros(design.shape[1])})

    return lambda: adapters.from_jax(log_density, {"beta": po.real(design.shape[1])}), nuts


def in_numpyro(design, y):
    import numpyro
    from numpyro import distributions
    from numpyro.infer import NUTS

    def model(design, y):
        beta = numpyro.sample("beta", distributions.Normal(0, 2).expand([design.shape[1]]))
        numpyro.sample("y", distributions.Bernoulli(logits=design @ beta), obs=y)

    return (
        lambda: adapters.from_numpyro(model, design, y),
        lambda: numpyro_nuts(NUTS(model), design, y),
    )


def in_pymc(design, y):
    import pymc

    with pymc.Model() as model:
        beta = pymc.Normal("beta", 0, 2, shape=design.shape[1])
        pymc.Bernoulli("y", logit_p=design @ beta, observed=y)

    def nuts():
        options = {"chains": 1, "progressbar": False, "compute_convergence_checks": False}
        trace = pymc.sample(DRAWS, tune=WARM_UP, model=model, random_seed=0, **options)
        return np.asarray(trace.posterior["beta"][0])

    return lambda: adapters.from_pymc(model), nuts


def fit(library, columns, ours, cache):
    """Seconds, and the posterior means and sds."""
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache}"
    adapt, nuts = library(*simulate(columns))
    began = time.perf_counter()
    if ours:
        post = po.infer(adapt(), rng=0, progress=False)
        moments = post.mean("beta").value, post.sd("beta").value
    else:
        draws = nuts()
        moments = draws.mean(0), draws.std(0)
    return time.perf_counter() - began, *moments


def fit_cold(*arguments):
    with tempfile.TemporaryDirectory() as cache:
        return afresh(fit, *arguments, cache)


def compare(library, columns):
    ours, mean, sd = fit_cold(library, columns, True)
    theirs, their_mean, _ = fit_cold(library, columns, False)
    gap = float(np.max(np.abs(mean - their_mean) / sd))
    return library.__name__.removeprefix("in_"), columns, ours, theirs, theirs / ours, gap


def main():
    header = ["Library", "Parameters", "Adapter, s", "NUTS, s", "Ratio", "Largest gap in means, sd"]
    cases = itertools.product([in_jax, in_numpyro, in_pymc], [2, 50])
    print_table(header, itertools.starmap(compare, cases))


if __name__ == "__main__":
    main()
