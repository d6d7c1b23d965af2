"""A durable record of finished evaluations, in SQLite."""

import contextlib
import itertools
import json
import os
import threading
import time
import zlib
from collections.abc import Iterator
from typing import Any
lazy import sqlite3

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._evaluation.journal import Entry, Journal
from posteriori._runtime.file_lock import locked

APPLICATION_ID = int.from_bytes(b"post")
VERSION = 1
SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
    "CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL)",
    # `points` and `results` are little-endian float64 in C order; `shape` is that of `results`.
    """CREATE TABLE evaluations (
        kind TEXT NOT NULL, together INTEGER NOT NULL, shape TEXT NOT NULL,
        points BLOB NOT NULL, results BLOB NOT NULL, crc32 INTEGER NOT NULL
    )""",
)
FLOAT = np.dtype("<f8")
COMMIT_SECONDS = 0.2
OVERDUE_SECONDS = 0.4
LOCK_SECONDS = 1.0
IN_USE = "It is in use by another run. Wait for that one, or give another path."
NEW_PATH = (
    "It was left as it is. Give checkpoint= another path, or delete the file to start afresh."
)


class CheckpointError(TargetError):
    """A checkpoint cannot be used or written. What it holds has not been touched."""


class Checkpoint:
    """An open checkpoint file, which no other run can open until `close`.

    A rollback journal makes each commit atomic. Unlike a write-ahead log it works on network file
    systems, and leaves every committed evaluation in the one file.

    Parameters
    ----------
    model, seed
        What a new file is to hold.

    Attributes
    ----------
    model, journal
        What the file held when it was opened.
    """

    def __init__(self, path: str | os.PathLike[str], model: Any, seed: dict[str, Any]) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self._pending: list[Entry] = []
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._writer: threading.Thread | None = None
        self._failure: CheckpointError | None = None
        self._committed_at = time.monotonic()
        with self._explained("opened"), contextlib.ExitStack() as undo:
            self._database = sqlite3.connect(
                self.path, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False
            )
            undo.callback(self._database.close)
            with self._transaction():
                # Asked for once the lock is held, so that of two rivals one always wins.
                self._database.execute("PRAGMA locking_mode = EXCLUSIVE")
                undo.enter_context(locked(self.path))
                if not os.path.getsize(self.path):
                    for statement in SCHEMA:
                        self._database.execute(statement)
                    self._set_fact("model", model)
                    self._set_fact("seed", seed)
                self._check_format()
                self.model, self.journal = self._read()
            self._held = undo.pop_all()
        self.batch_size = self.journal.batch_size

    def add(self, entry: Entry) -> None:
        """Record an entry. It is on disk within half a second."""
        self._pending.append(entry)
        if self._failure:
            raise self._failure
        if self._writer is None:
            self._writer = threading.Thread(target=self._commit_regularly, daemon=True)
            self._writer.start()
        # A compiled function may hold the interpreter's lock, and starve the writer.
        if time.monotonic() - self._committed_at > OVERDUE_SECONDS:
            self.commit()

    def set_batch_size(self, size: int) -> None:
        self.batch_size = size
        with self._lock, self._explained("written"), self._transaction():
            self._set_fact("batch_size", size)

    def commit(self) -> None:
        """Write what has been added."""
        with self._lock:
            if not (count := len(self._pending)):
                return
            with self._explained("written"), self._transaction():
                self._database.executemany(
                    "INSERT INTO evaluations VALUES (?, ?, ?, ?, ?, ?)",
                    map(_encoded, _merged(self._pending[:count])),
                )
            del self._pending[:count]
            self._committed_at = time.monotonic()

    def close(self) -> None:
        """Commit, and let other runs open the file."""
        self._closing.set()
        try:
            self.commit()
        finally:
            with self._lock:
                self._held.close()

    def _commit_regularly(self) -> None:
        try:
            while not self._closing.wait(COMMIT_SECONDS):
                self.commit()
        except CheckpointError as error:
            self._failure = error

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._database:
            self._database.execute("BEGIN EXCLUSIVE")
            yield

    @contextlib.contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except BlockingIOError as error:
            raise CheckpointError(
                f"The checkpoint {self.path} cannot be {action}. {IN_USE}"
            ) from error
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_NOTADB:
                raise self._foreign() from error
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
                raise self._damaged() from error
            if code == sqlite3.SQLITE_BUSY:
                advice = IN_USE
            elif code == sqlite3.SQLITE_CANTOPEN:
                advice = "It must be a file in a folder that exists and can be written to."
            else:
                advice = (
                    "If the disk is full, free some space and run again: "
                    "what was recorded before is intact."
                )
            raise CheckpointError(
                f"The checkpoint {self.path} cannot be {action} ({error}). {advice}"
            ) from error

    def _foreign(self) -> CheckpointError:
        return CheckpointError(f"{self.path} is not a posteriori checkpoint. {NEW_PATH}")

    def _damaged(self) -> CheckpointError:
        return CheckpointError(f"The checkpoint {self.path} is damaged. {NEW_PATH}")

    def _check_format(self) -> None:
        if self._database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise self._foreign()
        if (version := self._database.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
            raise CheckpointError(
                f"The checkpoint {self.path} has format version {version}, and this release reads "
                f"up to version {VERSION}. Upgrade posteriori to resume it."
            )

    def _set_fact(self, name: str, value: Any) -> None:
        text = json.dumps(value, default=lambda array: np.asarray(array).tolist())
        self._database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, text))

    def _read(self) -> tuple[Any, Journal]:
        query = self._database.execute
        try:
            facts = {name: json.loads(text) for name, text in query("SELECT * FROM facts")}
            entries = [_decoded(*row) for row in query("SELECT * FROM evaluations ORDER BY rowid")]
            return facts["model"], Journal(facts["seed"], facts.get("batch_size"), entries)
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged() from error


def _merged(entries: list[Entry]) -> Iterator[Entry]:
    """The same evaluations, with those of a scalar function in as few entries as can be."""
    for (kind, together), group in itertools.groupby(entries, lambda e: (e.kind, e.together)):
        if together:
            yield from group
        else:
            _, rows, values, _ = zip(*group, strict=True)
            yield Entry(kind, np.concatenate(rows), np.concatenate(values), together)


def _encoded(entry: Entry) -> tuple[str, bool, str, bytes, bytes, int]:
    points, results = (np.asarray(part, FLOAT).tobytes() for part in (entry.rows, entry.values))
    checksum = zlib.crc32(results, zlib.crc32(points))
    return entry.kind, entry.together, json.dumps(entry.values.shape), points, results, checksum


def _decoded(
    kind: str, together: int, shape: str, points: bytes, results: bytes, checksum: int
) -> Entry:
    if zlib.crc32(results, zlib.crc32(points)) != checksum:
        raise ValueError("A checksum does not match.")
    values = np.frombuffer(results, FLOAT).reshape(json.loads(shape))
    return Entry(
        kind, np.frombuffer(points, FLOAT).reshape(len(values), -1), values, bool(together)
    )
