"""A log likelihood that the user gives for each observation."""

from typing import Any

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._model.user_density import VECTORIZED_RULE, UserDensity
from posteriori._space.fixed import as_floats


class PointwiseDensity(UserDensity):
    """Sums the user's terms, and can give them apart."""

    plain = ()

    def _numbers(self, result: Any, rows: Array) -> Array:
        terms = self._checked(result, rows)
        return np.asarray(terms.reshape(len(rows), -1).sum(1), dtype=float)

    def _checked(self, result: Any, rows: Array) -> Array:
        """The terms with a leading axis for the rows, in the precision that they came in."""
        try:
            terms = as_floats(result) if np.ma.is_masked(result) else np.asarray(result)
        except TypeError, ValueError:
            terms = np.array(None)
        terms = terms if self.vectorized else terms[None]
        if terms.dtype.kind not in "fiu" or not terms.size:
            slip = f"{result!r:.80}, not an array of real numbers."
        elif terms.shape[:1] != (len(rows),):
            slip = f"shape {terms.shape} for {len(rows)} points. {VECTORIZED_RULE}"
        elif terms.ndim < 2 and np.isfinite(terms).any():  # A bare -inf refuses the point.
            slip = "one number for each point. Leave out the sum over the observations."
        else:
            return terms
        raise TargetError(
            f"With pointwise=True the {self.role} gives a term for each observation, but at "
            f"{self.where(rows[0])} it returned {slip}"
        )

    def terms(self, rows: Array) -> Array:
        """`(n, layout.size)` to `(n, observations)`."""
        values = self.space.layout.split(rows)
        with np.errstate(all="ignore"):
            if self.vectorized:
                return np.asarray(self._checked(self.call(values), rows), float).reshape(
                    len(rows), -1
                )
            found = [
                self._checked(
                    self.call({k: v[i] for k, v in values.items()}), rows[i, None]
                ).flatten()
                for i in range(len(rows))
            ]
        # A point that is refused whole stays so without any one term, even if there is no other.
        widths = {len(terms) for terms in found if len(terms) > 1 or np.isfinite(terms[0])} or {2}
        if len(widths) > 1:
            raise TargetError(f"The {self.role} must give the same number of terms at every point.")
        return np.array([np.broadcast_to(terms, (*widths,)) for terms in found], dtype=float)
