"""Checks for a ModeFinder, whose normals need only be good enough for a later stage to start."""

import math

import numpy as np

from posteriori.testing import _conduct
from posteriori.testing._trials import Run, Trial, fail, shared
from posteriori.testing._two_modes import TwoModes

RUNS, WORK, DRAWS = 36, 1e7, 4000
# A mode that is nearest to fewer draws than this is not judged.
FEWEST_DRAWS = 200
# The posterior's sd in any direction, in those of the normal. Too narrow a normal does more harm.
LEAST_SPREAD, MOST_SPREAD = 1 / 3, 2.0
# A random search may miss now and then. One that does so once in 100 fails 1 in 200,000 times.
TWO_MODE_DIMS, MOST_MISSES = (1, 2, 4) * 4, 3


@shared
def _two_mode_runs(trial: Trial) -> list[Run]:
    runs = [
        trial.run(TwoModes(dim=dim, share=(0.3, 0.7)[index % 2]), trial.fresh_seed(12, index))
        for index, dim in enumerate(TWO_MODE_DIMS)
    ]
    return [run for run in runs if not run.doubt]


def finds_both_modes(trial: Trial) -> None:
    """It finds two equally wide modes that lie either side of the origin."""
    missed = []
    for run in _two_mode_runs(trial):
        assert isinstance(run.case, TwoModes)
        points = np.array([mode.point for mode in run.result])
        gaps = np.linalg.norm(points[:, None] - run.case.centres, axis=-1).min(0)
        if not (gaps <= trial.tol).all():
            missed.append((run, str(run.case.centres.tolist()), str(points.tolist())))
    if len(missed) > MOST_MISSES:
        run, expected, actual = missed[0]
        what = f"It missed a mode in {len(missed)} of {len(TWO_MODE_DIMS)} runs, with no warning."
        fail(what, run, expected=expected, actual=actual)


def reports_its_heights(trial: Trial) -> None:
    """A smooth mode's `log_density` is the target's at its point, Jacobian included."""
    for run in (*trial.trusted(RUNS, WORK), *_two_mode_runs(trial)):
        for mode in (mode for mode in run.result if mode.is_quadratic):
            expected = float(run.case.target.log_density(mode.point)[0])
            # A search may report where its last, small step was expected to land.
            if not abs(mode.log_density - expected) <= trial.tol**2 / 2:
                what = "The log density is not that of the point, so the modes' shares are wrong."
                fail(what, run, expected=f"{expected:.12g}", actual=f"{mode.log_density:.12g}")


def covers_each_mode(trial: Trial) -> None:
    """Each mode's normal has about the centre and the width of the mass that is nearest to it."""
    for run in trial.trusted(RUNS, WORK):
        case = run.case
        draws = case.space.unconstrain(case.sample(DRAWS, trial.generator(13, run.seed)))
        nearest = np.argmin([mode.gaussian.distances(draws) for mode in run.result], axis=0)
        for index, mode in enumerate(run.result):
            if len(z := mode.gaussian.whiten(draws[nearest == index])) < FEWEST_DRAWS:
                continue
            where = f"the mode at {case.space.describe(mode.point)}"
            miss = float(np.linalg.norm(z.mean(0)))
            allowed = trial.tol + math.sqrt(case.space.dim) * case.skew
            if not miss <= allowed:
                what = f"The mass is not centred on {where}."
                fail(what, run, expected=f"at most {allowed:.2g} sds off", actual=f"{miss:.3g}")
            for spread in np.sqrt(np.linalg.eigvalsh(np.atleast_2d(np.cov(z.T)))):
                if not LEAST_SPREAD <= spread <= MOST_SPREAD:
                    what = f"The normal of {where} has the wrong width in some direction."
                    expected = f"{1 / MOST_SPREAD:g} to {1 / LEAST_SPREAD:g} times the truth"
                    fail(what, run, expected=expected, actual=f"{1 / spread:.3g} times")


CHECKS = (*_conduct.CHECKS, reports_its_heights, covers_each_mode, finds_both_modes)
