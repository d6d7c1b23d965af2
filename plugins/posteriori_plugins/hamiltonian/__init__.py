"""Hamiltonian Monte Carlo with many chains, for hundreds and thousands of parameters."""

import posteriori as po
from posteriori_plugins.hamiltonian.integrator import Hamiltonian


@po.hookimpl
def posteriori_methods() -> dict[str, po.MethodFactory]:
    return {"hamiltonian": Hamiltonian}
