"""A target with its integers summed out, which is how methods see it.

An integer is either listed or smoothed. All values of a listed one are summed at every point. A
smoothed one k gets a continuous coordinate x = k + noise, whose density is the quadratic B-spline.
Only the three integers nearest to x then count, however wide k's range is. The marginal of the
other parameters and the evidence are unchanged, and k given x is known exactly.
"""

import itertools
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from posteriori._base.types import Array
from posteriori._evaluation.journal import spans
from posteriori._evaluation.monitored import MonitoredTarget
from posteriori._numerics.weights import LOWEST_LOG, log_sum_exp
from posteriori._space.space import Space
from posteriori._space.supports import Integer, Interval, Support

WINDOW = np.array([-1, 0, 1])
# Joint points that are made at once, as numbers.
BLOCK = 2**20
# What the joint target knows that holds for the summed one too.
SHARED = ("search", "searches", "proper", "normalised", "lowest", "highest", "precision")


class Entry(NamedTuple):
    """One entry of an integer parameter: its label, its free coordinate and its own support."""

    label: str
    axis: int
    support: Integer

    @property
    def size(self) -> float:
        return float(self.support.upper[0] - self.support.lower[0] + 1)

    @property
    def values(self) -> Array:
        return np.arange(self.support.lower[0], self.support.upper[0] + 1)

    def free(self, values: Array) -> Array:
        """Their free coordinates, which are not finite outside the support."""
        return self.support.unconstrain(values.ravel()).reshape(values.shape)


def integer_entries(space: Space) -> list[Entry]:
    """Every entry of every integer parameter."""
    entries = []
    for name, support in space.supports.items():
        if isinstance(support, Integer):
            axes = range(space.dim)[space.columns[name]]
            for axis, lower, upper in zip(axes, support.lower, support.upper, strict=True):
                entries.append(Entry(space.labels[axis], axis, Integer(lower, upper, ())))
    return entries


def all_states(values: Mapping[int, Array], dim: int) -> Array:
    """Free points with every combination of these values along these axes, and 0 along the rest."""
    points = np.zeros((math.prod(map(len, values.values())), dim))
    for axis, grid in zip(values, np.meshgrid(*values.values(), indexing="ij"), strict=True):
        points[:, axis] = grid.ravel()
    return points


