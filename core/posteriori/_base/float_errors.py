"""Keeping the caller's `np.seterr` from stopping the library's own arithmetic."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np


def tolerant[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """The function, run with no stricter error settings than NumPy's defaults.

    Weights underflow to zero by design, and a search overflows on purpose.
    """

    @functools.wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        settings: dict[str, Any] = {
            kind: "ignore" if action == "ignore" or kind == "under" else "warn"
            for kind, action in np.geterr().items()
        }
        with np.errstate(**settings):
            return function(*args, **kwargs)

    return run


def tolerant_methods[Class: type](cls: Class) -> Class:
    """Make every public method and property of a result `tolerant`, and its printing too."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and "repr" not in name:
            continue
        if inspect.isfunction(member):
            setattr(cls, name, tolerant(member))
        elif isinstance(member, classmethod):
            setattr(cls, name, classmethod(tolerant(member.__func__)))
        elif isinstance(member, property) and member.fget:
            setattr(cls, name, property(tolerant(member.fget)))
    return cls
