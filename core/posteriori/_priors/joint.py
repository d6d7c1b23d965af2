"""A model's priors, as one joint density of named natural values."""

import contextlib
import graphlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from scipy import special

from posteriori._base.errors import TargetError
from posteriori._base.types import Array, Values
from posteriori._base.validation import suggestion
from posteriori._priors.conditional import Conditional
from posteriori._priors.constructors import as_given
from posteriori._priors.from_scipy import as_prior
from posteriori._priors.multivariate import Flat, Stacked
from posteriori._priors.univariate import Entrywise, Prior
from posteriori._space.fixed import is_fixed
from posteriori._space.space import Space
from posteriori._space.supports import Integer

# Invalid arguments and rounding may cost this share of a prior's draws.
MOST_LOST = 1e-3


class Priors:
    """Distributions by name, where a number fixes a parameter; or one, named `x`.

    Attributes
    ----------
    space
        The parameters, on their priors' supports.
    parts
        The free parameters' priors, each after those that it depends on.
    improper
        The names whose own prior is flat.
    proper, has_unit_cube
        Whether the density is normalised, and whether it has inverse CDFs: here, whether no prior
        is flat.
    """

    def __init__(self, priors: Mapping[str, Any] | Any, role: str = "prior") -> None:
        self.declared = dict(priors) if isinstance(priors, Mapping) else {"x": priors}
        self._role = role
        self.parts: dict[str, Prior | Conditional] = {}
        fixed = {name: value for name, value in self.declared.items() if is_fixed(value)}
        with np.errstate(all="ignore"):
            for name, parents in self._in_order().items():
                if name not in fixed:
                    with self._blaming(name):
                        self.parts[name] = self._part(self.declared[name], parents, fixed)
        params = self.declared | {name: part.support for name, part in self.parts.items()}
        self.space = Space(params if isinstance(priors, Mapping) else params["x"])
        self.improper = {name for name, part in self.parts.items() if not part.proper}
        self.proper = self.has_unit_cube = not self.improper
        self._shaped = {name: p for name, p in self.parts.items() if not isinstance(p, Flat)}

    @contextlib.contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise TargetError(f"The {self._role} of {name} cannot be used. {error}") from error

    def _in_order(self) -> dict[str, list[str]]:
        """Each name's parents, with parents first."""
        parents: dict[str, list[str]] = {name: [] for name in self.declared}
        for name, prior in self.declared.items():
            if dependent := as_given(prior):
                with self._blaming(name):
                    parents[name] = dependent.parents(self.declared)
        return self._sorted(parents)

    def _sorted(self, parents: dict[str, list[str]]) -> dict[str, list[str]]:
        """The same, with parents first. A cycle is refused."""
        nodes = {name: parents.get(name, []) for name in self.declared}
        try:
            return {k: nodes[k] for k in graphlib.TopologicalSorter(nodes).static_order()}
        except graphlib.CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise TargetError(
                f"The {self._role}s depend on each other in a cycle: {cycle}."
            ) from None

    def _part(self, prior: Any, parents: list[str], fixed: dict[str, Any]) -> Prior | Conditional:
        if dependent := as_given(prior):
            free = {name: self.parts[name].support for name in parents if name not in fixed}
            constants = {name: fixed[name] for name in parents if name in fixed}
            return Conditional(dependent, free, constants, self._trial_values)
        part = as_prior(prior)
        _ = part.support  # This is what refuses invalid arguments.
        return part

    def _trial_values(self, levels: Callable[[int], Array]) -> Values:
        """Draws of the parameters built so far. Flat ones lie near their free origin."""
        values: Values = {}
        for name, part in self.parts.items():
            uniform = levels(part.support.dim)
            if part.proper:
                values[name] = _drawn(part, uniform, values)
            else:
                values[name] = part.support.constrain(special.ndtri(uniform))
        return values

    def log_density(self, values: Values) -> Array:
        """The joint log density of a batch of natural values, -inf outside the supports."""
        arrays = {name: np.asarray(values[name], dtype=float) for name in self.parts}
        return _total(self.parts, arrays, len(next(iter(arrays.values()))))

    def log_term(self, name: str, values: Values) -> Array:
        """One parameter's term of `log_density`."""
        return np.asarray(self.log_terms([name], values)[0])

    def log_terms(self, names: Sequence[str], values: Values) -> Array:
        """Several parameters' terms, one row for each."""
        return np.array([_total({k: self.parts[k]}, values, len(values[k])) for k in names])

    def draw_term(
        self, name: str, values: Values, n: int, rng: np.random.Generator
    ) -> Array | None:
        """A draw of one parameter for each of `n` rows of its parents, or None if it is flat."""
        if name in self.improper:
            return None
        with np.errstate(all="ignore"):
            return _drawn(self.parts[name], _uniform(n, self.parts[name].support.dim, rng), values)

    def of_rows(self, rows: Array) -> Array:
        """The same for flat rows from `space.natural`, which need no copy and lie inside."""
        layout, count = self.space.layout, len(rows)
        values = {
            name: rows[:, layout.columns[name]].reshape(count, *shape)
            for name, shape in layout.shapes.items()
        }
        return _total(self._shaped, values, count)

    def from_unit_cube(self, uniform: Array) -> Values:
        """Uniform points `(n, dim)` as draws of natural values."""
        values: Values = {}
        with np.errstate(all="ignore"):
            for name, part in self.parts.items():
                values[name] = _drawn(part, uniform[:, self.space.columns[name]], values)
        return {name: values[name] for name in self.space.supports}

    def sample(self, n: int, rng: np.random.Generator) -> Values:
        """`n` independent draws of natural values."""
        if self.improper:
            raise TargetError(
                f"Nothing can be drawn from the flat prior of {', '.join(sorted(self.improper))}. "
                "Give it a proper one."
            )
        return self.from_unit_cube(_uniform(n, self.space.dim, rng))

    def replaced(self, priors: Mapping[str, Any] | Any) -> Priors:
        """These priors, with some or all of them swapped. The supports may change.

        A univariate distribution is repeated over the entries of an array parameter.
        """
        if not isinstance(priors, Mapping):
            if len(self.parts) > 1:
                raise TargetError(f"Give the new priors by name, out of {[*self.space.supports]}.")
            priors = dict.fromkeys(self.parts, priors)
        declared = dict(self.declared)
        for name, prior in priors.items():
            if name not in declared:
                raise TargetError(
                    f"There is no parameter {name!r}; the model has {[*declared]}."
                    + suggestion(str(name), declared)
                )
            if name in self.parts and not is_fixed(prior):
                with self._blaming(name):
                    declared[name] = _in_shape(prior, tuple(self.parts[name].support.shape))
            elif name in self.parts or not (
                prior is declared[name] or np.array_equal(prior, declared[name])
            ):
                raise TargetError(f"Fixing, freeing or moving {name} needs a new fit.")
        new = Priors(declared["x"] if self.space.anonymous else declared, self._role)
        for name, old in self.space.supports.items():
            support = new.space.supports[name]
            if (support.shape, support.dim) != (old.shape, old.dim):
                raise TargetError(f"The new prior of {name} is on {support}, but it lies on {old}.")
            if isinstance(support, Integer) != isinstance(old, Integer):
                raise TargetError(
                    f"The new prior of {name} is on {support}, but it lies on {old}. A change "
                    "between discrete and continuous needs a new fit."
                )
        return new


def _uniform(n: int, dim: int, rng: np.random.Generator) -> Array:
    return np.asarray(np.maximum(rng.random((n, dim)), 2.0**-54))


def _in_shape(prior: Any, shape: tuple[int, ...]) -> Any:
    if dependent := as_given(prior):
        return attrs.evolve(dependent, shape=shape)
    part = as_prior(prior)
    if isinstance(part, Entrywise):
        return part.broadcast(shape)
    return Stacked([part], shape) if shape and not part.support.shape else part


def _drawn(part: Prior | Conditional, uniform: Array, values: Values) -> Array:
    if isinstance(part, Conditional):
        return part.from_unit_cube(uniform, values)
    return part.from_unit_cube(uniform)


def _total(parts: Mapping[str, Prior | Conditional], values: Values, count: int) -> Array:
    total = np.zeros(count)
    with np.errstate(all="ignore"):
        for name, part in parts.items():
            if isinstance(part, Conditional):
                total += part.log_density(values[name], values)
            else:
                total += part.log_density(values[name])
    # NaN marks invalid arguments or values, and +inf a value that was rounded on to a pole.
    total[~(total < np.inf)] = -np.inf
    return total
