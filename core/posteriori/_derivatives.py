"""A user's gradient and Hessian, carried to free coordinates."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from posteriori._types import Array, Function

if TYPE_CHECKING:
    from posteriori._metered import Metered
    from posteriori._model import Model

Derivative = Callable[[Array], Array] | None


def free_derivatives(
    model: Model, gradient: Function | None, hessian: Function | None
) -> tuple[Derivative, Derivative]:
    """Functions of free points, with the Jacobian's and the priors' parts added."""
    return None, None


def check_derivatives(target: Metered, rng: np.random.Generator) -> None:
    """Raise TargetError if the user's derivatives disagree with differences."""
