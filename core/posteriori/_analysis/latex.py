"""A summary as a LaTeX table that needs no package."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from posteriori._analysis.labels import Label
from posteriori._analysis.rounding import EXACT, UNKNOWN, Number, are_whole, needs_exponent
from posteriori._estimation.moments import ROUNDING

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho "
    "varsigma sigma tau upsilon varphi chi psi omega"
)
_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
# Python allows Greek names, and pdfLaTeX stops at them. The rest have the shapes of Latin letters.
_ESCAPES = (
    {chr(0x3B1 + i): f"$\\{name}$" for i, name in enumerate(_GREEK.split())}
    | {c: f"$\\{name}$" for c, name in zip("ΓΔΘΛΞΠΣΥΦΨΩ", _CAPITALS.split(), strict=True)}
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))  # noqa: RUF001
    | {"ϕ": r"$\phi$", "ϵ": r"$\epsilon$", "ϑ": r"$\vartheta$", "\N{MINUS SIGN}": "$-$"}
    | {special: f"\\{special}" for special in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
)
# Of a lopsided interval, the longer arm gets at most one digit more than it would alone.
LOPSIDED = 10


def _character(character: str) -> str:
    kind = unicodedata.decomposition(character).partition(" ")[0]
    if kind in ("<sub>", "<super>"):
        plain = _escaped(unicodedata.normalize("NFKC", character))
        return f"\\text{kind.strip('<>')}script{{{plain}}}"
    return _ESCAPES.get(character, character if character.isprintable() else " ")


def _escaped(text: str) -> str:
    # Two hyphens would join into a dash.
    return re.sub("-(?=-)", "-{}", "".join(map(_character, text)))


def _label(label: Label) -> str:
    text = "".join(
        "$" + re.sub(r"(?<!\\)[%&#]", r"\\\g<0>", run) + "$" if is_math else _escaped(run)
        for run, is_math in label.pieces()
    )
    # The end of the row before would take these for its own options.
    return "{}" + text if text.lstrip().startswith(("[", "*")) else text


def plus_minus(low: Number, median: Number, high: Number) -> str:
    """A median with the distances to an interval's ends, rounded by the shorter of them."""
    if not median.known:
        return f"${_unknown(median)}$"
    arms = [Number(end.value - median.value, max(end.error, median.error)) for end in (high, low)]
    lengths = [abs(arm.value) for arm in arms if abs(arm.value) > ROUNDING * abs(median.value)]
    spread = min(lengths, default=0.0)
    whole = are_whole([part.value for part in (low, median, high) if math.isfinite(part.value)])
    if not median.shows(spread, whole):
        return f"${UNKNOWN}$"
    # The median stops where the better known arm does, so that their last digits line up.
    error = min((arm.error for arm in arms if arm.known), default=median.error)
    middle = Number(median.value, error).rounded(spread, whole)
    digits = [
        arm.rounded(max(spread, abs(arm.value) / LOPSIDED), whole)
        if arm.shows(abs(arm.value), whole)
        else None
        for arm in arms
    ]
    leading = middle or max(filter(None, digits), key=Decimal.copy_abs, default=middle)
    power = leading.adjusted() if needs_exponent(leading) else 0

    def scaled(number: Decimal) -> str:
        return f"{number.scaleb(-power, EXACT):f}"

    text = scaled(middle)
    if lengths or not all(arm.known for arm in arms):
        above, below = (
            ("-" if arm.value < 0 else "+" if arm.value > 0 else side)
            + (_unknown(arm).lstrip("-") if shown is None else scaled(shown.copy_abs()))
            for arm, shown, side in zip(arms, digits, "+-", strict=True)
        )
        text += f"^{{{above}}}_{{{below}}}"
        text = f"({text})" if power else text
    return f"${text} \\times 10^{{{power}}}$" if power else f"${text}$"


def _unknown(number: Number) -> str:
    if math.isinf(number.value):
        return r"\infty" if number.value > 0 else r"-\infty"
    return UNKNOWN


def tabular(
    title: str, rows: Sequence[tuple[Label, str]], caveat: str, verdict: Sequence[str]
) -> str:
    """Labelled values under a title. A caveat is printed, and its verdict left in comments."""
    lines = [r"\begin{tabular}{lr}", r"\hline", rf"Parameter & {_escaped(title)} \\", r"\hline"]
    # Without the extra space, a superscript touches the rule or the subscript above it.
    lines.append(r"\noalign{\smallskip}")
    lines += [rf"{_label(label)} & {value} \\[4pt]" for label, value in rows]
    lines.append(r"\hline")
    if caveat:
        lines.append(rf"\multicolumn{{2}}{{l}}{{\textbf{{{_escaped(caveat)}}}}} \\")
        lines += [f"% {' '.join(line.split())}" for line in verdict]
    return "\n".join([*lines, r"\end{tabular}"])
