"""The result of a ModeFinder."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posteriori._base.diagnostic import Diagnostic, as_diagnostics
from posteriori._base.types import Array, Values
from posteriori._estimation.solution import Solution
from posteriori._model.protocols import Target
from posteriori._numerics.curvature import curvature
from posteriori._numerics.distributions import Gaussian
from posteriori._space.space import Space

# Resampled points by which the mass is shared out among the modes, to about a hundredth.
SHARE_DRAWS = 8192


@attrs.frozen(eq=False)
class LocalMode:
    """A place with mass, and a normal distribution that roughly covers it.

    Parameters
    ----------
    gaussian
        Of free points. Its mean is the mode.
    log_density
        The target's, at the mode.
    is_quadratic
        Whether it is a smooth maximum, and the normal is Laplace's.
    neck
        If the density rises on into the neck of a funnel, the normal that fits far down there.
    """

    gaussian: Gaussian
    log_density: float = attrs.field(converter=float)
    is_quadratic: bool = True
    neck: Gaussian | None = None

    @classmethod
    def at(cls, target: Target, point: ArrayLike) -> LocalMode:
        """The mode at a free point, with its curvature measured."""
        point = np.asarray(point, dtype=float)
        value = float(target.log_density(point[None])[0])
        found = curvature(target, point, value)
        return cls(Gaussian(point, found.root), value, bool(found.regular.all()))

    @property
    def point(self) -> Array:
        return self.gaussian.mean

    @property
    def log_mass(self) -> float:
        """By Laplace's approximation."""
        return self.log_density + self.gaussian.log_volume


def heaviest_first(modes: Iterable[LocalMode]) -> tuple[LocalMode, ...]:
    """The modes in order of their mass."""
    return tuple(sorted(modes, key=lambda mode: -mode.log_mass))


@attrs.frozen(eq=False)
class Modes(Sequence[LocalMode]):
    """The modes that were found, as a sequence with the heaviest first.

    Parameters
    ----------
    diagnostics
        Reasons to doubt that they are all of them, or that there is a posterior at all.
    endpoints
        Where each local search ended, before neighbours were merged and widths were corrected.
        A row of equally high ones shows a ridge.
    account
        How hard the search looked, in a few words for the verdict.
    landmarks
        Free points from all over the prior, and their log densities. A later search that starts
        from this one sees by them how much the density has changed.
    is_familiar
        Whether it had changed so little that the earlier search still held.
    """

    modes: tuple[LocalMode, ...] = attrs.field(
        converter=heaviest_first, validator=attrs.validators.min_len(1)
    )
    diagnostics: tuple[Diagnostic, ...] = attrs.field(default=(), converter=as_diagnostics)
    endpoints: tuple[LocalMode, ...] = attrs.field(default=(), converter=heaviest_first)
    account: str = ""
    landmarks: tuple[Array, Array] | None = None
    is_familiar: bool = False

    def __getitem__(self, index: Any) -> Any:
        return self.modes[index]

    def __iter__(self) -> Iterator[LocalMode]:
        return iter(self.modes)

    def __len__(self) -> int:
        return len(self.modes)

    @property
    def improper(self) -> bool:
        return any(diagnostic.improper for diagnostic in self.diagnostics)

    @property
    def shares(self) -> Array:
        """Each mode's share of the mass, by Laplace's approximation."""
        return np.asarray(special.softmax([mode.log_mass for mode in self.modes]))


def report_modes(target: Target, modes: Modes) -> Modes:
    """Have these modes shown in the run's result, as `post.modes`. Returns them."""
    getattr(target, "searches", []).append(modes)
    return modes


@attrs.frozen(eq=False)
class ModeReport:
    """One mode of a Posterior.

    Attributes
    ----------
    values
        Natural values by name, where the density of the free coordinates is highest.
    log_density
        The model's log density there, without a Jacobian.
    share
        Of the posterior's mass: that which lies nearer to this mode than to any other.
    """

    values: Values
    log_density: float
    share: float


def describe_modes(space: Space, modes: Modes, solution: Solution) -> dict[str, Any]:
    """What a Posterior keeps of the modes, in plain arrays that can be saved."""
    points = np.array([mode.point for mode in modes])
    shares = np.ones(1)
    if len(modes) > 1:
        sample = solution.points[solution.weighted.resample(SHARE_DRAWS, np.random.default_rng(0))]
        heights = [mode.log_density - mode.gaussian.distances(sample) ** 2 / 2 for mode in modes]
        shares = special.softmax(np.nan_to_num(heights, nan=-1e300, neginf=-1e300), axis=0).mean(1)
    order = np.argsort(-shares, kind="stable")
    log_densities = np.array([mode.log_density for mode in modes]) - space.log_jacobian(points)
    return {
        "rows": space.natural(points)[order],
        "log_densities": log_densities[order],
        "shares": shares[order],
    }
