"""A summary as a Markdown table."""

import html
import re
from collections.abc import Sequence

from posteriori._analysis.labels import Label

# A table is cut into cells, and HTML is found, before anything is read as math.
_IN_MATH = {r"\|": r"\Vert ", "|": r"\vert ", "<": r"\lt ", ">": r"\gt ", "\n": " "}


def _escaped(text: str) -> str:
    text = re.sub(r"[\\`*_|$~]", r"\\\g<0>", html.escape(re.sub(r"\s", " ", text), quote=False))
    # Brackets make a link only before another bracket, and `\[` would open a formula.
    return text.replace("](", "]&#40;").replace("][", "]&#91;")


def _math(formula: str) -> str:
    for mark, command in _IN_MATH.items():
        formula = formula.replace(mark, command)
    return f"${formula.strip()}$"


def _label(label: Label) -> str:
    return "".join(_math(run) if is_math else _escaped(run) for run, is_math in label.pieces())


def table(
    verdict: Sequence[str],
    head: Sequence[str],
    rows: Sequence[tuple[Label, Sequence[str]]],
    notes: Sequence[str],
) -> str:
    """Labelled rows of numbers, between the lines of a verdict and some notes."""
    cells = [["", *map(_escaped, head)], [":--", *["--:"] * len(head)]]
    cells += [[_label(label), *row] for label, row in rows]
    above = [_escaped(line.strip()) for line in verdict]
    if above:
        above[0] = f"**{above[0]}**"
    body = "\n".join(f"| {' | '.join(row)} |" for row in cells)
    return "\n\n".join([*above, body, *map(_escaped, notes)])
