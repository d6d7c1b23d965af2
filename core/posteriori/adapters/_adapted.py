"""A target whose kernel is a library's whole density, with what else the library knows."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from posteriori._base.types import Array, Function, Values
from posteriori._model.annotations import Annotations
from posteriori._model.model import Model, Start
from posteriori._model.user_density import UserDensity
from posteriori._priors.library import LatentTerms, LibraryPriors
from posteriori._space.space import Layout


@attrs.frozen(eq=False)
class OfParameters:
    """A function of batches by name, which takes flat rows, or keywords as a user's function does.

    Parameters
    ----------
    shape
        That of its value at one point, if it is known without a call.
    """

    function: Callable[[Values], Array]
    layout: Layout
    shape: tuple[int, ...] | None = None

    def __call__(self, /, *rows: Array, **values: Any) -> Array:
        if rows:
            return self.function(self.layout.split(np.asarray(rows[0], dtype=float)))
        name, shape = next(iter(self.layout.shapes.items()))
        if np.ndim(values[name]) > len(shape):
            return self.function({k: np.asarray(values[k]) for k in self.layout.shapes})
        batch = {k: np.asarray(values[k])[None] for k in self.layout.shapes}
        return np.asarray(self.function(batch)[0])


@attrs.frozen(eq=False, kw_only=True)
class Structure:
    """The parts of a library's model, none of which is compiled until it is called."""

    latent: LatentTerms | None = None
    pointwise: OfParameters | None = None
    remainder: OfParameters | None = None
    deterministics: Mapping[str, OfParameters] = frozendict()
    annotations: Annotations = attrs.field(factory=Annotations)

    @property
    def priors(self) -> LibraryPriors | None:
        return None if self.latent is None else LibraryPriors(self.latent)


class _FromStructure:
    """An attribute that follows the model's structure, as that follows its data."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: AdaptedModel | None, owner: type) -> Any:
        return self if model is None else getattr(model.structure(), self._name)


class AdaptedModel(Model):
    """Its `priors` serve the questions that follow a fit. To a method they are in the kernel.

    Parameters
    ----------
    structure
        Gives the Structure under the model's present data.

    Attributes
    ----------
    remainder
        From rows of natural values to all of the kernel but the `pointwise` terms. A difference
        would lose it wherever a term is huge.
    summing_advice
        What to do about too many discrete states, in the library's own terms.
    """

    automatic_gradient = True
    summing_advice: str | None = None
    priors: Any = _FromStructure()
    pointwise: Any = _FromStructure()
    remainder: Any = _FromStructure()
    deterministics: Any = _FromStructure()
    annotations: Any = _FromStructure()

    def __init__(
        self,
        kernel: UserDensity,
        gradient: Function | None,
        structure: Callable[[], Structure],
        start: Start = None,
    ) -> None:
        self.structure = structure
        super().__init__(kernel, None, start, gradient, None)
        for name in attrs.fields_dict(Structure).keys() | {"priors"}:
            vars(self).pop(name, None)

    def base(self, points: Array) -> tuple[Array, Array]:
        return self.space.natural(points), self.space.log_jacobian(points)


@attrs.frozen(eq=False)
class Observed:
    """One observed variable.

    Parameters
    ----------
    shape
        That of its log density, which is the leading part of the data's.
    data, dims
        None where they are not known.
    counted
        Which entries of its log density are observations, if not all are.
    """

    name: str
    shape: tuple[int, ...]
    data: Array | None
    dims: tuple[str | None, ...] | None
    counted: Array | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.counted is None else int(self.counted.sum())

    def columns(self, terms: Array) -> Array:
        """Its observations, out of a batch of its log density."""
        flat = terms.reshape(len(terms), math.prod(terms.shape[1:]))
        return flat if self.counted is None else flat[:, self.counted.ravel()]

    def uncounted(self, terms: Array) -> Array | float:
        """The sum of the other entries."""
        return (
            0.0
            if self.counted is None
            else terms.reshape(len(terms), -1)[:, ~self.counted.ravel()].sum(1)
        )


def pointwise_of(
    observed: Sequence[Observed], terms: Callable[[Values], Mapping[str, Array]], layout: Layout
) -> OfParameters | None:
    """The pointwise likelihood, from a function for the observed variables' log densities."""

    def columns(values: Values) -> Array:
        found = terms(values)
        parts = [variable.columns(found[variable.name]) for variable in observed]
        return np.asarray(parts[0] if len(parts) == 1 else np.hstack(parts), dtype=float)

    return OfParameters(columns, layout) if any(variable.size for variable in observed) else None


def remainder_of(
    observed: Sequence[Observed],
    terms: Callable[[Values], Mapping[str, Array]],
    unobserved: Callable[[Values], Array],
    layout: Layout,
) -> OfParameters:
    """What `pointwise_of` leaves of the density, given the sum of the priors and the factors."""
    partly_counted = [variable for variable in observed if variable.counted is not None]

    def total(values: Values) -> Array:
        found = terms(values) if partly_counted else {}
        return np.asarray(
            unobserved(values) + sum(v.uncounted(found[v.name]) for v in partly_counted)
        )

    return OfParameters(total, layout)


def annotations_of(
    observed: Sequence[Observed],
    dims: Mapping[str, tuple[str | None, ...]],
    coords: Mapping[str, Array],
) -> Annotations:
    """A variable with entries that do not count is flattened, and labelled by their places."""
    dims, coords, data, terms = dict(dims), dict(coords), {}, {}
    for variable in observed:
        name, values, axes = variable.name, variable.data, variable.dims
        if not variable.size:
            continue
        terms[name] = variable.shape
        if (counted := variable.counted) is not None:
            terms[name], coords[f"{name}_index"] = (variable.size,), np.flatnonzero(counted)
            aligned = values is not None and values.shape[: counted.ndim] == counted.shape
            values = values[counted] if values is not None and aligned else None
            events = [None] * (0 if values is None else values.ndim - 1)
            axes = (f"{name}_index", *(axes[counted.ndim :] if axes else events))
        if values is not None:
            data[name] = values
        if axes:
            dims[name] = axes
    dims = {name: axes for name, axes in dims.items() if any(axes)}
    used = {axis for axes in dims.values() for axis in axes}
    coords = {axis: labels for axis, labels in coords.items() if axis in used}
    return Annotations(dims=dims, coords=coords, observed=data, terms=terms)


def factor_obstacle(names: Sequence[str], kind: str) -> str | None:
    """Why the prior of a model with these free-standing terms is not known."""
    if not names:
        return None
    return (
        f"The {kind} {', '.join(names)} may be part of the prior or of the likelihood, and draws "
        "from the latent variables' distributions would ignore it. If it is likelihood, ask for "
        "the prior of the model without it. If it is prior, run infer on the model without its "
        "observations."
    )
