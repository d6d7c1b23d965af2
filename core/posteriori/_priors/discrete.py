"""Priors on the integers. Their ends are those of the unit cells round their values."""

from typing import Any

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._priors.univariate import RENAMED, FromScipy


class DiscretePrior(FromScipy):
    """A discrete SciPy distribution of either style."""

    discrete = True

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        with np.errstate(all="ignore"):
            lower, upper = (np.asarray(end, dtype=float) for end in distribution.support())
        self.lower, self.upper = lower - 0.5, upper + 0.5
        self.shape = np.broadcast(lower, upper).shape
        listed = getattr(getattr(distribution, "dist", distribution), "xk", ())
        if any(
            (np.mod(part[np.isfinite(part)], 1) != 0).any()
            for part in map(np.asarray, (listed, lower))
        ):
            raise TargetError(
                "Its values are not whole numbers. Make their index the parameter, and look the "
                "value up in the function."
            )

    def __repr__(self) -> str:
        if not hasattr(self.distribution, "dist"):
            return str(getattr(self.distribution, "name", self.distribution))
        named = (f"{key}={value}" for key, value in self.distribution.kwds.items())
        given = ", ".join([*map(str, self.distribution.args), *named])
        return f"{self.distribution.dist.name}({given})"

    def call(self, method: str, at: Array) -> Array:
        if method in {"cdf", "sf"}:
            at = np.floor(at)
        method = method.replace("logpdf", "logpmf")
        method = method if hasattr(self.distribution, method) else RENAMED[method]
        return np.asarray(getattr(self.distribution, method)(at), dtype=float)
