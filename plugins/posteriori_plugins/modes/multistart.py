"""Finding where a target's mass lies, and whether there is a finite amount of it."""

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import heaviest_first, remaining
from posteriori_plugins.modes.batched_newton import climb
from posteriori_plugins.modes.degeneracy import check_degenerate
from posteriori_plugins.modes.funnels import unpooled_modes
from posteriori_plugins.modes.kinks import at_its_kink
from posteriori_plugins.modes.moments import match_irregular
from posteriori_plugins.modes.restarts import propose_starts
from posteriori_plugins.modes.stalled import restart_stalled
from posteriori_plugins.optimization.starts import initial_points

# Modes with less than exp(-25) of the largest mass are forgotten.
RELEVANT = 25.0
MOST_MODES = 64
ROUNDS = 6


@attrs.frozen
class MultiStart:
    """Climb from many starts at once, and look for further modes for as long as some turn up."""

    @np.errstate(all="ignore")
    def find_modes(self, target: po.Target, *, rng: np.random.Generator) -> po.Modes:
        return _survey(target, rng)


def _survey(target: po.Target, rng: np.random.Generator) -> po.Modes:
    space = target.space
    points, values = initial_points(target, rng)
    first = np.arange(len(points)) % 3 == 0
    first[3 * int(np.clip(24 // space.dim, 1, 4)) :] = False
    modes, rugged = climb(target, points[first], values[first], [], wary=False)
    modes, spare = (
        [*heaviest_first(_unstalled(target, modes, rng))],
        np.flatnonzero(~first)[: 24 * rugged : 3],
    )
    probed, diagnostics, effort = None, list[po.Diagnostic](), 1 if len(modes) == 1 else 4
    for _ in range(ROUNDS):
        if check_degenerate(target, modes[0]):
            return po.Modes(modes[:1])
        if remaining(target) < 3000 * effort + 40 * space.dim and probed:
            break
        top, fresh = modes[0], modes[0] is not probed
        look = propose_starts(target, modes, effort, rng, cast_net=fresh)
        probed = top
        affordable = 600 * effort // space.dim**2
        count, spare = min(3 * effort, affordable), spare[: affordable * (affordable > 3)]
        # Where a climb costs thousands, only a start that is already high is worth one.
        count += (
            not count and look.values[:1].max(initial=-np.inf) > top.log_density - 20 * space.dim
        )
        starts = np.concatenate([look.points[:count], points[spare]])
        heights = np.append(look.values[:count], values[spare])
        new = climb(target, starts, heights, modes, wary=rugged)[0] if len(starts) else []
        new, spare = [at_its_kink(target, mode, rng) for mode in new], spare[:0]
        modes = [*heaviest_first(modes + new)]
        relevant = [mode for mode in new if mode.log_mass > modes[0].log_mass - RELEVANT]
        # Even a worthless new mode shows a rugged density, which earns one harder look.
        if not (relevant or (new and effort == 1)) or len(modes) > MOST_MODES:
            break
        effort = min(4 * effort, 8)
    if check_degenerate(target, modes[0]):
        return po.Modes(modes[:1])
    endpoints = modes
    modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - RELEVANT]
    if len(modes) > MOST_MODES and all(mode.is_quadratic for mode in modes):
        diagnostics.append(_too_many_modes())
    return po.Modes(match_irregular(target, modes[:MOST_MODES], rng), diagnostics, endpoints)


def _unstalled(
    target: po.Target, modes: list[po.LocalMode], rng: np.random.Generator
) -> list[po.LocalMode]:
    modes = [at_its_kink(target, mode, rng) for mode in modes]
    for _ in range(ROUNDS):
        if not (higher := restart_stalled(target, max(modes, key=lambda mode: mode.log_density))):
            break
        higher = [at_its_kink(target, mode, rng) for mode in higher]
        modes = higher + [mode for mode in modes if mode.is_quadratic]
    for _ in range(ROUNDS):
        if not (heavier := unpooled_modes(target, heaviest_first(modes)[0])):
            break
        modes = heavier + [mode for mode in modes if mode.is_quadratic]
    return modes


def _too_many_modes() -> po.Diagnostic:
    return po.Diagnostic(
        f"The posterior has more than {MOST_MODES} separate modes, so some are probably missing.",
        "Remove symmetries, for instance with po.ordered, or narrow the priors.",
        code="many_modes",
        lasting=True,
    )
