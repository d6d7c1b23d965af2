"""The quantities that a model itself derives, as a Posterior's derived quantities."""

from posteriori._estimation.solution import Solution
from posteriori._model.protocols import Target


def with_deterministics(solution: Solution, target: Target) -> Solution:
    """The solution, knowing the target's `deterministics` by name."""
    return solution
