"""emcee as an Integrator, on the chained constructor. Run this file to check it and use it."""

from dataclasses import dataclass

import emcee
import numpy as np

import posteriori as po


@dataclass(frozen=True)
class Emcee:
    """Goodman and Weare's ensemble sampler, run until the errors meet `tol`."""

    walkers: int = 32

    def integrate(
        self, target: po.Target, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.Posterior:
        dim = target.space.dim
        walkers = max(self.walkers, 4 * dim)
        laplace = po.resolve("laplace", "approximator").approximate(target, rng=rng)
        sampler = emcee.EnsembleSampler(walkers, dim, target.log_density, vectorize=True)
        # Left alone, emcee would copy the global random state.
        random_state = np.random.RandomState(rng.integers(2**32)).get_state()
        state = emcee.State(laplace.distribution.sample(walkers, rng), random_state=random_state)
        steps = 200
        while True:
            state = sampler.run_mcmc(state, steps)
            chains = sampler.get_chain(discard=sampler.iteration // 5)
            posterior = po.Posterior.from_chains(target, chains)
            steps = min(sampler.iteration // 2, stop.remaining // walkers)
            if stop.met_by(posterior) or not steps:
                return posterior.annotated(acceptance_rate=sampler.acceptance_fraction.mean())


if __name__ == "__main__":
    from posteriori.testing import check_integrator

    check_integrator(Emcee(), tol=0.1)
    target = po.from_log_density(lambda rate: 4 * np.log(rate) - rate, {"rate": po.positive()})
    print(po.infer(target, method=Emcee(), tol=0.05, rng=1))
