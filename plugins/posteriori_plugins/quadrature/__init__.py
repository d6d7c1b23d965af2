"""Deterministic rules, for a few dimensions."""

import posteriori as po
from posteriori_plugins.quadrature.gauss_hermite import GaussHermite
from posteriori_plugins.quadrature.grid import Grid


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {"gauss_hermite": GaussHermite, "grid": Grid}
