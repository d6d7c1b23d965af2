"""A survey of a NumPyro model's sites: their supports, masks, plates and data."""

import functools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from posteriori._base.errors import TargetError
from posteriori._base.types import Array, Function
from posteriori._priors.multivariate import repeated
from posteriori._space.matrices import correlation, covariance
from posteriori._space.supports import Support, circular, ordered, simplex
from posteriori._space.zero_sum import ZeroSum
from posteriori.adapters._adapted import Observed
from posteriori.adapters._jax_tracing import Batched, Part, Traced
from posteriori.adapters._numpyro_priors import atom_in, is_normalised
from posteriori.adapters._shared import Transformed, open_ended, refuse_atom

Site = Mapping[str, Any]
# Free values for all continuous latent variables at once. A bound that differs between them moves.
TRIALS = np.array([0.3, -1.5, 2.0, np.nan])


def is_latent(site: Site) -> bool:
    return bool(site["type"] == "sample" and not site["is_observed"])


def is_factor(site: Site) -> bool:
    return site["type"] == "sample" and type(unmasked(site["fn"])[0]).__name__ == "Unit"


def is_observed(site: Site) -> bool:
    return site["type"] == "sample" and site["is_observed"] and not is_factor(site)


def is_scaled(site: Site) -> bool:
    from numpyro.distributions.util import is_identically_one

    return site["scale"] is not None and not is_identically_one(site["scale"])


def unmasked(distribution: Any) -> tuple[Any, list[Any]]:
    """What lies inside a distribution's masks and expansions, and those masks."""
    from numpyro.distributions import ExpandedDistribution, MaskedDistribution

    masks = []
    while isinstance(distribution, ExpandedDistribution | MaskedDistribution):
        masks += [distribution._mask] if isinstance(distribution, MaskedDistribution) else []
        distribution = distribution.base_dist
    return distribution, masks


@attrs.frozen(eq=False)
class Missing:
    """Where `obs_mask` leaves data to impute.

    NumPyro gives its site an entry for every datum, most of them unused and with no density. The
    parameter is the missing ones alone.
    """

    mask: Array
    filler: Array

    def scattered(self, entries: Any) -> Any:
        import jax.numpy as jnp

        return jnp.asarray(self.filler).at[self.mask].set(entries)


