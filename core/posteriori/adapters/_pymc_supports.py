"""The supports of a PyMC model's free variables, and what its transforms cut from their priors."""

import math
from typing import Any

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._priors.multivariate import repeated
from posteriori._space.supports import Support, circular, interval, ordered, positive, real, simplex
from posteriori.adapters._pymc_graphs import (
    Batched,
    constant,
    depends_on_others,
    dims_of,
    folded,
    lowered,
    with_dims,
)
from posteriori.adapters._pymc_priors import Law, default_transform, is_discrete
from posteriori.adapters._shared import Transformed, open_ended


def support_of(model: Any, variable: Any, shapes: dict[str, tuple[int, ...]], mode: Any) -> Support:
    """Where a free variable lives."""
    if is_discrete(variable):
        ends = _whole_ends(model, _plain_twin(model, variable))
        return open_ended(*ends, shapes[variable.name], discrete=True)
    # Switching a transform off does not widen the distribution.
    transform = model.rvs_to_transforms[variable] or default_transform(variable)
    shape, dims = shapes[variable.name], dims_of(variable)
    match None if transform is None else transform.name:
        case None:
            return real(shape)
        case "log" | "log_exp_m1":
            return positive(shape)
        case "logodds":
            return interval(0, 1, shape)
        case "circular":
            return circular(-math.pi, math.pi, shape)
        case "simplex" | "sumto1" if dims is None or transform.core_dim == dims[-1]:
            return repeated(simplex(shape[-1]), shape[:-1])
        case "ordered" if transform.ascending:
            return repeated(ordered(shape[-1], 0 if transform.positive else -math.inf), shape[:-1])
        case "interval":
            return open_ended(*_ends(model, variable, transform), shape)
    return _transformed(model, variable, transform, shape, mode)


def _plain_twin(model: Any, variable: Any) -> Any:
    """A variable on plain tensors, in which any parents have become unknown inputs."""
    from pytensor.graph import clone_replace

    if dims_of(variable) is None:
        return variable
    parents = {other: other.type() for other in model.free_RVs if other is not variable}
    return lowered([clone_replace(variable, parents)])[0]


def _whole_ends(model: Any, variable: Any) -> tuple[Array, Array]:
    """The bounds of a discrete variable, with NaN for one that is absent, moves or is unknown."""
    import pytensor.tensor as pt

    def fixed(*ends: Any) -> tuple[Array, Array]:
        return constant(model, ends[0]), constant(model, ends[1])

    op, inputs = variable.owner.op, variable.owner.inputs
    match type(op).__name__:
        case "BernoulliRV":
            return fixed(0, 1)
        case "BinomialRV" | "BetaBinomialRV":
            return fixed(0, op.dist_params(variable.owner)[0])
        case "MultinomialRV" | "DirichletMultinomialRV":
            return fixed(0, op.dist_params(variable.owner)[0][..., None])
        case "HyperGeometricRV":
            good, _, draws = op.dist_params(variable.owner)
            return np.array(0.0), np.fmin(*fixed(good, draws))
        case "CategoricalRV":
            return fixed(0, folded(pt.shape(inputs[-1])[-1]) - 1)
        case "DiscreteUniformRV":
            return fixed(*inputs[-2:])
        case "GeometricRV":
            return fixed(1, np.nan)
        case "PoissonRV" | "NegBinomialRV" | "DiscreteWeibullRV":
            return fixed(0, np.nan)
        case "DiracDeltaRV":
            return fixed(inputs[-1], inputs[-1])
        case "TruncatedRV" | "CensoredRV" as kind:
            whole = inputs[0] if kind == "CensoredRV" else op.base_rv_op.make_node(*inputs[:-2]).out
            (lower, upper), (least, most) = _whole_ends(model, whole), fixed(*inputs[-2:])
            if kind == "TruncatedRV":
                return np.fmax(lower, least), np.fmin(upper, most)
            # Censoring moves the ends, so a bound that moves leaves both unknown.
            lower, upper = np.nan_to_num(lower, nan=-np.inf), np.nan_to_num(upper, nan=np.inf)
            return np.clip(lower, least, most), np.clip(upper, least, most)
        case "MixtureRV" | "_HurdleRV":
            ends = [_whole_ends(model, component) for component in inputs[2:]]
            lowers, uppers = (np.hstack([np.ravel(end[i]) for end in ends]) for i in (0, 1))
            return lowers.min(), uppers.max()
        case "PartialObservedRV" | "DimShuffle" | "SpecifyShape":
            lower, upper = _whole_ends(model, inputs[0])
            return lower.min(), upper.max()
    return fixed(np.nan, np.nan)


