"""Plain, sound methods, as a stranger might write them. The flawed ones each change one step."""

import copy
from types import SimpleNamespace

import attrs
import numpy as np
from scipy import optimize, special

import posteriori as po


def laplace(target, rng):
    return po.resolve("laplace", "approximator").approximate(target, rng=rng).distribution


@attrs.frozen
class Student:
    """A multivariate t distribution."""

    mean: np.ndarray
    root: np.ndarray
    degrees: float = 5

    def sample(self, n, rng):
        z = rng.standard_normal((n, len(self.mean)))
        z /= np.sqrt(rng.chisquare(self.degrees, (n, 1)) / self.degrees)
        return self.mean + z @ self.root.T

    def log_density(self, points):
        dim, half = len(self.mean), self.degrees / 2
        squares = np.square(po.Gaussian(self.mean, self.root).whiten(points)).sum(1)
        volume = dim / 2 * np.log(self.degrees * np.pi) + np.linalg.slogdet(self.root)[1]
        constant = special.gammaln(half + dim / 2) - special.gammaln(half) - volume
        return constant - (half + dim / 2) * np.log1p(squares / self.degrees)


class Plain:
    """Importance sampling from a t distribution, doubling the sample until it is enough."""

    def proposal(self, target, rng):
        fitted = laplace(target, rng)
        return Student(fitted.mean, fitted.root)

    def weigh(self, target, proposal, points):
        return target.log_density(points) - proposal.log_density(points)

    def build(self, target, points, log_weights):
        return po.Posterior.from_samples(target, points, log_weights)

    def enough(self, posterior, stop, n):
        return stop.met_by(posterior) or stop.remaining < n

    def integrate(self, target, *, rng, stop):
        proposal, n = self.proposal(target, rng), 1024
        points, log_weights = np.empty((0, target.space.dim)), np.empty(0)
        while True:
            new = proposal.sample(n, rng)
            points = np.vstack([points, new])
            log_weights = np.append(log_weights, self.weigh(target, proposal, new))
            posterior, n = self.build(target, points, log_weights), len(points)
            if self.enough(posterior, stop, n):
                return posterior


class LightTailed(Plain):
    """A widened normal proposal, whose weights on a skewed target are only just well behaved."""

    def proposal(self, target, rng):
        fitted = laplace(target, rng)
        return po.Gaussian(fitted.mean, 1.3 * fitted.root)


