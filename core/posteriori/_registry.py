"""Finding methods by name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib import metadata
from typing import Any

import pluggy

MethodFactory = Callable[[], Any]
hookimpl = pluggy.HookimplMarker("posteriori")


@functools.cache
def available_methods() -> dict[str, MethodFactory]:
    found: dict[str, MethodFactory] = {}
    for entry in metadata.entry_points(group="posteriori"):
        try:
            found |= entry.load().posteriori_methods()
        except ImportError:
            continue
    return found


def resolve(method: Any, kind: str) -> Any:
    """A method of this kind ("integrator", "optimizer", "approximator" or "sampler").

    `method` is an instance or a registered name.
    """
    return available_methods()[method]() if isinstance(method, str) else method
