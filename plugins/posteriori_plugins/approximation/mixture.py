"""A fitted mixture of heavy-tailed components."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.approximation.adaptation import learn
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart


@attrs.frozen(kw_only=True)
class Mixture:
    """A mixture with a component at every mode, and more wherever held-back points ask for them.

    It is fitted by expectation-maximisation on importance samples, and serves several modes, rings
    and walls in a few dimensions. Each component is normal, with a heavy-tailed copy.

    Parameters
    ----------
    modes
        The ModeFinder, or its name, for when no earlier stage has found them.

    References
    ----------
    Cappé, Douc, Guillin, Marin and Robert (2008), Statistics and Computing 18(4), 447-459.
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
            target, known_modes(self.modes, target, state, rng), rng, warps=False, splits=True
        )
