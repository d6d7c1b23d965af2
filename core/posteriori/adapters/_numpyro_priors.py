"""What is known of NumPyro's distributions: which have point masses, and which integrate to one."""

from collections.abc import Iterator
from typing import Any

WITH_ATOMS = frozenset({
    "Delta", "HurdleProbs", "ZeroInflatedProbs", "IntervalCensoredDistribution",
    "LeftCensoredDistribution", "RightCensoredDistribution",
})  # fmt: skip
# Only what a test has integrated is listed. A wrapper is normalised if all inside it are.
NORMALISED = frozenset({
    "AsymmetricLaplace", "AsymmetricLaplaceQuantile", "Beta", "BetaProportion", "CAR", "Cauchy",
    "Chi2", "CirculantNormal", "Dagum", "Dirichlet", "EulerMaruyama", "ExpandedDistribution",
    "Exponential", "FoldedDistribution", "Gamma", "GaussianCopula", "GaussianCopulaBeta",
    "GaussianRandomWalk", "GaussianStateSpace", "Gompertz", "Gumbel", "HalfCauchy", "HalfNormal",
    "Independent", "InverseGamma", "InverseWishart", "InverseWishartCholesky", "Kumaraswamy", "LKJ",
    "LKJCholesky", "Laplace", "LeftTruncatedDistribution", "LeftTruncatedGamma", "Levy",
    "LogNormal", "LogUniform", "Logistic", "LowRankMultivariateNormal", "MatrixNormal",
    "MixtureGeneral", "MixtureSameFamily", "MultivariateNormal", "MultivariateStudentT", "Normal",
    "Pareto", "RelaxedBernoulliLogits", "RightTruncatedDistribution", "RightTruncatedGamma",
    "SoftLaplace", "StudentT", "TransformedDistribution", "TwoSidedTruncatedDistribution",
    "TwoSidedTruncatedGamma", "Uniform", "VonMises", "Weibull", "Wishart", "WishartCholesky",
    "ZeroSumNormal", "DoublyTruncatedPowerLaw", "LowerTruncatedPowerLaw",
})  # fmt: skip
# Likewise, only what a test has summed.
NORMALISED_DISCRETE = frozenset({
    "BernoulliLogits", "BernoulliProbs", "BetaBinomial", "BetaNegativeBinomial", "BinomialLogits",
    "BinomialProbs", "CategoricalLogits", "CategoricalProbs", "DirichletMultinomial",
    "DiscreteUniform", "GammaPoisson", "GeometricLogits", "GeometricProbs", "HurdleLogits",
    "HurdlePoisson", "HurdleProbs", "MultinomialLogits", "MultinomialProbs", "NegativeBinomial2",
    "NegativeBinomialLogits", "NegativeBinomialProbs", "OrderedLogistic", "Poisson",
    "ZeroInflatedLogits", "ZeroInflatedPoisson", "ZeroInflatedProbs",
})  # fmt: skip


def _parts(distribution: Any) -> Iterator[Any]:
    """A distribution and all that it is built from, but for a mixture's choice of component."""
    from numpyro.distributions import Distribution

    yield distribution
    chooser = getattr(distribution, "mixing_distribution", None)
    for field in vars(distribution).values():
        for part in field if isinstance(field, list | tuple) else [field]:
            if isinstance(part, Distribution) and part is not chooser:
                yield from _parts(part)


def _is_numpyros(thing: object) -> bool:
    return type(thing).__module__.startswith("numpyro.")


def atom_in(distribution: Any) -> str | None:
    """The name of a part that puts mass on single points, if there is one."""
    for part in _parts(distribution):
        if WITH_ATOMS & {kind.__name__ for kind in type(part).__mro__} or part.is_discrete:
            return type(part).__name__
    return None


def is_normalised(distribution: Any) -> bool:
    """Whether a prior is known to integrate or sum to one."""
    for part in _parts(distribution):
        if not (_is_numpyros(part) and type(part).__name__ in NORMALISED | NORMALISED_DISCRETE):
            return False
        steps = [*getattr(part, "transforms", ())]
        for step in steps:
            steps += getattr(step, "parts", ())
            if not _is_numpyros(step):
                return False
    return True


def keeps_its_constants(distribution: Any) -> bool:
    """Whether a likelihood's term is one of NumPyro's own, and not a factor or the user's."""
    return all(_is_numpyros(p) and type(p).__name__ != "Unit" for p in _parts(distribution))
