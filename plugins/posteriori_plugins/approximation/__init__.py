"""Tractable distributions that are fitted to a target, as answers or as proposals."""

import posteriori as po
from posteriori_plugins.approximation.laplace import Laplace
from posteriori_plugins.approximation.laplace_mixture import LaplaceMixture
from posteriori_plugins.approximation.mixture import Mixture
from posteriori_plugins.approximation.nested_laplace import NestedLaplace
from posteriori_plugins.approximation.transport import Transport


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {
        "laplace": Laplace,
        "laplace_mixture": LaplaceMixture,
        "mixture": Mixture,
        "nested_laplace": NestedLaplace,
        "transport": Transport,
    }
