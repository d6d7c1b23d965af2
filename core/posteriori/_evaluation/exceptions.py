"""Telling an exception that is due to one point from a fault of the program."""

import numpy as np

from posteriori._base.types import Array
from posteriori._model.model import Model
from posteriori._model.user_density import RAISED_BY

# A function that raises at so many rows, before any has worked, is taken to raise everywhere.
MOST_TRIES = 32


def is_from_user(error: Exception) -> bool:
    """Whether the user's function raised it, and not the library or an executor."""
    return any(note.startswith(RAISED_BY) for note in getattr(error, "__notes__", ()))


def find_sound_row(model: Model, rows: Array) -> Array | None:
    """A row at which the function does not raise: a draw of the prior, or one of these."""
    if model.from_unit_cube:
        uniform = np.random.default_rng(0).random((MOST_TRIES // 2, model.space.dim))
        drawn, base = model.base(model.from_unit_cube(uniform))
        rows = np.concatenate([drawn[np.isfinite(base)], rows])
    for row in rows[:MOST_TRIES]:
        if model.kernel.failure(row) is None:
            return np.array(row)
    return None
