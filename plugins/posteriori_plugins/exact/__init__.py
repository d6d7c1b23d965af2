"""Exact, independent draws, and averages over them."""

import posteriori as po
from posteriori_plugins.exact.default import Exact
from posteriori_plugins.exact.inverse_cdf import InverseCDF
from posteriori_plugins.exact.monte_carlo import MonteCarlo
from posteriori_plugins.exact.rejection import Rejection


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {
        "exact": Exact,
        "inverse_cdf": InverseCDF,
        "monte_carlo": MonteCarlo,
        "rejection": Rejection,
    }
