"""A log density written in JAX."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posteriori._base.errors import TargetError, import_extra
from posteriori._base.types import Function, Values
from posteriori._model.model import Model, Start
from posteriori._model.user_density import UserDensity, UserFunction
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
from posteriori.adapters._jax_tracing import Batched, BatchedPart, Part, Traced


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
        functions = [single := jax.jit(part)]
        if not any(isinstance(support, Integer) for support in space.supports.values()):
            functions.append(jax.jit(jax.grad(single)))
            try:
                with jax.enable_x64(True):
                    functions[1].trace(traced.example)
            except ValueError, TypeError, NotImplementedError:
                functions.pop()  # A while loop or a callback has no gradient in reverse mode.
        self._batched = [Batched(function, part.batch_size) for function in functions]
        density, *gradients = (_as_declared(batched, space) for batched in self._batched)
        kernel = UserDensity(density, space, True, "log density")
        super().__init__(kernel, gradients[0] if gradients else None, lambda: structure, start)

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
