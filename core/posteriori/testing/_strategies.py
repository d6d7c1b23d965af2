"""Choosing cases, from a NumPy Generator or for Hypothesis."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori._base.errors import TargetError, import_extra
from posteriori._base.types import Seed
from posteriori.testing._cases import Case
from posteriori.testing._families import (
    FAMILIES,
    BetaBinomial,
    DirichletMultinomial,
    GammaPoisson,
    Normal,
    NormalInverseGamma,
)

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

# A choice is a whole number between two ends. Zero is always the simplest, and so Hypothesis
# shrinks towards it.
Choose = Callable[[int, int], int]
LARGEST_CONSTANT = 1e6


def _short(value: float) -> float:
    return float(f"{value:.3g}")


def _build(family: type[Case], choose: Choose, difficulty: float, max_dim: int) -> Case:
    def decades(low: float, high: float) -> float:
        return _short(10 ** (choose(round(10 * low), round(10 * high)) / 10))

    def signed(most: float) -> float:
        step = choose(-round(10 * most) - 1, round(10 * most) + 1)
        return step and math.copysign(_short(10 ** ((abs(step) - 1) / 10)), step)

    n, scale = round(decades(0, 1 + 3 * difficulty)), decades(-2.5 * difficulty, 2.5 * difficulty)
    fields: dict[str, Any]

    def location() -> float:
        return _short(scale * signed(2 * difficulty))

    def count() -> int:
        return round(n * (1 - choose(0, 10) / 10) ** 3)

    if family is Normal:
        fields = {"n": n, "average": location(), "sigma": scale}
    elif family is BetaBinomial:
        fields = {"successes": count(), "failures": count()}
    elif family is GammaPoisson:
        fields = {"count": n - 1, "exposure": _short(n / scale)}
    elif family is NormalInverseGamma:
        fields = {"n": n, "average": location(), "spread": scale}
    elif family is DirichletMultinomial:
        size = 3 + choose(0, min(round(2 * difficulty), max_dim - 2))
        fields = {"counts": tuple(count() for _ in range(size))}
    else:
        size = 2 + choose(0, min(1 + round(3 * difficulty), max_dim - 2))
        reach = round(70 + 28 * difficulty)
        fields = {
            "n": n,
            "fitted": tuple(location() for _ in range(size)),
            "correlation": choose(-reach, reach) / 100,
            "sigma": scale,
            "ratio": decades(-difficulty / 2, difficulty / 2),
        }
    constant = signed(math.log10(LARGEST_CONSTANT) * difficulty) if difficulty else 0
    return family(**fields, constant=float(constant))


def _allowed(families: tuple[type[Case], ...], max_dim: int) -> list[type[Case]]:
    if unknown := [family for family in families if family not in FAMILIES]:
        names = ", ".join(family.__name__ for family in FAMILIES)
        raise TargetError(f"The families are the classes {names}, but got {unknown[0]!r}.")
    possible = FAMILIES[: 0 if max_dim < 1 else 3 if max_dim < 2 else None]
    if not (allowed := [family for family in families or FAMILIES if family in possible]):
        raise TargetError(f"None of these families has a case within max_dim={max_dim}.")
    return allowed


def random_case(
    rng: Seed = None, *families: type[Case], difficulty: float = 1.0, max_dim: int = 6
) -> Case:
    """One conjugate case, from these families or from all.

    Parameters
    ----------
    difficulty
        At 0 there are up to 10 observations on a unit scale near the origin. At 1 there are up to
        10,000, on scales from 0.003 to 300, up to 100 scales away, with constants up to ±1e6.
    max_dim
        The most free coordinates.
    """
    if not 0 <= difficulty <= 1:
        raise TargetError(f"The difficulty lies between 0 and 1, but got {difficulty}.")
    generator, allowed = np.random.default_rng(rng), _allowed(families, max_dim)

    def choose(low: int, high: int) -> int:
        return int(generator.integers(low, high + 1))

    return _build(allowed[choose(0, len(allowed) - 1)], choose, difficulty, max_dim)


def conjugate_targets(*families: type[Case], max_dim: int = 6) -> SearchStrategy[Case]:
    """A Hypothesis strategy for the cases of `random_case`. They shrink to one observation."""
    strategies = import_extra("hypothesis.strategies", "testing")
    allowed = _allowed(families, max_dim)

    def conjugate_case(draw: Callable[[Any], Any]) -> Case:
        def choose(low: int, high: int) -> int:
            return int(draw(strategies.integers(low, high)))

        return _build(draw(strategies.sampled_from(allowed)), choose, 1.0, max_dim)

    strategy: SearchStrategy[Case] = strategies.composite(conjugate_case)()
    return strategy
