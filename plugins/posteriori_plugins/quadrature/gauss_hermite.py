"""Adaptive Gauss-Hermite quadrature."""

import functools
import math
from collections.abc import Sequence

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import StagedIntegrator, StudentT, log_sum_exp
from posteriori_plugins.distributions.sobol import BITS, sobol
from posteriori_plugins.distributions.transforms import squared_norms
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.quadrature.hermite import Interpolant, Rule, Stretch

MOST_DIM = 8
MOST_NODES = 2_000_000
# Odd and even orders alternate, since they tend to err on opposite sides.
ORDERS = (3, 4, 5, 6, 7, 8, 9, 10, 13, 16, 19, 24, 29, 36, 45, 56, 71, 90, 113, 142, 181)
FIRST_ORDERS = {1: 9, 2: 7, 3: 5, 4: 4}
# The stretch c for a normal target, and the most that heavy tails can earn.
STRETCHES = (0.01, 0.1, 0.18, 0.26, 0.35)
INSTEAD = 'Use method="auto".'


@attrs.frozen(kw_only=True)
class GaussHermite(StagedIntegrator):
    """A Gauss-Hermite rule, centred and scaled to the posterior, whose order rises until `tol`.

    It is exact for a normal density times a polynomial, and suits near-normal targets in up to
    about six dimensions. Its nodes are stretched if the tails are heavier than normal.

    An error is the larger disagreement with the two orders below. Quantiles, probabilities and
    draws come from a density that interpolates the nodes, which is checked against the target at
    random points. It declines a target with several modes.

    Parameters
    ----------
    modes
        The ModeFinder, or its name, for when no earlier stage has found them.

    References
    ----------
    Naylor and Smith (1982), Applied Statistics 31(3), 214-225.
    """

    modes: po.ModeFinder = attrs.field(default=MultiStart(), converter=as_mode_finder)

    def run(
        self, target: po.Target, state: po.State, *, rng: np.random.Generator, stop: po.Stop
    ) -> po.State:
        return state.with_posterior(self._integrate(target, state, rng, stop), stop)

    def _integrate(
        self, target: po.Target, state: po.State, rng: np.random.Generator, stop: po.Stop
    ) -> po.Posterior:
        if (dim := target.space.dim) > MOST_DIM:
            raise po.UnsupportedTarget(
                f"Gauss-Hermite quadrature serves up to {MOST_DIM} dimensions, and this target "
                f"has {dim}. {INSTEAD}"
            )
        found = known_modes(self.modes, target, state, rng)
        if found.shares[1:].sum() > max(stop.tol, 1e-3):
            raise po.UnsupportedTarget(
                f"Gauss-Hermite quadrature needs one mode, and this target has another at "
                f"{target.space.describe(found.modes[1].point)}. {INSTEAD}"
            )
        stop.announce("gauss_hermite")
        spots = _Spots.of(target, found, rng)
        orders = [order for order in ORDERS if order >= FIRST_ORDERS.get(dim, 3)]
        rules = [Rule.of(target, spots.stretch, order) for order in orders[1::-1]]
        for order, following in zip(orders[2:], [*orders[3:], math.inf], strict=True):
            rules = [Rule.of(target, spots.stretch, order), *rules[:2]]
            posterior, excess_variance = _posterior(target, rules, spots, found)
            # Tight tolerances bind the moments, which converge twice as fast as an interpolant.
            fits = excess_variance <= 1.5 * max(stop.tol, 0.005)
            hopeless = any(doubt.fault == "model" for doubt in found.diagnostics) and (
                found.improper or fits
            )
            last = following**dim > min(MOST_NODES, stop.remaining)
            if (stop.met_by(posterior) and fits) or hopeless or last:
                break
        doubts = [] if fits or found.improper else [_far_from_normal(order, excess_variance)]
        return posterior.annotated(diagnostics=[*found.diagnostics, *doubts], order=order)


def _far_from_normal(order: int, excess_variance: float) -> po.Diagnostic:
    return po.Diagnostic(
        f"The posterior is too far from normal for a Gauss-Hermite rule: with {order} nodes to an "
        f"axis, about {min(excess_variance, 1):.1%} of its mass is still misplaced.",
        INSTEAD,
        code="not_normal",
    )


