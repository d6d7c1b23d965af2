"""The protocol of a Markov kernel, and four Metropolis-Hastings kernels."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import MixtureDistribution, log_sum_exp
from posteriori_plugins.distributions.transforms import (
    Affine,
    Composition,
    TransformedDistribution,
    squared_norms,
)
from posteriori_plugins.mcmc.particles import GeometricPath, Particles

# In units of the preconditioner. Clipping keeps a trajectory finite, and its move valid.
LARGEST_FORCE = 1e6

# From points to proposed points, and the log of the odds of the way back over the way there.
type LocalProposal = Callable[
    [TransformedDistribution, po.Array, po.Array, np.random.Generator], tuple[po.Array, po.Array]
]


@attrs.frozen(eq=False, kw_only=True)
class Tuning:
    """What has been learnt of the target. A kernel must be valid whatever this holds.

    Parameters
    ----------
    step_sizes
        One for each particle, in (0, 1], favouring those that have carried this kernel farthest.
    preconditioner
        A normal with roughly the target's mean and covariance.
    approximation
        A mixture of TransformedDistributions that is close to the target.
    proposal
        For independent draws. It is wider than the approximation.
    """

    step_sizes: po.Array
    preconditioner: po.Gaussian
    approximation: MixtureDistribution
    proposal: po.Distribution


@runtime_checkable
class MarkovKernel(Protocol):
    """A random move of each particle, apart from the others, that leaves a density invariant."""

    def cost(self, target: po.Target) -> int:
        """The most evaluations in one step of one particle. It may raise UnsupportedTarget."""

    def step(
        self, particles: Particles, path: GeometricPath, tuning: Tuning, rng: np.random.Generator
    ) -> Particles:
        """Move on the path's density. `path.at` evaluates points, and `path.accept` chooses."""


@attrs.frozen
class IndependenceMH:
    """Propose a fresh draw, which can cross between modes (Tierney 1994, Ann. Statist. 22(4))."""

    def cost(self, target: po.Target) -> int:
        return 1

    def step(
        self, particles: Particles, path: GeometricPath, tuning: Tuning, rng: np.random.Generator
    ) -> Particles:
        proposal = tuning.proposal
        new = path.at(proposal.sample(len(particles.points), rng))
        if proposal is path.start:
            correction = particles.log_start - new.log_start
        else:
            correction = proposal.log_density(particles.points) - proposal.log_density(new.points)
        return path.accept(particles, new, rng, correction)


@attrs.frozen
class PCN:
    """Preconditioned Crank-Nicolson: a local step that leaves a fitted t distribution invariant.

    Its size need not shrink as the dimension grows.

    References
    ----------
    Cotter et al. (2013), Statistical Science 28(3); Grumitt et al. (2024), Inverse Problems 40.
    """

    def cost(self, target: po.Target) -> int:
        return 1

    def step(
        self, particles: Particles, path: GeometricPath, tuning: Tuning, rng: np.random.Generator
    ) -> Particles:
        return _local_step(self._propose, particles, path, tuning, rng)

    def _propose(
        self,
        component: TransformedDistribution,
        points: po.Array,
        sizes: po.Array,
        rng: np.random.Generator,
    ) -> tuple[po.Array, po.Array]:
        base, (latent, log_det) = component.base, component.inverse(points)
        squares = squared_norms(latent)
        spread = np.sqrt((base.df + squares) / rng.chisquare(base.df + base.dim, len(sizes)))
        noise = (sizes * spread)[:, None] * rng.standard_normal(latent.shape)
        latent = np.sqrt(1 - sizes**2)[:, None] * latent + noise
        points, new_log_det = component.forward(latent)
        before = base.at_squared_radii(squares) + log_det
        return points, before - base.log_density(latent) - new_log_det


