"""A lock on a file that lasts whatever else this process does with the file."""

import contextlib
import os
import struct
import sys
from collections.abc import Iterator
lazy import fcntl


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    """Hold a file, or raise BlockingIOError if another run does.

    A process loses its POSIX locks, which SQLite's are, when it closes any handle of the file, as
    copying it does. Linux's open file description locks belong to one handle. This one is on the
    first byte, which SQLite never locks.
    """
    if sys.platform != "linux":
        yield
        return

    def set_lock(kind: int) -> None:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi", kind, os.SEEK_SET, 0, 1, 0))

    with open(path, "r+b") as file:
        set_lock(fcntl.F_WRLCK)
        try:
            yield
        finally:
            set_lock(fcntl.F_UNLCK)  # Closing is not enough, if a forked child has the handle.
