"""Running tuned chains until their errors are small enough, and judging them."""

import math

import numpy as np

import posteriori as po
from posteriori.toolkit import growth_factor
from posteriori_plugins.hamiltonian.dynamics import STAGES
from posteriori_plugins.hamiltonian.means import RunningMeans
from posteriori_plugins.hamiltonian.warmup import Tuned

# A trajectory's time is drawn between these multiples of the tuned one.
TIME_RANGE = (0.6, 1.4)
# The chains make at least so many transitions, and states for this share of the independent draws
# that `tol` stands for, since control variates do nothing for a quantile.
FEWEST_TRANSITIONS, QUANTILE_SHARE = 40, 0.6
LEAST_GROWTH, MOST_GROWTH = 1.15, 3.0
# The kept states hold at most this many numbers, and are this many times those draws. Past either
# limit they are thinned.
MOST_NUMBERS, OVERSAMPLING = 2**25, 4
FEWEST_KEPT = 8
# Steps of a lower rank than this are short. Where even they diverge, the chains cannot go.
SHORT = 0.25
# The largest share of an entry's variance that may lie between whole chains: an R-hat of 1.05.
MOST_BETWEEN = 0.1
# The chains still drift if their log density moves between their halves by this many errors.
DRIFT_ERRORS = 5.0
# A chain that is caught in a narrow place makes the errors shrink too slowly. Each time that the
# transitions which they call for grow by the first factor, while short steps diverge, a level is
# added: one in so many of the last level's transitions takes steps that many times shorter.
SETBACK, FINER, MOST_LEVELS = 2.0, 4, 2


class Sampling:
    """The states of frozen chains, and all that judges them."""

    def __init__(self, tuned: Tuned, tol: float) -> None:
        self.tuned, self.chains, self.transitions = tuned, tuned.chains, 0
        self._space, count = tuned.dynamics.target.space, len(tuned.chains.values)
        self._means = RunningMeans(self._space, tuned.dynamics.coordinates.metric, tuned.chains)
        useful = OVERSAMPLING / tol**2 / count
        self._room = int(
            max(
                2 * FEWEST_KEPT,
                min(MOST_NUMBERS / tuned.chains.points.size, max(useful, 2 * FEWEST_TRANSITIONS)),
            )
        )
        self._kept: list[po.Array] = []
        self._spacing, self._short, self._short_divergences = 1, 0, 0
        self._levels, self._least_needed = 0, math.inf
        self.divergences, self.has_walls = 0, False
        self.log_ratios: list[po.Array] = []
        """For each transition, the latent log density over a standard normal's, less constants."""
        self.least = math.ceil(max(FEWEST_TRANSITIONS, QUANTILE_SHARE / tol**2 / count))

    @property
    def cost(self) -> float:
        """The evaluations of a usual transition."""
        steps = max(1, self.tuned.time / self.tuned.step) * (1 + self._levels * (1 - 1 / FINER))
        return STAGES * len(self.chains.values) * steps

    @property
    def short_divergences(self) -> float:
        """The share of the trajectories of short steps that diverged."""
        return self._short_divergences / max(self._short, 1)

    def extend(self, goal: float, rng: np.random.Generator, stop: po.Stop) -> bool:
        """Go on to so many transitions. Returns whether the budget allowed them."""
        dynamics, _, usual, time = self.tuned
        while self.transitions < goal:
            level = sum(self.transitions % FINER**k == 0 for k in range(1, self._levels + 1))
            step = usual / FINER**level
            steps = max(1, int(time / step * rng.uniform(*TIME_RANGE) + rng.random()))
            if (steps * STAGES + 1) * len(self.chains.values) > stop.remaining:
                return False
            chains, moves = dynamics.transition(self.chains, step, steps, rng)
            self.chains, self.transitions = chains, self.transitions + 1
            self._means.add(chains)
            self.log_ratios.append(chains.values + np.vecdot(chains.latent, chains.latent) / 2)
            is_short = moves.step_ranks < SHORT
            self._short += int(is_short.sum())
            self._short_divergences += int((moves.diverged & is_short).sum())
            self.divergences += int(moves.diverged.sum())
            self.has_walls |= bool(moves.met_a_wall.any())
            if self.transitions % self._spacing == 0:
                self._kept.append(chains.points)
            if len(self._kept) >= self._room and len(self._kept) % 2 == 0:
                self._kept, self._spacing = self._kept[1::2], 2 * self._spacing
        return True

    def refine_if_caught(self, shortfall: float) -> None:
        """Every step keeps the target, so the states so far stay."""
        needed = self.transitions * shortfall**2
        self._least_needed = min(self._least_needed, needed)
        if needed > SETBACK * self._least_needed and self._short_divergences:
            self._levels, self._least_needed = min(self._levels + 1, MOST_LEVELS), needed

    def next_goal(self, shortfall: float) -> float:
        return self.transitions * max(LEAST_GROWTH, growth_factor(shortfall, MOST_GROWTH))

    def posterior(self, target: po.Target, *, is_exact: bool) -> po.Posterior:
        """`is_exact` says that the gradient is the density's own, and so can be a control."""
        means = self._means.estimate(controlled=is_exact and not self.has_walls)
        return po.Posterior.from_chains(target, np.array(self._kept), independent=True).annotated(
            means=means,
            divergences=self.divergences,
            transitions=self.transitions,
            step=self.tuned.step,
        )

    def mixing(self) -> list[po.Diagnostic]:
        """A doubt if the chains differ from each other, or from their own beginnings."""
        between, ratios = self._means.between_chains(), np.array(self.log_ratios)
        early, late = (half.mean(0) for half in np.array_split(ratios, 2))
        changes = late - early
        if between.max() > MOST_BETWEEN:
            label = self._space.layout.labels[between.argmax()]
            cause = (
                f"{between.max():.0%} of the variance of {label} still lies between chains that "
                "never met, so they may be in separate modes"
            )
        elif abs(changes.mean()) > DRIFT_ERRORS * changes.std() / len(changes) ** 0.5 + 1e-6:
            cause = "they are still drifting"
        else:
            return []
        return [
            po.Diagnostic(
                f"The chains did not mix: after {self.transitions:,} transitions, {cause}.",
                "Raise max_evaluations. If the model has a symmetry, such as labels or signs that "
                "can be swapped, remove it. If a parameter is not identified, give it a prior.",
                code="not_mixed",
            )
        ]

    def transitions_to_mix(self) -> float:
        """About the fewest that the chains will need, from how far they have moved."""
        between = self._means.between_chains().max()
        return float(self.transitions * between / max(1 - between, 1e-9) / MOST_BETWEEN)

    def divergence(self) -> po.Diagnostic:
        return po.Diagnostic(
            f"{self.short_divergences:.1%} of the trajectories diverge even with short steps, "
            "so the chains may be kept out of a narrow part of the posterior.",
            "Give the scales priors that keep them from zero, or write the hierarchy in its other "
            "form: non-centred where groups have little data.",
            code="divergent",
        )
