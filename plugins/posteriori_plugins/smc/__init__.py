"""Sequential Monte Carlo: tempered particles, and evidence by bridge sampling."""

import posteriori as po
from posteriori_plugins.smc.tempering import Tempering


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {"tempering": Tempering}
