"""Reasons to doubt a result."""

from collections.abc import Iterable
from typing import Literal

import attrs


@attrs.frozen
class Diagnostic:
    """A reason to doubt a result.

    Parameters
    ----------
    cause
        What was seen, in a statistician's words.
    remedy
        What to do about it.
    fault
        Whether the model is at fault, so that no method would help, or this method.
    code
        A short, stable name for programs to test.
    lasting
        Whether it is about the target, and so still holds when a later method has corrected the
        approximation that raised it.
    """

    cause: str
    remedy: str = ""
    fault: Literal["model", "method"] = attrs.field(default="method", kw_only=True)
    code: str = attrs.field(default="other", kw_only=True)
    lasting: bool = attrs.field(default=False, kw_only=True, eq=False, repr=False)

    @property
    def about_moments(self) -> bool:
        """Whether it says only that a moment does not exist, which leaves draws as they are."""
        return self.code in {"no_mean", "no_variance"}

    @property
    def improper(self) -> bool:
        """Whether it says that there is no posterior at all, so that more work is pointless."""
        return self.code in {"improper", "unidentified"}

    def __str__(self) -> str:
        return f"[{self.fault}] {self.cause} {self.remedy}".rstrip()


def as_diagnostics(items: Iterable[Diagnostic | str]) -> tuple[Diagnostic, ...]:
    """Diagnostics without repeats. Plain text is taken as a cause."""
    listed = [items] if isinstance(items, str) else items
    return tuple(dict.fromkeys(Diagnostic(d) if isinstance(d, str) else d for d in listed))


def infinite_moment(label: str, order: int) -> Diagnostic:
    """The diagnostic for a parameter whose tail leaves it no mean (order 1) or variance (2)."""
    missing = "mean" if order == 1 else "finite variance, so the error of its mean has no scale"
    return Diagnostic(
        f"The posterior of {label} has so heavy a tail that, as far out as it was probed, it has "
        f"no {missing}.",
        "Its quantiles and the evidence still stand: report those, or use a prior with a "
        "lighter tail.",
        fault="model",
        code="no_mean" if order == 1 else "no_variance",
        lasting=True,
    )
