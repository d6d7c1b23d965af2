"""Subtly wrong methods. Each is a sound one with one fault, filed under the check to catch it."""

import copy
import random

import attrs
import numpy as np
from sound_methods import (
    Envelope,
    FromThePrior,
    GradientNewton,
    HeavyLaplace,
    HeavyTails,
    Metropolis,
    OppositeStarts,
    Plain,
    Student,
    Trapezoid,
    laplace,
)

import posteriori as po
from posteriori.methods import Newton

FLAWED = {}


def caught_by(check, effort=0.25):
    """Most faults show at a fraction of the kit's default effort, which keeps the tests quick."""

    def file(method):
        FLAWED[method] = {"only": check, "effort": effort}
        return method

    return file


@caught_by("near_the_truth")
class MissingJacobian(Plain):
    def weigh(self, target, proposal, points):
        return super().weigh(target, proposal, points) - target.space.log_jacobian(points)


@caught_by("near_the_truth", effort=1)
class WeightsSlightlyOff(Plain):
    def weigh(self, target, proposal, points):
        logs = super().weigh(target, proposal, points)
        return logs - 0.03 * (logs - np.median(logs))


@caught_by("near_the_truth", effort=1)
class TruncatedTail(Plain):
    def weigh(self, target, proposal, points):
        far = po.Gaussian(proposal.mean, proposal.root).whiten(points)[:, 0] > 3.5
        return np.where(far, -np.inf, super().weigh(target, proposal, points))


@caught_by("near_the_truth", effort=1)
class BiasOnOneAxis(Plain):
    def build(self, target, points, log_weights):
        points = points.copy()
        points[:, 2:3] += 0.01 * points[:, 2:3].std(0)
        return super().build(target, points, log_weights)


@caught_by("near_the_truth")
class LostCorrelation:
    """Each margin of a normal target is right."""

    def integrate(self, target, *, rng, stop):
        if "beta" not in target.space.supports:
            raise po.UnsupportedTarget("Regressions only.")
        points = laplace(target, rng).sample(int(min(1.3 / stop.tol**2, 1e6)), rng)
        return po.Posterior.from_samples(target, rng.permuted(points, axis=0))


@caught_by("near_the_truth")
class NarrowRule(Trapezoid):
    def integrate(self, target, *, rng, stop):
        fitted = laplace(target, rng)

        class Cut:
            space = target.space

            def log_density(self, points):
                inside = np.abs(fitted.whiten(points)[:, 0]) < 4.5
                return target.log_density(points) - np.where(inside, 0, 50)

        return super().integrate(Cut(), rng=rng, stop=stop)


@caught_by("near_the_truth")
class PriorCountedTwice(FromThePrior):
    def weigh(self, target, proposal, points):
        return target.log_density(points)


@caught_by("near_the_truth")
class DropsAnyPrior(Plain):
    """It is right on a target that has none."""

    def weigh(self, target, proposal, points):
        log_prior = target.log_prior(points) if target.log_prior else 0
        return super().weigh(target, proposal, points) - log_prior


@caught_by("right_evidence")
class EvidenceOffByAConstant(Plain):
    def build(self, target, points, log_weights):
        return super().build(target, points, log_weights + 0.005)


@attrs.frozen(eq=False)
class Scaled:
    """A design whose errors are multiplied."""

    design: object
    factor: float

    def error(self, weights, influence):
        return self.factor * self.design.error(weights, influence)

    def evidence_error(self, weights):
        return self.factor * self.design.evidence_error(weights)


class ScaledErrors(Plain):
    def build(self, target, points, log_weights):
        made = super().build(target, points, log_weights)._solution
        weighted = attrs.evolve(made.weighted, design=Scaled(made.weighted.design, self.factor))
        evidence = po.Estimate(made.log_evidence.value, self.factor * made.log_evidence.error)
        samples = attrs.evolve(made.samples, weighted=weighted)
        return po.Posterior(attrs.evolve(made, samples=samples, log_evidence=evidence))


@caught_by("errors_cover")
class ErrorsTooSmallByHalf(ScaledErrors):
    factor = 0.5


