"""Splitting a batch into calls of the user's function."""

import copy
import functools
import time
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._evaluation.batch_size import LARGEST_BATCH, measure
from posteriori._evaluation.journal import Entry, Replay, spans
from posteriori._model.user_density import UserFunction

BatchFunction = Callable[[Array], Array]
Finished = Callable[[int, Array], None]

# Batches of ordinary size are cut this small, so that a few workers can share them. Smaller calls
# would slow recurrences, which cost a millisecond a call however few the points.
SHARED_CHUNK = 1024
MOST_SHARED_CHUNKS = 16
# The kind of an entry that only says that `UserDensity.hid_nan` became true, for a replay.
HID_NAN = "hid_nan"
PAUSE_SECONDS = 0.02
MOST_BETWEEN_PAUSES = 256


class Record(Protocol):
    """Where finished evaluations go."""

    batch_size: int | None

    def add(self, entry: Entry) -> None: ...

    def set_batch_size(self, size: int) -> None: ...


class Runner(Protocol):
    """Where evaluations happen."""

    def run(self, function: BatchFunction, rows: Array, chunk: int | None, done: Finished) -> None:
        """Tell `done` the first row and the results of each call, as it finishes.

        Calls take `chunk` rows at a time, or any number if that is None.
        """


def call(function: BatchFunction, rows: Array) -> Array:
    """`function(rows)` as floats. It sees the same memory layout here as on any worker."""
    if isinstance(function, UserFunction):
        return function(rows)
    found = function(np.array(rows, order="C"))
    values = np.array(found, dtype=float)
    if values.shape[:1] != (len(rows),):
        raise TargetError(
            f"A target must give one result for each of {len(rows)} points, "
            f"but {getattr(function, '__name__', 'it')} gave {found!r:.200}."
        )
    return values


class InProcess:
    """Evaluates here. A scalar function's batch is cut by time, so that its work is reported."""

    def __init__(self, most_rows: int = MOST_BETWEEN_PAUSES) -> None:
        self._most, self._pace = most_rows, 1

    def run(self, function: BatchFunction, rows: Array, chunk: int | None, done: Finished) -> None:
        at = 0
        while at < len(rows):
            began = time.perf_counter()
            values = call(function, rows[at : at + (chunk or self._pace)])
            fits = PAUSE_SECONDS * len(values) / (time.perf_counter() - began + 1e-9)
            self._pace = max(1, int(min(fits, 4 * self._pace, self._most)))
            done(at, values)
            at += len(values)


class Dispatcher:
    """Evaluates functions of rows. Where a vectorised call begins depends on the rows alone.

    Attributes
    ----------
    batch_size
        The most rows in a vectorised call: as given, or None until `calibrate` has measured it.
    finished
        How many rows have been evaluated or replayed.
    report
        Called whenever more have been.
    """

    def __init__(self, batch_size: int | None = None) -> None:
        self.batch_size = batch_size
        self.runner: Runner = InProcess()
        self.record: Record | None = None
        self.replay: Replay | None = None
        self.report: Callable[[], None] | None = None
        self.finished = 0
        self._given_size = batch_size
        self._records_size = True
        self._noted_hidden_nan = False

    def apart(self) -> Dispatcher:
        """A dispatcher for a side job: the same workers and record, but its own count and size."""
        twin = copy.copy(self)
        twin.report, twin._records_size = None, False
        return twin

    def map(self, kind: str, function: BatchFunction, rows: Array) -> Array:
        """`function(rows)`, where `kind` names it in the record, as "gradient" does."""
        if hasattr(function, "through"):
            # A chain rule stays here, whole. Only the user's function inside it is split.
            return np.asarray(function.through(self.map, rows))
        if not len(rows):
            return function(rows)
        chunk = self._chunk(function, len(rows))
        if self.replay is None:
            return self._evaluated(kind, function, rows, chunk)
        parts = list(spans(len(rows), chunk or 1))
        found = [self.replay.get(kind, rows[part]) for part in parts]
        missing = [rows[part] for part, known in zip(parts, found, strict=True) if known is None]
        self.finished += len(rows) - sum(map(len, missing))
        fresh: Iterator[Array] = iter(())
        if missing:
            values = self._evaluated(kind, function, np.concatenate(missing), chunk)
            fresh = (values[part] for part in spans(len(values), chunk or 1))
        return np.concatenate([next(fresh) if known is None else known for known in found])

    def calibrate(self, function: BatchFunction, rows: Array) -> Array:
        """The log densities `function(rows)`, and set the batch size from the call's memory.

        The function must have run before, so that its imports and caches are not counted.
        """
        record = self.record if self._records_size else None
        if record and record.batch_size:
            self.batch_size = record.batch_size
            return self._replayed_or_called(function, rows)
        values, self.batch_size = measure(functools.partial(call, function), rows)
        if record:
            record.set_batch_size(self.batch_size)
        self._keep("log_density", function, rows, values, together=True)
        return values

    def afresh(self, function: BatchFunction, rows: Array, chunk: int | None) -> Array:
        """`function(rows)`, neither replayed nor recorded."""
        pieces: dict[int, Array] = {}
        self.runner.run(function, rows, chunk, pieces.__setitem__)
        return _joined(pieces)

    def _replayed_or_called(self, function: BatchFunction, rows: Array) -> Array:
        if self.replay and (known := self.replay.get("log_density", rows)) is not None:
            self.finished += len(rows)
            return known
        return self._evaluated("log_density", function, rows, len(rows))

    def _chunk(self, function: BatchFunction, count: int) -> int | None:
        if isinstance(function, UserFunction) and not function.vectorized:
            return None
        if self._given_size:
            return self._given_size
        shared = count <= SHARED_CHUNK * MOST_SHARED_CHUNKS
        return min(self.batch_size or LARGEST_BATCH, SHARED_CHUNK if shared else LARGEST_BATCH)

    def _evaluated(
        self, kind: str, function: BatchFunction, rows: Array, chunk: int | None
    ) -> Array:
        pieces: dict[int, Array] = {}

        def done(at: int, values: Array) -> None:
            pieces[at] = values
            self._keep(kind, function, rows[at : at + len(values)], values, chunk is not None)

        self.runner.run(function, rows, chunk, done)
        return _joined(pieces)

    def _keep(
        self, kind: str, function: BatchFunction, rows: Array, values: Array, together: bool
    ) -> None:
        self.finished += len(rows)
        if self.record:
            # A user's function gets rows made for it; other targets get a method's own array.
            rows = rows if isinstance(function, UserFunction) else rows.copy()
            if getattr(function, "hid_nan", False) and not self._noted_hidden_nan:
                self._noted_hidden_nan = True
                self.record.add(Entry(HID_NAN, rows[:1], values[:1], together=False))
            self.record.add(Entry(kind, rows, values, together))
        if self.report:
            self.report()


def _joined(pieces: dict[int, Array]) -> Array:
    return np.concatenate([pieces[at] for at in sorted(pieces)])
