"""Which integers to list and which to smooth, and how many states are too many."""

import math
from typing import NamedTuple

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._runtime.discrete.summed import WINDOW, Entry, integer_entries
from posteriori._space.space import Space

# The most joint states: at each of thousands of continuous points, and if there is only one sum.
MOST_STATES, MOST_STATES_ALONE = 20_000, 2**20
# An entry with no more values than these is too coarse to smooth, and all entries are listed if
# they have no more joint states than the second.
FEW_VALUES, FEW_STATES = 8, 256
# An entry's profile is taken through this many points.
PROFILES = 4
# A smooth profile's curvature changes its sign at most so often. Less than this share of the log
# density is rounding, and has no sign.
MOST_INFLECTIONS, ROUNDING = 4, 1e-9
SUMMING_ADVICE = (
    "If each belongs to one observation, as a mixture's labels do, sum it out there with "
    "scipy.special.logsumexp. For inclusion indicators, give the coefficients a spike-and-slab "
    "po.mixture. Leave out missing outcomes, and get them from post.predict."
)


class Plan(NamedTuple):
    listed: list[Entry]
    smoothed: list[Entry]

    @property
    def states(self) -> float:
        """Joint points for each continuous one."""
        sizes = [entry.size for entry in self.listed] + [float(len(WINDOW))] * len(self.smoothed)
        return math.prod(sizes)


def is_all_discrete(space: Space) -> bool:
    """Whether no parameter is continuous."""
    return space.layout.integers == space.supports.keys()


def plan_for(target: MonitoredTarget, rng: np.random.Generator) -> Plan:
    """List what is cheap or rugged, as a change point is, and smooth the rest."""
    entries = sorted(integer_entries(target.space), key=lambda entry: entry.size)
    whole = Plan(entries, [])
    if whole.states <= (MOST_STATES_ALONE if is_all_discrete(target.space) else FEW_STATES):
        return whole
    plan = Plan(*([e for e in entries if (e.size <= FEW_VALUES) is few] for few in (True, False)))
    if plan.states > MOST_STATES:
        raise _too_many(target, whole.states)
    for entry in plan.smoothed:
        longer = Plan([*plan.listed, entry], [e for e in plan.smoothed if e is not entry])
        if longer.states <= MOST_STATES and _is_rugged(target, entry, rng):
            plan = longer
    return plan


def _too_many(target: MonitoredTarget, states: float) -> TargetError:
    count = f"{states:.3g}" if states < math.inf else "too many"
    names = ", ".join(sorted(target.space.layout.integers))
    return TargetError(
        f"The discrete parameters {names} have {count} joint states, and at most {MOST_STATES:,} "
        "can be summed at each point. "
        + (getattr(target.target, "summing_advice", None) or SUMMING_ADVICE)
    )


@np.errstate(all="ignore")
def _is_rugged(target: MonitoredTarget, entry: Entry, rng: np.random.Generator) -> bool:
    """Whether the log density along an entry bends to and fro, or is nowhere seen."""
    uniform = rng.uniform(0.2, 0.8, (PROFILES, target.space.dim))
    origins = target.from_unit_cube(uniform) if target.from_unit_cube else 4 * uniform - 2
    lines = np.repeat(origins[:, None], int(entry.size), axis=1)
    lines[..., entry.axis] = entry.free(entry.values)
    profiles = target.log_density(lines.reshape(-1, target.space.dim)).reshape(PROFILES, -1)
    bends = np.diff(profiles, 2)
    for profile, bend in zip(profiles, bends, strict=True):
        signs = np.sign(
            bend[np.isfinite(bend) & (np.abs(bend) > ROUNDING * (1 + np.abs(profile[1:-1])))]
        )
        if np.count_nonzero(np.diff(signs)) > MOST_INFLECTIONS:
            return True
    return not np.isfinite(bends).any()
