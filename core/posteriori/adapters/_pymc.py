"""A PyMC model."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from posteriori._errors import TargetError, import_extra
from posteriori._model import Model, from_log_density
from posteriori._multivariate import repeated
from posteriori._supports import Support, circular, interval, ordered, positive, real, simplex
from posteriori._types import Array
from posteriori.adapters._shared import Transformed, open_ended, refuse_discrete

# A PyTensor function keeps its working arrays between calls, so threads must take turns.
_ONE_AT_A_TIME = threading.Lock()


class Batched:
    """PyTensor graphs of one point as a function of batches, compiled when first called."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any], mode: Any) -> None:
        self.inputs, self.outputs, self.mode = list(inputs), list(outputs), mode
        self._compiled: Any = None

    def _compile(self) -> Any:
        import pytensor
        from pytensor.graph import rewrite_graph, vectorize_graph

        batches = [
            pytensor.tensor.tensor(shape=(None, *one.type.shape), dtype="float64")
            for one in self.inputs
        ]
        swaps = {
            one: batch.astype(one.dtype) for one, batch in zip(self.inputs, batches, strict=True)
        }
        # Shapes must be constants first, or each point of the batch would get shapes of its own.
        copies = pytensor.graph.clone_replace(self.outputs)
        outputs = vectorize_graph(rewrite_graph(copies, ("ShapeOpt", "canonicalize")), swaps)
        # An output that is the same at every point gets no batch axis of its own.
        outputs = [
            new
            if new.ndim > old.ndim
            else pytensor.tensor.repeat(new[None], batches[0].shape[0], 0)
            for old, new in zip(self.outputs, outputs, strict=True)
        ]
        return pytensor.function(batches, outputs, mode=self.mode, on_unused_input="ignore")

    def __call__(self, *batches: Array) -> list[Array]:
        with _ONE_AT_A_TIME, np.errstate(all="ignore"):
            self._compiled = self._compiled or self._compile()
            return list(self._compiled(*batches))


def from_pymc(model: Any = None, *, mode: Any = "FAST_COMPILE") -> Model:
    """A target from a PyMC model, by default that of the enclosing `with` block.

    The parameters are its free variables, under their names and constraints. The density keeps
    its constants, so the evidence is the model's. There is none with a flat prior, or where a
    transform cuts off a share of a prior that cannot be known.

    Parameters
    ----------
    mode
        PyTensor's compilation mode. The default runs on NumPy and starts at once; "FAST_RUN"
        compiles for many seconds, which pays for a large model.
    """
    pymc = import_extra("pymc", "pymc")
    import pytensor

    if model is not None and not isinstance(model, pymc.Model):
        raise TargetError(f"Expected a pymc.Model, but got {model!r}.")
    model = pymc.modelcontext(model)
    for variable in model.free_RVs:
        if not variable.dtype.startswith("float"):
            refuse_discrete(variable.name, "use pm.Mixture, or pymc_extras.marginalize")
    graph = pytensor.graph.ancestors(
        [*model.basic_RVs, *model.potentials, *model.rvs_to_values.values()]
    )
    if any(v.owner and isinstance(v.owner.op, pymc.data.MinibatchOp) for v in graph):
        raise TargetError(
            "The model has a minibatch, so its density is random. Give it all the data."
        )
    shapes = {name: tuple(map(int, shape)) for name, shape in model.eval_rv_shapes().items()}
    supports = {v.name: _support(model, v, shapes, mode) for v in model.free_RVs}
    log_shares = [_log_share(model, v, shapes[v.name]) for v in model.free_RVs]
    values, joint = _joint(model, shapes, -float(np.nansum(log_shares)))
    names, density = list(supports), Batched(values, [joint], mode)
    slopes = Batched(values, pytensor.grad(joint, values, disconnected_inputs="ignore"), mode)
    target = from_log_density(
        lambda **named: density(*(named[name] for name in names))[0],
        supports,
        vectorized=True,
        gradient=lambda **named: dict(zip(names, slopes(*(named[n] for n in names)), strict=True)),
    )
    target.proper = not np.isnan(log_shares).any()
    target.normalised = target.proper and not model.potentials
    return target


def _joint(
    model: Any, shapes: dict[str, tuple[int, ...]], constant: float
) -> tuple[list[Any], Any]:
    """Symbols for the natural values, and the joint log density in terms of them."""
    import pytensor.tensor as pt
    from pymc.logprob.basic import transformed_conditional_logp
    from pymc.logprob.utils import local_check_parameter_to_ninf_switch, replace_rvs_by_values
    from pymc.pytensorf import rewrite_pregrad
    from pytensor.graph import rewrite_graph
    from pytensor.graph.rewriting.basic import in2out

    natural = {v: pt.tensor(v.name, shape=shapes[v.name], dtype=v.dtype) for v in model.free_RVs}
    known = model.rvs_to_values | natural
    terms = transformed_conditional_logp(
        model.basic_RVs, rvs_to_values=known, rvs_to_transforms={}, jacobian=False
    )
    terms += replace_rvs_by_values(model.potentials, rvs_to_values=known)
    joint = pt.add(*(term.sum() for term in terms), np.float64(constant))
    # Left as an assertion, one invalid point would fail its whole batch.
    switches = in2out(local_check_parameter_to_ninf_switch)
    joint = rewrite_graph(joint, include=(), custom_rewrite=switches)
    # Inside the supports +inf is overflow in PyMC's formulas, and no slip of the user's.
    joint = rewrite_pregrad(joint)
    return list(natural.values()), pt.switch(pt.eq(joint, np.inf), np.nan, joint)


