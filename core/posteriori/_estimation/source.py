"""What a Posterior keeps of its run, for the questions that must call the model again."""

from collections.abc import Callable
from typing import Any, Self

import attrs
import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._model.protocols import Target
from posteriori._space.space import Space

# The density has changed if it differs by more than this, and by this share in double and in
# single precision.
CHANGED, DOUBLE_SHARE, SINGLE_SHARE = 1e-6, 1e-9, 1e-5


class Transient:
    """Left behind by pickling, since users' functions often cannot be pickled."""

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()

    def __deepcopy__(self, memo: object) -> Self:
        return self


@attrs.frozen(eq=False, slots=False)
class Source(Transient):
    """A target, and its log density at one free point when it was fitted.

    Parameters
    ----------
    infer, maximize
        Like the public functions, which lie in a higher layer. This `infer` gives no warning.
    answers
        Those that were costly to find, by name.
    """

    _target: Target
    _point: Array
    _value: float
    _is_single: bool
    infer: Callable[..., Any]
    maximize: Callable[..., Any]
    answers: dict[str, Any] = attrs.field(factory=dict)

    @property
    def space(self) -> Space:
        return self._target.space

    def checked(self) -> Target:
        """The target, once it is seen to be what was fitted. A closure sees later data."""
        with np.errstate(all="ignore"):
            now = float(self._target.log_density(self._point[None])[0])
        # Another batch may round differently, which matters in single precision.
        share = SINGLE_SHARE if self._is_single else DOUBLE_SHARE
        if not abs(now - self._value) <= CHANGED + share * abs(self._value):
            raise TargetError(
                f"The model has changed since it was fitted: its log density was {self._value:.9g} "
                f"at a point where it is now {now:.9g}. Were its data changed, or does it read a "
                "loop's variable? Bind them with functools.partial."
            )
        return self._target


@attrs.frozen(eq=False, slots=False)
class Learnt(Transient):
    """The `Modes` and the `Distribution` that a run ended with. Either may be None."""

    modes: Any
    proposal: Any
