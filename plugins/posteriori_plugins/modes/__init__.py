"""Finding where a target's mass lies, and whether there is a finite amount of it."""

import posteriori as po
from posteriori_plugins.modes.global_search import GlobalSearch
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.modes.propriety import ProprietyCheck


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {
        "global_search": GlobalSearch,
        "multi_start": MultiStart,
        "propriety_check": ProprietyCheck,
    }
