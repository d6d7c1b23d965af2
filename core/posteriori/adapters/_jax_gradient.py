"""A wide model's value and gradient, compiled together and once for batches of any size."""

import math
from typing import Any

import numpy as np

from posteriori._base.types import Array
from posteriori._evaluation.journal import spans
from posteriori._space.space import Space
from posteriori._space.supports import real
from posteriori.adapters._jax_supports import jax_map
from posteriori.adapters._jax_tracing import Part, isolated

# The rows that one call has room for. It evaluates only those that it is given.
CAPACITY = 32
# A product with a matrix of this many entries is bound by memory, so so many points share a pass.
LARGE_MATRIX, SHARING_A_MATRIX = 2**16, 16


class LoopedJoint:
    """From flat rows to a density and its gradient, side by side.

    The points go through a compiled loop. Beside `vmap` that keeps each one's work in cache, takes
    no longer to compile, and stops at the last point, so a short batch pays for no padding.

    Raises what JAX does if the density has no gradient in reverse mode.

    Attributes
    ----------
    space
        That of the rows. A parameter whose map is compiled here is unbounded in it, and its
        gradient includes its log Jacobian's.
    """

    def __init__(self, density: Part, model_space: Space) -> None:
        import jax

        self._density, self._model_space, supports = density, model_space, model_space.supports
        self._maps = {name: to_value for name, s in supports.items() if (to_value := jax_map(s))}
        self.space = Space({k: real(s.dim) if k in self._maps else s for k, s in supports.items()})
        self._lanes = SHARING_A_MATRIX if _largest_factor(density.jaxpr) >= LARGE_MATRIX else 1
        self._compiled = jax.jit(isolated(self._looped))
        with jax.enable_x64(True):
            self._compiled.trace((np.empty((CAPACITY, self.space.layout.size)), np.int32(0)))

    def __reduce__(self) -> tuple[type[LoopedJoint], tuple[Part, Space]]:
        return LoopedJoint, (self._density, self._model_space)

    def _with_jacobian(self, given: dict[str, Any]) -> tuple[Any, Any]:
        values, log_jacobian = dict(given), 0.0
        for name, to_value in self._maps.items():
            values[name], term = to_value(given[name])
            log_jacobian += term
        density = self._density(values)
        return density + log_jacobian, density

    def _of_row(self, row: Any) -> list[Any]:
        """The density, and then the gradient by each parameter."""
        import jax
        from jax import lax

        layout = self.space.layout
        given = {
            name: lax.slice_in_dim(row, at.start, at.stop).reshape(layout.shapes[name])
            for name, at in layout.columns.items()
        }
        slopes, density = jax.grad(self._with_jacobian, has_aux=True)(given)
        return [density, *(slopes[name] for name in layout.shapes)]

    def _looped(self, counted: tuple[Any, Any]) -> Any:
        import jax
        from jax import lax

        (rows, passes), lanes = counted, self._lanes

        def one_pass(index: Any, table: Any) -> Any:
            at, column = index * lanes, 0
            given = lax.dynamic_slice_in_dim(rows, at, lanes, allow_negative_indices=False)
            found = jax.vmap(self._of_row)(given) if lanes > 1 else self._of_row(given.reshape(-1))
            # Written apart, since XLA does not vectorise what it fuses into a concatenation.
            for part in (part.reshape(lanes, -1) for part in found):
                corner = at, np.int32(column)
                table = lax.dynamic_update_slice(table, part, corner, allow_negative_indices=False)
                column += part.shape[1]
            return table

        empty = lax.full((CAPACITY, 1 + self.space.layout.size), 0.0, np.float64)
        return lax.fori_loop(np.int32(0), passes, one_pass, empty)

    def __call__(self, rows: Array) -> Array:
        import jax

        if (count := len(rows)) > CAPACITY:
            return np.concatenate([self(rows[part]) for part in spans(count, CAPACITY)])
        if count < CAPACITY:
            rows = rows[np.minimum(np.arange(CAPACITY), count - 1)]
        with jax.enable_x64(True):
            passes = np.int32(math.ceil(count / self._lanes))
            return np.asarray(self._compiled((rows, passes)))[:count]


def _largest_factor(jaxpr: Any) -> int:
    """The entries of the largest array that takes part in a matrix product."""
    from jax.extend.core import subjaxprs

    products = (equation for equation in jaxpr.eqns if equation.primitive.name == "dot_general")
    sizes = [factor.aval.size for p in products for factor in p.invars if factor.aval.ndim > 1]
    return max([0, *sizes, *map(_largest_factor, subjaxprs(jaxpr))])
