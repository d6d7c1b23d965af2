"""Pathfinder as an Approximator."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.pathfinder.paths import search


@attrs.frozen(kw_only=True)
class Pathfinder:
    """Fit diagonal plus low-rank normals along L-BFGS paths, in thousands of dimensions.

    The normal with the highest ELBO in each mode is refined against the gradients at its own
    draws. It needs a gradient, and its cost is linear in the dimension. Its draws lie near the
    bulk of the posterior, and tend to be too narrow where that is not normal. Every mode of
    comparable ELBO gets a fair share of them, whatever its mass. It gives no evidence.

    Parameters
    ----------
    paths
        How many paths advance together. By default 16, or as few as 4 in very many dimensions.

    References
    ----------
    Zhang, Carpenter, Gelman and Vehtari (2022), JMLR 23(306), 1-49.
    """

    paths: int | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.ge(1))
    )

    def approximate(self, target: po.Target, *, rng: np.random.Generator) -> po.Approximation:
        found = search(target, rng, self.paths)
        doubts = []
        if not found.fits[0].settled:
            doubts.append(
                po.Diagnostic(
                    "No normal settled on the posterior: its ELBO kept rising, or the gradient is "
                    "constant in some coordinate.",
                    "Check that the posterior is proper, or give a nearer start=.",
                    code="no_mode",
                )
            )
        return po.Approximation(distribution=found.mixture, diagnostics=doubts)
