"""A PyMC model."""

from typing import Any

import numpy as np

from posteriori._base.errors import TargetError, import_extra
from posteriori._base.types import Function
from posteriori._evaluation.views import UNLIMITED
from posteriori._model.model import Model
from posteriori._model.user_density import UserDensity
from posteriori._model.user_derivatives import FlatJoint, UserJoint
from posteriori._space.space import Space
from posteriori.adapters._adapted import AdaptedModel
from posteriori.adapters._pymc_gradient import CompiledJoint
from posteriori.adapters._pymc_graphs import NUMPY_MODE, Batched, widest_in
from posteriori.adapters._pymc_priors import is_discrete, laws
from posteriori.adapters._pymc_structure import Graphs, PresentStructure
from posteriori.adapters._pymc_supports import log_share, support_of
from posteriori.adapters._shared import WIDE, refuse_atom

# With an array this large, a fit's 20,000 densities take longer on NumPy than compiling does.
LARGE_DATA = 2**15
SUMMING_ADVICE = (
    "If each belongs to one observation, as a mixture's labels do, sum it out with pm.Mixture. "
    "Leave out the rows whose outcomes are missing, and get those from post.predict."
)


def from_pymc(model: Any = None, *, mode: Any = None) -> Model:
    """A target from a PyMC model, by default that of the enclosing `with` block.

    The parameters are its free variables, discrete ones too, under their names and constraints. It
    keeps the deterministics, dims and coords, the observed data with their pointwise likelihood,
    and the priors. The density keeps its constants, so the evidence is the model's. There is none
    with a prior that is not known to be normalised, or where a transform cuts off a share of one
    that cannot be known.

    Parameters
    ----------
    mode
        PyTensor's compilation mode. By default a small model runs on NumPy and starts at once, as
        with "FAST_COMPILE". One of 48 coordinates or more, or with an array of 32,768 entries, is
        compiled by Numba, which takes seconds and then runs some twenty times faster.
    """
    pymc = import_extra("pymc", "pymc")
    import pytensor

    if model is not None and not isinstance(model, pymc.Model):
        raise TargetError(f"Expected a pymc.Model, but got {model!r}.")
    model = pymc.modelcontext(model)
    graph = pytensor.graph.ancestors(
        [*model.basic_RVs, *model.potentials, *model.rvs_to_values.values()]
    )
    if any(v.owner and isinstance(v.owner.op, pymc.data.MinibatchOp) for v in graph):
        raise TargetError(
            "The model has a minibatch, so its density is random. Give it all the data."
        )
    may_compile, mode = mode is None, mode or NUMPY_MODE
    law_of, free = laws(model), model.free_RVs
    for variable in free:
        if not is_discrete(variable) and (kind := law_of[variable].atom):
            refuse_atom(variable.name, kind)
    shapes = {name: tuple(map(int, shape)) for name, shape in model.eval_rv_shapes().items()}
    space = Space({v.name: support_of(model, v, shapes, mode) for v in free})
    log_shares = {v.name: log_share(model, v, law_of[v], shapes[v.name]) for v in free}
    graphs = Graphs(model, space, log_shares, mode)
    values, joint = graphs.values, _joint(graphs)
    names, density = [*space.supports], Batched(values, [joint], mode)
    kernel = UserDensity(
        lambda **named: density(*(named[name] for name in names))[0], space, True, "log density"
    )
    slopes = None if any(map(is_discrete, free)) else _slopes(values, joint)
    gradient: Function | None = None
    is_large = space.dim >= WIDE or widest_in([joint]) >= LARGE_DATA
    if slopes and is_large and may_compile:
        gradient = FlatJoint(CompiledJoint(values, [joint, *slopes], space.layout), kernel, space)
    elif slopes and is_large:
        gradient = UserJoint(_together(names, Batched(values, [joint, *slopes], mode)), kernel)
    elif slopes:
        gradient = _by_name(names, Batched(values, slopes, mode))
    target = AdaptedModel(kernel, gradient, PresentStructure(graphs))
    if isinstance(gradient, FlatJoint):
        # Even with a needless gradient, a compiled density is quicker than NumPy's.
        target.densities_by_joint = UNLIMITED
    target.summing_advice = SUMMING_ADVICE
    target.proper = not (graphs.improper or any(law.lacks_constants for law in law_of.values()))
    own = not model.potentials and all(law.is_pymcs_own for law in law_of.values())
    target.normalised = target.proper and own
    return target


def _joint(graphs: Graphs) -> Any:
    """The joint log density, in terms of the natural values."""
    import pytensor.tensor as pt

    joint = graphs.total(graphs.terms)
    # Inside the supports +inf is overflow in PyMC's formulas, and no slip of the user's.
    return pt.switch(pt.eq(joint, np.inf), np.nan, joint)


def _slopes(values: list[Any], joint: Any) -> list[Any] | None:
    """The gradient's graphs, unless an operation, such as a wrapped Python function, has none."""
    import pytensor

    try:
        return [*pytensor.grad(joint, values, disconnected_inputs="ignore")]
    except NotImplementedError, pytensor.gradient.NullTypeGradError:
        return None


def _by_name(names: list[str], slopes: Batched) -> Function:
    return lambda **named: dict(zip(names, slopes(*(named[n] for n in names)), strict=True))


def _together(names: list[str], outputs: Batched) -> Function:
    def value_and_gradient(**named: Any) -> tuple[Any, dict[str, Any]]:
        value, *slopes = outputs(*(named[name] for name in names))
        return value, dict(zip(names, slopes, strict=True))

    return value_and_gradient
