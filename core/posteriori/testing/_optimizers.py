"""Checks for an Optimizer. They judge what the method claimed, before the core's second opinion."""

import math

import attrs
import numpy as np

from posteriori._base.types import Array
from posteriori._space.space import describe
from posteriori.testing import _conduct
from posteriori.testing._families import Normal
from posteriori.testing._trials import Run, Trial, fail, shared

RUNS, WORK = 54, 1e7
# On odd scales and constants plain differences lose digits, so there the miss may be this many
# times larger. At the default `tol` that is 0.01 of log density.
LEEWAY = 30
SPIKE_HEIGHT, SPIKE_SD = 5, 0.5


@shared
def _climbs(trial: Trial) -> list[Run]:
    """Runs for the MAP from the method's own start, and for the free mode from a distant one."""
    list(trial.trusted(RUNS, WORK))
    runs = list(trial.attempts(RUNS, WORK))
    for run in list(runs):
        case, rng = run.case, trial.generator(4, run.seed)
        mode = case.space.unconstrain(case.mode(jacobian=True))
        point = mode + 3 * (case.space.unconstrain(case.sample(1, rng)[0]) - mode)
        start = {name: value.tolist() for name, value in case.space.constrain(point).items()}
        runs.append(trial.again(run, start=start, jacobian=True))
    return [run for run in runs if run.claim is not None]


def _height(run: Run, point: Array) -> float:
    """What the run was maximising, less the case's constant."""
    space, points = run.case.space, np.reshape(point, (1, -1))
    jacobian = space.log_jacobian(points) if run.options.get("jacobian") else 0
    return float((run.case.shifted(0).log_density(**space.constrain(points)) + jacobian)[0])


def finds_the_mode(trial: Trial) -> None:
    """Whenever it reports success, it is within `tol` posterior sds of the mode."""
    for run in _climbs(trial):
        case, mode = run.case, run.case.mode(jacobian=run.options.get("jacobian", False))
        drop = _height(run, case.space.unconstrain(mode)) - _height(run, run.claim.point)
        plain = abs(case.constant) < 100 and (np.abs(np.log10(case.sds)) < 1.5).all()
        allowed = trial.tol * (1 if plain else LEEWAY)
        # Near the mode, a distance of d sds in any direction costs d² / 2 of log density.
        if run.claim.converged and not drop <= allowed**2 / 2 + 1e-10:
            fail(
                f"It reported success {math.sqrt(2 * drop):.2g} sds from the mode, where "
                f"{allowed:g} are allowed.",
                run,
                expected=describe(mode),
                actual=case.space.describe(run.claim.point),
            )


def reports_its_height(trial: Trial) -> None:
    """`Mode.log_density` is the log density at `Mode.point`."""
    for run in _climbs(trial):
        expected = _height(run, run.claim.point) + run.case.constant
        close = math.isclose(run.claim.log_density, expected, rel_tol=1e-12, abs_tol=1e-6)
        if run.claim.converged and not close:
            what = "The reported log density is not that of the reported point. Is it negated?"
            fail(what, run, expected=f"{expected:.12g}", actual=f"{run.claim.log_density:.12g}")


@attrs.frozen(slots=False, kw_only=True)
class Spiked(Normal):
    """A normal target with a higher mode far away, too narrow for any search to come across."""

    where: float = 731.9

    def log_kernel(self, rows: Array) -> Array:
        # With a normal's tails its basin would be wide enough for a far-flung start to land in.
        u = (rows[:, 0] - self.where) / SPIKE_SD
        spike = SPIKE_HEIGHT - u**2 / 2 - u**4 / 4
        return np.asarray(np.logaddexp(super().log_kernel(rows), spike))

    def kernel_gradient(self, rows: Array) -> Array:
        share = np.exp(super().log_kernel(rows) - self.log_kernel(rows))[:, None]
        u = (rows - self.where) / SPIKE_SD
        of_spike = -(u + u**3) / SPIKE_SD
        return np.asarray(share * super().kernel_gradient(rows) + (1 - share) * of_spike)


def climbs_from_its_start(trial: Trial) -> None:
    """Given a start, it ends no lower, and leaves that array alone."""
    case = Spiked(n=1)
    start = case.where + 0.2
    run = trial.run(case, trial.fresh_seed(5), start={"mu": start}, watch=True)
    if run.claim is None:
        return
    if not _height(run, run.claim.point) >= _height(run, np.array([start])):
        what = "It ended lower than it began. Is `start` ignored?"
        fail(what, run, expected=f"mu={case.where}", actual=case.space.describe(run.claim.point))
    if "the start that it was given" in run.changed:
        fail("It edited `start`. Copy it first.", run, expected="no change", actual="a change")


CHECKS = (*_conduct.CHECKS, finds_the_mode, reports_its_height, climbs_from_its_start)
