"""Exact draws in one dimension, by inverting the distribution function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import LOWEST_LOG, precision, refuse_as_empty, remaining
from posteriori_plugins.exact.chebyshev import LogDensity, Panels, integrate
from posteriori_plugins.exact.draws import as_draws
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart

MOST_EVALUATIONS = 100_000
# Distances from a mode, in its sds. The far ones are tried only if the near ones leave a tail.
NEAR = np.append([2.0, 4.0, 6.0], 2.0 ** np.arange(3, 12))
FAR, FARTHEST = 2.0 ** np.arange(12, 64, 2), 2.0 ** np.arange(64, 900, 8)
NEGLIGIBLE_LOG = -36.0
# Free points at which natural values may run out of digits.
DEPTHS = np.append(np.arange(2.0, 40), np.arange(600.0, 720, 2))
# Rounding moves a free point by less than the first where it is sharp, and the second where usable.
SHARP, USABLE = 1e-8, 0.05
# A tail is continued if its log density is straight to within the first, at this relative error.
STRAIGHT, TAIL_ERROR = 1e-3, 1e-7
# n draws show an error in F only if it is near 1 / sqrt(n). It is held to this share of that, and
# always to the second.
VISIBLE_ERROR, MOST_ERROR = 0.03, 1e-3
# A user's quantile may be off by this much, at levels where rounding is below the second.
QUANTILE_ERROR, QUANTILE_BLUR = 1e-4, 1e-5
CHECKED_LEVELS = np.concatenate([[1e-4, 1e-3], np.linspace(0.01, 0.99, 50), [0.999, 0.9999]])


@attrs.frozen(kw_only=True)
class InverseCDF:
    """Turn uniform draws u into exact ones, x = F⁻¹(u), in one dimension.

    F is integrated from the density on adaptive panels that start at every mode found. On a
    smooth density |F(x) - u| is about 1e-10, and `details["u_error"]` estimates it. Jumps, kinks,
    poles on a bound and heavy tails are served. The cost in evaluations does not grow with n.

    Parameters
    ----------
    quantile
        Your own F⁻¹, from levels to natural values, or a SciPy distribution that has one. The
        draws come from it, and are in doubt if it disagrees with the density.
    modes
        The ModeFinder, or its name, for when no earlier stage has found them.

    References
    ----------
    Derflinger, Hörmann and Leydold (2010), ACM TOMACS 20(4).
    """

    quantile: Any = attrs.field(default=None)
    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)

    @quantile.validator
    def _is_a_function(self, _: Any, given: Any) -> None:
        if given is not None and not callable(_function_of(given)):
            raise po.TargetError(f"quantile must be a function of the level, but got {given!r}.")

    def sample(self, target: po.Target, n: int, *, rng: np.random.Generator) -> po.Draws:
        if (dim := target.space.dim) != 1:
            raise po.UnsupportedTarget(
                f"Inverting a distribution function needs one dimension, and this target has "
                f'{dim}. Use method="rejection", or "grid" in up to three.'
            )
        found = known_modes(self.modes, target, po.State(), rng)
        if found.improper:  # There are no exact draws, as the diagnostics say.
            return as_draws(found.modes[0].gaussian.sample(n, rng), None, found.diagnostics)
        panels, diagnostics = _tabulate(target, found, n)
        levels = rng.random(n)
        if self.quantile is None:
            points = panels.quantiles(levels)
        else:
            function = _function_of(self.quantile)
            points = _free_quantiles(function, target.space, np.maximum(levels, 2.0**-54))
            diagnostics += _mismatch(function, target.space, panels)
        rounding = precision(target) * (16 + 2 * abs(panels.log_mass))
        evidence = po.Estimate(panels.log_mass, panels.error + rounding)
        return as_draws(points[:, None], evidence, diagnostics, u_error=float(panels.error))


def _function_of(given: Any) -> Callable[[Any], Any]:
    function: Callable[[Any], Any] = getattr(given, "ppf", getattr(given, "icdf", given))
    return function


def _free_quantiles(function: Callable[[Any], Any], space: po.Space, levels: po.Array) -> po.Array:
    try:
        values = np.asarray(function(levels.copy()), dtype=float)
    except TypeError, ValueError:  # It is written for one number at a time.
        values = np.array([function(level) for level in levels.tolist()], dtype=float)
    if values.size != len(levels) * space.layout.size:
        raise po.TargetError(f"quantile gave shape {values.shape} for {len(levels):,} levels.")
    rows = values.reshape(len(levels), -1)
    points = space.unconstrain(rows)[:, 0]
    if (bad := np.isnan(points) | ~np.isfinite(rows).all(1)).any():
        raise po.TargetError(
            f"At level {levels[bad.argmax()]:.6g} quantile gave {rows[bad.argmax()]}, which is "
            f"outside the support of {space.labels[0]}."
        )
    # Near a pole, a quantile is rounded on to the bound itself.
    return np.nan_to_num(points, posinf=700, neginf=-700)


def _mismatch(
    function: Callable[[Any], Any], space: po.Space, panels: Panels
) -> list[po.Diagnostic]:
    points = _free_quantiles(function, space, CHECKED_LEVELS)
    found = panels.cdf(points)
    gaps = np.where(_blur(space, points - 1e-3) < QUANTILE_BLUR, np.abs(found - CHECKED_LEVELS), 0)
    # A function of 1 - u serves as well as one of u.
    mirrored = np.where(gaps > 0, np.abs(found[::-1] - CHECKED_LEVELS), 0)
    if min(gaps.max(), mirrored.max()) < QUANTILE_ERROR + 2 * panels.error:
        return []
    worst = gaps.argmax()
    return [
        po.Diagnostic(
            f"The quantile function is not that of the density: at level "
            f"{CHECKED_LEVELS[worst]:.4g} it gives {space.describe(points[worst, None])}, below "
            f"which the density has {found[worst]:.4g} of its mass.",
            "Mend one of the two, or leave quantile out.",
            fault="model",
            code="wrong_quantile",
        )
    ]


def _snapped(space: po.Space, values: po.Array) -> po.Array:
    """The free points of the natural values that these are rounded to."""
    return space.unconstrain(space.natural(values[:, None]))[:, 0]


def _blur(space: po.Space, values: po.Array) -> po.Array:
    return np.asarray(np.abs(_snapped(space, values) - values))


class _Tail(NamedTuple):
    """Past `edge` the log density is a straight line, as it is at any power of a distance."""

    edge: float
    value: float
    slope: float


def _tail(target: po.Target, side: int) -> _Tail | None:
    """The continuation of the density to where natural values cannot be told from a bound."""
    space, depths = target.space, side * DEPTHS
    blur = np.maximum.accumulate(_blur(space, depths))
    sharp, usable = np.searchsorted(blur, [SHARP, USABLE]) - 1
    if sharp < 2 or usable == len(depths) - 1:
        return None
    places = _snapped(space, np.append(depths[sharp] - side * np.array([4, 2, 0]), depths[usable]))
    logs = target.log_density(places[:, None])
    if not np.isfinite(logs).all():
        return None
    slope = (logs[3] - logs[1]) / (places[3] - places[1])
    with np.errstate(over="ignore"):  # A doubly exponential tail is far from straight.
        straight = np.abs(logs - logs[2] - slope * (places - places[2])).max() < STRAIGHT
    return _Tail(places[2], logs[2], slope) if straight and side * slope < 0 else None


def _continued(target: po.Target, tails: list[_Tail]) -> LogDensity:
    def log_density(values: po.Array) -> po.Array:
        found, inside = np.empty(len(values)), np.ones(len(values), dtype=bool)
        for edge, value, slope in tails:
            past = slope * (values - edge) < 0
            found[past], inside[past] = value + slope * (values[past] - edge), False
        found[inside] = target.log_density(values[inside, None])
        return found

    return log_density


def _edges(log_density: LogDensity, found: po.Modes) -> tuple[po.Array, float]:
    """Panels that widen away from each mode until nothing is left; and the share beyond them."""
    centres = np.array([mode.point[0] for mode in found.modes])
    sds = np.abs([mode.gaussian.root[0, 0] for mode in found.modes])
    edges, beyond = [centres], 0.0
    for side, outermost in (-1, centres.argmin()), (1, centres.argmax()):
        centre, sd = centres[outermost], sds[outermost]
        distances, masses = np.empty(0), np.empty(0)
        for reaches in (NEAR, FAR, FARTHEST):
            more = sd * reaches[reaches < 1e290 / max(sd, 1)]
            logs = log_density(centre + side * more) + np.log(more) - found.modes[0].log_mass
            distances, masses = np.append(distances, more), np.append(masses, logs)
            if masses[-1] < NEGLIGIBLE_LOG:
                break
        reach = np.flatnonzero(masses > NEGLIGIBLE_LOG).max(initial=0) + 2
        edges.append(centre + side * distances[:reach])
        beyond += 10 * np.exp(min(masses[-1], 0))
    span = np.concatenate(edges)
    around = (centres[:, None] + sds[:, None] * np.append(-NEAR[:7], NEAR[:7])).ravel()
    return np.unique(np.append(span, np.clip(around, span.min(), span.max()))), beyond


def _tabulate(target: po.Target, found: po.Modes, n: int) -> tuple[Panels, list[po.Diagnostic]]:
    space = target.space
    tails = [tail for side in (-1, 1) if (tail := _tail(target, side))]
    log_density = _continued(target, tails)
    edges, beyond = _edges(log_density, found)
    budget = min(MOST_EVALUATIONS, remaining(target))
    panels = integrate(log_density, edges, precision(target), budget)
    if panels.log_mass <= LOWEST_LOG:
        refuse_as_empty(target)
    diagnostics = list(found.diagnostics)
    middles = (panels.edges[1:] + panels.edges[:-1]) / 2
    blurred = _blur(space, middles) > np.minimum(np.diff(panels.edges), 1) / 2 + 1e-3
    for edge, _, slope in tails:
        blurred &= slope * (middles - edge) > 0
        past = panels.cdf(np.array([edge]))[0]
        beyond += TAIL_ERROR * (past if slope > 0 else 1 - past)
    panels = attrs.evolve(panels, error=panels.error + beyond + np.diff(panels.below) @ blurred)
    if panels.error > min(VISIBLE_ERROR / n**0.5, MOST_ERROR):
        diagnostics.append(
            po.Diagnostic(
                f"The distribution function of {space.labels[0]} is known only to about "
                f"{min(panels.error, 1):.1g}, so the draws are inexact.",
                "Raise max_evaluations. If the density is noisy, or has its mass where floating "
                "point cannot tell values apart, rewrite it in float64 on a better scale.",
                code="inexact",
            )
        )
    return panels, diagnostics
