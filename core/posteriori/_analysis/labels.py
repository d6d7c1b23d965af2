"""What the user says of some names or entries: their labels, and their true values."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posteriori._base.errors import TargetError
from posteriori._estimation.quantities import Names

Labels = Mapping[str, str | Sequence[str]] | None
Truths = Mapping[str, ArrayLike] | None

_DOLLAR = re.compile(r"(?<!\\)\$")


class Label(NamedTuple):
    """What an entry is called. Only a label that the user gave for the purpose may hold math."""

    text: str
    given: bool = False

    def pieces(self) -> list[tuple[str, bool]]:
        """Each run of the label, and whether it is math. The rules are Matplotlib's."""
        if not self.given:
            return [(self.text, False)]
        runs = _DOLLAR.split(self.text)
        if len(runs) % 2 == 0:  # A dollar sign without a partner opens no formula.
            runs = [self.text]
        return [
            (run, True) if i % 2 else (run.replace(r"\$", "$"), False)
            for i, run in enumerate(runs)
            if run
        ]


def _by_entry(names: Names, given: Any, option: str) -> list[tuple[str, list[str], Any]]:
    """Each key, its entries and its item. Single entries come last, so that they prevail."""
    if given is None:
        return []
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise TargetError(
            f"{option} is a dict by name or entry, such as {{{names.layout.labels[0]!r}: ...}}, "
            f"but got {given!r:.80}."
        )
    keys = sorted(given, key=lambda key: key not in names.layout.shapes)
    try:
        return [
            (key, names.layout.labels[names.rows(key)[0]], given[key])
            for key in keys
            if key not in names.fixed
        ]
    except TargetError as error:
        raise TargetError(f"In {option}: {error}") from None


def labelled(names: Names, labels: Labels) -> dict[str, Label]:
    """The label of every entry. An array takes one for each entry, or one that gains an index."""
    found = {entry: Label(entry) for entry in names.layout.labels}
    for key, entries, item in _by_entry(names, labels, "labels"):
        texts = np.ravel(np.array(item, dtype=object)).tolist()
        if isinstance(item, str) and names.layout.shapes.get(key):
            texts = [item + entry.removeprefix(key) for entry in entries]
        if len(texts) != len(entries) or not all(isinstance(text, str) for text in texts):
            each = f", or one for each of its {len(entries)} entries" if len(entries) > 1 else ""
            raise TargetError(f"The label of {key} must be a string{each}, but got {item!r:.80}.")
        found |= {entry: Label(text, True) for entry, text in zip(entries, texts, strict=True)}
    return found


def true_values(names: Names, truths: Truths) -> dict[str, float]:
    """The true value of each entry that has one. NaN or None stands for none."""
    found: dict[str, float] = {}
    for key, entries, item in _by_entry(names, truths, "truths"):
        shape = names.rows(key)[1]
        try:
            values = np.broadcast_to(np.asarray(item, dtype=float), shape).ravel()
        except TypeError, ValueError:
            wanted = f"an array of shape {shape}" if shape else "a number"
            raise TargetError(
                f"The true value of {key} must be {wanted}, but got {item!r:.80}."
            ) from None
        if np.isinf(values).any():
            raise TargetError(f"The true value of {key} must be finite, but got {item!r:.80}.")
        found |= zip(entries, values.tolist(), strict=True)
    return {entry: value for entry, value in found.items() if not np.isnan(value)}
