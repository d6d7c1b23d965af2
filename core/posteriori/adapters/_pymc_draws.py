"""Drawing one of a PyMC model's variables, for each row of its parents' values."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from posteriori._base.types import Array
from posteriori.adapters._pymc_graphs import ONE_AT_A_TIME, Batched

Sampler = Callable[[Sequence[Array], np.random.Generator], Array]


def sampler_of(variable: Any, values: list[Any], shape: tuple[int, ...], mode: Any) -> Sampler:
    """From batches for `values`, of which the variable's arguments are functions, to its draws.

    Vectorising a random graph would share the draws of its inner variables among the rows.
    """
    from pymc.pytensorf import rvs_in_graph
    from pytensor.tensor.random.op import RandomVariable

    op = variable.owner.op
    if not isinstance(op, RandomVariable) or rvs_in_graph(variable.owner.inputs):
        return _symbolic_sampler(variable, values, mode)
    given = op.dist_params(variable.owner)
    arguments, size = Batched(values, given, mode), shape[: len(shape) - op.ndim_supp]

    def draw(batches: Sequence[Array], rng: np.random.Generator) -> Array:
        n = len(batches[0])
        # PyTensor has given every argument all of the variable's batch axes.
        return np.reshape(op.rng_fn(rng, *arguments(*batches), (n, *size)), (n, *shape))

    return draw


def _symbolic_sampler(variable: Any, values: list[Any], mode: Any) -> Sampler:
    """One call for all rows if the variable has no parents, and otherwise one for each."""
    import pytensor.tensor as pt
    from pymc.distributions.shape_utils import change_dist_size
    from pymc.pytensorf import compile as compiled
    from pymc.pytensorf import find_rng_nodes, replace_rng_nodes, reseed_rngs
    from pytensor.graph import ancestors, clone_replace

    inputs, count = values, pt.lscalar()
    if {*ancestors([variable])}.isdisjoint(values):
        with contextlib.suppress(NotImplementedError, TypeError):  # Not all can be resized.
            variable, inputs = change_dist_size(variable, (count,), expand=True), [count]
    # The model's own generators must stay as they are.
    (graph,) = replace_rng_nodes(clone_replace([variable]))
    generators = find_rng_nodes([graph])
    function = compiled(inputs, graph, mode=mode, on_unused_input="ignore")

    def draw(batches: Sequence[Array], rng: np.random.Generator) -> Array:
        typed = [batch.astype(value.dtype) for batch, value in zip(batches, values, strict=True)]
        with ONE_AT_A_TIME:
            reseed_rngs(generators, int(rng.integers(2**63)))
            if inputs is not values:
                return np.array(function(len(batches[0])))
            return np.array([function(*row).copy() for row in zip(*typed, strict=True)])

    return draw
