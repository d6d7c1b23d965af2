"""The default method: a loop over stages, and the conditions that route it."""

import posteriori as po
from posteriori_plugins.auto.pipeline import Auto


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {"auto": Auto}
