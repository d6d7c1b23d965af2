"""SciPy distributions as a joint density of named natural values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from posteriori._errors import TargetError
from posteriori._space import Space
from posteriori._supports import interval
from posteriori._types import Array, Values


class Priors:
    """Independent distributions by name, where a number fixes a parameter; or one, named `x`."""

    def __init__(self, priors: Mapping[str, Any] | Any) -> None:
        named = priors if isinstance(priors, Mapping) else {"x": priors}
        self.parts = {name: p for name, p in named.items() if hasattr(p, "support")}
        for name, part in self.parts.items():
            if not hasattr(part, "logpdf"):
                raise TargetError(f"The prior of {name} is discrete. Sum it out of the likelihood.")
        params = dict(named) | {name: interval(*p.support()) for name, p in self.parts.items()}
        self.space = Space(params if isinstance(priors, Mapping) else params["x"])
        self.has_unit_cube = True
        self.proper = True

    def log_density(self, values: Values) -> Array:
        """The joint log density of a batch of natural values."""
        with np.errstate(all="ignore"):
            terms = [part.logpdf(values[name]) for name, part in self.parts.items()]
        return np.asarray(sum(term.reshape(len(term), -1).sum(1) for term in terms))

    def from_unit_cube(self, uniform: Array) -> Values:
        """Uniform points `(n, dim)` as natural values."""
        values = {}
        for name, part in self.parts.items():
            levels = uniform[:, self.space.columns[name]].reshape(
                -1, *self.space.layout.shapes[name]
            )
            values[name] = (part.ppf if hasattr(part, "ppf") else part.icdf)(levels)
        return values

    def sample(self, n: int, rng: np.random.Generator) -> Values:
        """`n` independent draws of natural values."""
        return self.from_unit_cube(rng.random((n, self.space.dim)))
