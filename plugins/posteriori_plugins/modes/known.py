"""The modes for a method that needs them: an earlier stage's, or else its own finder's."""

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import report_modes
from posteriori_plugins.modes.propriety import ProprietyCheck


def as_mode_finder(given: po.ModeFinder | str) -> po.ModeFinder:
    """A ModeFinder, from one or from its name."""
    found: po.ModeFinder = po.resolve(given, "mode_finder")
    return found


def known_modes(
    finder: po.ModeFinder, target: po.Target, state: po.State, rng: np.random.Generator
) -> po.Modes:
    """The modes, with every doubt about the target. Any that are found here are checked too."""
    if state.modes is None:
        state = state.with_modes(report_modes(target, finder.find_modes(target, rng=rng)))
        state = ProprietyCheck().run(target, state, rng=rng, stop=po.Stop())
    assert state.modes is not None
    return attrs.evolve(state.modes, diagnostics=state.diagnostics)
