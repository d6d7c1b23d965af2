"""Splitting a batch into calls of the user's function."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable

import numpy as np

from posteriori._types import Array

BatchFunction = Callable[[Array], Array]

LARGEST_BATCH = 4096
CACHE_BYTES = 2**21
MEMORY_BYTES = 2**28


class Dispatcher:
    """Evaluates functions of rows in chunks, whose size never depends on timing."""

    def __init__(self, batch_size: int | None = None) -> None:
        self.batch_size = batch_size

    def map(self, kind: str, function: BatchFunction, rows: Array) -> Array:
        """`function(rows)`, where `kind` is "log_density", "gradient" or "hessian"."""
        size = self.batch_size or LARGEST_BATCH
        if len(rows) <= size:
            return function(rows)
        return np.concatenate([function(rows[at : at + size]) for at in range(0, len(rows), size)])

    def calibrate(self, function: BatchFunction, rows: Array) -> Array:
        """`function(rows)`, and set the batch size from the memory that the call takes.

        The function must have run before, so that its imports and caches are not counted.
        """
        tracing = tracemalloc.is_tracing()
        tracemalloc.start()
        try:
            before = tracemalloc.get_traced_memory()[0]
            tracemalloc.reset_peak()
            found = function(rows)
            per_row = (tracemalloc.get_traced_memory()[1] - before) / len(rows)
        finally:
            if not tracing:
                tracemalloc.stop()
        # Sizes four times apart keep stray small allocations from changing the choice.
        size = LARGEST_BATCH
        while size > 1 and size * per_row > (CACHE_BYTES if size > 16 else MEMORY_BYTES):
            size //= 4
        self.batch_size = size
        return found
