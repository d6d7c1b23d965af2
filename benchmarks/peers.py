"""What other samplers spend on 10,000 effective draws, which put every mean within 0.01 sd.

Every peer is helped by a reference run: chains start from its draws, NUTS is whitened by their
covariance, and nested samplers get a box around them. A chain's cost is scaled to the goal in
proportion, with compiling and warm-up counted once.
"""

import time
from dataclasses import dataclass

import numpy as np
from problems import NUMPY, jax_backend

GOAL = 10_000
CHAIN_SECONDS, NESTED_SECONDS = 4, 180
clock = time.process_time


@dataclass(frozen=True)
class Cost:
    """The cost of the goal, and the means that the peer found from `ess` effective draws."""

    seconds: float
    evaluations: float
    means: np.ndarray
    ess: float
    compiling: float = 0.0


class Counted:
    """The free log density, with a count of the points that it was asked for."""

    def __init__(self, problem):
        self.problem, self.evaluations = problem, 0

    def __call__(self, points):
        self.evaluations += points.size // points.shape[-1]
        with np.errstate(all="ignore"):
            values = self.problem.free_log_density(NUMPY, points)
        return np.where(np.isnan(values), -np.inf, values)


def means_and_ess(problem, chains):
    """The natural means of free chains `(chain, step, dim)`, and the least effective size."""
    from numpyro.diagnostics import effective_sample_size

    rows = problem.target().space.natural(chains.reshape(-1, problem.dim))
    means = rows.mean(0)
    standard = ((rows - means) / rows.std(0)).reshape(chains.shape)
    return means, float(effective_sample_size(standard).min())


def weighted_cost(density, seconds, points, log_weights):
    """Nested samplers run to the goal by themselves, so their cost is not scaled."""
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    means = weights @ density.problem.target().space.natural(points)
    return Cost(seconds, density.evaluations, means, 1 / (weights @ weights))


def box_around(draws):
    """The map from the unit cube to a box twice as wide as the draws."""
    span = np.ptp(draws, axis=0)
    low = draws.min(0) - span / 2
    return lambda cube: low + 2 * span * cube


def ensemble(density, draws, steps, vectorize):
    """emcee with the differential-evolution move, and an iterator that takes its steps."""
    import emcee

    dim, move = draws.shape[1], emcee.moves.DEMove()
    walkers = max(64, 4 * dim)
    sampler = emcee.EnsembleSampler(walkers, dim, density, moves=move, vectorize=vectorize)
    start = emcee.State(draws[:walkers], random_state=np.random.RandomState(0).get_state())
    return sampler, sampler.sample(start, iterations=steps, skip_initial_state_check=True)


def emcee(problem, draws):
    """Vectorised, with no warm-up."""
    density = Counted(problem)
    sampler, steps = ensemble(density, draws, 4000, vectorize=True)
    began = clock()
    for _ in steps:
        if clock() - began > CHAIN_SECONDS:
            break
    seconds = clock() - began
    means, ess = means_and_ess(problem, sampler.get_chain().swapaxes(0, 1))
    return Cost(seconds * GOAL / ess, density.evaluations * GOAL / ess, means, ess)


def nuts(problem, draws, stretch=500):
    """NumPyro's NUTS, with one stretch of warm-up. Its evaluations are gradients."""
    import jax
    from numpyro.infer.hmc import hmc

    b, centre = jax_backend(), draws.mean(0)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(draws.T)))
    begin, step = hmc(lambda u: -problem.free_log_density(b, centre + root @ u), algo="NUTS")

    def advance(state, _):
        state = step(state)
        return state, (state.z, state.num_steps)

    began = clock()
    state = begin(np.linalg.solve(root, draws[0] - centre), stretch, rng_key=jax.random.key(0))
    run = jax.jit(lambda state: jax.lax.scan(advance, state, length=stretch)).lower(state).compile()
    compiled = clock()
    state, (_, warm_up_steps) = jax.block_until_ready(run(state))
    warmed, kept = clock(), []
    while len(kept) * stretch < GOAL and (not kept or clock() - warmed < CHAIN_SECONDS):
        state, found = jax.block_until_ready(run(state))
        kept.append(found)
    seconds = clock() - warmed
    chain, steps = map(np.concatenate, zip(*kept, strict=True))
    means, ess = means_and_ess(problem, (centre + chain @ root.T)[None])
    evaluations = int(warm_up_steps.sum()) + steps.sum() * GOAL / ess
    return Cost(warmed - began + seconds * GOAL / ess, evaluations, means, ess, compiled - began)


def nautilus(problem, draws):
    """Vectorised, at default settings. It needs two dimensions or more."""
    import nautilus

    if problem.dim < 2:
        return None
    density, box = Counted(problem), box_around(draws)
    options = {"n_dim": problem.dim, "vectorized": True, "pass_dict": False, "seed": 0}
    sampler, began = nautilus.Sampler(box, density, **options), clock()
    if not sampler.run(n_eff=GOAL, discard_exploration=True, timeout=NESTED_SECONDS):
        return None
    return weighted_cost(density, clock() - began, *sampler.posterior()[:2])


def dynesty(problem, draws):
    """The dynamic sampler, at default settings."""
    import dynesty

    density, rng = Counted(problem), np.random.default_rng(0)
    sampler = dynesty.DynamicNestedSampler(
        lambda point: float(density(point)), box_around(draws), problem.dim, rstate=rng
    )
    began = clock()
    sampler.run_nested(n_effective=GOAL, maxcall=1_000_000, print_progress=False)
    cost = weighted_cost(density, clock() - began, sampler.results.samples, sampler.results.logwt)
    return cost if cost.ess > 0.9 * GOAL else None


# Each takes a problem and free reference draws, and gives a Cost, or None if it cannot finish.
PEERS = {peer.__name__: peer for peer in (emcee, nuts, nautilus, dynesty)}
