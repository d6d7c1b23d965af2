"""What a Posterior does not store, and its model can give again at draws."""

import math
from collections.abc import Callable

import numpy as np

from posteriori._base.errors import TargetError, warn_user
from posteriori._base.types import Array, Values
from posteriori._estimation.solution import Solution
from posteriori._estimation.source import Source
from posteriori._evaluation.journal import spans

# Unless it is asked for, nothing takes more numbers than this, which is 256 MiB.
MOST_NUMBERS = 2**25
# One call gives at most so many, which bounds the model's working memory.
NUMBERS_PER_CALL = 2**20


class Recomputed:
    """The model's arrays at some columns of a table, with the leading shape of those `indices`.

    Each takes the user's choice: True, False, or None for whatever is there and fits.
    """

    def __init__(self, solution: Solution, table: Array, indices: Array) -> None:
        self._solution, self._leading = solution, indices.shape
        distinct, self._places = np.unique(indices.ravel(), return_inverse=True)
        self._rows = table[: solution.names.parameters, distinct].T

    def log_likelihood(self, choice: bool | None) -> Values:
        """The terms of each observed variable."""
        source = self._solution.source
        if not (self._solution.annotations.terms or _declares_terms(source)):
            if choice:
                raise TargetError(
                    "log_likelihood=True needs a term for each observation, from a model with "
                    "pointwise=True or with observed variables, and not after load or with_priors."
                )
            return {}
        return self._attempt("log_likelihood", choice, self._terms)

    def deterministics(self, choice: bool | None) -> Values:
        """Those that were too large to be derived quantities."""
        return self._attempt("deterministics", choice, self._large) if self._large_shapes else {}

    @property
    def _large_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = self._solution.details.get("too_large", {})
        return {
            k: shape for k, shape in shapes.items() if k not in self._solution.names.layout.shapes
        }

    def _attempt(
        self, option: str, choice: bool | None, compute: Callable[[Source, float], Values]
    ) -> Values:
        source = self._solution.source
        if choice and source is None:
            raise TargetError(
                f"{option}=True calls the model, which this Posterior does not have, as after load "
                "or with_priors."
            )
        if source is None or not (choice or choice is None):
            return {}
        try:
            return compute(source, math.inf if choice else MOST_NUMBERS)
        except _TooLarge as error:
            reason = (
                f"It would take {error.args[0] * 8 / 2**30:.2g} GiB. Ask for fewer draws, or pass "
                f"{option}=True."
            )
        except Exception as error:  # A model that has changed may raise anything.
            reason = str(error).partition("\n")[0] or repr(error)
        warn_user(
            f"to_arviz left out the {option}. {reason} With {option}=False there is no warning.",
            UserWarning,
        )
        return {}

    def _terms(self, source: Source, most: float) -> Values:
        pointwise = source.checked().pointwise  # type: ignore[attr-defined]
        shapes = self._solution.annotations.terms or {"y": pointwise(self._rows[:1]).shape[1:]}
        sizes = [math.prod(shape) for shape in shapes.values()]
        self._check_size(sum(sizes), most)
        parts = np.split(self._at_draws(pointwise, sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
        pairs = zip(shapes.items(), parts, strict=True)
        return {name: part.reshape(*self._leading, *shape) for (name, shape), part in pairs}

    def _large(self, source: Source, most: float) -> Values:
        shapes = self._large_shapes
        self._check_size(sum(map(math.prod, shapes.values())), most)
        functions = source.checked().deterministics  # type: ignore[attr-defined]
        return {
            name: self._at_draws(functions[name], math.prod(shape)).reshape(*self._leading, *shape)
            for name, shape in shapes.items()
        }

    def _check_size(self, entries: int, most: float) -> None:
        if (numbers := entries * len(self._places)) > most:
            raise _TooLarge(numbers)

    @np.errstate(all="ignore")
    def _at_draws(self, function: Callable[[Array], Array], entries: int) -> Array:
        found = np.empty((len(self._places), entries))
        size = max(1, NUMBERS_PER_CALL // entries)
        for span in spans(len(self._rows), size):
            values = np.reshape(function(self._rows[span]), (len(self._rows[span]), entries))
            draws = np.flatnonzero((self._places >= span.start) & (self._places < span.stop))
            # A few states may fill all the draws.
            for part in spans(len(draws), size):
                found[draws[part]] = values[self._places[draws[part]] - span.start]
        return found


class _TooLarge(Exception):
    """Holds the count of numbers that was refused."""


def _declares_terms(source: Source | None) -> bool:
    """Unlike `checked`, this costs no call of the model."""
    return source is not None and getattr(source._target, "pointwise", None) is not None
