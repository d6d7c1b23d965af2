"""Reading the arguments of a user's function."""

import inspect
from annotationlib import Format

from posteriori._base.types import Function


def signature_of(function: Function) -> inspect.Signature:
    """The signature, without evaluating annotations, whose names only a type checker may know."""
    return inspect.signature(function, annotation_format=Format.STRING)
