"""A fitted nonlinear map of a normal distribution."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.approximation.adaptation import Family, ProposalAdaptation
from posteriori_plugins.approximation.initial import Hierarchy, as_hierarchy
from posteriori_plugins.approximation.nested_laplace import NestedLaplace
from posteriori_plugins.approximation.staged import StagedApproximator


@attrs.frozen(kw_only=True)
class Transport(StagedApproximator):
    """Bend Laplace's approximation at each mode to the posterior, by a fitted triangular map.

    Each coordinate is shifted and scaled by functions of those before it, and given its own skew
    and tails. That serves skewed, curved, heavy-tailed and narrowing posteriors. One draw in nine
    comes from a heavy-tailed copy, so that it is safe as a proposal.

    Parameters
    ----------
    modes
        The ModeFinder, or its name, for when no earlier stage has found them.
    hierarchy
        Gives the map to start from in a funnel, by its `transform`. None starts from a normal.

    References
    ----------
    Parno and Marzouk (2018), SIAM/ASA J. Uncertainty Quantification 6(2), 645-682.
    Jones and Pewsey (2009), Biometrika 96(4), 761-780.
    """

    hierarchy: Hierarchy | None = attrs.field(default=NestedLaplace(), converter=as_hierarchy)

    def _fit(
        self,
        target: po.Target,
        modes: po.Modes,
        earlier: po.Distribution | None,
        rng: np.random.Generator,
    ) -> po.Approximation:
        family = Family(transport=True, split=False, hierarchy=self.hierarchy)
        return ProposalAdaptation(target, modes, earlier, family, rng).approximation()
