"""`infer` beside NumPyro's NUTS and BlackJAX's low-rank adaptation, on wide NumPyro models.

    python benchmarks/wide.py [MODEL ...] [--methods METHOD ...]

Each run has a fresh process, so compiling counts on every side, and importing on none. Times are
CPU seconds. `infer` runs to `tol=0.02`, which is 2,500 effective draws for the worst mean. A peer
runs one chain, and the cost of its draws after warm-up is scaled to that accuracy. Its memory is
not scaled. For `infer`, the gradients are all of its evaluations.
"""

import argparse
import os
import resource
import sys
import time
import warnings
from typing import NamedTuple

import jax
import numpy as np
import numpyro
from numpyro.diagnostics import effective_sample_size
from numpyro.infer.util import initialize_model
from run import ONE_THREAD
from timing import afresh, print_table, timed
from wide_models import MODELS

import posteriori as po
from posteriori.adapters import from_numpyro

TOL = 0.02
# A chain takes one stretch of so many steps to warm up, and two for its draws.
STRETCH = 500
ONE_XLA_THREAD = {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"}


class Cost(NamedTuple):
    seconds: float
    gradients: int
    megabytes: float
    doubts: str


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def least_effective_size(halves):
    """Of the worst mean. Each half of the chain measures the entry that the other finds worst.

    The least of thousands of noisy estimates would be too low, and so unfair to the peer.
    """
    tables = (np.hstack([site.reshape(STRETCH, -1) for site in half.values()]) for half in halves)
    first, second = (effective_sample_size(table[None]) for table in tables)
    # An antithetic chain's estimate can be negative, which is no sign of poor mixing.
    first, second = (np.where(sizes <= 0, STRETCH, sizes) for sizes in (first, second))
    return float(first[second.argmin()] + second[first.argmin()])


def chain_cost(began, warm_up_gradients, state, loop, constrain):
    """Draw from a warmed chain, by two calls of `loop`.

    That takes a state to a later one, with the positions, leapfrog steps and divergences between.
    """
    loop = loop.lower(state).compile()
    fixed = time.process_time() - began
    state, first = loop(state)
    halves = jax.block_until_ready([first, loop(state)[1]])
    seconds = time.process_time() - began - fixed
    megabytes = peak_megabytes()
    positions, steps, divergent = zip(*halves, strict=True)
    steps, divergent = np.concatenate(steps), np.concatenate(divergent)
    factor = TOL**-2 / least_effective_size(map(jax.vmap(constrain), positions))
    gradients = warm_up_gradients + round(factor * int(steps.sum()))
    doubts = f"{divergent.sum()} divergences" if divergent.any() else ""
    return Cost(fixed + factor * seconds, gradients, megabytes, doubts)


def numpyro_nuts(model):
    """With its defaults, which include a diagonal metric."""
    began, kernel = time.process_time(), numpyro.infer.NUTS(model)

    def transition(state, _):
        state = kernel.sample(state, (), {})
        return state, (state.z, state.num_steps, state.diverging)

    state = kernel.init(jax.random.key(0), STRETCH, None, (), {})
    # The warm-up is part of the kernel, so one compiled loop serves for that and for the draws.
    loop = jax.jit(lambda state: jax.lax.scan(transition, state, length=STRETCH))
    state, (_, steps, _) = loop(state)
    return chain_cost(began, int(steps.sum()), state, loop, kernel.postprocess_fn((), {}))


def blackjax_low_rank(model):
    """NUTS with a diagonal plus low-rank metric, from `window_adaptation_low_rank`."""
    import blackjax
    from blackjax.adaptation.base import get_filter_adapt_info_fn

    began, (first_key, warm_up_key, key) = (
        time.process_time(),
        jax.random.split(jax.random.key(0), 3),
    )
    start, potential, constrain, _ = initialize_model(first_key, model)

    def log_density(position):
        return -potential(position)

    # The adaptation reads its own trace of `mu_star`.
    kept = get_filter_adapt_info_fn(
        info_keys={"num_integration_steps"}, adapt_state_keys={"mu_star"}
    )
    adaptation = blackjax.window_adaptation_low_rank(
        blackjax.nuts, log_density, gradient_based_init=True, adaptation_info_fn=kept
    )
    (state, parameters), trace = adaptation.run(warm_up_key, start.z, STRETCH)
    kernel = blackjax.nuts(log_density, **parameters)

    def transition(carried, _):
        key, step_key = jax.random.split(carried[1])
        state, info = kernel.step(step_key, carried[0])
        return (state, key), (state.position, info.num_integration_steps, info.is_divergent)

    loop = jax.jit(lambda carried: jax.lax.scan(transition, carried, length=STRETCH))
    return chain_cost(
        began, int(trace.info.num_integration_steps.sum()), (state, key), loop, constrain
    )


def ours(model):
    warnings.simplefilter("ignore", po.ConvergenceWarning)
    seconds, found = timed(lambda: po.infer(from_numpyro(model), tol=TOL, rng=0, progress=False))
    doubts = ", ".join(doubt.code for doubt in found.diagnostics)
    return Cost(seconds, found.evaluations, peak_megabytes(), doubts)


METHODS = {"posteriori": ours, "numpyro": numpyro_nuts, "blackjax": blackjax_low_rank}


def measure(method, name):
    numpyro.enable_x64()
    return METHODS[method](MODELS[name]())


def rows(names, methods):
    for name in names:
        for method in methods:
            yield name, method, *afresh(measure, method, name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", choices=MODELS, help="By default, all of them.")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    chosen = parser.parse_args()
    os.environ.update(ONE_THREAD | ONE_XLA_THREAD)
    header = ["Model", "Method", "Seconds", "Gradients", "Peak memory, MB", "Doubts"]
    print_table(header, rows(chosen.models or MODELS, chosen.methods))


if __name__ == "__main__":
    main()