def _depends_on_others(model: Any, graphs: Sequence[Any]) -> bool:
    from pytensor.graph import ancestors

    return not set(model.free_RVs).isdisjoint(ancestors(graphs))


def _constant(model: Any, graph: Any) -> Array:
    """The value of a graph, or NaN if it depends on a free variable."""
    import pytensor.tensor as pt

    graph = pt.as_tensor(graph)
    if _depends_on_others(model, [graph]):
        return np.array(np.nan)
    return np.asarray(graph.eval(mode="FAST_COMPILE"), dtype=float)


def _default_transform(variable: Any) -> Any:
    from pymc.distributions.transforms import _default_transform as default

    return default(variable.owner.op, variable)


def _support(model: Any, variable: Any, shapes: dict[str, tuple[int, ...]], mode: Any) -> Support:
    import pytensor.tensor as pt
    from pymc.pytensorf import rewrite_pregrad

    shape, inputs = shapes[variable.name], variable.owner.inputs
    # Switching a transform off does not widen the distribution.
    transform = model.rvs_to_transforms[variable] or _default_transform(variable)
    match None if transform is None else transform.name:
        case None:
            return real(shape)
        case "log" | "log_exp_m1":
            return positive(shape)
        case "logodds":
            return interval(0, 1, shape)
        case "circular":
            return circular(-math.pi, math.pi, shape)
        case "simplex" | "sumto1":
            return repeated(simplex(shape[-1]), shape[:-1])
        case "ordered" if transform.ascending:
            return repeated(ordered(shape[-1], 0 if transform.positive else -math.inf), shape[:-1])
        case "interval":
            ends = (np.nan if end is None else end for end in transform.args_fn(*inputs))
            return open_ended(_constant(model, next(ends)), _constant(model, next(ends)), shape)
    value = pt.tensor(shape=shape, dtype=variable.dtype)
    inverse = transform.forward(value, *inputs)
    if _depends_on_others(model, [inverse]):
        raise TargetError(
            f"The {transform.name} transform of {variable.name} depends on other variables. "
            "Give it fixed bounds, and scale it afterwards."
        )
    invert = Batched([value], [inverse], mode)
    free_shape = tuple(
        map(
            int,
            inverse.shape.eval(
                {value: np.ones(shape, value.dtype)}, mode="FAST_COMPILE", on_unused_input="ignore"
            ),
        )
    )
    free = pt.tensor(shape=free_shape, dtype=variable.dtype)
    forward = Batched([free], [rewrite_pregrad(transform.backward(free, *inputs))], mode)
    volume = Batched([free], [rewrite_pregrad(transform.log_jac_det(free, *inputs).sum())], mode)
    return Transformed(
        transform.name,
        shape,
        free_shape,
        lambda batch: forward(batch)[0],
        lambda batch: invert(batch)[0],
        lambda batch: volume(batch)[0],
    )


def _log_share(model: Any, variable: Any, shape: tuple[int, ...]) -> float:
    """The log of the prior's mass within its transform's range, or NaN if that is not known.

    PyMC does not renormalise a prior that a transform has cut.
    """
    import pymc
    from pymc.distributions.continuous import FlatRV, HalfFlatRV

    op, transform = variable.owner.op, model.rvs_to_transforms[variable]
    if isinstance(op, FlatRV | HalfFlatRV):
        return math.nan
    if "LKJ" in type(op).__name__ and pymc.__version__.startswith("5."):
        return math.nan  # These densities do not integrate to one before PyMC 6.
    added = [step for step in getattr(transform, "transform_list", [transform]) if step is not None]
    if added and _is_same(added[0], _default_transform(variable)):
        added = added[1:]
    if not added:
        return 0.0
    if [step.name for step in added] != ["ordered"] or added[0].positive or op.ndim_supp:
        return math.nan
    for argument in op.dist_params(variable.owner):
        if not all(argument.type.broadcastable[-1:]):
            entries = np.atleast_1d(_constant(model, argument))
            if not (entries == entries[..., :1]).all():
                return math.nan
    # The entries are exchangeable, so each of their orders has the same mass.
    return -math.prod(shape[:-1]) * math.lgamma(shape[-1] + 1)


def _is_same(transform: Any, default: Any) -> bool:
    """Whether a transform is the default one, which PyMC builds anew each time it is asked."""
    rules = (getattr(getattr(t, "args_fn", None), "__code__", None) for t in (transform, default))
    return type(transform) is type(default) and next(rules) is next(rules)
