"""How many rows a vectorised function may be given at once."""

import sys
import tracemalloc
from types import FrameType
from typing import Any

import numpy as np

from posteriori._base.types import Array, Function

LARGEST_BATCH = 4096
# Bounds on one intermediate array. A formula holds up to ten or so at a time.
CACHE_BYTES = 2**19
MEMORY_BYTES = 2**25
FEWEST_FOR_CACHE = 16
# A peak above both of these cannot come from the arrays that were seen, or from stray allocations.
STRAY_BYTES = 2**20
LIVE_ARRAYS = 32
# More Python calls than this may be a compiler's, whose memory does not grow with the batch.
FORMULA_CALLS = 2000


def measure(function: Function, rows: Array) -> tuple[Array, int]:
    """`function(rows)`, and the batch size that keeps its arrays in the cache, or in memory.

    The size decides the last bits of the results, so it must repeat exactly. A peak from
    tracemalloc does not: it includes other threads and the interpreter's own housekeeping. The
    size therefore comes from the largest array with a batch axis that this thread's Python frames
    hold or return. The peak is consulted only when it shows that far larger arrays went unseen,
    as those of `(y - mu[:, None]) ** 2 @ weights` do.
    """
    widest = calls = 0

    def watch(frame: FrameType, event: str, returned: Any) -> Any:
        nonlocal widest, calls
        frame.f_trace_lines = False
        if event == "return":
            calls += 1
            for value in (returned, *frame.f_locals.values()):
                if issubclass(type(value), np.ndarray) and len(rows) in value.shape:
                    widest = max(widest, value.nbytes)
        return watch

    tracer, tracing = sys.gettrace(), tracemalloc.is_tracing()
    try:
        tracemalloc.start()
        before = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        sys.settrace(watch)
        found = function(rows)
        peak = tracemalloc.get_traced_memory()[1] - before
    finally:
        sys.settrace(tracer)
        if not tracing:
            tracemalloc.stop()
    unseen = calls < FORMULA_CALLS and peak > max(STRAY_BYTES, LIVE_ARRAYS * widest)
    per_row = (peak if unseen else widest) / len(rows)
    size = LARGEST_BATCH
    while size > 1 and size * per_row > (CACHE_BYTES if size > FEWEST_FOR_CACHE else MEMORY_BYTES):
        size //= 2
    return found, size
