"""One run of a method: its budget, seed, workers, checkpoint and progress bar."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import Any

import attrs
import numpy as np

from posteriori._analysis.verdict import held_to, warn
from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import TargetError
from posteriori._base.float_errors import tolerant
from posteriori._base.types import Seed
from posteriori._base.validation import DEFAULT_TOL, count
from posteriori._evaluation.dispatch import HID_NAN, BatchFunction, Dispatcher, InProcess
from posteriori._evaluation.journal import Entry, Journal, Replay, generator_from, generator_state
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._model.limits import require_gradient_if_wide
from posteriori._model.protocols import Target
from posteriori._model.user_density import UserDensity
from posteriori._results.posterior import Posterior
from posteriori._results.stop import Stop
from posteriori._runtime.checkpoint import NEW_PATH, Checkpoint, CheckpointError
from posteriori._runtime.derivative_check import check_derivatives
from posteriori._runtime.fingerprint import (
    describe,
    difference_in_values,
    differences_in_description,
)
from posteriori._runtime.interrupt import Interrupted
from posteriori._runtime.progress import LONG_RUN_SECONDS, Progress, is_watched
lazy from posteriori._runtime.local_pool import LocalPool
lazy from posteriori._runtime.workers import Workers

Path = str | os.PathLike[str]
Doubts = Iterable[Diagnostic]
type Job[Result] = Callable[[MonitoredTarget, np.random.Generator, Stop], tuple[Result, Doubts]]


@attrs.frozen
class Settings:
    """The arguments that `infer`, `maximize`, `approximate` and `sample` share."""

    max_evaluations: int
    rng: Seed
    progress: bool | None
    executor: Executor | None
    workers: int | None
    checkpoint: Path | None
    batch_size: int | None
    tol: float = DEFAULT_TOL

    def __attrs_post_init__(self) -> None:
        if self.executor is not None and self.workers is not None:
            raise TargetError("Give executor= or workers=, not both: workers=N makes an executor.")
        if hasattr(self.executor, "get_executor"):
            raise TargetError("For a Dask client, give executor=client.get_executor().")
        if self.executor is not None and (
            isinstance(self.executor, type) or not hasattr(self.executor, "submit")
        ):
            raise TargetError(
                f"executor must be a concurrent.futures.Executor, but got {self.executor!r}. "
                "For N local processes, give workers=N."
            )
        path = self.checkpoint
        if path is not None and not (isinstance(path, str | os.PathLike) and os.fspath(path)):
            raise TargetError(f"checkpoint must be the path of a file, but got {path!r}.")


def execute[Result](target: Target, method: object, job: Job[Result], settings: Settings) -> Result:
    """Do a job on the target as methods see it: counted, checked, spread and recorded.

    The job returns its result and any doubts about it, which become a warning.
    """
    result: Result = Run(target, type(method).__name__, job, settings).complete()
    return result


class Run:
    """A job in progress. After Ctrl-C it can still be saved, or done again by replay."""

    def __init__(self, target: Target, label: str, job: Job[Any], settings: Settings) -> None:
        self._label, self._job, self._settings = label, job, settings
        size = settings.batch_size
        size = getattr(target, "batch_size", None) if size is None else size
        self.dispatcher = Dispatcher(None if size is None else count("batch_size", size))
        budget = count("max_evaluations", settings.max_evaluations)
        self._target = monitored = MonitoredTarget(target, budget, self.dispatcher)
        self._stop = Stop(settings.tol, budget, lambda: monitored.evaluations)
        self._rng = np.random.default_rng(settings.rng)
        self._journal = Journal(generator_state(self._rng))

    @tolerant
    def complete(self, earlier: Journal | None = None) -> Any:
        """Do the job, replaying what the checkpoint or an interrupted run has finished."""
        try:
            with contextlib.ExitStack() as stack:
                self._prepare(stack, earlier)
                check_derivatives(self._target)
                require_gradient_if_wide(self._target)
                result, doubts = self._job(self._target, self._rng, self._stop)
        except KeyboardInterrupt as interrupt:
            stopped = Interrupted(self._advice(), self, self._latest(), self.dispatcher.finished)
            for note in getattr(interrupt, "__notes__", []):
                stopped.add_note(note)
            raise stopped.with_traceback(interrupt.__traceback__) from None
        warn(doubts)
        return result

    def resume(self) -> Any:
        """The job's result, from a new run that replays this one."""
        settings = self._settings
        if settings.rng is not None or not settings.checkpoint:
            settings = attrs.evolve(settings, rng=generator_from(self._journal.seed))
        again = Run(self._target.target, self._label, self._job, settings)
        return again.complete(None if settings.checkpoint else self._journal)

    @tolerant
    def save(self, path: Path) -> None:
        """Write the finished evaluations to a new checkpoint."""
        journal = self._journal
        if self._settings.checkpoint:
            with self._opened(self._settings.checkpoint) as source:
                journal = source.journal
            if os.path.exists(path) and os.path.samefile(path, source.path):
                return
        with self._opened(path) as checkpoint:
            if checkpoint.journal.entries:
                raise CheckpointError(f"{checkpoint.path} already holds evaluations. {NEW_PATH}")
            if journal.batch_size:
                checkpoint.set_batch_size(journal.batch_size)
            for entry in journal.entries:
                checkpoint.add(entry)
            checkpoint.commit()

    def _prepare(self, stack: contextlib.ExitStack, earlier: Journal | None) -> None:
        settings, dispatcher = self._settings, self.dispatcher
        if settings.checkpoint is not None:
            dispatcher.record = checkpoint = stack.enter_context(self._opened(settings.checkpoint))
            # Point by point, so that a quick evaluation never waits on a slow one to be recorded.
            dispatcher.runner, earlier = InProcess(most_rows=1), checkpoint.journal
            if settings.rng is None:
                self._journal.seed, self._rng = earlier.seed, generator_from(earlier.seed)
        else:
            if earlier:
                self._journal = attrs.evolve(earlier, entries=list(earlier.entries))
            dispatcher.record = self._journal
        if settings.executor is not None or settings.workers is not None:
            stack.enter_context(self._on_workers())
        if earlier and earlier.entries:
            self._verify(earlier.entries)
            dispatcher.replay = Replay(earlier.entries)
            if any(entry.kind == HID_NAN for entry in earlier.entries):
                self._target.kernel.hid_nan = True
        if is_watched() if settings.progress is None else settings.progress:
            delay = 0 if settings.progress else LONG_RUN_SECONDS
            progress = Progress(self._stop, lambda: dispatcher.finished, self._label, delay)
            dispatcher.report = progress.report
            stack.callback(progress.close)
        stack.callback(self._detach)

    def _detach(self) -> None:
        """A result may keep the target and evaluate it later, when files and workers are gone."""
        dispatcher = self.dispatcher
        dispatcher.record = dispatcher.replay = dispatcher.report = None
        dispatcher.runner = InProcess()

    @contextlib.contextmanager
    def _on_workers(self) -> Iterator[None]:
        executor, size = self._settings.executor, self._settings.workers
        if size is not None:
            executor = LocalPool(count("workers", size))
        assert executor is not None
        self.dispatcher.runner = workers = Workers(executor)
        cleanly = False
        try:
            yield
            cleanly = True
        finally:
            workers.close(cleanly=cleanly)

    @contextlib.contextmanager
    def _opened(self, path: Path) -> Iterator[Checkpoint]:
        model = describe(self._target)
        checkpoint = Checkpoint(path, model, self._journal.seed)
        try:
            for difference in differences_in_description(checkpoint.model, model):
                raise CheckpointError(
                    f"The checkpoint {checkpoint.path} was made by another model: {difference}. "
                    + NEW_PATH
                )
            yield checkpoint
        except BaseException as error:
            try:
                checkpoint.close()
            except CheckpointError as failure:
                if not isinstance(error, CheckpointError):
                    error.add_note(str(failure))
            raise
        try:
            checkpoint.close()
        except CheckpointError as failure:
            # The result is ready, and worth more than the record's last half second.
            warnings.warn(str(failure), stacklevel=1)

    def _verify(self, entries: list[Entry]) -> None:
        for kind, function in self._functions().items():
            recorded = [entry for entry in entries if entry.kind == kind]
            if isinstance(function, UserDensity) and any(
                np.isnan(e.values).any() for e in recorded
            ):
                # A recorded NaN may stand for an exception that was passed over.
                sound = (row for e in recorded for row in e.rows[np.isfinite(e.values)])
                function = function.with_sound_row(next(sound, None))
            if recorded and (change := difference_in_values(self.dispatcher, function, recorded)):
                path = self._settings.checkpoint
                raise CheckpointError(
                    f"The {f'checkpoint {path}' if path else 'interrupted run'} was made by "
                    f"another model or other data, or the function is random: {change}. "
                    + (NEW_PATH if path else "Start a new run.")
                )

    def _functions(self) -> dict[str, BatchFunction]:
        """The costly functions whose results are recorded, by kind."""
        target = self._target.target
        found: dict[str, BatchFunction] = {"log_density": self._target.kernel}
        derivatives = {kind: getattr(target, kind, None) for kind in ("gradient", "hessian")}
        for kind, derivative in (derivatives | {"value_and_gradient": self._target.joint}).items():
            if derivative is not None:
                found[kind] = getattr(derivative, "kernel", derivative)
        return found

    def _latest(self) -> Posterior | None:
        if (latest := self._stop.status.latest) is None:
            return None
        doubt = Diagnostic(
            "The run was interrupted before its checks were complete.",
            "Let it finish, with resume() on the exception.",
            code="interrupted",
        )
        found = latest._solution.annotated([doubt], route=tuple(self._stop.status.route))
        found = attrs.evolve(found, evaluations=self.dispatcher.finished)
        return Posterior(held_to(found, self._stop.tol))

    def _advice(self) -> str:
        text = f"Stopped after {self.dispatcher.finished:,} evaluations. "
        if path := self._settings.checkpoint:
            text += f"They are recorded in {path}, so running again carries on. "
        return text + (
            "This exception (sys.last_value, in a notebook) has .resume() to carry on, .save(path) "
            "to write a checkpoint, and the result so far, if any, as .posterior."
        )