class SummedTarget:
    """A Target of the continuous parameters, and of a coordinate for each smoothed entry.

    Attributes
    ----------
    states
        How many joint points each of its own stands for.
    budget
        How many of its points may be evaluated.
    """

    typical_log_prior = None
    earlier: Any = None

    def __init__(
        self,
        target: MonitoredTarget,
        listed: Sequence[Entry],
        smoothed: Sequence[Entry],
        budget: int,
    ) -> None:
        self.target, self.budget, self.evaluations, joint = target, budget, 0, target.space
        supports: dict[str, Support] = {
            name: s for name, s in joint.supports.items() if name not in joint.layout.integers
        }
        self._axes = [axis for name in supports for axis in range(joint.dim)[joint.columns[name]]]
        self._smoothed = smoothed
        for label, _, support in smoothed:
            supports[label] = Interval(support.lower[0] - 1.5, support.upper[0] + 1.5, ())
        self.space = Space(supports)
        self._listed = all_states({e.axis: e.free(e.values) for e in listed}, joint.dim)
        windows = itertools.product(range(len(WINDOW)), repeat=len(smoothed))
        self._windows = np.array([*windows], dtype=int)
        self.states = len(self._listed) * len(self._windows)
        self.start = None if target.start is None else self._reduced(target.start[None], 0.0)[0]
        self.log_prior = target.log_prior and self._log_prior
        self.from_unit_cube = target.from_unit_cube and self._from_unit_cube

    def __getattr__(self, name: str) -> Any:
        if name not in SHARED:
            raise AttributeError(name)
        return getattr(self.target, name)

    @property
    def remaining(self) -> int:
        return self.budget - self.evaluations

    def spent(self) -> int:
        """How many of its points have been evaluated."""
        return self.evaluations

    def joint(self, points: Array) -> tuple[Array, Array]:
        """Each point's joint points `(n, states, dim)`, and the log of each one's factor."""
        count, known = len(points), len(self._axes)
        joint = np.empty((count, len(self._windows), *self._listed.shape))
        joint[:] = self._listed
        joint[..., self._axes] = points[:, None, None, :known]
        logs = np.zeros(joint.shape[:3])
        for i, entry in enumerate(self._smoothed):
            support, free = self.space.supports[entry.label], points[:, known + i, None]
            x = support.constrain(free)[:, None]
            offset = x - np.round(x)
            spline = np.hstack([(0.5 - offset) ** 2 / 2, 0.75 - offset**2, (0.5 + offset) ** 2 / 2])
            chosen = self._windows[:, i]
            joint[..., entry.axis] = entry.free(np.round(x) + WINDOW)[:, chosen, None]
            logs += (np.log(spline) + support.log_jacobian(free)[:, None])[:, chosen, None]
        return joint.reshape(count, self.states, -1), logs.reshape(count, -1)

    def blocks(self, count: int) -> list[slice]:
        """Runs of points whose joint points fit in memory."""
        return [*spans(count, max(1, BLOCK // (self.states * self.target.space.dim)))]

    def at_states(self, log_function: Callable[[Array], Array], joint: Array) -> Array:
        """A function of joint points, at `(n, states, dim)` of them."""
        flat = joint.reshape(-1, joint.shape[2])
        if self._axes:
            return log_function(flat).reshape(joint.shape[:2])
        # With no continuous parameter, neighbours share their states.
        distinct, owners = np.unique(
            np.where(np.isfinite(flat), flat, np.inf), axis=0, return_inverse=True
        )
        return np.asarray(log_function(distinct)[owners].reshape(joint.shape[:2]))

    @np.errstate(all="ignore")
    def _summed(self, log_function: Callable[[Array], Array], points: Array) -> Array:
        found = np.empty(len(points))
        for block in self.blocks(len(points)):
            joint, logs = self.joint(points[block])
            logs += self.at_states(log_function, joint)
            found[block] = log_sum_exp(np.where(logs > -np.inf, logs, -np.inf).T)
        return np.where(found > LOWEST_LOG, found, -np.inf)

    def log_density(self, points: Array) -> Array:
        self.evaluations += len(points)
        return self._summed(self.target.log_density, points)

    def _log_prior(self, points: Array) -> Array:
        def of_joint(joint: Array) -> Array:
            found, usable = np.full(len(joint), -np.inf), np.isfinite(joint).all(1)
            found[usable] = self.target.log_prior(joint[usable])  # type: ignore[misc]
            return found

        return self._summed(of_joint, points)

    def _from_unit_cube(self, uniform: Array) -> Array:
        # The listed entries and the noise need random numbers that the caller does not know of.
        rng = np.random.default_rng(zlib.crc32(uniform.tobytes()))
        levels = np.maximum(rng.random((len(uniform), self.target.space.dim)), 2.0**-54)
        levels[:, [*self._axes, *(entry.axis for entry in self._smoothed)]] = uniform
        noise = (rng.random((len(WINDOW), len(uniform), len(self._smoothed))) - 0.5).sum(0)
        return self._reduced(self.target.from_unit_cube(levels), noise)  # type: ignore[misc]

    def _reduced(self, joint: Array, noise: Array | float) -> Array:
        """Joint points as its own, with this much added to the smoothed entries."""
        columns, shifts = (
            [joint[:, self._axes]],
            np.broadcast_to(noise, (len(joint), len(self._smoothed))),
        )
        for (label, axis, support), shift in zip(self._smoothed, shifts.T, strict=True):
            values = support.constrain(joint[:, axis, None]) + shift
            columns.append(self.space.supports[label].unconstrain(values))
        return np.hstack(columns)
