"""A randomly shifted lattice rule for posteriori."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

import posteriori as po

# Any odd multiplier makes every axis of a lattice of 2**m points evenly spaced.
MULTIPLIER = 17797
FIRST_SIZE = 64
DEGREES = 5


def lattice(size: int, dim: int) -> po.Array:
    """Korobov's rank-1 lattice in the unit cube, `(size, dim)`."""
    generator = np.array([pow(MULTIPLIER, axis, size) for axis in range(dim)])
    return np.outer(np.arange(size), generator) % size / size


def student(uniform: po.Array) -> tuple[po.Array, po.Array]:
    """Heavy-tailed points from uniform ones, and their log density."""
    z = special.stdtrit(DEGREES, np.clip(uniform, 1e-15, 1 - 1e-15))
    constant = special.betaln(DEGREES / 2, 0.5) + math.log(DEGREES) / 2
    return z, -((DEGREES + 1) / 2 * np.log1p(z**2 / DEGREES) + constant).sum(-1)


@dataclass(frozen=True)
class Lattice:
    """Importance sampling on randomly shifted lattices, placed by Laplace's approximation."""

    shifts: int = 16

    def integrate(
        self, target: po.Target, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.Posterior:
        dim = target.space.dim
        if dim > 10:
            raise po.UnsupportedTarget(f'{dim} dimensions are too many; try method="importance".')
        laplace = po.resolve("laplace", "approximator").approximate(target, rng=rng)
        centre, root = laplace.distribution.mean, laplace.distribution.root
        size = FIRST_SIZE
        while True:
            z, log_proposal = student((lattice(size, dim) + rng.random((self.shifts, 1, dim))) % 1)
            points = centre + z @ root.T
            log_density = target.log_density(points.reshape(-1, dim)).reshape(self.shifts, size)
            log_weights = log_density - log_proposal + np.linalg.slogdet(root)[1]
            posterior = po.Posterior.from_replicates(target, points, log_weights)
            size *= 2
            if stop.met_by(posterior) or stop.remaining < self.shifts * size:
                return posterior.annotated(diagnostics=laplace.diagnostics)


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {"lattice": Lattice}
