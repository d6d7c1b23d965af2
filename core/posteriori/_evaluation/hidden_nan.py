"""NaN that a user's function makes and then loses, as a pandas sum does by skipping it.

NumPy's warning is the only sign of this, and it is muted during a run, since a search must try
absurd points. So if it was raised anywhere, the points that hold mass are looked at again.
"""

from collections.abc import Callable

import numpy as np

from posteriori._base.diagnostic import Diagnostic
from posteriori._base.errors import BudgetExhausted, warn_user
from posteriori._base.types import Array
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._model.user_density import UserDensity, UserFunction

# These see a region with 3% of the mass 98 times in 100.
PROBES = 128
BISECTIONS = 40
# A step in the log density, across an interval that has been bisected to nothing.
JUMP = 0.1
ON_PURPOSE = (
    "If the NaN is discarded on purpose, as by np.where, compute it under "
    'np.errstate(invalid="ignore").'
)


class NanProbe(UserFunction):
    """Rows of natural values to `(n, 2)`: the kernel's value, and 1 where it hid a NaN."""

    def __init__(self, kernel: UserDensity) -> None:
        super().__init__(kernel.function, kernel.space, kernel.vectorized, kernel.role)
        self._kernel = kernel

    def __call__(self, rows: Array) -> Array:
        """A batch tells nothing of single rows, so all of one that hid a NaN are marked."""
        if not self.vectorized and len(rows) > 1:
            return np.concatenate([self(row[None]) for row in rows])
        values, hid_nan = self._kernel.watched(rows)
        return np.column_stack([values, np.full(len(rows), hid_nan)])


def check_hidden_nan(
    target: MonitoredTarget, draw: Callable[[int, np.random.Generator], Array]
) -> list[Diagnostic]:
    """Warn of invalid arithmetic at points with mass, and doubt it if it changes the density.

    `draw(n, rng)` gives up to `n` free points with mass.
    """
    seen = getattr(target.kernel, "hid_nan", False)
    # Calls that also give the gradient are not watched, since it may make NaN of its own.
    unwatched = target.joint and target.model and not target.model.automatic_gradient
    if not (seen or unwatched):
        return []
    probe, rng, space = NanProbe(target.kernel), np.random.default_rng(0), target.space

    def look(points: Array) -> Array:
        return target.map("nan_probe", probe, space.natural(points))

    points = draw(int(np.clip(target.remaining // 3, 1, PROBES)), rng)
    points = points[np.isfinite(points).all(1)]
    what, doubts = "at some of the points tried", []
    try:
        if (suspect := _first_hiding(look, points)) is None:
            return []
        seen, what = True, f"at {space.describe(suspect)}, where the posterior has mass"
        if jump := _jump_on_the_way_out(target, look, suspect, rng):
            cause = (
                f"The {probe.role} makes a NaN {what}, and drops it, as the sums of pandas and "
                f"np.nansum do. Its value jumps by {jump:.3g} where that begins."
            )
            remedy = f"Return -inf there, narrow the support, or sum with NumPy alone. {ON_PURPOSE}"
            doubts = [Diagnostic(cause, remedy, fault="model", code="hidden_nan")]
    except BudgetExhausted:
        pass
    if seen and not doubts and np.geterr()["invalid"] != "ignore":
        warn_user(
            f"Invalid value encountered in the {probe.role} {what}, yet it gave a number. Check "
            f"that no term was dropped, as the sums of pandas drop NaN. {ON_PURPOSE}",
            RuntimeWarning,
        )
    return doubts


def _first_hiding(look: Callable[[Array], Array], points: Array) -> Array | None:
    """One point at which a NaN is hidden, by halving those that may be to blame."""
    if not len(points) or not len(points := points[look(points)[:, 1] > 0]):
        return None
    while len(points) > 1:
        first, second = np.array_split(points, 2)
        points = first if look(first)[:, 1].any() else second
    return np.asarray(points[0])


def _jump_on_the_way_out(
    target: MonitoredTarget, look: Callable[[Array], Array], inside: Array, rng: np.random.Generator
) -> float:
    """The step in the function where it stops hiding a NaN, or 0 if there is none to be found.

    A branch that np.where discards leaves no step, and a dropped term does.
    """
    offsets = rng.standard_normal((16, len(inside))) * np.geomspace(0.1, 30, 16)[:, None]
    scale = np.where(target.space.linear, np.abs(inside) + 1, 1)
    around = inside + scale * np.stack([offsets, -offsets], axis=1).reshape(-1, len(inside))
    for outside in around:
        outside_value, hidden = look(outside[None])[0]
        if np.isfinite(outside_value) and not hidden:
            break
    else:
        return 0.0
    inside_value = look(inside[None])[0, 0]
    for _ in range(BISECTIONS):
        middle = (inside + outside) / 2
        value, hidden = look(middle[None])[0]
        if hidden:
            inside, inside_value = middle, value
        else:
            outside, outside_value = middle, value
    jump = abs(inside_value - outside_value)
    rounding = 8 * target.precision * abs(inside_value)
    return float(jump) if JUMP + rounding < jump < np.inf else 0.0
