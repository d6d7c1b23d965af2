"""Fitting a model again without one observation.

Its predictive density is then the ratio of the two evidences, which holds however far it lies from
what the others predict.
"""

import functools
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import DOMAIN_ERRORS
from posteriori._base.estimate import Estimate
from posteriori._base.types import Array, Function
from posteriori._base.validation import DEFAULT_TOL
from posteriori._estimation.solution import Solution
from posteriori._estimation.source import Source
from posteriori._model.model import Model
from posteriori._model.pointwise import PointwiseDensity
from posteriori._model.protocols import Target
from posteriori._model.user_density import UserDensity

# From rows of natural values to the terms `(points, observations)`.
type RowTerms = Callable[[Array], Array]

# A refit is held to this many times the fit's `tol`, which is still less than reweighting is.
SLACK = 2
# So many draws are pushed this many times as far from the mean, to find walls. So many of the
# lines that meet one are bisected, so often.
PROBES, PUSH, MOST_LINES, BISECTIONS = 32, 4.0, 8, 20


class _Without(UserDensity):
    """A log density less one of its terms, or less none."""

    def __init__(
        self, target: Target, terms: RowTerms, rest: Function | None, omit: int | None
    ) -> None:
        super().__init__(lambda *_, **__: None, target.space, True, "log likelihood")
        self._terms, self._rest, self._omit = terms, rest, omit

    def call(self, values: Mapping[str, Any]) -> Array:
        rows = np.hstack([value.reshape(len(value), -1) for value in values.values()], dtype=float)
        terms = self._terms(rows)
        total = terms.sum(1) if self._omit is None else np.delete(terms, self._omit, axis=1).sum(1)
        return np.asarray(total if self._rest is None else total + self._rest(rows, terms))


class Refits:
    """Refits of one Posterior, each of which starts from it."""

    def __init__(self, solution: Solution, source: Source, terms: RowTerms) -> None:
        self._solution, self._source, self._terms = solution, source, terms
        self._target = source.checked()
        self._rng = np.random.default_rng(zlib.crc32(solution.points[:64].tobytes()))
        # Under a flat prior a run gives no evidence, so the priors then go inside the density.
        self._priors = solution.priors if solution.proper else None

    @np.errstate(all="ignore")
    def _rest(self, rows: Array, terms: Array) -> Array:
        """All of the log density but the terms, the Jacobian and the priors that are kept apart."""
        target, priors = self._target, self._solution.priors
        remainder = getattr(target, "remainder", None)
        # A difference, as below, is mere rounding wherever a term is huge.
        if remainder and self._terms is getattr(target, "pointwise", None):
            found = remainder(rows)
            return np.asarray(found - self._priors.of_rows(rows) if self._priors else found)
        points = target.space.unconstrain(rows)
        rest = target.log_density(points) - target.space.log_jacobian(points) - terms.sum(1)
        log_prior = priors.of_rows(rows) if priors else np.full(len(rows), np.nan)
        # Where a term is -inf, it hides the rest.
        rest = np.where(np.isfinite(terms).all(1), rest, log_prior)
        return np.asarray(rest - log_prior if self._priors else rest)

    def evidence(self, omit: int | None) -> tuple[Estimate, list[Diagnostic]]:
        """The log evidence without an observation, and the reasons to doubt it."""
        target, tol = self._target, SLACK * (self._solution.tol or DEFAULT_TOL)
        kernel = getattr(target, "kernel", None)
        is_whole = isinstance(kernel, PointwiseDensity) and self._terms == kernel.terms
        rest = None if is_whole and self._priors else self._rest
        model = Model(_Without(target, self._terms, rest, omit), self._priors, None, None, None)
        model.batch_size = getattr(target, "batch_size", None)
        found = self._source.infer(model, start=self._solution, tol=tol, rng=self._rng)
        # Only the evidence is needed, so a mean that is missing or rough does no harm.
        doubts = [d for d in found.diagnostics if not d.about_moments and d.code != "tolerance"]
        return found.log_evidence or Estimate(np.nan, np.inf), doubts

    @functools.cached_property
    def whole(self) -> tuple[Estimate, list[Diagnostic]]:
        """The same with every observation."""
        known = self._solution.log_evidence
        return (known, []) if known is not None else self.evidence(None)

    @np.errstate(all="ignore")
    def walls(self) -> set[int]:
        """The observations that cut the posterior off, as the largest does under a uniform model.

        Without one, there is mass where the fit has no point, which no weight can show.
        """
        solution, target, space = self._solution, self._target, self._target.space
        inside = solution.points[solution.weighted.resample(PROBES, np.random.default_rng(0))]
        outside = inside + (PUSH - 1) * (inside - solution.weights @ solution.points)
        inside, outside = (
            np.tile(inside, (2, 1)),
            np.vstack([outside, 2 * inside.mean(0) - outside]),
        )

        def is_past(points: Array) -> Array:
            return np.asarray(target.log_density(points) == -np.inf)

        # One at a time, since the density gives no bound on its memory here.
        lines = [i for i, point in enumerate(outside) if is_past(point[None])[0]][:MOST_LINES]
        inside, outside, found = inside[lines], outside[lines], set[int]()
        for _ in range(BISECTIONS if lines else 0):
            past = is_past(middle := (inside + outside) / 2)[:, None]
            inside, outside = np.where(past, inside, middle), np.where(past, middle, outside)
        for row in space.natural(outside):
            if solution.priors and solution.priors.of_rows(row[None])[0] == -np.inf:
                continue
            try:
                impossible = np.flatnonzero(~(self._terms(row[None])[0] > -np.inf))
            except DOMAIN_ERRORS:  # The whole point is refused, for no one observation.
                continue
            found.update(impossible.tolist() if len(impossible) == 1 else ())
        return found