@attrs.frozen(eq=False)
class _Spots:
    """The rules' coordinates, and random points between and beyond their nodes.

    `log_weights` are those of importance sampling, and `log_widths` their part without the density
    of z.
    """

    stretch: Stretch
    z: po.Array
    points: po.Array
    log_weights: po.Array
    log_widths: po.Array

    @classmethod
    def of(cls, target: po.Target, found: po.Modes, rng: np.random.Generator) -> _Spots:
        frame, dim = found.modes[0].gaussian, target.space.dim
        count = 64 * dim * (1 + dim // 2)
        if not found.improper:
            frame = _matched(target, frame)
        white, log_widths = _student(count, dim, rng)
        points = frame.mean + white @ frame.root.T
        log_volume = frame.log_volume - dim * math.log(2 * math.pi) / 2
        log_weights = target.log_density(points) + log_widths + log_volume

        def in_z(c: float) -> tuple[po.Array, po.Array]:
            return np.arcsinh(c * white) / c, np.log1p(np.square(c * white)).sum(1) / 2

        def heaviness(c: float) -> float:
            """The log integral of exp(z² / 4), whose mean is 2 ** (dim / 2) if z is normal."""
            return float(log_sum_exp((log_weights + squared_norms(in_z(c)[0]) / 4)[:, None])[0])

        limit = log_sum_exp(log_weights[:, None])[0] + dim * math.log(2) / 2 + 0.2
        c = next((c for c in STRETCHES if heaviness(c) < limit), STRETCHES[-1])
        z, log_slopes = in_z(c)
        return cls(Stretch(frame, c), z, points, log_weights, log_widths - log_slopes)


def _student(count: int, dim: int, rng: np.random.Generator) -> tuple[po.Array, po.Array]:
    """Draws from a wide t distribution, and the log of the volume that each stands for."""
    white = rng.standard_normal((count, dim)) / np.sqrt(rng.chisquare(3, (count, 1)) / 3)
    return white, -StudentT(dim, 3).log_density(white) - math.log(count)


def _matched(target: po.Target, frame: po.Gaussian) -> po.Gaussian:
    """The frame moved to the posterior's mean and covariance, as low orders find them."""
    dim = len(frame.mean)
    order = FIRST_ORDERS.get(dim, 3) + (dim < 7)
    for _ in range(3):
        rule = Rule.of(target, Stretch(frame, 0.15), order)
        if rule.log_weights.max() == -np.inf:
            break
        weights, white = special.softmax(rule.log_weights), frame.whiten(rule.points)
        shift = weights @ white
        variances, axes = np.linalg.eigh(((white - shift).T * weights) @ (white - shift))
        # The symmetric root leaves the axes where they were, along which the target may factorise.
        root = (axes * np.sqrt(np.clip(variances, 0.1, 10))) @ axes.T
        frame = po.Gaussian(frame.mean + frame.root @ shift, frame.root @ root)
        if max(np.abs(shift).max(), np.abs(variances - 1).max()) < 0.25:
            break
    return frame


def _posterior(
    target: po.Target, rules: list[Rule], spots: _Spots, found: po.Modes
) -> tuple[po.Posterior, float]:
    """The first rule's posterior, and the share of mass that its interpolant misplaces."""
    best = rules[0]
    total = max(log_sum_exp(best.log_weights[:, None])[0], -1e300)
    guessed = best.interpolant.log_density(spots.z) + spots.log_widths
    true, guessed = (np.exp(np.minimum(logs - total, 300)) for logs in (spots.log_weights, guessed))
    gaps = np.abs(true - guessed)
    # All orders can miss the same wall, far tail or lesser mode, and agree. One rival has them.
    outside = np.abs(spots.z).max(1) - best.reach
    walled = (spots.log_weights == -np.inf) & (outside < 2)
    unseen = (outside > 0) & (walled | (true > guessed / 4))
    lesser = found.modes[1:]
    extra_points = [spots.points[unseen], *(mode.point[None] for mode in lesser)]
    with np.errstate(divide="ignore"):
        extra = np.append(np.log(gaps[unseen]) + total, [mode.log_mass for mode in lesser])
    parts = [*(rule.log_weights for rule in rules), extra]
    starts = np.cumsum([0, *map(len, parts)])
    table = np.full((len(parts), starts[-1]), -np.inf)
    for row, part, start in zip(table, parts, starts, strict=False):
        row[start : start + len(part)] = part
    table[-1, : starts[1]] = best.log_weights
    points = np.concatenate([*(rule.points for rule in rules), *extra_points])
    fill = functools.partial(_fill, spots.stretch, [rule.interpolant for rule in rules])
    return po.Posterior.from_rule(target, points, table[0], table[1:], fill=fill), gaps.sum() / 2


def _fill(
    stretch: Stretch, interpolants: Sequence[Interpolant], r: int, n: int, rng: np.random.Generator
) -> tuple[po.Array, po.Array, po.Array]:
    shifts = rng.integers(2**BITS, size=(len(stretch.frame.mean), r), dtype=np.uint32)
    z, log_proposal = interpolants[0].spread(sobol(shifts, 0, n).reshape(-1, r * n))
    logs = np.array([each.log_density(z) for each in interpolants]) - log_proposal - math.log(n)
    return stretch.points(z)[0], logs[0], logs[1:]
