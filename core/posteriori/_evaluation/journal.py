"""Finished evaluations, and what else it takes to run again to the same bits."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np

from posteriori._base.types import Array

FREE_BYTES = 2**24
BYTES_PER_SECOND = 2**20
# 32 MB, of which a formula may hold ten copies.
BLOCK_NUMBERS = 2**22


class Entry(NamedTuple):
    """Rows and their results. `together` means that one vectorised call gave them all."""

    kind: str
    rows: Array
    values: Array
    together: bool


@attrs.define
class Journal:
    """A run's record in memory.

    Attributes
    ----------
    seed
        The state of the generator when the work began, from `generator_state`.
    batch_size
        The size that was measured for a vectorised function, if one was.
    """

    seed: dict[str, Any]
    batch_size: int | None = None
    entries: list[Entry] = attrs.field(factory=list)
    _began: float = attrs.field(factory=time.monotonic, init=False)
    _bytes: int = attrs.field(default=0, init=False)

    def add(self, entry: Entry) -> None:
        """Keep an entry, unless evaluations come so fast that repeating them beats holding them."""
        if self._bytes < FREE_BYTES + BYTES_PER_SECOND * (time.monotonic() - self._began):
            self._bytes += entry.rows.nbytes + entry.values.nbytes
            self.entries.append(entry)

    def set_batch_size(self, size: int) -> None:
        self.batch_size = size


class Replay:
    """Looks up earlier results: a scalar function's by point, a vectorised one's by whole call.

    A point's last bits may depend on its company in a vectorised call, so only the same call is
    sure to have the same results.
    """

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._known: dict[str, dict[bytes, Array]] = {}
        for kind, rows, values, together in entries:
            known = self._known.setdefault(kind, {})
            for part in spans(len(rows), len(rows) if together else 1):
                known[rows[part].tobytes()] = values[part]

    def get(self, kind: str, rows: Array) -> Array | None:
        return self._known.get(kind, {}).get(rows.tobytes())


def spans(count: int, size: int) -> Iterator[slice]:
    """Consecutive slices of `size` that cover `count` rows."""
    return (slice(at, at + size) for at in range(0, count, size))


def blocks_of(rows: Array) -> Iterator[slice]:
    """Slices of rows that are small enough to copy several times over."""
    return spans(len(rows), max(1, BLOCK_NUMBERS // rows.shape[1]))


def generator_state(rng: np.random.Generator) -> dict[str, Any]:
    """All that decides a generator's draws, and those of the generators that it spawns."""
    bits = rng.bit_generator
    return {"bits": bits.state, "spawns": getattr(bits.seed_seq, "state", {})}


def generator_from(state: dict[str, Any]) -> np.random.Generator:
    """The generator that `generator_state` described."""
    kinds: dict[str, Any] = {k.__name__: k for k in np.random.BitGenerator.__subclasses__()}
    bits = kinds[state["bits"]["bit_generator"]](np.random.SeedSequence(**state["spawns"]))
    bits.state = state["bits"]
    return np.random.Generator(bits)