@caught_by("errors_cover", effort=1)
class ErrorsTooSmallOnOneRoute(ErrorsTooSmallByHalf):
    def integrate(self, target, *, rng, stop):
        route = super() if target.space.dim > 1 else Trapezoid()
        return route.integrate(target, rng=rng, stop=stop)


@caught_by("errors_not_inflated", effort=1)
class ErrorsInflated(ScaledErrors):
    factor = 2


@caught_by("errors_cover")
class EvidenceErrorTooSmall(Plain):
    def build(self, target, points, log_weights):
        made = super().build(target, points, log_weights)
        evidence = po.Estimate(made.log_evidence.value, made.log_evidence.error / 2)
        return made.annotated(log_evidence=evidence)


@caught_by("errors_cover", effort=1)
class RepeatedDraws(Plain):
    def build(self, target, points, log_weights):
        return super().build(target, np.repeat(points, 2, axis=0), np.repeat(log_weights, 2))


@caught_by("errors_cover")
class ChainsAsIndependent(Metropolis):
    def build(self, target, chains):
        return po.Posterior.from_samples(target, chains[::2].reshape(-1, target.space.dim))


@caught_by("unmoved_by_a_constant")
class Underflow(Plain):
    def weigh(self, target, proposal, points):
        density = np.exp(np.minimum(target.log_density(points), 700))
        return np.log(density + 1e-300) - proposal.log_density(points)


@caught_by("uses_its_seed")
class IgnoredSeed(Plain):
    def integrate(self, target, *, rng, stop):
        return super().integrate(target, rng=np.random.default_rng(42), stop=stop)


@caught_by("uses_its_seed")
class IgnoredSeedOnOneRoute(IgnoredSeed):
    def integrate(self, target, *, rng, stop):
        route = super() if target.space.dim > 3 else po.resolve("grid", "integrator")
        return route.integrate(target, rng=rng, stop=stop)


@caught_by("reproduces_from_seed")
class Unseeded(Plain):
    def integrate(self, target, *, rng, stop):
        return super().integrate(target, rng=np.random.default_rng(), stop=stop)


@caught_by("leaves_state_alone")
class ReseedsGlobally(Plain):
    def integrate(self, target, *, rng, stop):
        np.random.seed(0)  # noqa: NPY002
        return super().integrate(target, rng=rng, stop=stop)


@caught_by("leaves_state_alone")
class UsesPythonsGenerator(Plain):
    def integrate(self, target, *, rng, stop):
        random.random()
        return super().integrate(target, rng=rng, stop=stop)


@caught_by("leaves_state_alone")
class SilencesNumPy(Plain):
    def integrate(self, target, *, rng, stop):
        np.seterr(all="ignore")
        return super().integrate(target, rng=rng, stop=stop)


@caught_by("leaves_state_alone")
class EditsTheStart(Plain):
    def integrate(self, target, *, rng, stop):
        if target.start is not None:
            target.start += 1e-3
        return super().integrate(target, rng=rng, stop=stop)


@caught_by("improves_with_tol")
class IgnoredTol(Plain):
    def integrate(self, target, *, rng, stop):
        return super().integrate(target, rng=rng, stop=attrs.evolve(stop, tol=0.008))


@caught_by("improves_with_tol", effort=1)
class ClampedTol(Plain):
    def integrate(self, target, *, rng, stop):
        return super().integrate(target, rng=rng, stop=attrs.evolve(stop, tol=max(stop.tol, 0.01)))


@caught_by("never_wildly_off", effort=1)
class RareBlunder(Plain):
    def integrate(self, target, *, rng, stop):
        made = super().integrate(target, rng=rng, stop=stop)
        evidence = po.Estimate(made.log_evidence.value + 1, made.log_evidence.error)
        return made.annotated(log_evidence=evidence) if rng.random() < 0.03 else made


@caught_by("keeps_the_budget")
class IgnoredBudget(Plain):
    def enough(self, posterior, stop, n):
        return stop.met_by(posterior)


@caught_by("counts_evaluations")
class BypassesTheCount(Plain):
    def weigh(self, target, proposal, points):
        return super().weigh(target.target, proposal, points)


@caught_by("gives_answers")
class DeclinesEverything:
    def integrate(self, target, *, rng, stop):
        raise po.UnsupportedTarget("Not this one.")


