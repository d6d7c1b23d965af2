"""Signs that a climb found no end, and the diagnostic for an improper posterior."""

import numpy as np

import posteriori as po
from posteriori.toolkit import check_noise
from posteriori_plugins.modes.climbers import ENDLESS_WIDTH, is_endless

# A log beyond this is within a few steps of overflow, and so is any larger number than the next.
ENDLESS_LOG, ENDLESS_VALUE = 300.0, 1e100
# A coordinate this many times wider than when the others are held is on a ridge, to rounding.
MOST_INFLATION = 1e10
# A log density that changes by less than this is flat.
FLAT = 0.01
# Noise of a larger sd, over steps of this relative size, leaves a climb nothing to go by.
MOST_NOISE, NOISE_STEP = 0.2, 1e-11
# The parameters named for a direction: at most so many, each with this share of the largest part.
MOST_LABELS, LEAST_PART = 8, 0.1


def chief_labels(space: po.Space, direction: po.Array) -> list[str]:
    """The labels of the coordinates that take a real part in a direction."""
    parts = np.abs(direction, dtype=float)
    chosen = np.flatnonzero(parts > LEAST_PART * parts.max())
    return list(dict.fromkeys(space.labels[i] for i in chosen))[:MOST_LABELS]


def improper(labels: list[str], flat: bool) -> po.Diagnostic:
    """The diagnostic for a density that does not fade along these parameters."""
    names = " and ".join(labels)
    if flat and len(labels) > 1:
        cause = f"{names} are not identified: the density is flat along a combination of them"
    elif flat:
        cause = f"The density does not change with {names}, which is unused or not identified"
    else:
        cause = f"The density does not fall off fast enough along {names}"
    return po.Diagnostic(
        f"{cause}, so the posterior is improper as far out as it was probed.",
        f"Give {names} a proper prior or bounds"
        + (", or fix or remove a parameter." if flat else ", and check the log density's sign."),
        fault="model",
        code="unidentified" if flat else "improper",
    )


def check_degenerate(target: po.Target, mode: po.LocalMode) -> list[po.Diagnostic]:
    """A direction in which the climb found no end or no curvature, or noise that misled it."""
    space, point, gaussian = target.space, mode.point, mode.gaussian
    if not mode.is_quadratic and (
        noisy := check_noise(target, point, NOISE_STEP * (np.abs(point) + 1), MOST_NOISE)
    ):
        return noisy
    if (risen := ~space.linear & (point > ENDLESS_LOG)).any():
        # A density that ignores a positive parameter rises for ever in its log.
        ends = po.WithoutJacobian(target).log_density(np.stack([point, point * ~risen]))
        return [improper(chief_labels(space, risen), flat=bool(np.ptp(ends) < FLAT))]
    if not mode.is_quadratic and (sunk := ~space.linear & (point < -ENDLESS_LOG)).any():
        return [improper(chief_labels(space, sunk), flat=False)]
    if max(mode.log_density, np.abs(point).max()) > ENDLESS_VALUE:
        return [improper(chief_labels(space, point), flat=False)]
    if is_endless(gaussian.root):
        widths = np.minimum(np.abs(gaussian.root).max(1), ENDLESS_WIDTH)
        return [improper(chief_labels(space, widths), flat=True)]
    if (inflation := gaussian.sds / gaussian.conditional_sds).max() > MOST_INFLATION:
        return [
            improper(chief_labels(space, np.minimum(inflation, MOST_INFLATION / 100)), flat=True)
        ]
    return []
