"""Type aliases."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Values: TypeAlias = dict[str, Array]
Seed: TypeAlias = int | np.random.SeedSequence | np.random.Generator | None
Function: TypeAlias = Callable[..., Any]
