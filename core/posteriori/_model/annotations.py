"""What a modelling library knows of a model, beyond its density."""

from collections.abc import Mapping

import attrs

from posteriori._base.types import Array


@attrs.frozen(eq=False, kw_only=True)
class Annotations:
    """Plain data that a Posterior keeps, saves and exports.

    Parameters
    ----------
    dims
        For a parameter, a derived quantity or an observed variable, a name or None for each axis.
    coords
        The labels along each named axis, as numbers or text.
    observed
        The data, by name.
    terms
        The shapes of the variables whose flattened entries, in order, are the pointwise likelihood.
    """

    dims: Mapping[str, tuple[str | None, ...]] = attrs.field(factory=dict)
    coords: Mapping[str, Array] = attrs.field(factory=dict)
    observed: Mapping[str, Array] = attrs.field(factory=dict)
    terms: Mapping[str, tuple[int, ...]] = attrs.field(factory=dict)
