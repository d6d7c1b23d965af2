"""A NumPyro model."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from posteriori._base.errors import TargetError, import_extra
from posteriori._base.types import Array, Function, Values
from posteriori._model.model import Model
from posteriori._space.space import Layout, Space
from posteriori.adapters._adapted import (
    OfParameters,
    Structure,
    annotations_of,
    factor_obstacle,
    pointwise_of,
    remainder_of,
)
from posteriori.adapters._jax import JaxModel, example_of
from posteriori.adapters._jax_tracing import BatchedPart, Part, Traced
from posteriori.adapters._numpyro_priors import keeps_its_constants
from posteriori.adapters._numpyro_sites import (
    Missing,
    Survey,
    is_factor,
    is_observed,
    unmasked,
)

# Deterministic sites up to this size share one compilation, which costs more than computing all.
SMALL_SITE = 256
# Two traces of one model agree to this share, in double precision.
SAME_DENSITY = 1e-6
# Up to this size, optimising a sampler takes longer than its draws.
FEW_COORDINATES = 50
SUMMING_ADVICE = (
    "If each belongs to one observation, as a mixture's labels do, sum it out with "
    "dist.MixtureSameFamily or dist.MixtureGeneral. Mask missing outcomes with handlers.mask in "
    "place of obs_mask, and get them from post.predict."
)


def from_numpyro(model: Function, /, *args: Any, **kwargs: Any) -> Model:
    """A target from a NumPyro model and the arguments to call it with.

    The parameters are its latent sample sites, discrete ones too, under their names and
    constraints. It keeps the deterministic sites, the plates as dims, the observed data with their
    pointwise likelihood, and the priors. The density keeps its constants, so the evidence is the
    model's; with a prior that is not known to be normalised there is none. Set the target's
    `batch_size` to bound its memory.
    """
    import_extra("numpyro", "numpyro")
    if not callable(model):
        raise TargetError(f"Expected a NumPyro model, which is a function, but got {model!r}.")
    bound = functools.partial(model, *args, **kwargs)
    survey = Survey(bound)
    space, sites = Space(survey.supports), survey.sites
    program = Program(
        bound,
        survey.missing,
        parameters=[*space.supports],
        checked=[name for name in space.supports if survey.may_leave_support(name)],
    )
    traced = Traced(program.outputs, example_of(space))
    terms, derived = traced.outputs["observed"], traced.outputs["deterministic"]
    observed = [survey.observed(name, terms[name].shape) for name in sites if name in terms]
    named = [name for name in sites if name in space.supports or name in derived]
    places = {f"{name}_index": np.flatnonzero(m.mask) for name, m in survey.missing.items()}
    latent = LatentSites(
        program,
        traced,
        space,
        improper={name for name in space.supports if not survey.is_proper(name)},
        # A site that observes a function of the parameters may be a soft constraint on them.
        factors=[name for name, site in sites.items() if is_factor(site)]
        + [variable.name for variable in observed if variable.data is None],
    )
    observed_terms, unobserved = (
        BatchedPart(traced, operator.itemgetter(key)) for key in ("observed", "unobserved")
    )
    structure = Structure(
        latent=latent,
        pointwise=pointwise_of(observed, observed_terms, space.layout),
        remainder=remainder_of(observed, observed_terms, unobserved, space.layout),
        deterministics=_deterministics(traced, [k for k in named if k in derived], space.layout),
        annotations=annotations_of(observed, {name: survey.dims(name) for name in named}, places),
    )
    target = JaxModel(traced, space, structure)
    target.summing_advice = SUMMING_ADVICE
    target.proper = not latent.improper
    distributions = [site["fn"] for site in sites.values() if site["type"] == "sample"]
    target.normalised = target.proper and all(map(keeps_its_constants, distributions))
    return target


@attrs.frozen(eq=False)
class Program:
    """A model as JAX functions of one point.

    Parameters
    ----------
    checked
        The parameters whose supports hold values that their distributions do not.
    """

    model: Function
    missing: Mapping[str, Missing]
    parameters: list[str]
    checked: list[str]

    def _at_sites(self, values: Mapping[str, Any]) -> dict[str, Any]:
        imputed = {
            name: missing.scattered(values[name]) if name in values else missing.filler
            for name, missing in self.missing.items()
        }
        return {**values, **imputed}

    def _of_site(self, name: str, value: Any) -> Any:
        return value[self.missing[name].mask] if name in self.missing else value

    def outputs(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The density, its terms and the deterministic sites."""
        import jax.numpy as jnp
        from numpyro.infer.util import compute_log_probs

        terms, sites = compute_log_probs(self.model, (), {}, self._at_sites(values), False)
        sums = {name: jnp.sum(term) for name, term in terms.items()}
        for name in self.checked:
            inside = self._of_site(name, sites[name]["fn"].support(sites[name]["value"]))
            sums[name] = jnp.where(inside.all(), sums[name], -np.inf)
        total = sum(sums.values(), start=0.0)
        # An impossible value may make the other terms anything, as by indexing past an array's end.
        for name in self.checked:
            total = jnp.where(sums[name] == -np.inf, -np.inf, total)
        return {
            # Inside the supports +inf is overflow in NumPyro's formulas, and no slip of the user's.
            "density": jnp.where(total == np.inf, np.nan, total),
            "latent": {name: sums[name] for name in self.parameters},
            "unobserved": sum(term for name, term in sums.items() if not is_observed(sites[name])),
            "observed": {name: terms[name] for name, site in sites.items() if is_observed(site)},
            "deterministic": {
                name: site["value"]
                for name, site in sites.items()
                if site["type"] == "deterministic" and _is_real_array(site["value"])
            },
        }

    def ancestral_draw(self, seed: Any) -> tuple[dict[str, Any], Any]:
        """A draw from the prior, and its terms in this trace of the model."""
        import jax
        from numpyro import handlers

        sites = handlers.trace(handlers.seed(self.model, jax.random.key(seed))).get_trace()
        drawn = {name: self._of_site(name, sites[name]["value"]) for name in self.parameters}
        return drawn, self.outputs(drawn)["latent"]

    def conditional_draws(
        self, names: list[str], seeded: tuple[Any, Mapping[str, Any]]
    ) -> tuple[dict[str, Any], Any]:
        """A draw of each name given the others' values, and those values' terms in this trace."""
        import jax
        from numpyro import handlers

        seed, values = seeded
        sites = handlers.trace(handlers.substitute(self.model, self._at_sites(values))).get_trace()
        drawn = {}
        keys = jax.random.split(jax.random.key(seed), len(names))
        for name, key in zip(names, keys, strict=True):
            distribution, shape = unmasked(sites[name]["fn"])[0], np.shape(sites[name]["value"])
            expanded = distribution.expand(shape[: len(shape) - distribution.event_dim])
            drawn[name] = self._of_site(name, expanded.sample(key))
        return drawn, self.outputs(values)["latent"]