class Survey:
    """What one trace at trial values shows of a model.

    Attributes
    ----------
    sites
        That trace. Its arrays are abstract, so it serves only for kinds and shapes.
    missing
        By the name of the latent site that `obs_mask` made.
    """

    def __init__(self, model: Function) -> None:
        import jax

        self._model = model
        self.sites: dict[str, Site] = {}
        self._traced = Traced(self._run, (np.array(0.0), np.array(0)))
        # Compiling one small function is far quicker than running the model an operation at a time.
        whole = Batched(Part(self._traced, lambda outputs: outputs), len(TRIALS))
        self._found = whole((TRIALS, np.zeros(len(TRIALS), dtype=int)))
        self.missing = {
            name: Missing(mask[0], self._found["values"][name][0])
            for name, mask in self._found["masks"].items()
            if self._is_imputed(name) and not self._moves("masks", name)
        }
        with jax.enable_x64(True):
            self.supports = {
                name: self._support(site)
                for name, site in self.sites.items()
                if is_latent(site) and (name not in self.missing or self.missing[name].mask.any())
            }

    def _run(self, trial: tuple[Any, Any]) -> dict[str, dict[str, Any]]:
        import jax
        import jax.numpy as jnp
        from numpyro import handlers

        placed = handlers.substitute(self._model, None, functools.partial(_placed, *trial))
        self.sites = sites = handlers.trace(placed).get_trace()
        found: dict[str, dict[str, Any]] = {"lower": {}, "upper": {}, "masks": {}, "values": {}}
        for name, site in sites.items():
            if not (is_latent(site) or is_observed(site)):
                continue
            if is_latent(site):
                found["lower"][name], found["upper"][name] = _ends(site)
            if masks := unmasked(site["fn"])[1]:
                mask = functools.reduce(jnp.logical_and, masks)
                found["masks"][name] = jnp.broadcast_to(mask, _batch_shape(site))
            # An unnormalised latent variable may stand in for missing data.
            may_be_data = not is_latent(site) or not is_normalised(site["fn"])
            if may_be_data and isinstance(site["value"], jax.core.Tracer):
                found["values"][name] = site["value"]
        return found

    def _reads(self, kind: str, name: str) -> tuple[bool, bool]:
        """Whether an output depends on continuous latent variables, and on discrete ones."""
        continuous, discrete = Part(self._traced, lambda outputs: outputs[kind][name]).reads
        return continuous, discrete

    def _moves(self, kind: str, name: str) -> bool:
        return any(self._reads(kind, name))

    def _is_imputed(self, name: str) -> bool:
        stem = name.removesuffix("_unobserved")
        return stem != name and {stem, f"{stem}_observed"} <= self.sites.keys()

    def is_proper(self, name: str) -> bool:
        """Whether a latent site's term is known to be normalised."""
        site = self.sites[name]
        distribution, masks = unmasked(site["fn"])
        is_masked = masks and (self._moves("masks", name) or not self._found["masks"][name].all())
        if is_masked and name not in self.missing:
            return False
        return is_normalised(distribution) and not is_scaled(site)

    def _bound(self, kind: str, site: Site) -> Array:
        """One end of a site's support, with NaN where it moves."""
        name, shape = site["name"], np.shape(site["value"])
        trials = self._found[kind][name]
        # No trial of a discrete variable shows every way in which it can move a bound.
        is_fixed = (trials == trials[0]).all(0) & (not self._reads(kind, name)[1])
        if site["fn"].support.is_discrete and self._moves(kind, name):
            is_fixed = np.zeros_like(is_fixed)  # Rounding can hide even a NaN.
        end = np.where(is_fixed, trials[0], np.nan)
        if end.ndim and _constraint(site).event_dim == 1:  # A multinomial's total is the bound.
            end = end[..., None]
        # In a scan, a bound has a leading axis for the steps.
        if end.ndim and len(shape) > len(site["fn"].shape(site["kwargs"]["sample_shape"])):
            end = end.reshape(len(end), *[1] * (len(shape) - end.ndim), *end.shape[1:])
        return np.broadcast_to(end, shape)[self.missing[name].mask] if name in self.missing else end

    def may_leave_support(self, name: str) -> bool:
        """Whether a parameter's support is wider than its distribution's."""
        is_discrete = self.sites[name]["fn"].support.is_discrete
        return bool(is_discrete or self._moves("lower", name) or self._moves("upper", name))

    def _support(self, site: Site) -> Support:
        from numpyro.distributions import constraints

        constraint, shape = _constraint(site), tuple(np.shape(site["value"]))
        if missing := self.missing.get(site["name"]):
            shape = (int(missing.mask.sum()), *shape[missing.mask.ndim :])
        if constraint is constraints.circular:
            return circular(-np.pi, np.pi, shape)
        is_bounded = {"lower_bound", "upper_bound"} & set(vars(constraint))
        if constraint is constraints.real or constraint.is_discrete or is_bounded:
            lower, upper = self._bound("lower", site), self._bound("upper", site)
            return open_ended(lower, upper, shape, discrete=constraint.is_discrete)
        return _joint_support(constraint, shape)

    def dims(self, name: str) -> tuple[str | None, ...]:
        """The names of a site's axes: its plates, and any `event_dims` among its `infer`."""
        site = self.sites[name]
        shape = getattr(site["value"], "shape", ())
        if name in self.missing:
            return (f"{name}_index", *[None] * (len(self.supports[name].shape) - 1))
        events = site["fn"].event_shape if site["type"] == "sample" else ()
        batch = _batch_shape(site) if site["type"] == "sample" else shape
        axes: list[str | None] = [None] * len(batch)
        for plate in site.get("cond_indep_stack") or ():
            # A deterministic site need not have its plates' shape.
            if -plate.dim <= len(batch) and batch[plate.dim] == plate.size:
                axes[plate.dim] = plate.name
        named = (site.get("infer") or {}).get("event_dims", ())
        return (*axes, *(named if len(named) == len(events) else [None] * len(events)))

    def observed(self, name: str, shape: tuple[int, ...]) -> Observed:
        """An observed site, whose log density has this shape."""
        site, counted = self.sites[name], np.ones(_batch_shape(self.sites[name]), dtype=bool)
        data: Array | None = None
        if name in self._found["masks"] and not self._moves("masks", name):
            counted &= self._found["masks"][name][0]
        if name not in self._found["values"]:
            data = np.array(site["value"])
        else:
            trials = self._found["values"][name]
            fixed = (trials == trials[0]).all(0) | np.isnan(trials).all(0)
            imputed = np.broadcast_to(~fixed & self._stands_in(trials), _full_shape(site))
            counted &= ~imputed.reshape(*counted.shape, -1).any(-1)
            # Data that the parameters have changed, as into residuals, are no longer the data.
            if (fixed | imputed).all() and not self._reads("values", name)[1]:
                data = trials[0]
        if shape != counted.shape:  # The user's own distribution may sum over what it likes.
            return Observed(name, shape, data, None)
        data = None if data is None else np.broadcast_to(data, _full_shape(site))
        return Observed(name, shape, data, self.dims(name), None if counted.all() else counted)

    def _stands_in(self, trials: Array) -> Array:
        """Which entries are, at every trial, those of a latent variable that has no prior."""
        latent = [v for k, v in self._found["values"].items() if is_latent(self.sites[k])]
        pooled = np.hstack([np.empty((len(TRIALS), 0)), *(v.reshape(len(v), -1) for v in latent)])
        finite = np.flatnonzero(np.isfinite(TRIALS))
        return np.asarray(np.all([np.isin(trials[i], pooled[i]) for i in finite], axis=0))


