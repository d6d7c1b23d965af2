"""Finding where a target's mass lies, and whether there is a finite amount of it."""

import posteriori as po
from posteriori_plugins.modes.multistart import MultiStart
from posteriori_plugins.modes.propriety import ProprietyCheck


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {"multi_start": MultiStart, "propriety_check": ProprietyCheck}
