"""What a PyMC model holds beyond its density: terms, deterministics, labels and data."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array, Values
from posteriori._evaluation.journal import spans
from posteriori._priors.univariate import placed
from posteriori._space.space import Space
from posteriori.adapters._adapted import (
    Observed,
    OfParameters,
    Structure,
    annotations_of,
    factor_obstacle,
    pointwise_of,
    remainder_of,
)
from posteriori.adapters._pymc_draws import Sampler, sampler_of
from posteriori.adapters._pymc_graphs import (
    Batched,
    as_log_densities,
    batch_size_for,
    dims_of,
    lowered,
    with_dims,
)

Data = Mapping[Any, Array]


class Graphs:
    """A model's variables, as they were when it was read, in terms of the natural values.

    Parameters
    ----------
    log_shares
        For each free variable, the log of its prior's mass that its transform keeps, or NaN.

    Attributes
    ----------
    values
        The symbols for the natural values.
    terms
        The log density of each free and observed variable, by name.
    """

    def __init__(self, model: Any, space: Space, log_shares: dict[str, float], mode: Any) -> None:
        import pytensor.tensor as pt
        from pymc.logprob.basic import transformed_conditional_logp
        from pymc.logprob.utils import replace_rvs_by_values

        self.model, self.space, self.mode = model, space, mode
        self.log_shares = log_shares
        self.improper = {name for name, share in log_shares.items() if np.isnan(share)}
        self.free, self.observed = [*model.free_RVs], [*model.observed_RVs]
        self.deterministics = [*model.deterministics]
        self.potential_names = [potential.name for potential in model.potentials]
        shapes = space.layout.shapes
        self.values = [pt.tensor(v.name, shape=shapes[v.name], dtype=v.dtype) for v in self.free]
        pairs = zip(self.free, self.values, strict=True)
        self.known = model.rvs_to_values | {v: with_dims(value, dims_of(v)) for v, value in pairs}
        terms = transformed_conditional_logp(
            model.basic_RVs, rvs_to_values=self.known, rvs_to_transforms={}, jacobian=False
        )
        self.terms = {v.name: term for v, term in zip(model.basic_RVs, terms, strict=True)}
        self.potentials = replace_rvs_by_values(model.potentials, rvs_to_values=self.known)

    def total(self, names: Iterable[str]) -> Any:
        """The sum of these variables' terms and of the potentials, with the cut priors rescaled."""
        import pytensor.tensor as pt

        terms = [*(self.terms[name] for name in names), *self.potentials]
        constant = -np.nansum([*self.log_shares.values()])
        return pt.add(*as_log_densities([term.sum() for term in terms]), np.float64(constant))


class PresentStructure:
    """Gives a model's Structure under its present `pm.Data`.

    The density follows `pm.set_data`, so a new fit must too. But a Structure keeps a copy of the
    data, so that an earlier fit goes on seeing its own.
    """

    def __init__(self, graphs: Graphs) -> None:
        from pytensor.compile import SharedVariable
        from pytensor.graph import ancestors

        self._graphs = graphs
        roots = [*graphs.known, *graphs.known.values(), *graphs.deterministics]
        # Random generators are shared variables too, but have no dtype.
        self._shared = [
            variable
            for variable in ancestors(roots)
            if isinstance(variable, SharedVariable) and hasattr(variable.type, "dtype")
        ]
        self._last: tuple[Data, Structure] | None = None

    def __call__(self) -> Structure:
        if self._last is None or not all(
            _is_same(variable.get_value(borrow=True), value)
            for variable, value in self._last[0].items()
        ):
            data = {variable: variable.get_value() for variable in self._shared}
            self._last = data, _structure(self._graphs, data)
        return self._last[1]


def _is_same(now: Any, then: Any) -> bool:
    if hasattr(now, "toarray"):
        return bool(now.shape == then.shape and not (now != then).nnz)
    return bool(np.array_equal(now, then, equal_nan=True))


def _under(data: Data, graphs: Sequence[Any]) -> list[Any]:
    """Copies of graphs, with these data as constants."""
    from pytensor.graph import clone_replace

    constants = {shared: shared.type.make_constant(value) for shared, value in data.items()}
    return list(clone_replace([*graphs], constants))


