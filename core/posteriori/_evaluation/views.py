"""Targets that wrap another, and keep all that it offers."""

import functools
from collections.abc import Callable
from typing import Any

from posteriori._base.errors import BudgetExhausted
from posteriori._base.types import Array
from posteriori._model.protocols import Target

UNLIMITED = 2**62
# A view that changes one of the latter and passed on the former would contradict itself.
RESTS_ON = frozendict(
    value_and_gradient=("log_density", "gradient"), log_prior_gradient=("log_density", "log_prior")
)


def remaining(target: Target) -> int:
    """The evaluations that a target will still allow."""
    return int(getattr(target, "remaining", UNLIMITED))


class TargetView:
    """Another target, seen through whatever a subclass overrides.

    Every other public attribute is the wrapped target's, so optional capabilities are passed on,
    a third party's too. But a subclass that overrides `log_density` has no `value_and_gradient`
    or `log_prior_gradient` unless it gives its own.
    """

    def __init__(self, target: Target) -> None:
        self.target, self.space = target, target.space
        for name, sources in RESTS_ON.items():
            if not hasattr(type(self), name) and any(map(self._overrides, sources)):
                setattr(self, name, None)
        # `isinstance` with a Protocol does not consult `__getattr__`, so methods are bound here.
        for name in {*getattr(target, "__dict__", ()), *_methods_of(type(target))}:
            is_own = name.startswith("_") or hasattr(type(self), name) or name in vars(self)
            if not is_own and callable(member := getattr(target, name)):
                setattr(self, name, member)

    def _overrides(self, name: str) -> bool:
        return getattr(type(self), name, self) is not getattr(TargetView, name, self)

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
        for kind in ("gradient", "hessian", "value_and_gradient"):
            if (derivative := getattr(target, kind, None)) is not None:
                setattr(self, kind, functools.partial(self._allowed, derivative))
        self.log_prior_gradient = getattr(target, "log_prior_gradient", None)

    @property
    def remaining(self) -> int:
        return remaining(self.target) - self._reserved

    def log_density(self, points: Array) -> Array:
        return self._allowed(self.target.log_density, points)

    def _allowed[Result](self, function: Callable[[Array], Result], points: Array) -> Result:
        if len(points) > self.remaining:
            raise BudgetExhausted(
                f"A stage asks for {len(points):,} evaluations, and has {self.remaining:,} left."
            )
        return function(points)
