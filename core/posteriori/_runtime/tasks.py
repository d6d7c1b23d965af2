"""What runs in a worker: a task, with a cache that spares resending the user's function."""

import contextlib
import copy
import copyreg
import importlib
import os
import pickle
import sys
import threading
import time
import traceback
import types
import uuid
from typing import Any

import attrs
import numpy as np

from posteriori._base.types import Array
from posteriori._evaluation.dispatch import BatchFunction, call
from posteriori._evaluation.journal import spans

# A task hands back what it has after this long, so that little is lost with it.
SLICE_SECONDS = 0.2
CACHED_FUNCTIONS = 4
_INTERPRETER = uuid.uuid4().hex
_functions: dict[str, BatchFunction] = {}


def process_name() -> str:
    """A name that no other process has, on this machine or another."""
    return f"{_INTERPRETER}-{os.getpid()}"


def forget(key: str) -> None:
    """Drop a function from this process's cache."""
    _functions.pop(key, None)


class WorkerTraceback(Exception):
    """The traceback of an exception as it was in a worker."""


@attrs.frozen(eq=False)
class Task:
    """Rows for a worker, to be evaluated `chunk` at a time, or singly if that is None.

    `function` is left out when the worker probably has it under `key`. `serial` sets the task
    apart from an equal one, whose result Dask would reuse.
    """

    sender: str
    key: str
    serial: int
    function: BatchFunction | None
    rows: Array
    chunk: int | None


@attrs.define(eq=False)
class Outcome:
    """The results of a task's first calls: none, if the worker lacked the function."""

    process: str
    thread: int
    results: list[Array] = attrs.field(factory=list)
    seconds: float = 0.0
    hid_nan: bool = False
    error: Any = None
    traceback: str | None = None


def work(task: Task) -> Outcome:
    """Evaluate as much of a task as fits in one slice of time."""
    outcome = Outcome(process_name(), threading.get_ident())
    if task.function is not None:
        for stale in list(_functions)[:-CACHED_FUNCTIONS]:
            forget(stale)
        _functions[task.key] = function = task.function
    elif (cached := _functions.get(task.key)) is None:
        return outcome
    else:
        function = cached
    began = time.perf_counter()
    try:
        for part in spans(len(task.rows), task.chunk or 1):
            outcome.results.append(call(function, task.rows[part]))
            outcome.seconds = time.perf_counter() - began
            if outcome.seconds > SLICE_SECONDS:
                break
    except BaseException as error:
        outcome.error = error
        if outcome.process != task.sender:
            outcome.traceback = "\n" + "".join(traceback.format_exception(error))
            outcome.error = _portable(error)
    outcome.hid_nan = getattr(function, "hid_nan", False)
    if task.chunk is None and outcome.results:
        outcome.results = [np.concatenate(outcome.results)]
    return outcome


@attrs.frozen
class _Rebuilt:
    """Unpickles as an exception of this kind, without calling its `__init__`."""

    kind: type[BaseException]
    message: str
    notes: list[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.kind, self.message), {"__notes__": self.notes}


def _rebuild(kind: type[BaseException], message: str) -> BaseException:
    error = kind.__new__(kind)
    error.args = (message,)
    return error


def _portable(error: BaseException) -> BaseException | _Rebuilt:
    """The exception, or its kind, message and notes if the whole would not survive pickling."""
    notes = getattr(error, "__notes__", [])
    try:
        pickle.dumps((error.args, vars(error)))
        twin = copy.copy(error)
    except Exception:
        twin = None
    intact = str(twin) == str(error) and getattr(twin, "__notes__", []) == notes
    return error if intact else _Rebuilt(type(error), str(error), notes)


def _reduce_lazy_import(lazy_import: Any) -> tuple[Any, ...]:
    """Send what an unused `lazy import` among a function's globals stands for."""
    resolved = lazy_import.resolve()
    # `lazy import a.b` stands for `a`, and leaves `a.b` to be imported when it is first used.
    prefix = f"{resolved.__name__}." if isinstance(resolved, types.ModuleType) else ()
    named = {*sys.lazy_modules, repr(lazy_import).split("'")[1]}
    return _with_submodules, (resolved, sorted(name for name in named if name.startswith(prefix)))


def _with_submodules(resolved: Any, names: list[str]) -> Any:
    for name in names:
        with contextlib.suppress(ImportError):  # `lazy from a import f` lists `a.f` too.
            importlib.import_module(name)
    return resolved


# Every executor's pickler consults this table, and none can pickle a lazy import by itself.
copyreg.pickle(types.LazyImportType, _reduce_lazy_import)