@attrs.frozen(kw_only=True)
class RandomWalk:
    """Step in one parameter, with the others following. It reaches tails that the fit lacks.

    Where the fit is conditional on a hyperparameter, that is the one that steps.

    Parameters
    ----------
    scale
        The sd of the longest steps, in sds of the parameter.
    """

    scale: float = attrs.field(default=8.0, validator=attrs.validators.gt(0))

    def cost(self, target: po.Target) -> int:
        return 1

    def step(
        self, particles: Particles, path: GeometricPath, tuning: Tuning, rng: np.random.Generator
    ) -> Particles:
        return _local_step(self._propose, particles, path, tuning, rng)

    def _propose(
        self,
        component: TransformedDistribution,
        points: po.Array,
        sizes: po.Array,
        rng: np.random.Generator,
    ) -> tuple[po.Array, po.Array]:
        lengths, steps = self.scale * sizes * rng.standard_normal(len(sizes)), component.steps
        nonlinear = [i for i, step in enumerate(steps) if not isinstance(step, Affine)]
        if not nonlinear:
            shifts = steps[0].covariance / steps[0].sds[:, None]
            chosen = shifts[rng.integers(len(shifts), size=len(sizes))]
            return points + lengths[:, None] * chosen, np.zeros(len(sizes))
        transform = Composition(steps[rng.choice(nonlinear) :])
        latent, log_det = transform.inverse(points)
        latent[:, 0] += lengths
        points, new_log_det = transform.forward(latent)
        return points, log_det - new_log_det


def _local_step(
    propose: LocalProposal,
    particles: Particles,
    path: GeometricPath,
    tuning: Tuning,
    rng: np.random.Generator,
) -> Particles:
    """Each particle moves in one component of the fit, drawn by its share of the density there."""
    mixture, sizes = tuning.approximation, tuning.step_sizes
    if len(mixture.components) == 1:
        points, correction = propose(mixture.components[0], particles.points, sizes, rng)
        return path.accept(particles, path.at(points), rng, correction)

    def log_shares(points: po.Array) -> po.Array:
        terms = mixture.terms(points)
        return np.asarray(terms - log_sum_exp(terms))

    points, count = particles.points.copy(), len(sizes)
    before, correction = log_shares(points), np.zeros(count)
    labels = np.count_nonzero(np.exp(before[:-1]).cumsum(0) < rng.random(count), axis=0)
    for label in np.unique(labels):
        rows, component = np.flatnonzero(labels == label), mixture.components[label]
        points[rows], correction[rows] = propose(component, points[rows], sizes[rows], rng)
    correction += (log_shares(points) - before)[labels, np.arange(count)]
    return path.accept(particles, path.at(points), rng, correction)


@attrs.frozen(kw_only=True)
class HMC:
    """Hamiltonian Monte Carlo, for a target with a gradient.

    Parameters
    ----------
    leapfrog_steps
        In each trajectory.

    References
    ----------
    Neal (2011), Handbook of Markov Chain Monte Carlo, chapter 5.
    """

    leapfrog_steps: int = attrs.field(
        default=6, validator=[attrs.validators.instance_of(int), attrs.validators.ge(1)]
    )

    def cost(self, target: po.Target) -> int:
        if getattr(target, "gradient", None) is None:
            raise po.UnsupportedTarget("HMC needs the target's gradient.")
        # The gradient at both ends of every step, and then the density.
        return self.leapfrog_steps + 2

    def step(
        self, particles: Particles, path: GeometricPath, tuning: Tuning, rng: np.random.Generator
    ) -> Particles:
        target: Any = path.target
        normal, temperature = tuning.preconditioner, path.temperature

        def force(points: po.Array) -> po.Array:
            usable, gradients = (np.abs(points) < 1e300).all(1), np.zeros_like(points)
            if usable.any():
                gradients[usable] = target.gradient(points[usable]) @ normal.root
            # Any force gives a valid move, so the preconditioner stands in for the start.
            total = temperature * gradients - (1 - temperature) * normal.whiten(points)
            return np.asarray(np.clip(np.nan_to_num(total), -LARGEST_FORCE, LARGEST_FORCE))

        points, momentum = particles.points, rng.standard_normal(particles.points.shape)
        # Jitter keeps a trajectory from returning to where it began.
        size = (tuning.step_sizes * rng.uniform(0.5, 1.0, len(points)))[:, None]
        kinetic, push = squared_norms(momentum) / 2, force(points)
        for _ in range(self.leapfrog_steps):
            momentum += size / 2 * push
            points = points + (size * momentum) @ normal.root.T
            push = force(points)
            momentum += size / 2 * push
        return path.accept(particles, path.at(points), rng, kinetic - squared_norms(momentum) / 2)
