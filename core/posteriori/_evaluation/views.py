"""Targets that wrap another, and keep all that it offers."""

import functools
from collections.abc import Callable
from typing import Any

from posteriori._base.errors import BudgetExhausted
from posteriori._base.types import Array
from posteriori._model.protocols import Target

UNLIMITED = 2**62


def remaining(target: Target) -> int:
    """The evaluations that a target will still allow."""
    return int(getattr(target, "remaining", UNLIMITED))


class TargetView:
    """Another target, seen through whatever a subclass overrides.

    Every other public attribute is the wrapped target's, so optional capabilities are passed on,
    a third party's too.
    """

    def __init__(self, target: Target) -> None:
        self.target, self.space = target, target.space
        # `isinstance` with a Protocol does not consult `__getattr__`, so methods are bound here.
        for name in {*getattr(target, "__dict__", ()), *_methods_of(type(target))}:
            is_own = name.startswith("_") or hasattr(type(self), name) or name in vars(self)
            if not is_own and callable(member := getattr(target, name)):
                setattr(self, name, member)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "target":
            raise AttributeError(name)
        return getattr(self.target, name)

    def log_density(self, points: Array) -> Array:
        return self.target.log_density(points)


@functools.lru_cache(maxsize=256)
def _methods_of(kind: type) -> list[str]:
    return [
        name for name in dir(kind) if not name.startswith("_") and callable(getattr(kind, name))
    ]


class Budgeted(TargetView):
    """A counted target that allows only so many more evaluations."""

    def __init__(self, target: Target, evaluations: int) -> None:
        super().__init__(target)
        self._reserved = remaining(target) - evaluations
        for kind in ("gradient", "hessian"):
            if (derivative := getattr(target, kind, None)) is not None:
                setattr(self, kind, functools.partial(self._allowed, derivative))

    @property
    def remaining(self) -> int:
        return remaining(self.target) - self._reserved

    def log_density(self, points: Array) -> Array:
        return self._allowed(self.target.log_density, points)

    def _allowed(self, function: Callable[[Array], Array], points: Array) -> Array:
        if len(points) > self.remaining:
            raise BudgetExhausted(
                f"A stage asks for {len(points):,} evaluations, and has {self.remaining:,} left."
            )
        return function(points)
