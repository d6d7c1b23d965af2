"""A log density written in JAX."""

import contextlib
import math
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posteriori._base.errors import TargetError, import_extra
from posteriori._base.types import Function
from posteriori._model.model import Model, Start
from posteriori._model.user_density import UserDensity, UserFunction
from posteriori._space.space import Space
from posteriori._space.supports import Support

LARGEST_BATCH = 256
# The most numbers in any one intermediate array of a batch, which keeps the work in cache.
CACHE_ENTRIES = 2**18


_ONE_TRACE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def _arrays_seen_afresh() -> Iterator[None]:
    """Have JAX take each NumPy array through a view of our own, for as long as a trace lasts.

    While any trace holds an array, JAX remembers its dtype there by the array's identity, whatever
    `enable_x64` says. So the user's float32 traces would round our data, and ours would break
    theirs. The arrays may be anywhere that a function can reach, and JAX has no public hook.
    """
    from jax._src import dtypes

    views: dict[int, tuple[Any, Any]] = {}

    def through_a_view(value: Any) -> Any:
        if type(value) is np.ndarray:
            value = views.setdefault(id(value), (value, value.view()))[1]
        return canonical(value)

    with _ONE_TRACE_AT_A_TIME:
        canonical, dtypes.canonicalize_value = dtypes.canonicalize_value, through_a_view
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

    def __init__(self, function: Function, size: int = LARGEST_BATCH) -> None:
        import jax

        self._compiled, self.size = jax.jit(jax.vmap(isolated(function))), size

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


class JaxModel(Model):
    """A target from a JAX function of a dict of natural values, at one point."""

    automatic_gradient = True

    def __init__(self, log_density: Function, space: Space, start: Start = None) -> None:
        import jax

        # Compiling it here lets the size, the density and the gradient share one trace.
        single, origin = jax.jit(isolated(log_density)), space.constrain(np.zeros(space.dim))
        functions = [single, jax.jit(jax.grad(single))]
        with jax.enable_x64(True):
            traced = single.trace(origin).jaxpr
            try:
                functions[1].trace(origin)
            except ValueError, TypeError, NotImplementedError:
                functions.pop()  # A while loop or a callback has no gradient in reverse mode.
        made = [variable for equation in traced.eqns for variable in equation.outvars]
        shapes = [np.shape(c) for c in traced.consts] + [getattr(v.aval, "shape", ()) for v in made]
        widest = max(map(math.prod, shapes), default=1)
        size = int(np.clip(CACHE_ENTRIES // max(widest, 1), 1, LARGEST_BATCH))
        self._batched = [Batched(function, size) for function in functions]
        density, *gradients = (_as_declared(batched, space) for batched in self._batched)
        gradient = gradients[0] if gradients else None
        super().__init__(
            UserDensity(density, space, True, "log density"), None, start, gradient, None
        )

    @property
    def batch_size(self) -> int:
        """The number of points that JAX evaluates together. Lower it to save memory."""
        return self._batched[0].size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        if not (isinstance(size, int | np.integer) and size > 0):
            raise TargetError(f"batch_size must be a positive whole number, not {size!r}.")
        for batched in self._batched:
            batched.size = int(size)


def _as_declared(batched: Batched, space: Space) -> Function:
    """A function of the free values by name, to be called as a user's function is."""
    names = list(space.supports)
    if space.anonymous:
        return lambda x: batched({"x": x})
    return lambda **values: batched({name: values[name] for name in names})


def from_jax(
    log_density: Function,
    params: Mapping[str, Support | ArrayLike] | Support,
    *,
    start: Start = None,
    batch_size: int | None = None,
) -> Model:
    """A target from a log density written in JAX for one point.

    It is batched, differentiated and compiled here, and runs in float64 whatever JAX's setting.
    Keep its data in NumPy arrays, since `jnp.array` rounds them to float32 by default.

    Parameters
    ----------
    log_density, params, start
        As in `from_log_density`.
    batch_size
        How many points are evaluated together. By default it follows from the largest array
        that the function makes.
    """
    jnp = import_extra("jax.numpy", "jax")
    function = UserFunction(log_density, Space(params), False, "log density")

    def of_values(values: Mapping[str, Any]) -> Any:
        found = function.call(values)
        if found is None or jnp.size(found) != 1 or jnp.iscomplexobj(found):
            raise TargetError(
                f"The log density must return one real number, but returned {found!r:.80}. "
                "Write it for one point, and sum over the observations."
            )
        return jnp.asarray(found, float).reshape(())

    target = JaxModel(of_values, function.space, start)
    if batch_size is not None:
        target.batch_size = batch_size
    return target