@caught_by("gives_answers")
class NeverConverges(Plain):
    def enough(self, posterior, stop, n):
        return True

    def build(self, target, points, log_weights):
        return super().build(target, points[:50], log_weights[:50])


@caught_by("gives_answers")
class RaisesOnSimplexes(Plain):
    def proposal(self, target, rng):
        if "shares" in target.space.supports:
            raise ExceptionGroup("several", [ZeroDivisionError("first"), KeyError("second")])
        return super().proposal(target, rng)


class Wrapped:
    """Newton's method, with its start or its result changed."""

    def begin(self, start):
        return start

    def finish(self, target, mode):
        return mode.point, mode.log_density

    def maximize(self, target, *, rng, start=None):
        mode = Newton(modes=None).maximize(target, rng=rng, start=self.begin(start))
        point, height = self.finish(target, mode)
        return po.Mode(point=point, log_density=height, converged=mode.converged)


@caught_by("finds_the_mode")
class EarlySuccess(Wrapped):
    """It stops with a hundredth of the way from the origin still to go."""

    def finish(self, target, mode):
        point = mode.point - 0.01 * np.clip(mode.point, -1, 1)
        return point, target.log_density(point[None])[0]


@caught_by("finds_the_mode")
class BiasedGradient(GradientNewton):
    def gradient(self, target, points):
        return target.gradient(points) + 0.1


@caught_by("reports_its_height")
class NegatedHeight(Wrapped):
    def finish(self, target, mode):
        return mode.point, -mode.log_density


@caught_by("climbs_from_its_start")
class IgnoredStart(Wrapped):
    def begin(self, start):
        # With None, Newton would take the target's own start, which is the same point.
        return None if start is None else np.zeros_like(start)


@caught_by("draws_from_the_target")
class ViolatedEnvelope(Envelope):
    def bound(self, ratios):
        return ratios.max() - 0.1


@caught_by("draws_from_the_target", effort=1)
class TrimmedDraws(Envelope):
    def sample(self, target, n, *, rng):
        points = super().sample(target, 2 * n + 20, rng=rng).points
        return points[points[:, -1] < np.quantile(points[:, -1], 0.9995)][:n]


@caught_by("draws_are_independent")
class SortedDraws(Envelope):
    def sample(self, target, n, *, rng):
        points = super().sample(target, n, rng=rng).points
        return points[np.argsort(points[:, 0])]


@caught_by("draws_are_distinct")
class ResampledDraws(Envelope):
    def sample(self, target, n, *, rng):
        return rng.choice(super().sample(target, 3 * n, rng=rng).points, n)


@caught_by("uses_its_seed")
class SameDraws(Envelope):
    def sample(self, target, n, *, rng):
        return super().sample(target, n, rng=np.random.default_rng(0))


@caught_by("gives_any_number")
class DrawsInPairs(Envelope):
    def sample(self, target, n, *, rng):
        return super().sample(target, n + n % 2, rng=rng)


@caught_by("right_evidence")
class SamplerWithoutEvidence(Envelope):
    def sample(self, target, n, *, rng):
        return po.Draws(super().sample(target, n, rng=rng).points, po.Estimate(0.0, 0.01))


class Altered(HeavyLaplace):
    """Laplace's approximation, with its distribution or its evidence changed."""

    offset = 0.0

    def alter(self, fitted):
        return fitted

    def approximate(self, target, *, rng):
        fitted = laplace(target, rng)
        evidence = target.log_density(fitted.mean[None])[0] + fitted.log_volume + self.offset
        return po.Approximation(distribution=self.alter(fitted), log_evidence=evidence)


@caught_by("matches_the_posterior")
class TooNarrow(Altered):
    def alter(self, fitted):
        return po.Gaussian(fitted.mean, 0.85 * fitted.root)


@caught_by("matches_the_posterior")
class OffCentre(Altered):
    def alter(self, fitted):
        return po.Gaussian(fitted.mean + 0.2 * fitted.root[:, -1], fitted.root)


@caught_by("matches_the_posterior")
class Uncorrelated(Altered):
    def alter(self, fitted):
        return po.Gaussian(fitted.mean, np.diag(np.diag(fitted.covariance) ** 0.5))


