"""Supports' maps in JAX, so that the chain rule is compiled with a model's gradient."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from posteriori._space.supports import Circular, Interval, Support
from posteriori._space.zero_sum import ZeroSum
from posteriori.adapters._jax_tracing import Batched
from posteriori.adapters._shared import Transformed

# From one point's free coordinates to its value, and its log Jacobian up to a constant.
JaxMap = Callable[[Any], tuple[Any, Any]]


def jax_map(support: Support) -> JaxMap | None:
    """The map of a support, or None if it is to stay in NumPy."""
    if type(support) in (Interval, Circular):
        return functools.partial(_interval, support)  # type: ignore[arg-type]
    if isinstance(support, ZeroSum):
        return lambda free: (support.constrain(free[None])[0], 0.0)
    if isinstance(support, Transformed):
        return functools.partial(_transformed, support)
    return None


def _interval(support: Interval, free: Any) -> tuple[Any, Any]:
    """`Interval.constrain`, with a branch only for the kinds of entry that it has."""
    import jax.numpy as jnp
    from jax import lax

    def taken(kind: Any, these: Any, others: Any) -> Any:
        return these if kind.all() else jnp.where(kind, these, others)

    values, log_jacobian = free, 0.0
    if (half := ~(support.linear | support.boxed)).any():
        z = taken(half, free, 0.0)
        values = taken(half, _alike(support._end) + _alike(support._sign) * jnp.exp(z), values)
        log_jacobian += z.sum()
    if (boxed := support.boxed).any():
        lower, upper, low = _alike(support.lower), _alike(support.upper), free < 0
        size = taken(boxed, jnp.where(low, -free, free), 0.0)
        odds = jnp.exp(-size)
        distance = (upper - lower) * (odds / (1 + odds))
        values = taken(boxed, jnp.where(low, lower + distance, upper - distance), values)
        log_jacobian -= taken(boxed, size + 2 * jnp.log1p(odds), 0.0).sum()
    if not support.linear.all():
        least, most = (_alike(end) for end in (support._least, support._most))
        values = lax.clamp(jnp.asarray(least), values, jnp.asarray(most))
    return values.reshape(support.shape), log_jacobian


def _alike(entries: Any) -> Any:
    """Finite entries, as one number if they are all the same, which compiles to less."""
    entries = np.where(np.isfinite(entries), entries, 0.0)
    return float(entries[0]) if (entries == entries[0]).all() else entries


def _transformed(support: Transformed, free: Any) -> tuple[Any, Any]:
    forward, log_volume = support.forward, support.log_volume
    assert isinstance(forward, Batched)
    assert isinstance(log_volume, Batched)
    free = free.reshape(support.free_shape)
    return forward.function(free), log_volume.function(free)
