"""When an integrator may stop."""

from collections.abc import Callable

import attrs

from posteriori._analysis.verdict import ROUNDING_MARGIN
from posteriori._base.diagnostic import Diagnostic
from posteriori._base.validation import DEFAULT_TOL
from posteriori._evaluation.monitored import DEFAULT_BUDGET, MonitoredTarget
from posteriori._evaluation.views import Budgeted, remaining
from posteriori._model.protocols import Target
lazy from posteriori._results.posterior import Posterior


def _squarable(tol: float) -> float:
    """Methods size their work by 1 / tol**2, which must not overflow."""
    return min(max(tol, 1e-100), 1e100)


@attrs.define
class Status:
    """How far a run has got: the stages so far, and the last result put to `Stop`."""

    route: list[str] = attrs.field(factory=list)
    latest: Posterior | None = None


@attrs.frozen
class Stop:
    """The accuracy that was asked for, and the budget that is left.

    Parameters
    ----------
    tol
        The largest error of any parameter's mean, in posterior sds, and of the log evidence.
    budget
        The most evaluations that the whole run may use.
    spent
        Gives the evaluations used so far.
    """

    tol: float = attrs.field(default=DEFAULT_TOL, converter=_squarable)
    budget: int = DEFAULT_BUDGET
    spent: Callable[[], int] = lambda: 0
    status: Status = attrs.field(factory=Status)

    @property
    def remaining(self) -> int:
        """Evaluations that may still be asked for."""
        return max(0, self.budget - self.spent())

    def within(self, evaluations: float) -> Stop:
        """The same goal for one stage, which may use at most this many more evaluations."""
        return attrs.evolve(self, budget=int(min(self.budget, self.spent() + evaluations)))

    def announce(self, stage: str) -> None:
        """Name the stage that now begins, for the progress bar and the reported route."""
        self.status.route.append(stage)

    def shortfall(self, posterior: Posterior) -> float:
        """The factor by which the errors must still fall. At most 1 when they are small enough."""
        self.status.latest = posterior
        # No amount of work gets below the density's own rounding. The verdict says so.
        return posterior._solution.shortfall(
            max(self.tol, ROUNDING_MARGIN * rounding_error(posterior))
        )[0]

    def doubts(self, posterior: Posterior) -> list[Diagnostic]:
        """What the checks on the weights find at this accuracy."""
        return posterior._solution.check(self.tol)

    def met_by(self, posterior: Posterior) -> bool:
        """Whether the errors are small enough and the weights pass their checks."""
        return self.shortfall(posterior) <= 1 and not self.doubts(posterior)


def rounding_error(posterior: Posterior) -> float:
    """The relative error that the density's own rounding puts on every estimate."""
    return posterior._solution.weighted.noise


def mass_error(posterior: Posterior) -> float:
    """The relative error of the total mass, which stands even where there is no evidence."""
    return posterior._solution.weighted.evidence_error()


def budgeted(target: Target, stop: Stop) -> tuple[Target, Stop]:
    """A target that enforces what `stop` has left, and a `stop` that counts what it spends."""
    if not hasattr(target, "remaining"):  # It has not come through `infer`.
        target = counted = MonitoredTarget(target, stop.remaining)
        return target, attrs.evolve(stop, budget=stop.remaining, spent=lambda: counted.evaluations)
    if stop.remaining < remaining(target):
        return Budgeted(target, stop.remaining), stop
    return target, stop.within(remaining(target))
