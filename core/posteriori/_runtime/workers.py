"""Spreading a batch over any `concurrent.futures.Executor`."""

import collections
import itertools
import math
import queue
import re
import traceback
import uuid
import warnings
from concurrent.futures import BrokenExecutor, Executor, Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import attrs
import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._evaluation.dispatch import BatchFunction, Finished, call
from posteriori._model.user_density import UserDensity, UserFunction
from posteriori._runtime.local_pool import LocalPool
from posteriori._runtime.tasks import (
    SLICE_SECONDS,
    Outcome,
    Task,
    WorkerTraceback,
    forget,
    process_name,
    work,
)

# Below this a task's overhead outweighs what it does for the balance.
SHORTEST_SECONDS = 0.01
FIRST_GUESS_OF_WIDTH = 16
RESTARTS = 2
# A lone copy of the function tends to reach the worker that has one. Two at once are spread.
PAIR = 2
UNPICKLABLE = (
    "The model's function cannot be pickled and sent to the workers ({error}). Lambdas, closures "
    "and notebook functions need workers=N or Dask; the standard process pool takes only functions "
    "at the top level of a module. Open files, locks and connections cannot travel at all: create "
    "them inside the function, or use executor=ThreadPoolExecutor()."
)
DEAD_WORKER = (
    "A worker process died, perhaps for lack of memory or by a crash in compiled code. With "
    "checkpoint= set, running again carries on from the evaluations that were finished."
)
UNGUARDED = (
    "The pool's processes died before any had evaluated a point. They start by running your script "
    'again, so put the code that makes the pool under `if __name__ == "__main__":`, or use '
    "workers=N, which needs no such guard. If that is done, the function crashes at once."
)


@attrs.define
class _Shipped:
    """What is known of one function on the workers.

    Executors share no way to send a function once, so a task carries it only while `owed` says
    that some worker lacks it.
    """

    function: BatchFunction
    owed: int
    key: str = attrs.field(factory=lambda: uuid.uuid4().hex)
    seconds_per_row: float | None = None
    compared: bool = False


