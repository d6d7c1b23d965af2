"""Adaptive Gauss-Hermite quadrature."""

import functools
import itertools
import math

import attrs
import numpy as np
from scipy import special

import posteriori as po
from posteriori.toolkit import StagedIntegrator, StudentT, log_sum_exp, weighted_moments
from posteriori_plugins.approximation.rqmc import BITS, sobol
from posteriori_plugins.modes.known import as_mode_finder, known_modes
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.quadrature.hermite import HermiteRule, Interpolant
from posteriori_plugins.quadrature.stretch import SinhStretch

MOST_DIM = 8
MOST_NODES = 2_000_000
# Odd and even orders alternate, since they tend to err on opposite sides.
ORDERS = (3, 4, 5, 6, 7, 8, 9, 10, 13, 16, 19, 24, 29, 36, 45, 56, 71, 90, 113, 142, 181)
FIRST_ORDERS = {1: 9, 2: 7, 3: 5, 4: 4}
MATCHING_ORDERS = {1: 10, 2: 8, 3: 6, 4: 5, 5: 4, 6: 4}
# Scales of the sinh stretch, from one for a normal target to one for the heaviest tails. The first
# is taken under which the tails are within so many nats of a normal's.
SCALES, HEAVINESS_MARGIN = 1 / np.array([0.01, 0.1, 0.18, 0.26, 0.35]), 0.2
# Moments are matched under a middling stretch, until they move by less than the tolerance, in sds.
MATCHING_SCALE, MATCHING_ROUNDS, MATCHING_TOLERANCE = 1 / 0.15, 3, 0.25
# A low order can put all the mass on one node, so a round changes a variance by at most these.
VARIANCE_FACTORS = 0.1, 10
# Other modes may hold this share of the mass, or tol. It counts as error.
LESSER_MODES = 1e-3
# The interpolant may misplace this times tol, but need never beat the second: moments, which a
# tight tol binds, converge twice as fast.
MISPLACED_TOLS, LEAST_MISPLACED = 1.5, 0.0075
# Test points come from a t with tails heavier than any that a rule can serve.
TEST_DF, TEST_POINTS = 3, 64
# Beyond the nodes, a test point counts as error if it shows a support boundary within this z, or
# has this share of the interpolant's density.
BOUNDARY_REACH, UNSEEN_SHARE = 2, 0.25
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
        if (dim := target.space.dim) > MOST_DIM:
            raise po.UnsupportedTarget(
                f"Gauss-Hermite quadrature serves up to {MOST_DIM} dimensions, and this target "
                f"has {dim}. {INSTEAD}"
            )
        found = known_modes(self.modes, target, state, rng)
        if found.shares[1:].sum() > max(stop.tol, LESSER_MODES):
            raise po.UnsupportedTarget(
                f"Gauss-Hermite quadrature needs one mode, and this target has another at "
                f"{target.space.describe(found.modes[1].point)}. {INSTEAD}"
            )
        stop.announce("gauss_hermite")
        checks = _TestPoints.of(target, found, rng)
        of_order = functools.partial(HermiteRule.of, target, checks.stretch)
        first, second, *orders = (order for order in ORDERS if order >= FIRST_ORDERS.get(dim, 3))
        rules = [of_order(second), of_order(first)]
        faulty = any(diagnostic.fault == "model" for diagnostic in found.diagnostics)
        for order, following in itertools.pairwise([*orders, math.inf]):
            rules = [of_order(int(order)), *rules[:2]]
            posterior, misplaced = _posterior(target, rules, checks, found)
            fits = misplaced <= max(MISPLACED_TOLS * stop.tol, LEAST_MISPLACED)
            done = (stop.met_by(posterior) or faulty) and fits
            if done or found.improper or following**dim > min(MOST_NODES, stop.remaining):
                break
        diagnostics = list(found.diagnostics)
        if not (fits or found.improper):
            diagnostics.append(_far_from_normal(rules[0].order, misplaced))
        return state.with_posterior(posterior.annotated(diagnostics=diagnostics, order=order), stop)


def _far_from_normal(order: int, misplaced: float) -> po.Diagnostic:
    return po.Diagnostic(
        f"The posterior is too far from normal for a Gauss-Hermite rule: with {order} nodes to an "
        f"axis, about {min(misplaced, 1):.1%} of its mass is still misplaced.",
        INSTEAD,
        code="not_normal",
    )


