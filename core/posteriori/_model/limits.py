"""How large a model may be without a gradient, and for work that is quadratic in its size."""

from posteriori._base.errors import TargetError, UnsupportedTarget
from posteriori._model.protocols import Target

# A matrix of this order takes 32 MB and seconds to factorise, and a method keeps several.
MOST_DENSE_DIM = 2000


def refuse_if_too_wide(dim: int, work: str) -> None:
    """Raise UnsupportedTarget if matrices of `dim` by `dim` are too large for the named work."""
    if dim > MOST_DENSE_DIM:
        raise UnsupportedTarget(
            f"{work} needs a matrix of {dim:,} by {dim:,}, and the limit is {MOST_DENSE_DIM:,} "
            "coordinates. po.infer, with its default method and a gradient, needs none."
        )


def require_gradient_if_wide(target: Target) -> None:
    """Raise TargetError for a model so wide that only a gradient could serve it."""
    if (dim := target.space.dim) <= MOST_DENSE_DIM or getattr(target, "gradient", None):
        return
    if integers := target.space.layout.integers:
        advice = f"Integers have none: sum {', '.join(sorted(integers))} out in the function."
    elif getattr(target, "automatic_gradient", False):
        advice = (
            "Its library could not give a sound one. Look for a while loop or a callback, and for "
            "a NaN in the unused branch of a where."
        )
    else:
        advice = (
            "Give gradient=, or write the log density for one point with jax.numpy and pass it to "
            "posteriori.adapters.from_jax(log_density, params), which derives it."
        )
    raise TargetError(
        f"The model has {dim:,} free coordinates, and without a gradient the limit is "
        f"{MOST_DENSE_DIM:,}. {advice}"
    )
