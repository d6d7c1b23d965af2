"""Importance sampling, from a given proposal or from one that adapts."""

import posteriori as po
from posteriori_plugins.importance.adaptive import AdaptiveImportance
from posteriori_plugins.importance.self_normalised import Importance


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {"adaptive_importance": AdaptiveImportance, "importance": Importance}