class FewReplicates(Plain):
    """Four replicates, whose errors are themselves very noisy."""

    def build(self, target, points, log_weights):
        shape = (4, len(points) // 4)
        return po.Posterior.from_replicates(
            target, points.reshape(*shape, -1), log_weights.reshape(shape)
        )


class Trapezoid:
    """A deterministic rule in one dimension."""

    def rivals(self, log_weights):
        return np.where(np.arange(len(log_weights)) % 2, -np.inf, log_weights + np.log(2))

    def integrate(self, target, *, rng, stop):
        if target.space.dim > 1:
            raise po.UnsupportedTarget("One dimension only.")
        fitted, n = laplace(target, np.random.default_rng(0)), 2049
        while True:
            z, step = np.linspace(-25, 25, n, retstep=True)
            points = fitted.mean + z[:, None] * fitted.root
            logs = target.log_density(points) + np.log(step * abs(fitted.root[0, 0]))
            posterior, n = (
                po.Posterior.from_rule(target, points, logs, self.rivals(logs)),
                2 * n - 1,
            )
            if stop.met_by(posterior) or stop.remaining < n:
                return posterior


class Metropolis:
    """Random-walk chains, side by side."""

    chains = 64

    def build(self, target, chains):
        return po.Posterior.from_chains(target, chains)

    def integrate(self, target, *, rng, stop):
        fitted, dim = laplace(target, rng), target.space.dim
        here, path, steps = fitted.sample(self.chains, rng), [], 200
        height = target.log_density(here)
        while True:
            for _ in range(steps):
                there = here + 2.4 / dim**0.5 * rng.standard_normal(here.shape) @ fitted.root.T
                new = target.log_density(there)
                moves = new - height > -rng.exponential(size=self.chains)
                here, height = np.where(moves[:, None], there, here), np.where(moves, new, height)
                path.append(here)
            posterior = self.build(target, np.array(path[50:]))
            steps = min(len(path) // 2, stop.remaining // self.chains)
            if stop.met_by(posterior) or not steps:
                return posterior


class Envelope:
    """Rejection sampling under a t distribution, which raises its envelope when it must."""

    def bound(self, ratios):
        return ratios.max() + 0.05

    def sample(self, target, n, *, rng):
        if target.space.dim > 3:
            raise po.UnsupportedTarget("Three dimensions at most.")
        fitted = laplace(target, rng)
        proposal = Student(fitted.mean, 1.1 * fitted.root, 4)
        points, ratios, lots = np.empty((0, target.space.dim)), np.empty(0), np.empty(0)
        while True:
            new = proposal.sample(max(2 * n, 4000), rng)
            points, lots = np.vstack([points, new]), np.append(lots, rng.exponential(size=len(new)))
            ratios = np.append(ratios, target.log_density(new) - proposal.log_density(new))
            if len(kept := points[ratios + lots > self.bound(ratios)]) >= n:
                return po.Draws(kept[:n])


class Simplex:
    """SciPy's Nelder-Mead, restarted until it stays put."""

    def maximize(self, target, *, rng, start=None):
        def depth(point):
            return -target.log_density(point[None])[0]

        if target.space.dim > 2:
            raise po.UnsupportedTarget("Two dimensions at most.")
        point = np.zeros(target.space.dim) if start is None else start
        for _ in range(2):
            simplex = point + np.vstack([np.zeros(len(point)), 0.1 * np.eye(len(point))])
            options = {"initial_simplex": simplex, "fatol": 1e-7, "maxfev": 2000}
            found = optimize.minimize(depth, point, method="Nelder-Mead", options=options)
            point = found.x
        return po.Mode(point=point, log_density=-found.fun, converged=found.success)


class HeavyLaplace:
    """Laplace's approximation with the tails of a t distribution, and no evidence."""

    def approximate(self, target, *, rng):
        fitted = laplace(target, rng)
        return po.Approximation(distribution=Student(fitted.mean, fitted.root, 4))


class FromThePrior(Plain):
    """Importance sampling from the prior, whose weights are the likelihood."""

    def proposal(self, target, rng):
        if target.from_unit_cube is None:
            raise po.UnsupportedTarget("It needs a prior.")
        if target.space.dim > 2:
            raise po.UnsupportedTarget("Two dimensions at most.")
        return SimpleNamespace(
            sample=lambda n, rng: target.from_unit_cube(rng.random((n, target.space.dim))),
            log_density=target.log_prior,
        )


class GradientNewton:
    """BFGS, polished by Newton steps on the exact gradient."""

    def gradient(self, target, points):
        return target.gradient(points)

    def maximize(self, target, *, rng, start=None):
        if target.gradient is None:
            raise po.UnsupportedTarget("It needs a gradient.")
        point = po.resolve("bfgs", "optimizer").maximize(target, rng=rng, start=start).point
        covariance = po.LocalMode.at(target, point).gaussian.covariance
        for _ in range(3):
            point = point + covariance @ self.gradient(target, point[None])[0]
        return po.Mode(point=point, log_density=target.log_density(point[None])[0], converged=True)


class NeedsGradient(Plain):
    """Its proposal is centred by a Newton step."""

    def proposal(self, target, rng):
        if target.gradient is None:
            raise po.UnsupportedTarget("It needs a gradient.")
        fitted = laplace(target, rng)
        step = fitted.covariance @ target.gradient(fitted.mean[None])[0]
        return Student(fitted.mean + step, fitted.root)


class OppositeStarts:
    """Newton's method from a random start and from its negative."""

    def starts(self, dim, rng):
        return np.outer([1, -1], rng.uniform(2, 3, dim))

    def describe(self, target, point):
        return po.LocalMode.at(target, point)

    def find_modes(self, target, *, rng):
        modes, newton = [], po.resolve("newton", "optimizer")
        for start in self.starts(target.space.dim, rng):
            point = newton.maximize(target, rng=rng, start=start).point
            if all(mode.gaussian.distances(point) > 1 for mode in modes):
                modes.append(self.describe(target, point))
        return po.Modes(modes)


class HeavyTails:
    """A stage whose proposal is a t distribution at the heaviest mode."""

    def run(self, target, state, *, rng, stop):
        normal = state.modes[0].gaussian
        return copy.replace(state, proposal=Student(normal.mean, normal.root))


SOUND = (
    Plain,
    LightTailed,
    FewReplicates,
    Trapezoid,
    Metropolis,
    Envelope,
    Simplex,
    HeavyLaplace,
    FromThePrior,
    NeedsGradient,
    GradientNewton,
    OppositeStarts,
    HeavyTails,
)
