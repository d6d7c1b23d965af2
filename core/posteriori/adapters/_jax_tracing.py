"""Tracing JAX functions in float64, and running them over NumPy batches."""

import contextlib
import functools
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from posteriori._base.types import Function

LARGEST_BATCH = 256
# The most numbers in any one intermediate array of a batch, which keeps the work in cache.
CACHE_ENTRIES = 2**18
# With these XLA compiles a sampler in a third of the time, and runs it five times slower.
UNOPTIMISED = frozendict(xla_backend_optimization_level=0)

_ONE_TRACE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def _arrays_seen_afresh() -> Iterator[None]:
    """Have JAX take each NumPy array through a copy of our own, for as long as a trace lasts.

    While any trace holds an array, JAX remembers its dtype there by the array's identity, whatever
    `enable_x64` says. So the user's float32 traces would round our data, and ours would break
    theirs. The arrays may be anywhere that a function can reach, and JAX has no public hook.
    A copy also keeps later edits of the data out of what is compiled later.
    """
    from jax._src import dtypes

    copies: dict[int, tuple[Any, Any]] = {}

    def through_a_copy(value: Any) -> Any:
        if type(value) is np.ndarray:
            value = copies.setdefault(id(value), (value, value.copy()))[1]
        return canonical(value)

    with _ONE_TRACE_AT_A_TIME:
        canonical, dtypes.canonicalize_value = dtypes.canonicalize_value, through_a_copy
        try:
            yield
        finally:
            dtypes.canonicalize_value = canonical


def isolated(function: Function) -> Function:
    """The function, to be traced apart from the user's own traces of the same arrays."""

    def traced(argument: Any) -> Any:
        with _arrays_seen_afresh():
            return function(argument)

    return traced


class Batched:
    """A JAX function of one point, over NumPy batches in float64.

    JAX compiles afresh for each shape, which takes as long as a thousand calls. So every batch
    is cut and padded to one `size`.
    """

    def __init__(
        self, function: Function, size: int = LARGEST_BATCH, *, optimise: bool = True
    ) -> None:
        import jax

        options = None if optimise else dict(UNOPTIMISED)
        self._compiled = jax.jit(jax.vmap(isolated(function)), compiler_options=options)
        self.function, self.size = function, size

    def __call__(self, batch: Any) -> Any:
        import jax

        arrays, structure = jax.tree.flatten(batch)
        count = len(arrays[0])
        rows = np.minimum(np.arange(max(1, -(-count // self.size)) * self.size), count - 1)
        # The setting belongs to the thread, and the user's own must stay as it is.
        with jax.enable_x64(True):
            arrays = arrays if count else [np.ones((1, *array.shape[1:])) for array in arrays]
            pieces = [
                self._compiled(jax.tree.unflatten(structure, [array[part] for array in arrays]))
                for part in rows.reshape(-1, self.size)
            ]
            return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *pieces)


class Traced:
    """A function that is run once, and whose outputs can then be compiled apart.

    An output that is first needed long after a fit is thus still the fitted model's, whatever has
    become of the variables that the function reads.

    Attributes
    ----------
    outputs
        The shapes and dtypes of what it returns, in the same containers.
    """

    def __init__(self, function: Function, example: Any) -> None:
        import jax

        self._function, self.example = function, example
        with jax.enable_x64(True):
            traced = jax.jit(isolated(function)).trace(example)
        self.jaxpr, self.outputs = traced.jaxpr, traced.out_info

    def __reduce__(self) -> tuple[type[Traced], tuple[Function, Any]]:
        return Traced, (self._function, self.example)


class Part:
    """The outputs of a trace that `select` picks out, as a function that computes no others."""

    def __init__(self, traced: Traced, select: Function) -> None:
        self._traced, self._select = traced, select

    def __reduce__(self) -> tuple[type[Part], tuple[Traced, Function]]:
        return Part, (self._traced, self._select)

    @functools.cached_property
    def _places(self) -> Any:
        """The selected outputs' places among all."""
        import jax

        leaves, structure = jax.tree.flatten(self._traced.outputs)
        return self._select(jax.tree.unflatten(structure, range(len(leaves))))

    def _pruned(self, keep_inputs: bool) -> Any:
        import jax
        from jax.interpreters.partial_eval import dce_jaxpr

        jaxpr, wanted = self._traced.jaxpr, {*jax.tree.leaves(self._places)}
        return dce_jaxpr(jaxpr, [i in wanted for i in range(len(jaxpr.outvars))], keep_inputs)

    @functools.cached_property
    def jaxpr(self) -> Any:
        return self._pruned(keep_inputs=True)[0]

    @property
    def reads(self) -> Any:
        """For each input, in the same containers, whether these outputs depend on it."""
        import jax

        structure = jax.tree.structure(self._traced.example)
        return jax.tree.unflatten(structure, self._pruned(keep_inputs=False)[1])

    @property
    def widest(self) -> int:
        """The entries of the largest array at one point."""
        made = [variable for equation in self.jaxpr.eqns for variable in equation.outvars]
        read = [variable for equation in self.jaxpr.eqns for variable in equation.invars]
        shapes = [getattr(v.aval, "shape", ()) for v in (*made, *read, *self.jaxpr.outvars)]
        return max([1, *map(math.prod, shapes)])

    @property
    def batch_size(self) -> int:
        """The number of points whose intermediate arrays all fit in cache."""
        return int(np.clip(CACHE_ENTRIES // self.widest, 1, LARGEST_BATCH))

    def __call__(self, argument: Any) -> Any:
        import jax
        from jax.extend.core import jaxpr_as_fun

        typed = jax.tree.map(lambda x, like: x.astype(like.dtype), argument, self._traced.example)
        found = jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves(typed))
        by_place = dict(zip(sorted({*jax.tree.leaves(self._places)}), found, strict=True))
        return jax.tree.map(by_place.get, self._places)


class BatchedPart:
    """A Part over NumPy batches, which costs nothing until it is called."""

    def __init__(self, traced: Traced, select: Function, *, optimise: bool = True) -> None:
        self._part, self._optimise = Part(traced, select), optimise

    @functools.cached_property
    def _batched(self) -> Batched:
        return Batched(self._part, self._part.batch_size, optimise=self._optimise)

    def __call__(self, batch: Any) -> Any:
        return self._batched(batch)
