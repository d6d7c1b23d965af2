"""Normals of low rank, fitted along L-BFGS paths: a start for chains in many dimensions."""

import posteriori as po
from posteriori_plugins.pathfinder.approximator import Pathfinder


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {"pathfinder": Pathfinder}
