"""A fitted nonlinear map of a normal distribution."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.approximation.adaptation import learn
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart


@attrs.frozen(kw_only=True)
class Transport:
    """ConditionalAffine Laplace's approximation at each mode to the posterior, by a fitted triangular map.

    Each coordinate is shifted and scaled by functions of those before it, and given its own skew
    and tails. That serves skewed, curved, heavy-tailed and narrowing posteriors. One draw in nine
    comes from a heavy-tailed copy, so that it is safe as a proposal.

    Parameters
    ----------
    modes
        The ModeFinder, or its name, for when no earlier stage has found them.

    References
    ----------
    Parno and Marzouk (2018), SIAM/ASA J. Uncertainty Quantification 6(2), 645-682.
    Jones and Pewsey (2009), Biometrika 96(4), 761-780.
    """

    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)

    def approximate(self, target: po.Target, *, rng: np.random.Generator) -> po.Approximation:
        return self._fit(target, po.State(), rng)

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        return state.with_approximation(self._fit(target, state, rng))

    def _fit(
        self, target: po.Target, state: po.State, rng: np.random.Generator
    ) -> po.Approximation:
        return learn(
            target, known_modes(self.modes, target, state, rng), rng, warps=True, splits=False
        )
