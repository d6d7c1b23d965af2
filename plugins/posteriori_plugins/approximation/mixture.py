"""A fitted mixture of heavy-tailed components."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.approximation.adaptation import Family, ProposalAdaptation
from posteriori_plugins.approximation.staged import StagedApproximator


@attrs.frozen(kw_only=True)
class Mixture(StagedApproximator):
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

    def _fit(
        self,
        target: po.Target,
        modes: po.Modes,
        earlier: po.Distribution | None,
        rng: np.random.Generator,
    ) -> po.Approximation:
        family = Family(transport=False, split=True, hierarchy=None)
        return ProposalAdaptation(target, modes, earlier, family, rng).approximation()
