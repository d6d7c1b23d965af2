"""The target that a Posterior came from, for the questions that must call it again."""

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._model.protocols import Target

# The density has changed if it differs by more than this, and by this share in double and in
# single precision.
CHANGED, DOUBLE_SHARE, SINGLE_SHARE = 1e-6, 1e-9, 1e-5


class Source:
    """A target, and its log density at a few free points when it was fitted.

    It is left behind by pickling, since users' functions often cannot be pickled.
    """

    def __init__(self, target: Target, points: Array, values: Array) -> None:
        self._target, self._points, self._values = target, points, values

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()

    def __deepcopy__(self, memo: object) -> Source:
        return self

    def checked(self) -> Target:
        """The target, once it is seen to be what was fitted. A closure sees later data."""
        with np.errstate(all="ignore"):
            now = self._target.log_density(self._points)
        # Another batch may round differently, which matters in single precision.
        is_single = np.array_equal(now, now.astype(np.float32))
        share = SINGLE_SHARE if is_single else DOUBLE_SHARE
        if not np.allclose(now, self._values, rtol=share, atol=CHANGED):
            raise TargetError(
                f"The model has changed since it was fitted: its log density was "
                f"{self._values[0]:.9g} at a point where it is now {now[0]:.9g}. Were its data "
                "changed, or does it read a loop's variable? Bind them with functools.partial."
            )
        return self._target