class Outputs:
    """Graphs by name as a function of batches by name. They are built when it is first called."""

    def __init__(self, graphs: Graphs, data: Data, build: Callable[[], dict[str, Any]]) -> None:
        self._graphs, self._data, self._build = graphs, data, build

    @functools.cached_property
    def _compiled(self) -> tuple[list[str], Batched, int]:
        named = self._build()
        outputs = _under(self._data, [*named.values()])
        batched = Batched(self._graphs.values, outputs, self._graphs.mode)
        return [*named], batched, batch_size_for(outputs)

    def __call__(self, values: Values) -> Values:
        names, batched, size = self._compiled
        batches = [values[name] for name in self._graphs.space.supports]
        pieces = [
            batched(*(batch[span] for batch in batches))
            for span in spans(max(1, len(batches[0])), size)
        ]
        return {
            name: np.concatenate([piece[i] for piece in pieces]) for i, name in enumerate(names)
        }


def _structure(graphs: Graphs, data: Data) -> Structure:
    model, layout = graphs.model, graphs.space.layout
    observed = [_observed(graphs, data, variable) for variable in graphs.observed]

    def observed_terms() -> dict[str, Any]:
        terms = [_in_order_of(v, graphs.terms[v.name]) for v in graphs.observed]
        return dict(zip([v.name for v in observed], as_log_densities(terms), strict=True))

    dims = {v.name: _axes(model, v) for v in (*graphs.free, *graphs.deterministics)}
    coords = {axis: _labels(labels) for axis, labels in model.coords.items() if labels is not None}
    terms = Outputs(graphs, data, observed_terms)
    unobserved = Outputs(graphs, data, lambda: {"total": graphs.total(layout.shapes)})
    return Structure(
        latent=FreeVariables(graphs, data),
        pointwise=pointwise_of(observed, terms, layout),
        remainder=remainder_of(observed, terms, lambda values: unobserved(values)["total"], layout),
        deterministics={v.name: _deterministic(graphs, data, v) for v in graphs.deterministics},
        annotations=annotations_of(observed, dims, coords),
    )


def _axes(model: Any, variable: Any) -> tuple[str | None, ...]:
    return tuple(dims_of(variable) or model.named_vars_to_dims.get(variable.name, ()))


def _labels(given: Sequence[Any]) -> Array:
    """Coordinates as an array that a file can hold: numbers, dates or text."""
    import pandas as pd

    index = pd.Index([*given], tupleize_cols=False)
    labels = np.asarray(index)
    return labels if labels.dtype.kind in "biufmM" else np.array([*map(str, index)], dtype=str)


def _in_order_of(variable: Any, term: Any) -> Any:
    """A term of `pymc.dims`, with its axes in the order of its variable's."""
    if (own := dims_of(term)) is None:
        return term
    return term.transpose(*(dim for dim in dims_of(variable) or own if dim in own))


def _is_partial_vector(variable: Any) -> bool:
    """Whether it is the observed or the missing part of vectors that are partly observed.

    PyMC cannot part their density, and gives all of it to the observed part.
    """
    op = variable.owner.op
    return type(op).__name__ == "PartialObservedRV" and op.ndim_supp > 0


def _value_of(graph: Any, data: Data) -> Array | None:
    """The value of a graph of data alone, or None if it is not a dense array of them."""
    from pytensor.graph.basic import Constant
    from pytensor.graph.traversal import explicit_graph_inputs

    if isinstance(graph, Constant) or graph in data:
        value = graph.data if isinstance(graph, Constant) else data[graph]
        return np.array(value) if isinstance(value, np.ndarray | np.generic) else None
    (plain,) = lowered(_under(data, [graph]))
    return None if [*explicit_graph_inputs([plain])] else np.array(plain.eval(mode="FAST_COMPILE"))


