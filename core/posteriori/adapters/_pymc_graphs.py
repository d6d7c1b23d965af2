"""Running and reading PyTensor graphs."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from posteriori._base.types import Array

# A PyTensor function keeps its working arrays between calls, so threads must take turns.
ONE_AT_A_TIME = threading.Lock()
# The most numbers in a batch of an array as large as the data, which bounds the working memory.
MOST_NUMBERS = 2**20
# The mode that runs a graph on NumPy, and so starts at once.
NUMPY_MODE = "FAST_COMPILE"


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
        copies = lowered(self.outputs)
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
        with ONE_AT_A_TIME, np.errstate(all="ignore"):
            self._compiled = self._compiled or self._compile()
            return list(self._compiled(*(np.asarray(b, dtype=float) for b in batches)))


def batch_size_for(graphs: Sequence[Any]) -> int:
    """How many points to evaluate together, going by the largest array that the graphs show."""
    return max(1, MOST_NUMBERS // widest_in(graphs))


def widest_in(graphs: Sequence[Any]) -> int:
    """The entries of the largest array whose shape the graphs show."""
    from pytensor.graph import ancestors

    shapes = [getattr(variable.type, "shape", ()) for variable in ancestors(graphs)]
    return int(max(math.prod(length or 1 for length in shape) for shape in shapes))


def lowered(graphs: Sequence[Any]) -> list[Any]:
    """Copies of graphs, with operations on named dimensions turned into those on plain tensors."""
    from pytensor.graph import clone_replace, rewrite_graph

    plain = [graph.values if dims_of(graph) is not None else graph for graph in graphs]
    return list(rewrite_graph(clone_replace(plain), include=("lower_xtensor",)))


def dims_of(variable: Any) -> tuple[str, ...] | None:
    """The names of a variable's dimensions, if it is from `pymc.dims`."""
    return getattr(variable.type, "dims", None)


def with_dims(tensor: Any, dims: tuple[str, ...] | None) -> Any:
    from pytensor.xtensor import as_xtensor

    return tensor if dims is None else as_xtensor(tensor, dims=dims)


def depends_on_others(model: Any, graphs: Sequence[Any]) -> bool:
    from pytensor.graph import ancestors

    return not set(model.free_RVs).isdisjoint(ancestors(graphs))


def constant(model: Any, graph: Any) -> Array:
    """The value of a graph, or NaN if it depends on a free variable."""
    import pytensor.tensor as pt
    from pytensor.graph.traversal import explicit_graph_inputs

    if isinstance(graph, int | float):
        return np.array(float(graph))
    graph = pt.as_tensor(graph)
    if depends_on_others(model, [graph]) or [*explicit_graph_inputs([graph])]:
        return np.array(np.nan)
    return np.asarray(graph.eval(mode="FAST_COMPILE"), dtype=float)


def folded(size: Any) -> Any:
    """A size that no longer depends on the values of the array that it was taken from."""
    from pymc.pytensorf import constant_fold

    return constant_fold([size], raise_not_constant=False)[0]


def as_log_densities(terms: Sequence[Any]) -> list[Any]:
    """Plain, stabilised copies of PyMC's terms, which are -inf where an argument is invalid."""
    from pymc.logprob.utils import local_check_parameter_to_ninf_switch
    from pymc.pytensorf import rewrite_pregrad
    from pytensor.graph import ancestors, clone_replace, rewrite_graph
    from pytensor.graph.rewriting.basic import in2out

    named = any(dims_of(variable) is not None for variable in ancestors(terms))
    plain = lowered(terms) if named else clone_replace([*terms])
    # Left as an assertion, one invalid point would fail its whole batch.
    switches = in2out(local_check_parameter_to_ninf_switch)
    return list(rewrite_pregrad(rewrite_graph(plain, include=(), custom_rewrite=switches)))
