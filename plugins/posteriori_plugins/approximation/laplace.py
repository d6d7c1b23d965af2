"""Gaussian approximation at the mode."""

import attrs
import numpy as np

import posteriori as po
from posteriori.toolkit import Curvature, InFreeCoordinates, remaining
from posteriori_plugins.optimization.newton import Newton
from posteriori_plugins.optimization.termination import names


def _optimizer(given: po.Optimizer | str) -> po.Optimizer:
    found: po.Optimizer = po.resolve(given, "optimizer")
    return found


@attrs.frozen(kw_only=True)
class Laplace:
    """Match a Gaussian to the target's curvature at its mode, and take its volume as the evidence.

    Exact when the target is Gaussian in the chosen coordinates; blind to skewness, heavy tails
    and other modes. Where there is no mode, or no curvature, it gives a rough Gaussian with a
    diagnostic and no evidence.

    Parameters
    ----------
    optimizer
        Finds the mode: an Optimizer, or its registered name.
    jacobian
        By default the Gaussian is in free coordinates, so it respects the bounds. With False it
        is the textbook form: in natural coordinates, at the MAP.
    inflation
        Multiplies every sd, as for a proposal. It leaves the evidence as it is.

    References
    ----------
    Tierney and Kadane (1986), JASA 81(393), 82-86.
    """

    optimizer: po.Optimizer = attrs.field(default=Newton(), converter=_optimizer)
    jacobian: bool = True
    inflation: float = attrs.field(default=1.0, validator=attrs.validators.gt(0))

    def approximate(self, target: po.Target, *, rng: np.random.Generator) -> po.Approximation:
        space = target.space
        view = target if self.jacobian else po.WithoutJacobian(target)
        mode = self.optimizer.maximize(view, rng=rng)
        found = mode.curvature or po.curvature(view, mode.point)
        if found.held.any():
            held = ", ".join(dict.fromkeys(np.array(space.labels)[found.held]))
            raise po.UnsupportedTarget(
                f"The MAP of {held} is on a bound, where the textbook normal approximation does "
                "not hold. Use Laplace() in free coordinates, or po.infer."
            )
        doubts = mode.diagnostics or _doubts(mode, found, space)
        log_evidence = mode.log_density + po.Gaussian(mode.point, found.root).log_volume
        root = found.root if found.regular.all() else _rough_root(view, mode, found)
        distribution: po.Distribution = po.Gaussian(mode.point, self.inflation * root)
        if not self.jacobian:
            log_evidence += float(space.log_jacobian(mode.point))
            distribution = InFreeCoordinates(
                space, NaturalGaussian(space, mode.point, self.inflation * root)
            )
        return po.Approximation(
            distribution=distribution,
            log_evidence=None if doubts else log_evidence,
            diagnostics=doubts,
        )


def _doubts(mode: po.Mode, found: Curvature, space: po.Space) -> list[po.Diagnostic]:
    where = space.describe(mode.point)
    if not mode.converged or found.gain > 0.01 + found.noise:
        cause = f"The optimizer stopped at {where}, short of a mode."
        return [po.Diagnostic(cause, "Try another start=, or Newton().", code="no_mode")]
    if found.regular.all():
        return []
    moved = names(space, found.axes[found.regular.argmin()], found.axes)
    cause = f"The density has no steady curvature along {moved} at {where}, so no Gaussian fits."
    return [po.Diagnostic(cause, "Use po.infer, which needs none.", code="curvature")]


def _rough_root(target: po.Target, mode: po.Mode, found: Curvature) -> po.Array:
    """Give each axis without curvature the length over which the density falls by about a half."""
    reaches, axes = 2.0 ** np.arange(-40, 11), found.axes.copy()
    for axis in np.flatnonzero(~found.regular)[: remaining(target) // (4 * len(reaches))]:
        offsets = np.outer(np.concatenate([reaches, -reaches]), axes[axis])
        level = np.abs(target.log_density(mode.point + offsets) - mode.log_density) < 1
        steps = int(np.cumprod(level.reshape(2, -1), axis=1).sum(1).max())
        axes[axis] *= reaches[max(steps - 1, 0)] if steps < len(reaches) else 1
    return axes.T


class NaturalGaussian:
    """The Gaussian of flattened natural values that is tangent to one of free points.

    On a simplex or a set of matrices it lies in their plane, and is a density there.
    """

    def __init__(self, space: po.Space, point: po.Array, root: po.Array) -> None:
        self.mean = space.natural(point[None])[0]
        self.root = po.natural_jacobian(space, point) @ root
        self._scale = np.abs(self.root).max(1) + 1e-300
        self._whiten = np.linalg.pinv(self.root / self._scale[:, None]).T
        self._log_volume = po.Gaussian(point, root).log_volume + float(space.log_jacobian(point))
        self._standard = po.Gaussian(np.zeros(space.dim), np.eye(space.dim))

    def sample(self, n: int, rng: np.random.Generator) -> po.Array:
        return np.asarray(self.mean + self._standard.sample(n, rng) @ self.root.T)

    def from_unit_cube(self, uniform: po.Array) -> po.Array:
        return np.asarray(self.mean + self._standard.from_unit_cube(uniform) @ self.root.T)

    def log_density(self, points: po.Array) -> po.Array:
        z = (points - self.mean) / self._scale @ self._whiten
        return np.asarray(-0.5 * np.square(z).sum(1) - self._log_volume)
