"""Laplace's approximation of a hierarchy's other parameters, at each value of a hyperparameter."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.approximation.initial import at_modes, hierarchical_map
from posteriori_plugins.approximation.staged import StagedApproximator
from posteriori_plugins.distributions.transforms import Transform
from posteriori_plugins.hierarchy.nested_laplace import nested_laplace_map


@attrs.frozen(kw_only=True)
class NestedLaplace(StagedApproximator):
    """Follow a hierarchy's scale, and take the other parameters as normal given its value.

    It serves funnels, centred or not, whose mode lies far from their mass. The hyperparameter is
    the coordinate on which the width of the others depends most. Where there is none, it raises
    `UnsupportedTarget`. One draw in nine comes from a heavy-tailed copy, so that it is safe as a
    proposal.

    Parameters
    ----------
    modes
        The ModeFinder, or its name, for when no earlier stage has found them.

    References
    ----------
    Rue, Martino and Chopin (2009), JRSS B 71(2), 319-392.
    """

    def transform(self, target: po.Target, mode: po.LocalMode) -> Transform | None:
        """A map from standard normal points to the mass around a mode, or None if it has none.

        Methods with a `hierarchy` field call only this, so any object that has it will serve. The
        map has `forward(latent)` and `inverse(points)`, which take `(n, dim)` arrays and give
        another, with log |d latent / d point|.
        """
        if mode.neck:
            return nested_laplace_map(target, mode.neck, mode.gaussian)
        return nested_laplace_map(target, mode.gaussian, None)

    def _fit(
        self,
        target: po.Target,
        modes: po.Modes,
        earlier: po.Distribution | None,
        rng: np.random.Generator,
    ) -> po.Approximation:
        maps = [hierarchical_map(self, target, mode) for mode in modes]
        if not any(maps):
            raise po.UnsupportedTarget(
                "NestedLaplace found no hyperparameter that it could follow, within the budget. "
                'Use method="transport" or "laplace".'
            )
        return po.Approximation(
            distribution=at_modes(target.space, modes, maps), diagnostics=modes.diagnostics
        )
