"""A NumPyro model."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from posteriori._base.errors import TargetError, import_extra
from posteriori._base.types import Array, Function
from posteriori._model.model import Model
from posteriori._priors.multivariate import repeated
from posteriori._space.matrices import correlation, covariance
from posteriori._space.space import Space
from posteriori._space.supports import Support, circular, ordered, simplex
from posteriori.adapters._jax import Batched, JaxModel
from posteriori.adapters._numpyro_priors import atom_in, is_normalised, keeps_its_constants
from posteriori.adapters._shared import Transformed, open_ended, refuse_atom, refuse_discrete

# Free values for all latent variables at once. A bound that differs between them moves.
TRIALS = np.array([0.3, -1.5, 2.0, np.nan])


def from_numpyro(model: Function, /, *args: Any, **kwargs: Any) -> Model:
    """A target from a NumPyro model and the arguments to call it with.

    The parameters are its latent sample sites, under their names and constraints. The density
    keeps its constants, so the evidence is the model's; with a prior that is not known to be
    normalised there is none. Set the target's `batch_size` to bound its memory.
    """
    numpyro = import_extra("numpyro", "numpyro")
    import jax
    from numpyro.infer.util import log_density

    if not callable(model):
        raise TargetError(f"Expected a NumPyro model, which is a function, but got {model!r}.")
    bound, sites = functools.partial(model, *args, **kwargs), {}

    def bounds(free: Any) -> dict[str, tuple[Any, Any]]:
        place = functools.partial(_placed, free)
        sites.update(
            numpyro.handlers.trace(numpyro.handlers.substitute(bound, None, place)).get_trace()
        )
        return {name: _ends(site) for name, site in sites.items() if _is_latent(site)}

    # Compiling one small function is far quicker than running the model an operation at a time.
    ends = Batched(bounds, len(TRIALS))(TRIALS)
    latent = {name: site for name, site in sites.items() if _is_latent(site)}
    with jax.enable_x64(True):
        space = Space({name: _support(site, *ends[name]) for name, site in latent.items()})
    moving = [name for name in latent if any((end != end[0]).any() for end in ends[name])]

    def joint(values: Mapping[str, Any]) -> Any:
        total, trace = log_density(bound, (), {}, dict(values))
        for name in moving:
            total = jax.numpy.where(trace[name]["fn"].support(values[name]).all(), total, -np.inf)
        # Inside the supports +inf is overflow in NumPyro's formulas, and no slip of the user's.
        return jax.numpy.where(total == np.inf, np.nan, total)

    target = JaxModel(joint, space)
    target.proper = all(is_normalised(s["fn"]) and s["scale"] is None for s in latent.values())
    terms = [site["fn"] for site in sites.values() if site["type"] == "sample"]
    target.normalised = target.proper and all(map(keeps_its_constants, terms))
    return target


def _is_latent(site: Mapping[str, Any]) -> bool:
    return bool(site["type"] == "sample" and not site["is_observed"])


def _placed(free: Any, site: Mapping[str, Any]) -> Any:
    """A value for a latent site, all of whose free coordinates are `free`."""
    import jax.numpy as jnp
    from numpyro.distributions import biject_to

    if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
        raise TargetError(
            f"The plate {site['name']} subsamples, so the density is random. Drop subsample_size."
        )
    if not _is_latent(site):
        return None
    if site["fn"].support.is_discrete:
        refuse_discrete(
            site["name"],
            "use MixtureSameFamily, or add the logsumexp over its values with numpyro.factor. "
            "If it is observed, pass its data to from_numpyro",
        )
    if kind := atom_in(site["fn"]):
        refuse_atom(site["name"], kind)
    try:
        transform = biject_to(site["fn"].support)
    except NotImplementedError as error:
        raise TargetError(f"NumPyro has no transform for the support of {site['name']}.") from error
    shape = transform.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"]))
    return transform(jnp.full(shape, free))


def _constraint(site: Mapping[str, Any]) -> Any:
    constraint = site["fn"].support
    while hasattr(constraint, "base_constraint"):
        constraint = constraint.base_constraint
    return constraint


def _ends(site: Mapping[str, Any]) -> tuple[Any, Any]:
    constraint = _constraint(site)
    return getattr(constraint, "lower_bound", -np.inf), getattr(constraint, "upper_bound", np.inf)


def _support(site: Mapping[str, Any], lower: Array, upper: Array) -> Support:
    from numpyro.distributions import biject_to, constraints

    constraint, shape = _constraint(site), tuple(np.shape(site["value"]))
    if constraint is constraints.circular:
        return circular(-np.pi, np.pi, shape)
    if constraint is constraints.real or {"lower_bound", "upper_bound"} & set(vars(constraint)):
        # In a scan, a bound has a leading axis for the steps.
        steps = len(shape) - len(site["fn"].shape(site["kwargs"]["sample_shape"]))
        ends = [np.where((end == end[0]).all(0), end[0], np.nan) for end in (lower, upper)]
        if steps:
            ends = [
                e.reshape(len(e), *[1] * (len(shape) - e.ndim), *e.shape[1:]) if e.ndim else e
                for e in ends
            ]
        return open_ended(ends[0], ends[1], shape)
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
    transform = biject_to(constraint)
    return Transformed(
        type(constraint).__name__.strip("_"),
        shape,
        tuple(transform.inverse_shape(shape)),
        Batched(lambda free: transform(free)),
        Batched(lambda value: transform.inv(value)),
        Batched(lambda free: transform.log_abs_det_jacobian(free, transform(free)).sum()),
    )