class Workers:
    """Evaluates on an executor, in tasks sized by the time that the function has taken."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._size: int | None = getattr(executor, "_max_workers", None)
        self._seen: set[tuple[str, int]] = set()
        self._shipped: dict[int, _Shipped] = {}
        self._serials = itertools.count()
        self._in_flight: dict[Future[Outcome], range] = {}

    @property
    def _width(self) -> int:
        """How many tasks can run at once. Dask does not say, so leave room for unseen workers."""
        return self._size or 2 * len(self._seen) or FIRST_GUESS_OF_WIDTH

    def run(self, function: BatchFunction, rows: Array, chunk: int | None, done: Finished) -> None:
        shipped = self._shipped.setdefault(id(function), _Shipped(function, self._size or PAIR))
        waiting = collections.deque([range(len(rows))])
        for restarts_left in range(RESTARTS, -1, -1):
            try:
                return self._spread(shipped, rows, chunk, done, waiting)
            except (BrokenExecutor, ConnectionError, EOFError) as error:
                if not self._is_breakage(error):
                    raise
                if not (restarts_left and isinstance(self._executor, LocalPool)):
                    raise self._broken(error, function, rows) from error
                self._executor.kill()
                waiting.extend(self._in_flight.values())
                shipped.owed = self._width
            finally:
                self._abandon()

    def _is_breakage(self, error: Exception) -> bool:
        """Whether the pool has died. A fork server that fails to start only drops its pipe."""
        return isinstance(error, BrokenExecutor) or self._never_started

    @property
    def _never_started(self) -> bool:
        return isinstance(self._executor, ProcessPoolExecutor) and not self._seen

    def _broken(self, error: Exception, function: BatchFunction, rows: Array) -> BrokenExecutor:
        """The error for a dead pool, with its likely cause."""
        if self._never_started:
            return BrokenProcessPool(UNGUARDED)
        text = DEAD_WORKER
        if isinstance(self._executor, LocalPool):
            text += f" The workers were restarted {RESTARTS} times, and died each time."
        if pending := sorted(row for part in self._in_flight.values() for row in part):
            first = rows[pending[0]]
            where = function.where(first) if isinstance(function, UserFunction) else first
            text += f" {len(pending):,} points were unfinished, the first of them at {where}."
        return (BrokenProcessPool if isinstance(error, BrokenProcessPool) else BrokenExecutor)(text)

    def close(self, *, cleanly: bool) -> None:
        """End the run. A user's executor stays open; our own workers outlive only a clean end."""
        for shipped in self._shipped.values():
            forget(shipped.key)
        if isinstance(self._executor, LocalPool):
            self._executor.release() if cleanly else self._executor.kill()

    def _abandon(self) -> None:
        if self._in_flight and isinstance(self._executor, LocalPool):
            self._executor.kill()
        else:
            for future in self._in_flight:
                future.cancel()
        self._in_flight.clear()

    def _spread(
        self,
        shipped: _Shipped,
        rows: Array,
        chunk: int | None,
        done: Finished,
        waiting: collections.deque[range],
    ) -> None:
        arrived: queue.SimpleQueue[Future[Outcome]] = queue.SimpleQueue()
        sample: tuple[Array, Array] | None = None
        while waiting or self._in_flight:
            if waiting and len(self._in_flight) < 2 * self._width and arrived.empty():
                size = self._task_rows(shipped, len(rows), sum(map(len, waiting)), chunk or 1)
                part = waiting[0][:size]
                future = self._submit(shipped, rows[part.start : part.stop], chunk)
                self._in_flight[future] = part
                if rest := waiting.popleft()[size:]:
                    waiting.appendleft(rest)
                future.add_done_callback(arrived.put)
                continue
            future = arrived.get()
            outcome = _outcome(future)
            part = self._in_flight.pop(future)
            at = part.start
            if outcome.hid_nan and isinstance(shipped.function, UserDensity):
                shipped.function.hid_nan = True
            for values in outcome.results:
                done(at, values)
                if not shipped.compared and outcome.process != process_name():
                    sample = sample or _finite_sample(rows[at:], values, chunk)
                at += len(values)
            self._learn(shipped, outcome, at - part.start)
            if at < part.stop:
                waiting.appendleft(range(at, part.stop))
        if sample:
            shipped.compared = True
            _compare(shipped.function, *sample)

    def _task_rows(self, shipped: _Shipped, batch: int, left: int, unit: int) -> int:
        """One task a worker if the batch is quick; otherwise tasks that shrink towards its end."""
        if shipped.seconds_per_row is None:
            return unit
        per_second, share = 1 / (shipped.seconds_per_row + 1e-9), batch / self._width
        balanced = max(left / (2 * self._width), SHORTEST_SECONDS * per_second)
        longest = SLICE_SECONDS / 2 * per_second
        rows = share if share < longest else min(balanced, longest)
        return unit * math.ceil(rows / unit)

    def _submit(self, shipped: _Shipped, rows: Array, chunk: int | None) -> Future[Outcome]:
        function = shipped.function if shipped.owed else None
        task = Task(process_name(), shipped.key, next(self._serials), function, rows, chunk)
        try:
            if function is None:
                return self._executor.submit(work, task)
            shipped.owed -= 1
            with warnings.catch_warnings():
                # Dask would advise sending large data only once, as is being done.
                warnings.filterwarnings("ignore", "Sending large graph")
                return self._executor.submit(work, task)
        except Exception as error:
            _explain(error)
            raise

    def _learn(self, shipped: _Shipped, outcome: Outcome, count: int) -> None:
        self._seen.add((outcome.process, outcome.thread))
        if outcome.traceback:
            raise outcome.error from WorkerTraceback(outcome.traceback)
        if outcome.error is not None:
            raise outcome.error
        if count:
            latest = outcome.seconds / count
            shipped.seconds_per_row = (latest + (shipped.seconds_per_row or latest)) / 2
        else:
            shipped.owed = PAIR


def _outcome(future: Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except Exception as error:
        _explain(error)
        raise


def _explain(error: Exception) -> None:
    """Say what an executor's own failure means. Each has its own exceptions for pickling."""
    if re.search("pickl|serializ", "".join(traceback.format_exception(error)), re.IGNORECASE):
        raise TargetError(UNPICKLABLE.format(error=f"{error!s:.200}")) from error


def _finite_sample(rows: Array, values: Array, chunk: int | None) -> tuple[Array, Array] | None:
    finite = np.flatnonzero(np.isfinite(values).reshape(len(values), -1).all(1))
    if not len(finite):
        return None
    part = slice(len(values)) if chunk else slice(finite[0], finite[0] + 1)
    return rows[part], values[part]


def _compare(function: BatchFunction, rows: Array, there: Array) -> None:
    """A worker imports modules afresh, so it may hold other code or data than this process."""
    try:
        here = call(function, rows)
    except Exception:  # Only the workers may have what the function needs.
        return
    same = np.isclose(here, there, rtol=1e-6, atol=1e-6, equal_nan=True)
    # A random function differs from itself too, and proves nothing about the workers.
    if same.all() or not np.array_equal(here, call(function, rows), equal_nan=True):
        return
    at = same.reshape(len(rows), -1).all(1).argmin()
    where = function.where(rows[at]) if isinstance(function, UserFunction) else rows[at]
    raise TargetError(
        f"At {where} the model gives {here[at]} here but {there[at]} on a worker. Workers import "
        "modules afresh, so they do not see a module's variables that were set while running, or "
        "code that was edited since. Pass the data in a closure or with functools.partial."
    )
