"""A PyMC model."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from posteriori._base.errors import TargetError, import_extra
from posteriori._base.types import Array, Function
from posteriori._model.model import Model, from_log_density
from posteriori._priors.multivariate import repeated
from posteriori._space.supports import Support, circular, interval, ordered, positive, real, simplex
from posteriori.adapters._pymc_priors import Law, default_transform, laws
from posteriori.adapters._shared import Transformed, open_ended, refuse_atom, refuse_discrete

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
        copies = _lowered(self.outputs)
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
    its constants, so the evidence is the model's. There is none with a prior that is not known
    to be normalised, or where a transform cuts off a share of one that cannot be known.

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
    law_of = laws(model)
    for variable in model.free_RVs:
        if kind := law_of[variable].atom:
            refuse_atom(variable.name, kind)
    shapes = {name: tuple(map(int, shape)) for name, shape in model.eval_rv_shapes().items()}
    supports = {v.name: _support(model, v, shapes, mode) for v in model.free_RVs}
    log_shares = [_log_share(model, v, law_of[v], shapes[v.name]) for v in model.free_RVs]
    values, joint = _joint(model, shapes, -float(np.nansum(log_shares)))
    names, density = list(supports), Batched(values, [joint], mode)
    target = from_log_density(
        lambda **named: density(*(named[name] for name in names))[0],
        supports,
        vectorized=True,
        gradient=_gradient(values, joint, mode),
    )
    target.automatic_gradient = True
    lacking = any(law.lacks_constants for law in law_of.values())
    target.proper = not (np.isnan(log_shares).any() or lacking)
    own = not model.potentials and all(law.is_pymcs_own for law in law_of.values())
    target.normalised = target.proper and own
    return target


def _gradient(values: list[Any], joint: Any, mode: Any) -> Function | None:
    """The gradient by name, unless an operation, such as a wrapped Python function, has none."""
    import pytensor

    try:
        graphs = pytensor.grad(joint, values, disconnected_inputs="ignore")
    except NotImplementedError, pytensor.gradient.NullTypeGradError:
        return None
    names, slopes = [value.name for value in values], Batched(values, graphs, mode)
    return lambda **named: dict(zip(names, slopes(*(named[n] for n in names)), strict=True))


def _lowered(graphs: Sequence[Any]) -> list[Any]:
    """Copies of graphs, with operations on named dimensions turned into those on plain tensors."""
    from pytensor.graph import clone_replace, rewrite_graph

    plain = [graph.values if _dims(graph) is not None else graph for graph in graphs]
    return list(rewrite_graph(clone_replace(plain), include=("lower_xtensor",)))


def _dims(variable: Any) -> tuple[str, ...] | None:
    """The names of a variable's dimensions, if it is from `pymc.dims`."""
    return getattr(variable.type, "dims", None)


def _with_dims(tensor: Any, dims: tuple[str, ...] | None) -> Any:
    from pytensor.xtensor import as_xtensor

    return tensor if dims is None else as_xtensor(tensor, dims=dims)


def _joint(
    model: Any, shapes: dict[str, tuple[int, ...]], constant: float
) -> tuple[list[Any], Any]:
    """Symbols for the natural values, and the joint log density in terms of them."""
    import pytensor.tensor as pt
    from pymc.logprob.basic import transformed_conditional_logp
    from pymc.logprob.utils import local_check_parameter_to_ninf_switch, replace_rvs_by_values
    from pymc.pytensorf import rewrite_pregrad
    from pytensor.graph import ancestors, rewrite_graph
    from pytensor.graph.rewriting.basic import in2out

    natural = {v: pt.tensor(v.name, shape=shapes[v.name], dtype=v.dtype) for v in model.free_RVs}
    known = model.rvs_to_values | {v: _with_dims(value, _dims(v)) for v, value in natural.items()}
    terms = transformed_conditional_logp(
        model.basic_RVs, rvs_to_values=known, rvs_to_transforms={}, jacobian=False
    )
    terms += replace_rvs_by_values(model.potentials, rvs_to_values=known)
    sums = [term.sum() for term in terms]
    if any(_dims(variable) is not None for variable in ancestors(sums)):
        sums = _lowered(sums)
    joint = pt.add(*sums, np.float64(constant))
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


def _support(model: Any, variable: Any, shapes: dict[str, tuple[int, ...]], mode: Any) -> Support:
    # Switching a transform off does not widen the distribution.
    transform = model.rvs_to_transforms[variable] or default_transform(variable)
    shape, dims = shapes[variable.name], _dims(variable)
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


def _ends(model: Any, variable: Any, transform: Any) -> tuple[Array, Array]:
    """An interval transform's bounds, with NaN for one that is absent or moves."""
    if (dims := _dims(variable)) is None:
        ends = transform.args_fn(*variable.owner.inputs)
    else:
        ends = [
            end.values.dimshuffle([end.dims.index(d) if d in end.dims else "x" for d in dims])
            for end in (transform.lower, transform.upper)
        ]
    lower, upper = (_constant(model, np.nan if end is None else end) for end in ends)
    return lower, upper


def _transformed(
    model: Any, variable: Any, transform: Any, shape: tuple[int, ...], mode: Any
) -> Transformed:
    import pytensor.tensor as pt
    from pymc.pytensorf import rewrite_pregrad

    inputs, dims = variable.owner.inputs, _dims(variable)
    value = pt.tensor(shape=shape, dtype=variable.dtype)
    inverse = transform.forward(_with_dims(value, dims), *inputs)
    if _depends_on_others(model, [inverse]):
        raise TargetError(
            f"The {transform.name} transform of {variable.name} depends on other variables. "
            "Give it fixed bounds, and scale it afterwards."
        )
    invert, ones = Batched([value], [inverse], mode), {value: np.ones(shape, value.dtype)}
    sizes = _lowered([inverse])[0].shape.eval(ones, mode="FAST_COMPILE", on_unused_input="ignore")
    free = pt.tensor(shape=tuple(map(int, sizes)), dtype=variable.dtype)
    natural = transform.backward(named := _with_dims(free, _dims(inverse)), *inputs)
    graphs = [
        natural if dims is None else natural.transpose(*dims),
        transform.log_jac_det(named, *inputs).sum(),
    ]
    forward, volume = (Batched([free], [rewrite_pregrad(g)], mode) for g in _lowered(graphs))
    return Transformed(
        transform.name,
        shape,
        free.type.shape,
        lambda batch: forward(batch)[0],
        lambda batch: invert(batch)[0],
        lambda batch: volume(batch)[0],
    )


def _log_share(model: Any, variable: Any, law: Law, shape: tuple[int, ...]) -> float:
    """The log of the prior's mass within its transform's range, or NaN if that is not known.

    PyMC does not renormalise a prior that a transform has cut.
    """
    op, transform = variable.owner.op, model.rvs_to_transforms[variable]
    if not law.is_normalised:
        return math.nan
    if _dims(variable) is not None:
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
            entries = np.atleast_1d(_constant(model, argument))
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
