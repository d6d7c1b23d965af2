"""Which entries stand for the rest, when a table or a figure cannot show them all."""

import itertools
from collections.abc import Sequence

# A table of more rows than this no longer fits a screen. Its arrays then keep so many at each end.
MOST_PRINTED, END_ROWS = 60, 3


def _arrays(labels: Sequence[str]) -> list[list[int]]:
    """The places of the labels, in runs that belong to one name."""

    def name_at(place: int) -> str:
        return labels[place].rpartition("[")[0] or labels[place]

    return [[*run] for _, run in itertools.groupby(range(len(labels)), name_at)]


def _ends(places: list[int], count: int) -> list[int]:
    """It is not worth a row to say that one is left out."""
    return places if len(places) <= 2 * count + 1 else places[:count] + places[-count:]


def printed(labels: Sequence[str]) -> list[int]:
    """The places of the rows that a table prints."""
    if len(labels) <= MOST_PRINTED:
        return [*range(len(labels))]
    return _ends([at for run in _arrays(labels) for at in _ends(run, END_ROWS)], MOST_PRINTED // 2)


def with_gaps(places: Sequence[int], rows: Sequence[list[str]]) -> list[list[str]]:
    """The rows at these places, and between them one that counts each run that is left out."""
    found = []
    for before, place, row in zip([-1, *places], places, rows, strict=False):
        if missing := place - before - 1:
            found.append([f"... {missing:,} more", *[""] * (len(row) - 1)])
        found.append(row)
    return found


def first_of_each(labels: Sequence[str], count: int) -> list[str]:
    """So many labels in their order: the first of each name, then the second, and so on."""
    ranked = sorted((rank, at) for run in _arrays(labels) for rank, at in enumerate(run[:count]))
    return [labels[at] for at in sorted(at for _, at in ranked[:count])]
