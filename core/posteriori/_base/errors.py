"""What the library raises and warns."""

import importlib
import os
import warnings
from types import ModuleType

PACKAGE = os.path.dirname(os.path.dirname(__file__))
# What a formula raises outside its domain, which counts as zero density.
DOMAIN_ERRORS = (ArithmeticError, ValueError)


class TargetError(ValueError):
    """The model, or something given with it, is bad input."""


class UnsupportedTarget(Exception):
    """A method cannot serve this target. The message says why, and names one that can."""


class BudgetExhausted(Exception):
    """`max_evaluations` was spent before there was any result."""


class ConvergenceWarning(UserWarning):
    """A result is in doubt."""


def warn_user(message: str, category: type[Warning]) -> None:
    """Warn, at the line of the user's own that called the library."""
    warnings.warn(message, category, skip_file_prefixes=(PACKAGE + os.sep,))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise ModuleNotFoundError(
            f"This needs {package}: run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in a clone of posteriori.',
            name=error.name,
        ) from error
