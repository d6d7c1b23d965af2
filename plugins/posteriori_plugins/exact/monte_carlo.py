"""Simple Monte Carlo."""

import math
from typing import Any

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.exact.default import Exact
from posteriori_plugins.exact.draws import average_until_met, averaged

# A sampler gives all that was asked or nothing. Until its cost is known, a draw is taken to cost
# this many evaluations.
ASSUMED_COST = 100
# The first call asks for no fewer. If it overruns with this share of the budget left, and was no
# smaller than the last, it is tried again at a tenth of its size.
FEWEST_DRAWS, RETRY_BUDGET, RETRY_SIZE = 30, 1 / 3, 100
# A later call plans to use this share of what is left, which must be this many times the cheapest.
BUDGET_SHARE, LEAST_ROOM = 0.8, 1.5
# Neighbours are alike if their correlation is so many standard errors, and large enough to matter.
CORRELATION_ERRORS, LEAST_CORRELATION = 5, 0.02


@attrs.frozen(kw_only=True, eq=False)
class MonteCarlo:
    """Average over exact, independent draws. The error of a mean is its sd over sqrt(n).

    The evidence is the sampler's, if it has one.

    Parameters
    ----------
    sampler
        A Sampler or its name. By default `InverseCDF` in one dimension, and `Rejection` above it.
    draws
        Your own independent draws of the natural values, in place of a sampler: arrays by name,
        each with a leading axis of draws, or one array with a row for each draw. They are taken
        on trust, and the density is not evaluated. For a Markov chain, whose errors are larger,
        use `Posterior.from_chains`.
    """

    sampler: po.Sampler | str | None = None
    draws: Any = attrs.field(default=None, repr=lambda draws: "None" if draws is None else "...")

    def __attrs_post_init__(self) -> None:
        if self.sampler is not None and self.draws is not None:
            raise po.TargetError("Give MonteCarlo a sampler or draws, not both.")

    def integrate(
        self, target: po.Target, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.Posterior:
        stop.announce("monte_carlo")
        if self.draws is not None:
            points = _free_points(target.space, self.draws)
            return averaged(target, po.Draws(points, diagnostics=_dependence(target.space, points)))
        sampler = po.resolve(Exact() if self.sampler is None else self.sampler, "sampler")
        return average_until_met(target, stop, _Batches(sampler, target, rng, stop).extended)


@attrs.define(eq=False)
class _Batches:
    """Calls of one sampler, each as large as the budget is sure to allow."""

    sampler: po.Sampler
    target: po.Target
    rng: np.random.Generator
    stop: po.Stop
    batches: list[po.Draws] = attrs.field(factory=list)
    costs: list[int] = attrs.field(factory=list)
    first_size: float = math.inf

    def _affordable(self) -> float:
        if not self.batches:
            return max(min(self.stop.remaining / ASSUMED_COST, self.first_size), FEWEST_DRAWS)
        size, cost = len(self.batches[-1].points), self.costs[-1]
        if self.stop.remaining < LEAST_ROOM * min(self.costs):
            return 0
        # The last call's cost included its set-up, so a larger one costs less for each draw.
        return BUDGET_SHARE * self.stop.remaining * size / max(cost, 1e-9)

    def extended(self, n: int) -> po.Draws:
        while (missing := n - sum(len(batch.points) for batch in self.batches)) > 0:
            if (size := int(min(missing, self._affordable()))) < 1:
                break
            before = self.stop.remaining
            try:
                drawn = self.sampler.sample(self.target, size, rng=self.rng)
            except po.BudgetExhausted:
                if self.batches:
                    break
                if size < RETRY_SIZE or self.stop.remaining < RETRY_BUDGET * before:
                    raise
                self.first_size = size // 10
                continue
            self.batches.append(drawn if isinstance(drawn, po.Draws) else po.Draws(drawn))
            self.costs.append(before - self.stop.remaining)
            if any(diagnostic.fault == "model" for diagnostic in self.batches[-1].diagnostics):
                break
        largest = max(self.batches, key=lambda batch: len(batch.points))
        return attrs.evolve(
            largest,
            points=np.concatenate([batch.points for batch in self.batches]),
            log_evidence=_evidence(self.batches),
            diagnostics=list({d.code: d for b in self.batches for d in b.diagnostics}.values()),
        )


def _evidence(batches: list[po.Draws]) -> po.Estimate | None:
    # Calls may share the error of one rule, so pooling their evidence would understate it.
    known = [batch.log_evidence for batch in batches if batch.log_evidence is not None]
    return min(known, key=lambda estimate: estimate.error, default=None)


def _free_points(space: po.Space, draws: Any) -> po.Array:
    if hasattr(draws, "keys"):
        values: Any = {name: draws[name] for name in space.supports if name in draws}
    else:
        values = np.asarray(draws, dtype=float)
        values = values[:, None] if values.ndim == 1 and space.layout.size == 1 else values
    points = space.unconstrain(values)
    if points.ndim != 2 or len(points) < 2:
        raise po.TargetError(
            f"draws needs one leading axis of two draws or more, before the shapes "
            f"{space.layout.shapes}, but has {points.shape[:-1]}."
        )
    if (outside := ~np.isfinite(points)).any():
        row, column = np.argwhere(outside)[0]
        raise po.TargetError(
            f"Draw {row} of {space.labels[column]} is NaN, or not strictly inside its support; "
            f"so are {outside.any(1).sum() - 1:,} more draws."
        )
    return points


def _dependence(space: po.Space, points: po.Array) -> list[po.Diagnostic]:
    """A diagnostic if neighbouring draws are alike, as in a Markov chain."""
    signs = np.sign(points - np.median(points, axis=0))
    correlations = (signs[1:] * signs[:-1]).mean(0)
    if correlations.max() < max(CORRELATION_ERRORS / len(points) ** 0.5, LEAST_CORRELATION):
        return []
    return [
        po.Diagnostic(
            f"Neighbouring draws of {space.labels[correlations.argmax()]} are alike, so they may "
            "not be independent, and the errors may be too small.",
            "For a Markov chain use Posterior.from_chains. Shuffle draws that were only sorted.",
            code="dependent_draws",
        )
    ]