def _ends(model: Any, variable: Any, transform: Any) -> tuple[Array, Array]:
    """An interval transform's bounds, with NaN for one that is absent or moves."""
    if (dims := dims_of(variable)) is None:
        ends = transform.args_fn(*variable.owner.inputs)
    else:
        ends = [
            end.values.dimshuffle([end.dims.index(d) if d in end.dims else "x" for d in dims])
            for end in (transform.lower, transform.upper)
        ]
    lower, upper = (constant(model, np.nan if end is None else end) for end in ends)
    return lower, upper


def _transformed(
    model: Any, variable: Any, transform: Any, shape: tuple[int, ...], mode: Any
) -> Transformed:
    import pytensor.tensor as pt
    from pymc.pytensorf import rewrite_pregrad

    inputs, dims = variable.owner.inputs, dims_of(variable)
    value = pt.tensor(shape=shape, dtype=variable.dtype)
    inverse = transform.forward(with_dims(value, dims), *inputs)
    if depends_on_others(model, [inverse]):
        raise TargetError(
            f"The {transform.name} transform of {variable.name} depends on other variables. "
            "Give it fixed bounds, and scale it afterwards."
        )
    invert, ones = Batched([value], [inverse], mode), {value: np.ones(shape, value.dtype)}
    sizes = lowered([inverse])[0].shape.eval(ones, mode="FAST_COMPILE", on_unused_input="ignore")
    free = pt.tensor(shape=tuple(map(int, sizes)), dtype=variable.dtype)
    natural = transform.backward(named := with_dims(free, dims_of(inverse)), *inputs)
    graphs = [
        natural if dims is None else natural.transpose(*dims),
        transform.log_jac_det(named, *inputs).sum(),
    ]
    graphs = [rewrite_pregrad(graph) for graph in lowered(graphs)]
    forward, volume = (Batched([free], [graph], mode) for graph in graphs)
    weighed = (graphs[0] * value).sum() + graphs[1]
    pull = Batched([free, value], [pt.grad(weighed, free, disconnected_inputs="ignore")], mode)
    return Transformed(
        transform.name,
        shape,
        free.type.shape,
        lambda batch: forward(batch)[0],
        lambda batch: invert(batch)[0],
        lambda batch: volume(batch)[0],
        lambda pair: pull(*pair)[0],
    )


def log_share(model: Any, variable: Any, law: Law, shape: tuple[int, ...]) -> float:
    """The log of the prior's mass within its transform's range, or NaN if that is not known.

    PyMC does not renormalise a prior that a transform has cut.
    """
    op, transform = variable.owner.op, model.rvs_to_transforms[variable]
    if not law.is_normalised:
        return math.nan
    if dims_of(variable) is not None:
        return 0.0 if transform is None or _is_default(model, variable, law) else math.nan
    added = [step for step in getattr(transform, "transform_list", [transform]) if step is not None]
    if added and _is_same(added[0], default_transform(variable)):
        added = added[1:]
    if not added:
        return 0.0
    if [step.name for step in added] != ["ordered"] or added[0].positive or op.ndim_supp:
        return math.nan
    for argument in op.dist_params(variable.owner):
        if not all(argument.type.broadcastable[-1:]):
            entries = np.atleast_1d(constant(model, argument))
            if not (entries == entries[..., :1]).all():
                return math.nan
    # The entries are exchangeable, so each of their orders has the same mass.
    return -math.prod(shape[:-1]) * math.lgamma(shape[-1] + 1)


def _is_default(model: Any, variable: Any, law: Law) -> bool:
    """Whether a variable of `pymc.dims` has the transform that its plain twin would have."""
    transform = model.rvs_to_transforms[variable]
    twin = next(step for step in law.steps if type(step.owner.op).__name__.endswith("RV"))
    if (default := default_transform(twin)) is None or default.name != transform.name:
        return False
    if transform.name != "interval":
        return True
    pairs = zip(_ends(model, variable, transform), _ends(model, twin, default), strict=True)
    return all({*a[np.isfinite(a)]} == {*b[np.isfinite(b)]} for a, b in pairs)


def _is_same(transform: Any, default: Any) -> bool:
    """Whether a transform is the default one, which PyMC builds anew each time it is asked."""
    rules = (getattr(getattr(t, "args_fn", None), "__code__", None) for t in (transform, default))
    return type(transform) is type(default) and next(rules) is next(rules)
