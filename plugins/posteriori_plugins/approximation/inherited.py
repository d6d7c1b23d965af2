"""The proposal that an earlier fit learnt, moved along with its modes."""

import itertools
import math

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.approximation.initial import NEGLIGIBLE_SHARE
from posteriori_plugins.distributions.defensive import DefensiveMixture
from posteriori_plugins.distributions.triangular import TriangularMap
from posteriori_plugins.modes.earlier import earlier_modes, has_stayed, nearest
from posteriori_plugins.modes.relevance import log_relevance

# A larger change in Laplace's log widths is more likely a step along a bent ridge than new data.
MOST_RESHAPING = 0.1


def inherited_proposal(target: po.Target, modes: po.Modes) -> DefensiveMixture | None:
    """None if there is none, or if a mode that matters is no longer under it."""
    proposal = getattr(getattr(target, "earlier", None), "proposal", None)
    earlier = earlier_modes(target)
    if not (isinstance(proposal, DefensiveMixture) and earlier) or modes.diagnostics:
        return None
    is_fitted = any(own.features or own.nested for own in proposal.maps)
    if len(proposal.maps) <= len(earlier) and not is_fitted:
        return None
    matters = log_relevance(target.space, modes) > math.log(NEGLIGIBLE_SHARE)
    if not all(has_stayed(mode, earlier) for mode in itertools.compress(modes, matters)):
        return None
    return DefensiveMixture(
        tuple(_moved(m, earlier, modes) for m in proposal.maps), proposal.shares
    )


def _moved(own: TriangularMap, earlier: po.Modes, modes: po.Modes) -> TriangularMap:
    """The map, shifted as its mode has. Scaling it too would bend a ridge off its course."""
    old = nearest(earlier, own.gaussian.mean)
    new = nearest(modes, old.point)
    if own.nested or not (
        old.is_quadratic and new.is_quadratic and has_stayed(new, po.Modes([old]))
    ):
        return own
    sizes = np.linalg.svdvals(old.gaussian.whitener.T @ new.gaussian.root)
    if np.sqrt(np.square(np.log(sizes)).mean()) > MOST_RESHAPING:
        return own
    mean = own.gaussian.mean + new.point - old.point
    return attrs.evolve(own, gaussian=po.Gaussian(mean, own.gaussian.root))
