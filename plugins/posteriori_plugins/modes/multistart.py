"""Finding where a target's mass lies, and whether there is a finite amount of it."""

import attrs
import numpy as np

import posteriori as po
from posteriori_plugins.hierarchy.nested_laplace import bottomless, unpooled_peaks
from posteriori_plugins.modes.batched_newton import LocalMode, climb
from posteriori_plugins.modes.kinks import at_its_kink
from posteriori_plugins.modes.moments import settle
from posteriori_plugins.modes.pattern_search import endless_ridge, restart_stalled
from posteriori_plugins.modes.propriety import Rays, check_tails, curved_ridge, flat_ridge
from posteriori_plugins.modes.restarts import propose_starts
from posteriori_plugins.optimization.starts import initial_points, remaining

# Peaks with less than exp(-25) of the largest mass are forgotten.
RELEVANT = 25.0
MOST_PEAKS = 64
ROUNDS = 6


@attrs.frozen
class Modes:
    """The peaks that were found, heaviest first, and what is wrong with the model."""

    peaks: list[LocalMode]
    diagnostics: tuple[po.Diagnostic, ...] = ()

    @property
    def improper(self) -> bool:
        return any(d.improper for d in self.diagnostics)

    @property
    def shares(self) -> po.Array:
        """Each peak's share of the mass, by Laplace's approximation."""
        masses = np.exp([peak.log_mass - self.peaks[0].log_mass for peak in self.peaks])
        return np.asarray(masses / masses.sum())


def survey(target: po.Target, rng: np.random.Generator) -> Modes:
    """Climb from a wide initial_points, then look round for further peaks for as long as some turn up."""
    with np.errstate(all="ignore"):
        return _survey(target, rng)


def _survey(target: po.Target, rng: np.random.Generator) -> Modes:
    space = target.space
    points, values = initial_points(target, rng)
    first = np.arange(len(points)) % 3 == 0
    first[3 * int(np.clip(24 // space.dim, 1, 4)) :] = False
    peaks, rugged = climb(target, points[first], values[first], [], wary=False)
    peaks, spare = (
        _ranked(_unstalled(target, peaks, rng)),
        np.flatnonzero(~first)[: 24 * rugged : 3],
    )
    probed, diagnostics, effort = None, list[po.Diagnostic](), 1 if len(peaks) == 1 else 4
    for _ in range(ROUNDS):
        if flat := flat_ridge(target, peaks[0]):
            return Modes(peaks[:1], tuple(flat))
        if remaining(target) < 3000 * effort + 40 * space.dim and probed:
            break
        top, fresh = peaks[0], peaks[0] is not probed
        rays = Rays.out_of(space, top)
        look = propose_starts(
            target, peaks, effort, rays.points[1, : None if fresh else 0], rng, cast_net=fresh
        )
        if fresh:
            probed, diagnostics = top, check_tails(target, top, rays, look.extra_values)
            if Modes(peaks, tuple(diagnostics)).improper:
                return Modes(peaks[:1], tuple(diagnostics))
        affordable = 600 * effort // space.dim**2
        count, spare = min(3 * effort, affordable), spare[: affordable * (affordable > 3)]
        # Where a climb costs thousands, only a start that is already high is worth one.
        count += (
            not count and look.values[:1].max(initial=-np.inf) > top.log_density - 20 * space.dim
        )
        starts = np.concatenate([look.points[:count], points[spare]])
        heights = np.append(look.values[:count], values[spare])
        new = climb(target, starts, heights, peaks, wary=rugged)[0] if len(starts) else []
        new, spare = [at_its_kink(target, peak, rng) for peak in new], spare[:0]
        peaks = _ranked(peaks + new)
        relevant = [peak for peak in new if peak.log_mass > peaks[0].log_mass - RELEVANT]
        # Even a worthless new peak shows a rugged density, which earns one harder look.
        if not (relevant or (new and effort == 1)) or len(peaks) > MOST_PEAKS:
            break
        effort = min(4 * effort, 8)
    if (
        flat := flat_ridge(target, peaks[0])
        or curved_ridge(target, peaks)
        or endless_ridge(target, peaks)
        or bottomless(target, peaks[0])
    ):
        return Modes(peaks[:1], tuple(flat))
    peaks = [peak for peak in peaks if peak.log_mass > peaks[0].log_mass - RELEVANT]
    if len(peaks) > MOST_PEAKS and all(peak.regular for peak in peaks):
        diagnostics.append(_too_many_modes())
    return Modes(_ranked(settle(target, peaks[:MOST_PEAKS], rng)), tuple(diagnostics))


def _unstalled(
    target: po.Target, peaks: list[LocalMode], rng: np.random.Generator
) -> list[LocalMode]:
    peaks = [at_its_kink(target, peak, rng) for peak in peaks]
    for _ in range(ROUNDS):
        if not (higher := restart_stalled(target, max(peaks, key=lambda peak: peak.log_density))):
            break
        higher = [at_its_kink(target, peak, rng) for peak in higher]
        peaks = higher + [peak for peak in peaks if peak.regular]
    for _ in range(ROUNDS):
        if not (heavier := unpooled_peaks(target, _ranked(peaks)[0])):
            break
        peaks = heavier + [peak for peak in peaks if peak.regular]
    return peaks


def _ranked(peaks: list[LocalMode]) -> list[LocalMode]:
    return sorted(peaks, key=lambda peak: -peak.log_mass)


def _too_many_modes() -> po.Diagnostic:
    return po.Diagnostic(
        f"The posterior has more than {MOST_PEAKS} separate modes, so some are probably missing.",
        "Remove symmetries, for instance with po.ordered, or narrow the priors.",
        code="many_modes",
    )
