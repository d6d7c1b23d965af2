"""What the Approximators that start from the modes have in common."""

import abc

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart


@attrs.frozen(kw_only=True)
class StagedApproximator(abc.ABC):
    """A base for an Approximator that, as a Stage, uses what earlier ones found."""

    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)

    @abc.abstractmethod
    def _fit(
        self,
        target: po.Target,
        modes: po.Modes,
        earlier: po.Distribution | None,
        rng: np.random.Generator,
    ) -> po.Approximation: ...

    def approximate(self, target: po.Target, *, rng: np.random.Generator) -> po.Approximation:
        return self._fit(target, known_modes(self.modes, target, po.State(), rng), None, rng)

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        modes = known_modes(self.modes, target, state, rng)
        fitted = self._fit(target, modes, state.proposal, rng)
        return attrs.evolve(state, modes=modes).with_approximation(fitted)
