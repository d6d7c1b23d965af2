"""Climbing to one mode, and confirming it."""

import posteriori as po
from posteriori_plugins.optimization.bfgs import BFGS
from posteriori_plugins.optimization.lbfgs import LBFGS
from posteriori_plugins.optimization.newton import Newton


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {"bfgs": BFGS, "lbfgs": LBFGS, "newton": Newton}
