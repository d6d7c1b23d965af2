"""The one step that judges every Posterior, whichever method made it."""

import attrs
import numpy as np

from posteriori._analysis.verdict import held_to
from posteriori._base.diagnostic import Diagnostic
from posteriori._base.estimate import Estimate
from posteriori._estimation.solution import Solution
from posteriori._evaluation.hidden_nan import check_hidden_nan
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._results.stop import Stop

ANCHORS = 48
BORDERS = 6
SECTIONS = 7
ROUNDS = 6


def judge(posterior: Solution, target: MonitoredTarget, stop: Stop) -> Solution:
    """Attach the counts, the route and every doubt."""
    posterior, lost = _with_saturation(posterior, target, stop.tol)
    found = [*_constant(target), *posterior.diagnostics]
    found += [*_faults_in_the_mass(posterior, target), *lost]
    if not any(diagnostic.improper for diagnostic in found):
        points, weighted = posterior.points, posterior.weighted
        found += check_hidden_nan(target, lambda n, rng: points[weighted.resample(n, rng)])
    posterior = attrs.evolve(
        posterior,
        diagnostics=found,
        evaluations=target.evaluations,
        details={"route": tuple(stop.status.route), **posterior.details},
    )
    return held_to(posterior, stop.tol, spent=target.remaining < 0.5 * target.budget)


def _constant(target: MonitoredTarget) -> list[Diagnostic]:
    # An honest likelihood that ignores its parameters is hardly ever a large whole number.
    if not (target.lowest == target.highest <= -999 and float(target.highest).is_integer()):
        return []
    return [
        Diagnostic(
            f"The log density is {target.highest:g} at every point tried, which looks like a "
            "stand-in for zero density.",
            "Give start= values where the density is positive.",
            fault="model",
            code="constant",
        )
    ]


def _with_saturation(
    posterior: Solution, target: MonitoredTarget, tol: float
) -> tuple[Solution, list[Diagnostic]]:
    """Count as error the mass whose natural values floats can no longer tell apart."""
    space, points, weights = target.space, posterior.points, posterior.weights
    lowest, highest = points.min(0), points.max(0)
    grain = np.minimum(highest - lowest, 8) / 2048

    def blurred(free: np.ndarray) -> np.ndarray:
        return np.asarray(~(np.abs(space.unconstrain(space.natural(free)) - free) <= grain))

    if not blurred(np.stack([lowest, highest])).any():
        return posterior, []
    by_axis = weights @ (lost := blurred(points))
    noise = 3 * float(by_axis.sum())
    if noise < 1e-3 * tol:
        return posterior, []
    evidence = posterior.log_evidence
    noisier = attrs.evolve(posterior.weighted, noise=posterior.weighted.noise + noise)
    posterior = attrs.evolve(
        posterior,
        samples=attrs.evolve(posterior.samples, weighted=noisier),
        log_evidence=evidence and Estimate(evidence.value, evidence.error + noise),
    )
    if noise <= tol / 2:
        return posterior, []
    axis = int(by_axis.argmax())
    if _is_endless_pole(target, points[(weights * lost[:, axis]).argmax()], axis):
        return posterior, [_endless_pole(space.labels[axis])]
    doubt = Diagnostic(
        f"At least {by_axis.max():.2g} of the posterior mass of {space.labels[axis]} "
        "lies where floating point cannot tell its values apart, as at a pole on a bound.",
        "Write the model in the log or logit of that parameter, or shift it towards zero.",
        fault="model",
        code="saturated",
    )
    return posterior, [doubt]


def _is_endless_pole(target: MonitoredTarget, point: np.ndarray, axis: int) -> bool:
    """Whether the mass has not begun to fade where floats last resolve the way to a bound."""
    space = target.space
    if space.linear[axis] or target.remaining < 3:
        return False
    path = np.tile(point, (128, 1))
    path[:, axis] -= (np.sign(point[axis]) if space.boxed[axis] else -1) * np.arange(len(path))
    sharp = np.abs(space.unconstrain(space.natural(path)) - path)[:, axis] < 1e-3
    runs = np.flatnonzero(np.convolve(sharp, np.ones(5), "valid") == 5)
    if not len(runs):
        return False
    heights = target.log_density(path[runs[0] : runs[0] + 5 : 2])
    if not np.isfinite(heights).all():
        return False
    # A power law is straight in the log, while a narrow peak beside the bound is not.
    return bool(heights[0] > heights[2] - 0.02 and abs(np.diff(heights, 2)[0]) < 0.02)


def _endless_pole(label: str) -> Diagnostic:
    return Diagnostic(
        f"The density of {label} has a pole on a bound that is too steep to integrate, so the "
        "posterior is improper as far as floating point can probe it.",
        f"Give {label} a proper prior.",
        fault="model",
        code="improper",
    )


def _faults_in_the_mass(posterior: Solution, target: MonitoredTarget) -> list[Diagnostic]:
    """Walk from the posterior to the nearest NaN points, to see whether the density fades first."""
    if not target.faults:
        return []
    faults, points, weights = np.concatenate(target.faults), posterior.points, posterior.weights
    centre, dim = weights @ points, target.space.dim
    with np.errstate(all="ignore"):
        spread = ((points - centre).T * weights) @ (points - centre)
        scale = np.sqrt(np.diag(spread)) + 1e-300
        root = np.linalg.cholesky(
            np.nan_to_num(spread / np.outer(scale, scale)) + 1e-9 * np.eye(dim)
        )
        whiten = np.linalg.inv(root).T / scale[:, None]
        anchors = points[posterior.weighted.resample(ANCHORS, np.random.default_rng(0))]
        near, far = (anchors - centre) @ whiten, (faults - centre) @ whiten
        gaps = np.nan_to_num(
            (far**2).sum(1)[:, None] - 2 * far @ near.T + (near**2).sum(1), nan=1e300
        )
    nearest = np.argsort(gaps.min(1))[:BORDERS]
    nearest = nearest[gaps[nearest].min(1) < 100 + 4 * dim]
    if not len(nearest):
        return []
    outside, inside = faults[nearest], anchors[gaps[nearest].argmin(1)]
    if target.remaining >= ANCHORS + BORDERS * SECTIONS * ROUNDS:
        typical = target.log_density(anchors)
        height = typical[gaps[nearest].argmin(1)]
        shares, rows = np.linspace(0, 1, SECTIONS + 2)[:, None], np.arange(len(nearest))
        for _ in range(ROUNDS):
            path = inside[:, None] + shares * (outside - inside)[:, None]
            between = target.log_density(path[:, 1:-1].reshape(-1, dim)).reshape(-1, SECTIONS)
            heights = np.column_stack([height, between, np.full(len(rows), -np.inf)])
            last = np.maximum((heights == -np.inf).argmax(1) - 1, 0)
            inside, outside, height = path[rows, last], path[rows, last + 1], heights[rows, last]
        nearest = nearest[height > np.sort(typical)[1] - 4]
        if not len(nearest):
            return []
    return [
        Diagnostic(
            f"The log density was NaN, or raised an error, at {target.fault_count:,} points, and "
            "some border on real posterior mass, such as "
            f"{target.space.describe(faults[nearest[0]])}. They were taken as zero density.",
            "If they are impossible, return -inf there or narrow the support; if not, mend the "
            "formula.",
            fault="model",
            code="nan",
        )
    ]
