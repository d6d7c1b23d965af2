"""The loky processes behind `workers=`."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from posteriori._base.errors import import_extra

IDLE_SECONDS = 20.0
THREAD_VARIABLES = (
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OMP_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
# Pools between runs, by what their workers inherited. loky's own reusable executor would be
# shared with the user's code, and shut down under it.
_idle: dict[object, tuple[Any, threading.Timer]] = {}
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_idle.clear)


class LocalPool(Executor):
    """loky processes that a run borrows. They wait a while for the next run, which starts warm."""

    def __init__(self, workers: int) -> None:
        self._loky, self._max_workers = import_extra("loky", "workers"), workers
        self._inherited = workers, os.getcwd(), tuple(sys.path), frozenset(os.environ.items())
        self._pool: Any = None
        if waiting := _idle.pop(self._inherited, None):
            self._pool, timer = waiting
            timer.cancel()
        for inherited in list(_idle):
            _dismiss(inherited)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._pool is None:
            threads = str(_blas_threads(self._loky.cpu_count() // self._max_workers))
            self._pool = self._loky.ProcessPoolExecutor(
                self._max_workers,
                initializer=_follow_parent,
                initargs=(os.getpid(),),
                env=dict.fromkeys(THREAD_VARIABLES, threads),
            )
        future: Future[Any] = self._pool.submit(fn, *args, **kwargs)
        return future

    def kill(self) -> None:
        """End the workers now. The next task starts new ones."""
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    def release(self) -> None:
        """Leave the workers for the next run."""
        if self._pool is not None:
            timer = threading.Timer(IDLE_SECONDS, _dismiss, [self._inherited])
            timer.daemon = True
            _idle[self._inherited], self._pool = (self._pool, timer), None
            timer.start()


def _dismiss(inherited: object) -> None:
    if waiting := _idle.pop(inherited, None):
        pool, timer = waiting
        timer.cancel()
        pool.shutdown(kill_workers=True)


def _blas_threads(share: int) -> int:
    """One, whatever the number of workers; or what the environment asks, up to a worker's share."""
    asked = (int(text) for name in THREAD_VARIABLES if (text := os.getenv(name, "")).isdecimal())
    return max(1, min(next(asked, 1), share))


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it even if it is killed."""

    def watch() -> None:
        while os.getppid() == first_parent:
            time.sleep(0.2)
        os._exit(1)

    # A launcher stands between the two on Windows.
    first_parent = os.getppid() if sys.platform == "win32" else parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
