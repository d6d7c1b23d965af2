"""The colours and the text that every figure shares."""

import textwrap
from typing import TYPE_CHECKING, Any

from posteriori._analysis.labels import Label
from posteriori._analysis.summary import NOT_CONVERGED, level_title
from posteriori._base.errors import TargetError, import_extra
from posteriori._base.validation import as_shares
from posteriori._estimation.solution import Solution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
WARNING_COLOUR, DATA_COLOUR, NOTE_COLOUR = "#B00020", "0.1", "0.35"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
NOTE_FONT = 9
# Nested regions are told apart by shade, and more shades than this look alike.
MOST_LEVELS = 6
# The opacity of all nested regions together, which leaves lines over them visible.
DARKEST = 0.55


def import_pyplot() -> Any:
    return import_extra("matplotlib.pyplot", "plot")


def colour_of(layer: int) -> str:
    return COLOURS[layer % len(COLOURS)]


def as_levels(levels: Any) -> list[float]:
    """The masses of nested regions, the largest first."""
    masses = sorted(set(as_shares("A level", levels).ravel().tolist()), reverse=True)
    if not 1 <= len(masses) <= MOST_LEVELS:
        raise TargetError(f"Give 1 to {MOST_LEVELS} levels, such as [0.68, 0.95], not {levels!r}.")
    return masses


def levels_text(levels: list[float]) -> str:
    *inner, outer = map(level_title, reversed(levels))
    return f"{', '.join(inner)} and {outer}" if inner else outer


def opacity(levels: list[float]) -> float:
    """That of each of some nested regions."""
    return float(1 - (1 - DARKEST) ** (1 / max(len(levels), 2)))


def has_math(label: Label) -> bool:
    return any(is_math for _, is_math in label.pieces())


def check_math(label: Label) -> None:
    """Refuse a formula that Matplotlib would refuse only when the figure is saved."""
    if has_math(label) and not import_pyplot().rcParams["text.usetex"]:
        try:
            import_extra("matplotlib.mathtext", "plot").MathTextParser("path").parse(label.text)
        except ValueError as error:
            reason = str(error).strip().splitlines()[-1]
            raise TargetError(f"Matplotlib cannot set the label {label.text!r}: {reason}") from None


def lettering(label: Label, letters: int) -> tuple[str, dict[str, Any]]:
    """A label in lines of so many letters, and the options with which Matplotlib is to read it."""
    if has_math(label):
        return label.text, {"parse_math": True}
    return textwrap.fill("".join(run for run, _ in label.pieces()), letters), PLAIN


def wide_panels(solution: Solution, count: int) -> tuple[Figure, list[Any]]:
    """A figure of panels side by side, under a warning if the result is in doubt."""
    figure: Figure = import_pyplot().figure(figsize=(3 + 4 * count, 4.2), layout="constrained")
    if solution.diagnostics:
        figure.suptitle(NOT_CONVERGED, x=0.01, ha="left", size=10, color=WARNING_COLOUR)
    panels = [*figure.subplots(1, count, squeeze=False)[0]]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def key_above(axes: Any) -> None:
    """A legend where it can hide nothing. Matplotlib's search for such a place takes seconds."""
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize=NOTE_FONT)
