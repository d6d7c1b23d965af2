"""Laplace's approximation at each of many modes."""

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori_plugins.approximation.incremental import refined
from posteriori_plugins.distributions.student_mixture import StudentMixture
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.modes.relevance import log_relevance

# Laplace's masses are only a guess, so light modes get more than their share, by this power.
FLATTENING = 0.8


@attrs.frozen(kw_only=True)
class LaplaceMixture:
    """Student's t at every mode, with Laplace's shape and mass.

    It serves hundreds of nearly normal modes, as under spike-and-slab priors, and the dozens that
    label switching makes. Where its weights are uneven, it adds components and refits by EM.

    Parameters
    ----------
    modes
        The ModeFinder, or its name, for when no earlier stage has found them.
    refits
        The most rounds of that.

    References
    ----------
    Gelman et al. (2013), Bayesian Data Analysis, third edition, section 13.3.
    """

    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)
    refits: int = attrs.field(default=10, validator=attrs.validators.ge(0))

    def approximate(self, target: po.Target, *, rng: np.random.Generator) -> po.Approximation:
        return self._fit(target, po.State(), rng)

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        return state.with_approximation(self._fit(target, state, rng))

    def _fit(
        self, target: po.Target, state: po.State, rng: np.random.Generator
    ) -> po.Approximation:
        found = known_modes(self.modes, target, state, rng)
        weights = np.maximum(np.exp(FLATTENING * log_relevance(target.space, found)), 1e-300)
        mixture = StudentMixture([mode.gaussian for mode in found], weights)
        return po.Approximation(
            distribution=refined(target, mixture, 0 if found.diagnostics else self.refits, rng),
            log_evidence=float(special.logsumexp([mode.log_mass for mode in found])),
            diagnostics=found.diagnostics,
        )