@caught_by("right_evidence")
class MissingRootOfTwoPi(Altered):
    offset = -np.log(2 * np.pi) / 2


@caught_by("density_matches_draws")
class Unnormalised(Altered):
    def alter(self, fitted):
        class Heavier(Student):
            def log_density(self, points):
                return super().log_density(points) + 0.03

        return Heavier(fitted.mean, fitted.root, 30)


@caught_by("density_matches_draws")
class DrawsFromOtherTails(Altered):
    def alter(self, fitted):
        class Mismatched(Student):
            def sample(self, n, rng):
                return fitted.sample(n, rng)

        return Mismatched(fitted.mean, fitted.root, 10)


@caught_by("uses_its_seed")
class FrozenDistribution(Altered):
    def alter(self, fitted):
        class Frozen(Student):
            def sample(self, n, rng):
                return super().sample(n, np.random.default_rng(0))

        return Frozen(fitted.mean, fitted.root, 30)


@caught_by("finds_both_modes")
class OneStart(OppositeStarts):
    def starts(self, dim, rng):
        return super().starts(dim, rng)[:1]


@caught_by("reproduces_from_seed")
class UnseededStarts(OppositeStarts):
    def starts(self, dim, rng):
        return super().starts(dim, np.random.default_rng())


@caught_by("counts_evaluations")
class UncountedCurvature(OppositeStarts):
    def describe(self, target, point):
        return super().describe(target.target, point)


@caught_by("gives_answers")
class ListOfModes(OppositeStarts):
    def find_modes(self, target, *, rng):
        return list(super().find_modes(target, rng=rng))


@caught_by("reports_its_heights")
class HeightWithoutJacobian(OppositeStarts):
    def describe(self, target, point):
        mode = super().describe(target, point)
        jacobian = target.space.log_jacobian(point[None])[0]
        return copy.replace(mode, log_density=mode.log_density - jacobian)


@caught_by("covers_each_mode")
class CovarianceAsRoot(OppositeStarts):
    def describe(self, target, point):
        mode = super().describe(target, point)
        return copy.replace(mode, gaussian=po.Gaussian(point, mode.gaussian.covariance))


@caught_by("covers_each_mode")
class BesideTheMode(OppositeStarts):
    def describe(self, target, point):
        return super().describe(target, point + super().describe(target, point).gaussian.root[:, 0])


@caught_by("gives_answers")
class ReturnsNoState(HeavyTails):
    def run(self, target, state, *, rng, stop):
        return super().run(target, state, rng=rng, stop=stop).proposal


@caught_by("gives_answers")
class AlwaysSkipped:
    def run(self, target, state, *, rng, stop):
        raise po.UnsupportedTarget("Not this one.")


@caught_by("leaves_state_alone")
class WidensInPlace(HeavyTails):
    def run(self, target, state, *, rng, stop):
        state.modes[0].gaussian.root[:] *= 1.1
        return super().run(target, state, rng=rng, stop=stop)


@caught_by("keeps_earlier_findings")
class StartsAfresh(HeavyTails):
    def run(self, target, state, *, rng, stop):
        return super().run(target, po.State(modes=state.modes), rng=rng, stop=stop)


@caught_by("keeps_earlier_findings")
class ClearsDiagnostics(HeavyTails):
    def run(self, target, state, *, rng, stop):
        return super().run(target, copy.replace(state, diagnostics=()), rng=rng, stop=stop)


@caught_by("keeps_the_budget")
class StageIgnoresBudget:
    def run(self, target, state, *, rng, stop):
        return state.with_posterior(IgnoredBudget().integrate(target, rng=rng, stop=stop), stop)


@caught_by("keeps_the_answer_right")
class MisstatedProposal(HeavyTails):
    """Its proposal's draws are wider than its density says."""

    def run(self, target, state, *, rng, stop):
        class Wider(Student):
            def sample(self, n, rng):
                return self.mean + 1.2 * (super().sample(n, rng) - self.mean)

        normal = state.modes[0].gaussian
        return copy.replace(state, proposal=Wider(normal.mean, normal.root))
