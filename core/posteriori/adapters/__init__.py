"""Models from other libraries, as batched targets with exact gradients.

A library is imported only when its adapter is called.
"""

from posteriori.adapters._jax import from_jax
from posteriori.adapters._numpyro import from_numpyro
from posteriori.adapters._pymc import from_pymc

__all__ = ["from_jax", "from_numpyro", "from_pymc"]
