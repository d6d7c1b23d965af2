"""The states of replicated chains, kept in bounded memory, and checks that they mixed."""

import numpy as np
from scipy import special

import posteriori as po
from posteriori_plugins.mcmc.particles import Particles

MOST_NUMBERS, FEWEST_STATES = 2**23, 32
# States are kept for this many times the independent draws that tol, or the coarsest, asks for.
OVERSAMPLING, COARSEST_TOL = 12, 0.02
# With too little memory for tol, states this many steps apart are as independent as they get.
WIDEST_SPACING = 4
# The least and most share of the states that count as the worst covered. Between them it is tol.
WORST_SHARES = (0.003, 0.02)
# A drift is real above this many standard errors, which allows for testing every coordinate.
DRIFT_ERRORS = 4.5
# The largest share of a quantity's variance that may lie between whole chains.
MOST_BETWEEN = 0.18
# With this many states, an overlap of 4/13 is seen as one above the limit less than once in 1e6.
SHIFTED_STATES, MOST_OVERLAP = 48, 0.7
# With fewer, an overlap is too noisy to judge.
FEWEST_SHIFTED = 12
# Chains must be about this many correlation times long to get below MOST_BETWEEN.
MIXING_TIMES = 10


class Trace:
    """Evenly spaced states of every chain. When it is full, the spacing doubles.

    Parameters
    ----------
    log_weights
        One for each replicate, whose chains are adjacent.
    """

    def __init__(self, particles: Particles, log_weights: po.Array, tol: float) -> None:
        self.log_weights, self.steps, self._spacing = log_weights, 0, 1
        self._states = [particles]
        chains, dim = particles.points.shape
        useful, affordable = OVERSAMPLING / min(tol, COARSEST_TOL) ** 2, MOST_NUMBERS / max(dim, 3)
        self._most = int(max(FEWEST_STATES, affordable // chains))
        self._room = int(np.clip(useful // chains, FEWEST_STATES, self._most))
        self._cramped = self._most * chains < 2 / tol**2

    @property
    def exhausted(self) -> bool:
        """Whether memory, and no longer the chains' length, limits the accuracy."""
        return self._cramped and self._spacing > WIDEST_SPACING

    def add(self, particles: Particles) -> None:
        self.steps += 1
        if self.steps % self._spacing == 0:
            self._states.append(particles)
            if len(self._states) > self._room:
                self._states, self._spacing = self._states[::2], 2 * self._spacing
                self._room = min(self._most, 3 * self._room // 2)

    @property
    def states(self) -> Particles:
        """In the order of replicate, chain and time."""
        return Particles.by_chain(self._states)

    def posterior(self, target: po.Target) -> tuple[po.Posterior, Particles]:
        """The posterior, and its states."""
        kept = self.states
        points = kept.points.reshape(len(self.log_weights), -1, target.space.dim)
        log_weights = np.broadcast_to(self.log_weights[:, None], points.shape[:2])
        return po.Posterior.from_replicates(target, points, log_weights), kept

    def _by_chain(self, features: po.Array) -> tuple[po.Array, po.Array, po.Array]:
        """The features by replicate, chain and time; their variance; its share between chains."""
        states = features.reshape(len(self.log_weights), -1, len(self._states), features.shape[1])
        variance = features.var(0) + 1e-12
        return states, variance, states.mean(2).var((0, 1)) / variance

    def steps_to_mix(self, features: po.Array) -> float:
        """About the fewest steps that the chains will need, from how far they have moved.

        Over s steps of a correlation time t, the share within chains is about s / (s + 3 t).
        """
        between = self._by_chain(features)[2].max()
        return float(MIXING_TIMES * self.steps * between / (3 * max(1 - between, 1e-9)))

    def doubts(
        self, features: po.Array, log_ratios: po.Array, labels: list[str], tol: float, remedy: str
    ) -> list[po.Diagnostic]:
        """Signs of poor mixing in bounded functions of each coordinate and of the log density."""
        features = with_worst_covered(features, log_ratios, tol)
        names = [*labels, "the log density", "visits to the hardest neck or tail"]
        states, variance, between = self._by_chain(features)
        if between.max() > MOST_BETWEEN:
            cause = (
                f"The particles' moves did not mix: after {self.steps:,} steps, "
                f"{between.max():.0%} of the variance of {names[between.argmax()]} still lies "
                "between chains that never met, so a part of the posterior may be missing or "
                "misweighed."
            )
            return [po.Diagnostic(cause, remedy, code="not_mixed")]
        early, late = (half.mean((1, 2)) for half in np.array_split(states, 2, axis=2))
        weights = special.softmax(self.log_weights)
        drift = weights @ (late - early)
        error = np.sqrt(weights**2 @ np.square(late - early - drift))
        excess = np.abs(drift) - np.maximum(DRIFT_ERRORS * error, 2 * tol * np.sqrt(variance))
        if excess.max() > 0:
            cause = (
                f"The particles' moves did not mix: after {self.steps:,} steps they are still "
                f"drifting in {names[excess.argmax()]}."
            )
            return [po.Diagnostic(cause, remedy, code="not_mixed")]
        return []


def with_worst_covered(features: po.Array, log_ratios: po.Array, tol: float) -> po.Array:
    """The features, and whether each state is among those that the proposal covers worst.

    Where a neck goes on beyond the moves' reach, these belong to a few chains that are stuck in it,
    however long the run.
    """
    worst = log_ratios > np.quantile(log_ratios, 1 - np.clip(tol, *WORST_SHARES))
    return np.column_stack([features, worst])


def confinement(
    target: po.Target, states: Particles, rng: np.random.Generator, stop: po.Stop
) -> list[po.Diagnostic]:
    """A doubt if the states fill a thinner slab than the density does.

    Moves that are scaled to the particles' own spread mix well inside such a slab, and never
    leave it. But any distribution overlaps itself by at most 4/13 when it is shifted by three of
    its sds, so a shift that the density hardly notices betrays them.
    """
    sds = states.points.std(0) + 1e-300
    scaled = (states.points - states.points.mean(0)) / sds
    variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    shift = 3 * np.sqrt(max(variances[0], 0)) * axes[:, 0] * sds
    shifts = np.concatenate([shift[None], 3 * np.diag(sds)])
    count = min(SHIFTED_STATES, stop.remaining // len(shifts))
    if count < FEWEST_SHIFTED:
        return []
    before = states.take(rng.integers(len(scaled), size=count))
    after = target.log_density((before.points + shifts[:, None]).reshape(-1, len(sds)))
    overlaps = np.exp(np.minimum(after.reshape(-1, count) - before.log_target, 0)).mean(1)
    if overlaps.max() < MOST_OVERLAP:
        return []
    label = target.space.labels[np.abs(shifts[overlaps.argmax()] / sds).argmax()]
    cause = (
        f"The particles' moves did not mix: along {label} they stayed within a small part of the "
        "posterior's width."
    )
    return [po.Diagnostic(cause, "Give a wider start, or leave it out.", code="not_mixed")]