def _batch_shape(site: Site) -> tuple[int, ...]:
    shape = np.shape(site["value"])
    return np.broadcast_shapes(site["fn"].batch_shape, shape[: len(shape) - site["fn"].event_dim])


def _full_shape(site: Site) -> tuple[int, ...]:
    shape = np.shape(site["value"])
    return (*_batch_shape(site), *shape[len(shape) - site["fn"].event_dim :])


def _placed(free: Any, step: Any, site: Site) -> Any:
    """A value for a latent site: `free` in all free coordinates, or `step` past a feasible one."""
    import jax.numpy as jnp
    from numpyro.distributions import biject_to

    if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
        raise TargetError(
            f"The plate {site['name']} subsamples, so the density is random. Drop subsample_size."
        )
    if not is_latent(site):
        return None
    support, shape = site["fn"].support, site["fn"].shape(site["kwargs"]["sample_shape"])
    if support.is_discrete:
        return support.feasible_like(jnp.zeros(shape)).astype(int) + step
    if kind := atom_in(site["fn"]):
        refuse_atom(site["name"], kind)
    try:
        transform = biject_to(support)
    except NotImplementedError as error:
        raise TargetError(f"NumPyro has no transform for the support of {site['name']}.") from error
    return transform(jnp.full(transform.inverse_shape(shape), free))


def _constraint(site: Site) -> Any:
    constraint = site["fn"].support
    while hasattr(constraint, "base_constraint"):
        constraint = constraint.base_constraint
    return constraint


def _ends(site: Site) -> tuple[Any, Any]:
    from numpyro.distributions import constraints

    constraint = _constraint(site)
    if constraint is constraints.boolean:
        return 0, 1
    lower = 0 if isinstance(constraint, constraints.multinomial) else -np.inf
    return getattr(constraint, "lower_bound", lower), getattr(constraint, "upper_bound", np.inf)


def _joint_support(constraint: Any, shape: tuple[int, ...]) -> Support:
    """A support that ties entries together."""
    import jax
    from numpyro.distributions import biject_to, constraints

    ours: list[tuple[Any, Function]] = [
        (constraints.simplex, simplex),
        (constraints.ordered_vector, ordered),
        (constraints.positive_ordered_vector, functools.partial(ordered, lower=0.0)),
        (constraints.corr_matrix, correlation),
        (constraints.positive_definite, covariance),
    ]
    for theirs, make in ours:
        if constraint is theirs:
            return repeated(make(shape[-1]), shape[: -constraint.event_dim])
    if isinstance(constraint, constraints.zero_sum):
        return ZeroSum(shape, constraint.event_dim)
    transform = biject_to(constraint)

    def log_volume(free: Any) -> Any:
        return transform.log_abs_det_jacobian(free, transform(free)).sum()

    def weighed(free: Any, natural: Any) -> Any:
        return (transform(free) * natural).sum() + log_volume(free)

    return Transformed(
        type(constraint).__name__.strip("_"),
        shape,
        tuple(transform.inverse_shape(shape)),
        Batched(lambda free: transform(free)),
        Batched(lambda value: transform.inv(value)),
        Batched(log_volume),
        Batched(lambda pair: jax.grad(weighed)(*pair)),
    )