def _observed(graphs: Graphs, data: Data, variable: Any) -> Observed:
    name, term = variable.name, _in_order_of(variable, graphs.terms[variable.name])
    values, axes = _value_of(graphs.known[variable], data), _axes(graphs.model, variable)
    if _is_partial_vector(variable):
        missing = _value_of(variable.owner.inputs[1], data)
        assert missing is not None
        assert values is not None
        whole = np.zeros(missing.shape, values.dtype)
        whole[~missing] = values
        events = tuple(range(-variable.owner.op.ndim_supp, 0))
        # Leaving out a vector with missing entries would leave them with no density.
        complete = ~missing.any(events).ravel()
        rows = whole.reshape(-1, *whole.shape[events[0] :])
        return Observed(name, complete.shape, rows, None, complete)
    if values is not None and (own := dims_of(graphs.known[variable])):
        leading = dims_of(term) or ()
        axes = (*leading, *(dim for dim in own if dim not in leading))
        values = values.transpose([own.index(str(dim)) for dim in axes])
    sizes = term.type.shape
    if None in sizes:
        if values is not None and values.ndim >= len(sizes):
            sizes = values.shape[: len(sizes)]
        else:
            sizes = _measured(graphs, data, term)
    return Observed(name, tuple(sizes), values, axes or None)


def _measured(graphs: Graphs, data: Data, term: Any) -> tuple[int, ...]:
    """The shape of a term that neither its type nor its data show."""
    outputs = Outputs(graphs, data, lambda: {"term": as_log_densities([term])[0]})
    return outputs(graphs.space.constrain(np.zeros((1, graphs.space.dim))))["term"].shape[1:]


def _deterministic(graphs: Graphs, data: Data, variable: Any) -> OfParameters:
    def build() -> dict[str, Any]:
        from pymc.logprob.utils import replace_rvs_by_values
        from pymc.pytensorf import rvs_in_graph

        (graph,) = replace_rvs_by_values([variable], rvs_to_values=graphs.known)
        if rvs_in_graph(graph):
            raise TargetError("It is random, even given the parameters.")
        return {variable.name: lowered([graph])[0]}

    outputs = Outputs(graphs, data, build)
    shape: Any = getattr(variable.type, "shape", (None,))
    return OfParameters(
        lambda values: outputs(values)[variable.name],
        graphs.space.layout,
        None if None in shape else shape,
    )


class FreeVariables:
    """The free variables as `LatentTerms`."""

    def __init__(self, graphs: Graphs, data: Data) -> None:
        self._graphs, self._data = graphs, data
        self.space, self.improper = graphs.space, graphs.improper
        self.undrawable = self.improper | {v.name for v in graphs.free if _is_partial_vector(v)}
        self.obstacle = factor_obstacle(graphs.potential_names, "Potential")
        self._sums = Outputs(graphs, data, self._summed_terms)
        self._samplers: dict[str, Sampler] = {}

    def _summed_terms(self) -> dict[str, Any]:
        sums = [self._graphs.terms[name].sum() for name in self.space.supports]
        return dict(zip(self.space.supports, as_log_densities(sums), strict=True))

    def log_terms(self, values: Values) -> Values:
        shares = self._graphs.log_shares
        return {k: term - np.nan_to_num(shares[k]) for k, term in self._sums(values).items()}

    def parents(self, name: str) -> list[str]:
        from pytensor.graph import ancestors

        read, order = {*ancestors([self._graphs.terms[name]])}, [*self.space.supports]
        return [value.name for value in self._graphs.values[: order.index(name)] if value in read]

    def _sampler(self, name: str) -> Sampler:
        from pytensor.graph import clone_replace

        if name not in self._samplers:
            graphs = self._graphs
            variable = next(variable for variable in graphs.free if variable.name == name)
            others = {
                other: value for other, value in graphs.known.items() if other is not variable
            }
            (plain,) = lowered(_under(self._data, [clone_replace(variable, others)]))
            shape = self.space.layout.shapes[name]
            self._samplers[name] = sampler_of(plain, graphs.values, shape, graphs.mode)
        return self._samplers[name]

    def draw_term(self, name: str, values: Values, rng: np.random.Generator) -> Array:
        with np.errstate(all="ignore"):
            drawn = self._sampler(name)([values[other] for other in self.space.supports], rng)
        # The only cut whose share is known is that of the ordered transform.
        return np.array(np.sort(drawn) if self._graphs.log_shares[name] else drawn, dtype=float)

    def sample(self, n: int, rng: np.random.Generator) -> Values:
        values = self.space.constrain(np.zeros((n, self.space.dim)))
        for name, support in self.space.supports.items():
            try:
                values[name] = placed(self.draw_term(name, values, rng), support)
            except ValueError as error:
                raise TargetError(
                    f"The prior of {name} cannot be drawn from at some draws of its parents, "
                    f"whose priors must give it valid arguments: {error}"
                ) from error
        return values
