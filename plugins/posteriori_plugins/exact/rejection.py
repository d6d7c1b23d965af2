"""Rejection sampling."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import MixtureDistribution, StagedIntegrator, precision, remaining, resample
from posteriori_plugins.approximation.given import distribution_of, is_fitted
from posteriori_plugins.approximation.starting import covering_distribution
from posteriori_plugins.approximation.transport import Transport
from posteriori_plugins.exact.draws import as_draws, average_until_met
from posteriori_plugins.exact.envelope import MARGIN, Probes, guarded, probe
from posteriori_plugins.mcmc.kernel_mixture import GeometricPath, Particles
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart

MOST_DIM = 50
LEAST_RATE = 1e-5
LARGEST_BATCH = 2**15
# After so many draws, their own rate is trusted over the probes'.
TRUSTED_DRAWS = 20
# A request is refused at once if it passes what the budget should yield by this factor and count.
LUCKY_FACTOR, LUCKY_DRAWS = 1.2, 5
# Evaluations left for the checks that follow every run: at most so many, and one in so many.
MOST_SPARE, SPARE_ONE_IN = 400, 20
INSTEAD = 'Use po.infer with method="auto", and take its draws.'


@attrs.frozen(kw_only=True)
class Rejection(StagedIntegrator):
    """Keep each draw from a proposal q with probability p / (M q). What is kept is exact.

    The mean of p / q over all proposals is the evidence, and `details` has the acceptance rate.

    The method's own M is the largest ratio met, at probes far into the tails or at any proposal.
    When it rises, every earlier proposal is judged again by the new M.

    Parameters
    ----------
    proposal
        SciPy distributions of the natural values, by name or one for all, or a `Distribution` of
        free points: these are used as they are. Or an Approximator or its name, whose
        distribution is mixed with heavier tails. By default, `Transport`.
    envelope, log_envelope
        M, or its log, for the density as you wrote it and a proposal that is used as it is. If
        the density is found above M q, the run stops with a TargetError that says where.
    modes
        The ModeFinder, or its name, for when no earlier stage has found them.

    References
    ----------
    von Neumann (1951), Applied Mathematics Series 12; Caffo, Booth and Davison (2002),
    Biometrika 89(4), 745-754.
    """

    proposal: Any = None
    envelope: float | None = None
    log_envelope: float | None = None
    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)

    def __attrs_post_init__(self) -> None:
        for name, least in ("envelope", 0), ("log_envelope", -math.inf):
            if (value := getattr(self, name)) is None:
                continue
            if not (isinstance(value, numbers.Real) and least < float(value) < math.inf):
                raise po.TargetError(f"{name} must be finite and above {least}, not {value!r}.")
            if self.proposal is None or is_fitted(self.proposal):
                raise po.TargetError(f"{name} needs the distribution it is for, as proposal=.")
        if self.envelope is not None and self.log_envelope is not None:
            raise po.TargetError("Give envelope or log_envelope, not both.")

    def sample(self, target: po.Target, n: int, *, rng: np.random.Generator) -> po.Draws:
        run = self._prepare(target, po.State(), rng)
        most = LUCKY_FACTOR * run.expected_rate * remaining(target) + LUCKY_DRAWS
        if n > most and not run.improper:
            raise run.shortage(n)
        draws = run.extended(n, lambda: remaining(target))
        if len(draws.points) < n:
            raise run.shortage(n)
        return draws

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        run = self._prepare(target, state, rng)
        stop.announce("rejection")

        def extended(n: int) -> po.Draws:
            spare = min(MOST_SPARE, stop.remaining // SPARE_ONE_IN)
            draws = run.extended(n, lambda: stop.remaining - spare)
            if len(draws.points) < 2:
                raise run.shortage(n)
            return draws

        return state.with_posterior(average_until_met(target, stop, extended), stop)

    def _prepare(self, target: po.Target, state: po.State, rng: np.random.Generator) -> _Run:
        if (dim := target.space.dim) > MOST_DIM:
            raise po.UnsupportedTarget(
                f"Rejection serves up to {MOST_DIM} dimensions, and this target has {dim}. "
                + INSTEAD
            )
        proposal, guess, diagnostics = self._distributions(target, state, rng)
        probes = probe(target, guess, rng)
        proposal = guarded(guess, probes) if proposal is None else proposal
        given = self.log_envelope if self.envelope is None else math.log(self.envelope)
        run = _Run(GeometricPath(target, proposal), probes, given, diagnostics, rng)
        if run.expected_rate < LEAST_RATE and not run.improper:
            where = target.space.describe(probes.points[probes.log_ratios(proposal).argmax()])
            cause = f"the target is far above the proposal at {where}"
            raise po.UnsupportedTarget(
                f"Rejection would keep about {run.expected_rate:.1g} of its proposals, because "
                + (cause if given is None else "the envelope is far above the target")
                + f". A proposal's tails must be at least as heavy as the target's. {INSTEAD}"
            )
        return run

    def _distributions(
        self, target: po.Target, state: po.State, rng: np.random.Generator
    ) -> tuple[po.Distribution | None, po.Distribution, list[po.Diagnostic]]:
        """The user's own proposal if any, a guess at the posterior, and the model's diagnostics."""
        wanted = self.proposal if self.proposal is not None else state.proposal
        given, diagnostics = distribution_of(
            Transport(modes=self.modes) if wanted is None else wanted, target, state, rng
        )
        if wanted is None:
            return None, given, diagnostics
        # Only a search of our own can find the modes that another's proposal misses.
        found = known_modes(self.modes, target, state, rng)
        start, diagnostics = covering_distribution(target, found), list(found.diagnostics)
        if self.proposal is None or is_fitted(self.proposal):
            return None, MixtureDistribution([given, start], np.array([3, 1])), diagnostics
        return given, start, diagnostics


class _Run:
    """Proposals so far. Each has a level, its log ratio less log u, and is kept if above log M."""

    def __init__(
        self,
        path: GeometricPath,
        probes: Probes,
        given: float | None,
        diagnostics: list[po.Diagnostic],
        rng: np.random.Generator,
    ) -> None:
        self.path, self.probes, self.diagnostics, self.rng = path, probes, diagnostics, rng
        self.improper = any(diagnostic.improper for diagnostic in diagnostics)
        self.fixed = given is not None
        self.log_envelope = -math.inf if given is None else given
        self.points: list[po.Array] = []
        self.levels: list[po.Array] = []
        self.proposed, self.kept = 0, 0
        # The sums of the ratios and of their squares, in units of M.
        self.sums = np.zeros(2)
        if not self.improper:
            self._cover(probes.points, probes.log_ratios(path.start))

    @property
    def expected_rate(self) -> float:
        if self.kept > TRUSTED_DRAWS:
            return self.kept / self.proposed
        return math.exp(min(0, self.probes.log_evidence - self.log_envelope))

    def shortage(self, n: int) -> po.BudgetExhausted:
        rate = max(self.expected_rate, 1e-300)
        return po.BudgetExhausted(
            f"Rejection keeps about {rate:.2g} of its proposals, so {n:,} draws need about "
            f"{n / rate:,.0f} evaluations, more than max_evaluations leaves. Raise it. {INSTEAD}"
        )

    def _cover(self, points: po.Array, log_ratios: po.Array) -> None:
        """Raise M above these ratios, and judge the earlier proposals again."""
        top, target = float(log_ratios.max()), self.path.target
        if top <= self.log_envelope + 1e-9 + 8 * precision(target) * abs(top) and top < math.inf:
            return
        if self.fixed or top == math.inf:
            where = target.space.describe(points[log_ratios.argmax()])
            raise po.TargetError(
                f"The envelope is violated, so the draws would be biased: at {where} the log of "
                f"the density over the proposal's is {top:.9g}"
                + (f", above log M = {self.log_envelope:.9g}. " if self.fixed else ". ")
                + "The proposal must cover the posterior, with tails at least as heavy. Widen it, "
                "raise the envelope, or leave both out to have them found."
            )
        self.sums *= np.exp(np.array([1, 2]) * (self.log_envelope - top - MARGIN))
        self.log_envelope = top + MARGIN
        earlier, self.points, self.levels = zip(self.points, self.levels, strict=True), [], []
        self.kept = 0
        for batch in earlier:
            self._keep(*batch)

    def _keep(self, points: po.Array, levels: po.Array) -> None:
        taken = levels > self.log_envelope
        self.points.append(points[taken])
        self.levels.append(levels[taken])
        self.kept += len(self.levels[-1])

    def _add(self, batch: Particles) -> None:
        log_ratios = batch.log_ratio
        self._cover(batch.points, log_ratios)
        ratios = np.exp(log_ratios - self.log_envelope)
        self.sums += ratios.sum(), ratios @ ratios
        self.proposed += len(ratios)
        self._keep(batch.points, log_ratios + self.rng.standard_exponential(len(ratios)))

    def extended(self, n: int, room: Callable[[], int]) -> po.Draws:
        """The first `n` draws, or as many as there is `room` in the budget for."""
        if self.improper:  # There are no exact draws to be had, as the diagnostics say.
            rows = self.rng.permutation(resample(self.probes.weights, n, self.rng))
            return as_draws(self.probes.points[rows], None, self.diagnostics)
        while self.kept < n and room() > 0:
            missing = n - self.kept
            size = (missing + 2 * math.sqrt(missing)) / max(self.expected_rate, LEAST_RATE)
            self._add(self.path.draw(int(min(size + 16, LARGEST_BATCH, room())), self.rng))
        if not self.kept:
            raise self.shortage(n)
        mean, square = self.sums / self.proposed
        value = self.log_envelope + math.log(mean)
        error = math.sqrt(max(square / mean**2 - 1, 0) / max(self.proposed - 1, 1))
        return as_draws(
            np.concatenate(self.points)[:n],
            po.Estimate(value, error + precision(self.path.target) * (16 + 2 * abs(value))),
            self.diagnostics,
            acceptance_rate=self.kept / self.proposed,
            log_envelope=self.log_envelope,
        )
