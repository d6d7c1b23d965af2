"""Type aliases."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Values = dict[str, Array]
type Seed = int | np.random.SeedSequence | np.random.Generator | None
type Function = Callable[..., Any]
