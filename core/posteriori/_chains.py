"""The design of Markov chains, whose points are correlated."""

from __future__ import annotations

import attrs
import numpy as np

from posteriori._designs import widening
from posteriori._results import Diagnostic
from posteriori._types import Array


@attrs.frozen(eq=False)
class Chained:
    """Markov chains that ran side by side, stored step by step. They may interact."""

    steps: int
    chains: int

    def error(self, weights: Array, influence: Array) -> Array:
        terms = (influence * weights).reshape(len(influence), self.steps, self.chains)
        # The sum over chains shows interaction; single chains show the rest, with less noise.
        together, apart = self._spread(terms.sum(2, keepdims=True)), self._spread(terms)
        return np.asarray(np.where(together > 1.6 * apart, together, apart))

    def _spread(self, terms: Array) -> Array:
        """By Geyer's initial monotone sequence (1992, Statistical Science 7(4))."""
        steps = self.steps
        power = np.square(np.abs(np.fft.rfft(terms, 2 * steps, axis=1))).sum(2)
        covariance = np.fft.irfft(power, axis=1)[:, : steps - steps % 2]
        pairs = covariance[:, 0::2] + covariance[:, 1::2]
        pairs = np.maximum(np.minimum.accumulate(pairs, axis=1), 0)
        variance = np.maximum(2 * pairs.sum(1) - covariance[:, 0], covariance[:, 0] / 4)
        window = 4 * (pairs > 0).sum(1) + 1
        degrees = np.maximum(steps * terms.shape[2] / window, 1)
        return np.asarray(np.sqrt(variance * (1 + 1 / degrees)) * widening(degrees))

    def evidence_error(self, weights: Array) -> float:
        return float(self.error(np.ones_like(weights), weights[None] - weights.mean())[0])

    def diagnostics(self, effective: float) -> list[Diagnostic]:
        """Doubts about chains that are worth `effective` independent draws in all."""
        if effective >= 10 * self.chains:
            return []
        return [
            Diagnostic(
                f"Each chain is worth only {effective / self.chains:.1f} independent draws, too "
                "few to show that it has forgotten its start.",
                "Run the chains for longer.",
                code="short_chains",
            )
        ]