def _is_real_array(value: Any) -> bool:
    dtype = np.dtype(type(value)) if isinstance(value, int | float) else getattr(value, "dtype", 0)
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


class LatentSites:
    """The latent sites as `LatentTerms`."""

    def __init__(
        self, program: Program, traced: Traced, space: Space, improper: set[str], factors: list[str]
    ) -> None:
        self.space, self.improper, self.undrawable = space, improper, improper
        self.obstacle = factor_obstacle(factors, "site")
        self._program, self._traced = program, traced
        self._log_terms = BatchedPart(traced, operator.itemgetter("latent"))

    def log_terms(self, values: Values) -> Values:
        return dict(self._log_terms({name: values[name] for name in self.space.supports}))

    def parents(self, name: str) -> list[str]:
        reads = Part(self._traced, lambda outputs: outputs["latent"][name]).reads
        order = [*self.space.supports]
        return [other for other in order[: order.index(name)] if reads[other]]

    @functools.cached_property
    def _ancestral(self) -> BatchedPart:
        return self._sampler(Traced(self._program.ancestral_draw, np.array(0)))

    @functools.cached_property
    def _conditional(self) -> BatchedPart:
        names = [name for name in self.space.supports if name not in self.undrawable]
        draws = functools.partial(self._program.conditional_draws, names)
        return self._sampler(Traced(draws, (np.array(0), self._traced.example)))

    def _sampler(self, traced: Traced) -> BatchedPart:
        return BatchedPart(traced, lambda both: both, optimise=self.space.dim > FEW_COORDINATES)

    def draw_term(self, name: str, values: Values, rng: np.random.Generator) -> Array:
        given = {other: values[other] for other in self.space.supports}
        drawn, terms = self._conditional((_seeds(len(given[name]), rng), given))
        if not self._is_unchanged(given, terms):
            raise NotImplementedError("The model that was fitted can no longer be run.")
        return np.asarray(drawn[name], dtype=float)

    def sample(self, n: int, rng: np.random.Generator) -> Values:
        drawn, terms = self._ancestral(_seeds(n, rng))
        if not self._is_unchanged(drawn, terms):
            raise TargetError(
                "The model's priors have changed since from_numpyro read it. Does it read a "
                "loop's variable? Pass that as an argument, or call from_numpyro again."
            )
        return {name: np.asarray(value, dtype=float) for name, value in drawn.items()}

    def _is_unchanged(self, values: Values, terms: Values) -> bool:
        """Drawing runs the user's function afresh, and it may read variables that have moved on."""
        first = self.log_terms(values)
        return all(
            np.allclose(terms[name], first[name], SAME_DENSITY, SAME_DENSITY, equal_nan=True)
            for name in first
        )


def _seeds(n: int, rng: np.random.Generator) -> Array:
    return rng.integers(2**63, size=n)


def _deterministics(traced: Traced, names: list[str], layout: Layout) -> dict[str, OfParameters]:
    shapes = {name: traced.outputs["deterministic"][name].shape for name in names}
    small = [name for name in names if math.prod(shapes[name]) <= SMALL_SITE]

    def group(members: list[str]) -> BatchedPart:
        return BatchedPart(
            traced, lambda outputs: {k: outputs["deterministic"][k] for k in members}
        )

    def member(name: str, part: BatchedPart) -> OfParameters:
        return OfParameters(lambda values: part(values)[name], layout, shapes[name])

    together = group(small)
    return {name: member(name, together if name in small else group([name])) for name in names}