@attrs.frozen(eq=False)
class _TestPoints:
    """The rules' coordinates, and an importance sample from between and beyond their nodes.

    `log_widths` are the volumes of z that the points stand for.
    """

    stretch: SinhStretch
    z: po.Array
    points: po.Array
    log_weights: po.Array
    log_widths: po.Array

    @classmethod
    def of(cls, target: po.Target, found: po.Modes, rng: np.random.Generator) -> _TestPoints:
        gaussian, dim = found[0].gaussian, target.space.dim
        if not found.improper:
            gaussian = _moment_matched(target, gaussian)
        student, count = StudentT(dim, TEST_DF), TEST_POINTS * dim * (1 + dim // 2)
        white = student.sample(count, rng)
        points = gaussian.mean + white @ gaussian.root.T
        log_determinant = gaussian.log_volume - dim * math.log(2 * math.pi) / 2
        log_volumes = log_determinant - student.log_density(white) - math.log(count)
        log_weights = target.log_density(points) + log_volumes
        # If z is normal, the mean of exp(z² / 4) is 2 ** (dim / 2). Heavier tails raise it.
        limit = log_sum_exp(log_weights) + dim * math.log(2) / 2 + HEAVINESS_MARGIN
        for scale in SCALES:
            z = scale * np.arcsinh(white / scale)
            if log_sum_exp(log_weights + np.square(z).sum(1) / 4) < limit:
                break
        stretch = SinhStretch(gaussian, scale)
        return cls(stretch, z, points, log_weights, log_volumes - stretch.log_jacobian(z))


def _moment_matched(target: po.Target, gaussian: po.Gaussian) -> po.Gaussian:
    """The normal moved to the posterior's mean and covariance, as low orders find them."""
    dim = target.space.dim
    order = MATCHING_ORDERS.get(dim, ORDERS[0])
    for _ in range(MATCHING_ROUNDS):
        rule = HermiteRule.of(target, SinhStretch(gaussian, MATCHING_SCALE), order)
        if rule.log_weights.max() == -np.inf:
            break
        weights = special.softmax(rule.log_weights)
        shift, covariance = weighted_moments(gaussian.whiten(rule.points), weights)
        variances, axes = np.linalg.eigh(covariance)
        # The symmetric root leaves the axes where they were, along which the target may factorise.
        root = (axes * np.sqrt(np.clip(variances, *VARIANCE_FACTORS))) @ axes.T
        gaussian = po.Gaussian(gaussian.mean + gaussian.root @ shift, gaussian.root @ root)
        if max(np.abs(shift).max(), np.abs(variances - 1).max()) < MATCHING_TOLERANCE:
            break
    return gaussian


def _posterior(
    target: po.Target, rules: list[HermiteRule], checks: _TestPoints, found: po.Modes
) -> tuple[po.Posterior, float]:
    """The first rule's posterior, and the share of mass that its interpolant misplaces."""
    best, lesser = rules[0], found[1:]
    total = log_sum_exp(best.log_weights)
    log_guessed = best.interpolant.log_density(checks.z) + checks.log_widths
    true, guessed = np.exp(np.minimum(np.stack([checks.log_weights, log_guessed]) - total, 300))
    gaps = np.abs(true - guessed)
    # All orders can miss the same support boundary, far tail or lesser mode, and agree. So the
    # last embedded rule is the first rule with these added.
    beyond = np.abs(checks.z).max(1) - best.reach
    cut_off = (checks.log_weights == -np.inf) & (beyond < BOUNDARY_REACH)
    unseen = (beyond > 0) & (cut_off | (true > UNSEEN_SHARE * guessed))
    extra_points = [checks.points[unseen], *(mode.point[None] for mode in lesser)]
    with np.errstate(divide="ignore"):
        extra = np.append(np.log(gaps[unseen]) + total, [mode.log_mass for mode in lesser])
    parts = [*(rule.log_weights for rule in rules), extra]
    starts = np.cumsum([0, *map(len, parts)])
    table = np.full((len(parts), starts[-1]), -np.inf)
    for row, part, start in zip(table, parts, starts, strict=False):
        row[start : start + len(part)] = part
    table[-1, : starts[1]] = best.log_weights
    points = np.concatenate([*(rule.points for rule in rules), *extra_points])
    fill = functools.partial(_fill, checks.stretch, [rule.interpolant for rule in rules])
    return po.Posterior.from_rule(target, points, table[0], table[1:], fill=fill), gaps.sum() / 2


def _fill(
    stretch: SinhStretch, interpolants: list[Interpolant], r: int, n: int, rng: np.random.Generator
) -> tuple[po.Array, po.Array, po.Array]:
    shifts = rng.integers(2**BITS, size=(len(stretch.gaussian.mean), r), dtype=np.uint32)
    z, log_proposal = interpolants[0].spread(sobol(shifts, 0, n).reshape(-1, r * n))
    logs = np.array([each.log_density(z) for each in interpolants]) - log_proposal - math.log(n)
    return stretch.points(z), logs[0], logs[1:]
