"""Taking turns among Markov kernels, and tuning their shares and step sizes."""

from collections.abc import Iterable, Sequence

import numpy as np

import posteriori as po
from posteriori.toolkit import MixtureDistribution
from posteriori_plugins.distributions.transforms import Affine, TransformedDistribution
from posteriori_plugins.mcmc.kernels import MarkovKernel, Tuning
from posteriori_plugins.mcmc.particles import GeometricPath, Particles

# Each particle draws its own step size, since no one size suits all parts of a funnel.
STEP_SIZES = 0.55 ** np.arange(12)
# A jump of more than two sds in a coordinate decorrelates it no further.
LARGEST_SQUARED_JUMP = 4.0
# Added to each kernel's share of the merit, so that none is starved.
LEAST_SHARE = 0.2
# Imaginary failures, which keep a size that was seldom tried from winning by luck.
PRIOR_TRIALS = 10
# A good size passes these shares of its odds to ever smaller ones, which free stuck particles.
SPILL = 0.1 * 0.75 ** np.arange(len(STEP_SIZES))
# Odds that every size has: while adapting, and afterwards.
EXPLORING_ODDS, FROZEN_ODDS = 0.015, 0.004
# Until something better is fitted, the approximation has heavy tails.
FIRST_DF = 3.0


def as_kernels(given: MarkovKernel | Iterable[MarkovKernel]) -> tuple[MarkovKernel, ...]:
    """One kernel or several, as a tuple."""
    kernels = tuple(given) if isinstance(given, Iterable) else (given,)
    if not kernels or not all(
        isinstance(k, MarkovKernel) and not isinstance(k, type) for k in kernels
    ):
        raise TypeError(
            "kernels must be one or more MarkovKernels such as PCN(), which have the methods "
            f"cost and step, not {given!r:.80}."
        )
    return kernels


def usable_kernels(kernels: Sequence[MarkovKernel], target: po.Target) -> list[MarkovKernel]:
    """Those that serve the target. If none does, raise UnsupportedTarget."""
    usable, reasons = [], []
    for kernel in kernels:
        try:
            kernel.cost(target)
        except po.UnsupportedTarget as refusal:
            reasons.append(str(refusal))
        else:
            usable.append(kernel)
    if not usable:
        raise po.UnsupportedTarget(" ".join(["No Markov kernel serves this target.", *reasons]))
    return usable


class KernelMixture:
    """Kernels, and how far each has carried particles of late at each step size.

    While `adapting` is on, the moves learn from the particles and are not exactly invariant.
    Once it is off, independent proposals come from the path's start alone.
    """

    def __init__(
        self, kernels: Sequence[MarkovKernel], path: GeometricPath, preconditioner: Affine
    ) -> None:
        self.kernels = usable_kernels(kernels, path.target)
        self.path, self.preconditioner, self.adapting = path, preconditioner, True
        first = TransformedDistribution((preconditioner,), FIRST_DF)
        self.approximation = MixtureDistribution([first], np.ones(1))
        self._costs = np.array([max(1, kernel.cost(path.target)) for kernel in self.kernels])
        self._jumps, self._trials = np.zeros((2, len(self.kernels), len(STEP_SIZES)))
        self._owed = np.zeros(len(self.kernels))

    @property
    def cost(self) -> int:
        """The most evaluations that one step of one particle takes."""
        return int(self._costs.max())

    @np.errstate(all="ignore")
    def step(self, particles: Particles, temperature: float, rng: np.random.Generator) -> Particles:
        """One step of every particle, by the kernel whose turn it is."""
        turn, proposal = self._next_turn(), self.path.start
        sizes = self._size_indices(turn, len(particles.points), rng)
        if self.adapting:
            proposal = MixtureDistribution([proposal, self.approximation], np.ones(2))
        tuning = Tuning(
            step_sizes=STEP_SIZES[sizes],
            preconditioner=self.preconditioner,
            approximation=self.approximation,
            proposal=proposal,
        )
        path = GeometricPath(self.path.target, self.path.start, temperature)
        moved = self.kernels[turn].step(particles, path, tuning, rng)
        if self.adapting:
            shifts = (moved.points - particles.points) @ self.preconditioner.whitener
            jumps = np.minimum(np.square(np.nan_to_num(shifts)), LARGEST_SQUARED_JUMP).mean(1)
            self._jumps[turn] = self._jumps[turn] / 2 + np.bincount(sizes, jumps, len(STEP_SIZES))
            self._trials[turn] = self._trials[turn] / 2 + np.bincount(sizes, None, len(STEP_SIZES))
        return moved

    def _next_turn(self) -> int:
        """Evaluations are shared by each kernel's mean squared jump for its cost."""
        tried = self._trials.sum(1)
        if self.adapting and not tried.all():
            return int(tried.argmin())
        merit = np.square(self._jumps.sum(1) / np.maximum(tried, 1) / self._costs) + 1e-300
        turns = (merit / merit.sum() + LEAST_SHARE) / self._costs
        self._owed += turns / turns.sum()
        turn = int(self._owed.argmax())
        self._owed[turn] -= 1
        return turn

    def _size_indices(self, turn: int, n: int, rng: np.random.Generator) -> po.Array:
        """Mostly those of the step sizes that carry farthest."""
        merit = (self._jumps[turn] / (self._trials[turn] + PRIOR_TRIALS)) ** 3 + 1e-300
        odds = merit / merit.sum()
        odds += np.convolve(odds, SPILL)[: len(odds)]
        odds += EXPLORING_ODDS if self.adapting else FROZEN_ODDS
        return rng.choice(len(odds), n, p=odds / odds.sum())


def run_chains(
    target: po.Target,
    kernels: MarkovKernel | Iterable[MarkovKernel],
    start: po.Gaussian,
    *,
    chains: int = 64,
    warmup: int = 200,
    steps: int = 500,
    rng: np.random.Generator | int | None = None,
) -> po.Array:
    """Free points of Markov chains, `(steps, chains, dim)`, for `Posterior.from_chains`.

    Parameters
    ----------
    start
        A normal of free points that roughly covers the target. The chains begin at its draws, and
        it sets the scale of their moves.
    warmup
        Steps that tune the kernels' shares and step sizes, and are discarded.
    """
    rng = np.random.default_rng(rng)
    affine = Affine.of(start)
    path = GeometricPath(target, TransformedDistribution((affine,), FIRST_DF))
    mixture = KernelMixture(as_kernels(kernels), path, affine)
    particles, states = (
        path.at(start.sample(chains, rng)),
        np.empty((steps, chains, len(start.mean))),
    )
    for _ in range(warmup):
        particles = mixture.step(particles, 1.0, rng)
    mixture.adapting = False
    for state in states:
        particles = mixture.step(particles, 1.0, rng)
        state[:] = particles.points
    return states
