"""A log density written in JAX."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posteriori._base.errors import TargetError, import_extra
from posteriori._base.types import Function, Values
from posteriori._model.model import Model, Start
from posteriori._model.user_density import UserDensity, UserFunction
from posteriori._model.user_derivatives import FlatJoint
from posteriori._space.space import Space
from posteriori._space.supports import Integer, Support
from posteriori.adapters._adapted import (
    AdaptedModel,
    Observed,
    OfParameters,
    Structure,
    annotations_of,
    pointwise_of,
)
from posteriori.adapters._jax_gradient import CAPACITY, LoopedJoint
from posteriori.adapters._jax_tracing import LARGEST_BATCH, Batched, BatchedPart, Part, Traced
from posteriori.adapters._shared import WIDE, Transformed

# Compiling a density alone takes about as long as needless gradients over this many entries of its
# widest array. Even the smallest costs as much as the second number.
ENTRIES_WORTH_COMPILING, LEAST_WORK = 2**25, 2**10
# About ten milliseconds of work.
ENTRIES_IN_A_CALL = 2**21


def example_of(space: Space) -> Values:
    """One point by name, in the dtypes that a model is to get."""
    return {
        name: value.astype(np.int64 if isinstance(space.supports[name], Integer) else float)
        for name, value in space.constrain(np.zeros(space.dim)).items()
    }


class JaxModel(AdaptedModel):
    """A target from the output `"density"` of a function of natural values by name."""

    def __init__(
        self, traced: Traced, space: Space, structure: Structure, start: Start = None
    ) -> None:
        import jax

        part = Part(traced, lambda outputs: outputs["density"])
        # Compiling it here lets the density and the gradient share one trace.
        single = jax.jit(part)
        self._batched = [Batched(single, part.batch_size)]
        self._batch_size = part.batch_size
        kernel = UserDensity(_as_declared(self._batched[0], space), space, True, "log density")
        gradient: Function | None = None
        # A while loop or a callback has no gradient in reverse mode.
        with contextlib.suppress(ValueError, TypeError, NotImplementedError):
            if space.dim >= WIDE and not space.layout.integers:
                gradient = self._joint(part, kernel)
            elif not space.layout.integers:
                with jax.enable_x64(True):
                    (slopes := jax.jit(jax.grad(single))).trace(traced.example)
                self._batched.append(Batched(slopes, part.batch_size))
                gradient = _as_declared(self._batched[1], space)
        super().__init__(kernel, gradient, lambda: structure, start)

    def _joint(self, part: Part, kernel: UserDensity) -> FlatJoint:
        looped = LoopedJoint(part, kernel.space)
        self.densities_by_joint = ENTRIES_WORTH_COMPILING // max(part.widest, LEAST_WORK)
        # The loop's memory does not grow with the batch, so only a long call is cut, for workers.
        self._batch_size = int(np.clip(ENTRIES_IN_A_CALL // part.widest, 1, LARGEST_BATCH))
        for support in kernel.space.supports.values():
            if isinstance(support, Transformed):
                for function in (support.forward, support.log_volume):
                    if isinstance(function, Batched):
                        function.size = CAPACITY
        return FlatJoint(looped, kernel, looped.space)

    @property
    def batch_size(self) -> int:
        """The most points in one call of JAX. Lower it to save memory."""
        return self._batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        if not (isinstance(size, int | np.integer) and size > 0):
            raise TargetError(f"batch_size must be a positive whole number, not {size!r}.")
        self._batch_size = int(size)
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
    pointwise: bool = False,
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
    pointwise
        Whether the function returns a pair: the log prior, and an array with the log likelihood
        of each observation. The Posterior then has `loo`.
    batch_size
        How many points are evaluated together. By default it follows from the largest array
        that the function makes.
    """
    import_extra("jax", "jax")
    function = UserFunction(log_density, Space(params), False, "log density")

    def outputs(values: Mapping[str, Any]) -> dict[str, Any]:
        found = function.call(values)
        if pointwise:
            log_prior, terms = _prior_and_terms(found)
            return {"density": log_prior + terms.sum(), "prior": log_prior, "terms": {"y": terms}}
        advice = "Write it for one point, and sum over the observations."
        return {"density": _one_number(found, "The log density must return", advice)}

    space, structure = function.space, Structure()
    traced = Traced(outputs, example_of(space))
    if pointwise:
        observed = [Observed("y", traced.outputs["terms"]["y"].shape, None, None)]
        terms = BatchedPart(traced, lambda outputs: outputs["terms"])
        structure = Structure(
            pointwise=pointwise_of(observed, terms, space.layout),
            remainder=OfParameters(
                BatchedPart(traced, lambda outputs: outputs["prior"]), space.layout
            ),
            annotations=annotations_of(observed, {}, {}),
        )
    target = JaxModel(traced, space, structure, start)
    if batch_size is not None:
        target.batch_size = batch_size
    return target


def _one_number(found: Any, subject: str, advice: str) -> Any:
    import jax.numpy as jnp

    if isinstance(found, tuple | None) or jnp.size(found) != 1 or jnp.iscomplexobj(found):
        raise TargetError(f"{subject} one real number, but gave {found!r:.80}. {advice}")
    return jnp.asarray(found, float).reshape(())


def _prior_and_terms(found: Any) -> tuple[Any, Any]:
    import jax.numpy as jnp

    terms = found[1] if isinstance(found, tuple) and len(found) == 2 else None
    if terms is None or not jnp.ndim(terms) or not jnp.size(terms) or jnp.iscomplexobj(terms):
        raise TargetError(
            "With pointwise=True the function must return a pair: the log prior, or 0, and a real "
            f"array with the log likelihood of each observation. It gave {found!r:.80}."
        )
    log_prior = _one_number(found[0], "The log prior must be", "Sum over its terms.")
    return log_prior, jnp.asarray(terms, float)
