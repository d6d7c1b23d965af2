"""What is known of PyMC's distributions: which have point masses, and which integrate to one.

Both are read from the graph from which PyMC derives a log density. There a censored, a mixed, an
imputed or a user's symbolic distribution has become operations on plain ones.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

WITH_ATOMS = frozenset({
    "CensoredRV", "DiracDelta", "DiracDeltaRV", "MeasurableClip", "MeasurableRound", "_HurdleRV",
})  # fmt: skip
WITHOUT_CONSTANTS = frozenset({"CARRV", "ICARRV"})
# Only what a test has integrated is listed. A wrapper is normalised if all inside it are.
NORMALISED = frozenset({
    "AsymmetricLaplaceRV", "AutoRegressiveRV", "BetaRV", "CauchyRV", "DirichletRV",
    "EulerMaruyamaRV", "ExGaussianRV", "ExponentialRV", "GARCH11RV", "GammaRV", "GumbelRV",
    "HalfCauchyRV", "HalfNormalRV", "HalfStudentTRV", "InterpolatedRV", "InvGammaRV",
    "KroneckerNormalRV", "KumaraswamyRV", "LKJCorrRV", "LaplaceRV", "LogNormalRV", "LogisticRV",
    "MatrixNormalRV", "MixtureRV", "MoyalRV", "MvNormalRV", "MvStudentTRV", "NormalRV", "ParetoRV",
    "PartialObservedRV", "RandomWalkRV", "RiceRV", "SkewNormalRV",
    "SkewStudentTRV", "StickBreakingWeightsRV", "StudentTRV", "TriangularRV", "TruncatedNormalRV",
    "TruncatedRV", "UniformRV", "VonMisesRV", "WaldRV", "WeibullBetaRV", "WishartRV",
    "ZeroSumNormalRV", "_LKJCholeskyCovRV",
})  # fmt: skip
# Likewise, only what a test has summed. The last three have no density unless they are discrete.
NORMALISED_DISCRETE = frozenset({
    "BernoulliRV", "BetaBinomialRV", "BinomialRV", "CategoricalRV", "DirichletMultinomialRV",
    "DiscreteUniformRV", "DiscreteWeibullRV", "GeometricRV", "HyperGeometricRV", "MultinomialRV",
    "NegBinomialRV", "PoissonRV", "DiracDeltaRV", "MeasurableClip", "_HurdleRV",
})  # fmt: skip
# The rest only move entries about, or are one-to-one maps whose Jacobian PyMC keeps.
NORMALISING = frozenset({
    "MeasurableCumsum", "MeasurableDimShuffle", "MeasurableJoin", "MeasurableMakeVector",
    "MeasurableSpecifyShape", "MeasurableTransform", "MeasurableXTensorFromTensor",
    "MeasurableTensorFromXTensor",
})  # fmt: skip


class Law:
    """One random variable of a model, as the random operations that make it from its parents."""

    def __init__(self, variable: Any) -> None:
        from pymc.logprob.abstract import MeasurableOp, PromisedValuedRV, ValuedRV
        from pytensor.graph.basic import Variable
        from pytensor.graph.traversal import walk

        def inputs(node: Variable) -> list[Variable]:
            made = node.owner is not None and not isinstance(node.owner.op, ValuedRV)
            return list(node.owner.inputs) if made else []

        self.steps = [
            step
            for step in walk([variable], inputs)
            if step.owner
            and isinstance(step.owner.op, MeasurableOp)
            and not isinstance(step.owner.op, ValuedRV | PromisedValuedRV)
            and hasattr(step.type, "dtype")
        ]

    def _ops(self) -> Iterator[Any]:
        for step in self.steps:
            yield step.owner.op
            if base := getattr(step.owner.op, "base_rv_op", None):
                yield base

    @property
    def atom(self) -> str | None:
        """The name of a part that puts mass on single points, if there is one."""
        discrete = [step.owner.op for step in self.steps if is_discrete(step)]
        for op in (*(op for op in self._ops() if type(op).__name__ in WITH_ATOMS), *discrete):
            return type(op).__name__.strip("_").removeprefix("Measurable").removesuffix("RV")
        return None

    @property
    def is_pymcs_own(self) -> bool:
        """Whether no part has a log density of the user's."""
        return all(type(op).__module__.startswith(("pymc.", "pytensor.")) for op in self._ops())

    @property
    def lacks_constants(self) -> bool:
        return any(type(op).__name__ in WITHOUT_CONSTANTS for op in self._ops())

    @property
    def is_normalised(self) -> bool:
        """Whether it is known to integrate or sum to one."""
        names = {type(op).__name__ for op in self._ops()}
        # PyMC evaluates the distribution of the sds at positive values, and ignores its other mass.
        sds = [s.owner.inputs[-1] for s in self.steps if "LKJCholesky" in type(s.owner.op).__name__]
        known = NORMALISED | NORMALISED_DISCRETE | NORMALISING
        return self.is_pymcs_own and names <= known and all(map(_positive, sds))


def is_discrete(variable: Any) -> bool:
    return not variable.dtype.startswith("float")


def laws(model: Any) -> dict[Any, Law]:
    """The law of each of a model's free and observed variables."""
    from pymc.logprob.rewriting import construct_ir_fgraph

    graph = construct_ir_fgraph({variable: variable.type() for variable in model.basic_RVs})
    pairs = zip(model.basic_RVs, graph.outputs, strict=True)
    return {variable: Law(valued.owner.inputs[0]) for variable, valued in pairs}


def default_transform(variable: Any) -> Any:
    """The transform that PyMC gives a distribution, which shows its support."""
    from pymc.distributions.transforms import _default_transform

    return _default_transform(variable.owner.op, variable)


def _positive(variable: Any) -> bool:
    from pytensor.graph.basic import Constant
    from pytensor.graph.rewriting.utils import rewrite_graph

    transform = default_transform(variable)
    if transform is None or transform.name != "interval":
        return transform is not None and transform.name in {"log", "logodds", "simplex"}
    lower = transform.args_fn(*variable.owner.inputs)[0]
    lower = lower if lower is None else rewrite_graph(lower, clone=True)
    return isinstance(lower, Constant) and bool(np.all(lower.data >= 0))
