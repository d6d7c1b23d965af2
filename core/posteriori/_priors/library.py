"""The priors of a model that another library evaluates."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from scipy import special

from posteriori._base.errors import TargetError
from posteriori._base.types import Array, Values
from posteriori._priors.conditional import Conditional
from posteriori._priors.joint import MOST_LOST, Priors
from posteriori._priors.multivariate import Flat
from posteriori._priors.univariate import placed
from posteriori._space.space import Space
from posteriori._space.supports import Integer, Interval, Support


class LatentTerms(Protocol):
    """The latent variables' terms of a library's model. Values have a leading batch axis.

    Attributes
    ----------
    improper
        The names whose distribution is not known to be normalised.
    undrawable
        Those, and the names whose term is not the density of the library's draws.
    obstacle
        Why draws from the terms may not be draws from the model's prior, if there is a reason.
    """

    space: Space
    improper: set[str]
    undrawable: set[str]
    obstacle: str | None

    def log_terms(self, values: Values) -> Values:
        """Each name's log density given its parents."""

    def parents(self, name: str) -> list[str]:
        """The names declared before this one, on which its term depends."""

    def draw_term(self, name: str, values: Values, rng: np.random.Generator) -> Array:
        """A draw of one name for each row of its parents."""

    def sample(self, n: int, rng: np.random.Generator) -> Values:
        """Joint draws of all names."""


class _Placeholder(Flat):
    """Stands among the `parts` for a term that the library evaluates."""

    def __init__(self, terms: LatentTerms, name: str) -> None:
        super().__init__(terms.space.supports[name])
        self._terms, self._name, self.proper = terms, name, name not in terms.improper

    @functools.cached_property
    def parents(self) -> list[str]:
        return self._terms.parents(self._name)

    def from_unit_cube(self, uniform: Array) -> Array:
        """Values near the free origin, at which a prior that depends on this one can be tried."""
        return self.support.constrain(special.ndtri(uniform))


class LibraryPriors(Priors):
    """A library's terms as `Priors`, with any of them replaced by priors of our own.

    They are left behind by pickling, since a model seldom can be pickled.
    """

    def __init__(self, terms: LatentTerms, replacements: Priors | None = None) -> None:
        placeholders = {name: _Placeholder(terms, name) for name in terms.space.supports}
        super().__init__(placeholders if replacements is None else replacements.declared)
        self._terms, self.has_unit_cube = terms, False
        self._kept = [name for name, part in self.parts.items() if isinstance(part, _Placeholder)]

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()

    def __deepcopy__(self, memo: object) -> LibraryPriors:
        return self

    def log_terms(self, names: Sequence[str], values: Values) -> Array:
        theirs = self._terms.log_terms(values) if {*names} & {*self._kept} else {}
        found = np.empty((len(names), len(values[names[0]])))
        for row, name in zip(found, names, strict=True):
            row[:] = theirs[name] if name in self._kept else super().log_terms([name], values)[0]
            # A library's formula need not be zero past a bound.
            row[~(row < np.inf) | _past_bounds(self.space.supports[name], values[name])] = -np.inf
        return found

    def log_density(self, values: Values) -> Array:
        arrays = {name: np.asarray(values[name], dtype=float) for name in self.parts}
        return np.asarray(self.log_terms([*self.parts], arrays).sum(0))

    def of_rows(self, rows: Array) -> Array:
        return self.log_density(self.space.layout.split(rows))

    def draw_term(
        self, name: str, values: Values, n: int, rng: np.random.Generator
    ) -> Array | None:
        if name not in self._kept:
            return super().draw_term(name, values, n, rng)
        if name in self._terms.undrawable:
            return None
        anywhere = self.space.constrain(np.zeros((n, self.space.dim)))
        try:
            drawn = self._terms.draw_term(name, anywhere | dict(values), rng)
        except NotImplementedError, ValueError:  # It has no sampler, or none for these parents.
            return None
        return placed(drawn, self.space.supports[name])

    def sample(self, n: int, rng: np.random.Generator) -> Values:
        if len(self._kept) < len(self.parts):
            raise TargetError("To draw from other priors, write them in the model.")
        if names := [name for name in self.parts if name in self._terms.undrawable]:
            raise TargetError(
                f"The prior of {', '.join(names)} cannot be drawn from: it is flat, or not known "
                "to be a normalised distribution of its own."
            )
        if self._terms.obstacle:
            raise TargetError(self._terms.obstacle)
        drawn = self._terms.sample(n, rng)
        drawn = {name: placed(drawn[name], s) for name, s in self.space.supports.items()}
        lost = (self.log_terms([*drawn], drawn) == -np.inf).mean(1)
        for name, share in zip(drawn, lost, strict=True):
            if share > MOST_LOST:
                raise TargetError(
                    f"The prior of {name} has no density at {share:.1%} of its own draws. Its "
                    "parents' priors must give it valid arguments, within the range of a float."
                )
        return drawn

    def from_unit_cube(self, uniform: Array) -> Values:
        raise NotImplementedError("A library's priors have no inverse CDFs.")

    def replaced(self, priors: Mapping[str, Any] | Any) -> Priors:
        new = LibraryPriors(self._terms, Priors(self.declared).replaced(priors))
        if any(isinstance(part, Conditional) for part in new.parts.values()):
            new._sorted({k: [*getattr(part, "parents", ())] for k, part in new.parts.items()})
        return new


def _past_bounds(support: Support, values: Array) -> Array:
    if not isinstance(support, Interval | Integer) or getattr(support, "circular", False):
        return np.zeros(len(values), dtype=bool)
    entries = values.reshape(len(values), support.dim)
    return np.asarray(((entries < support.lower) | (entries > support.upper)).any(1))
