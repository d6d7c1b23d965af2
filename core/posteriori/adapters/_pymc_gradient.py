"""A large PyMC model's value and gradient together, compiled by Numba."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from posteriori._base.errors import DOMAIN_ERRORS
from posteriori._base.types import Array
from posteriori._space.space import Layout
from posteriori.adapters._pymc_graphs import NUMPY_MODE, ONE_AT_A_TIME, lowered


class CompiledJoint:
    """From flat rows of natural values to a density and its gradient, side by side.

    It is compiled when first called, and for one point, which takes half as long as for a batch.

    Parameters
    ----------
    outputs
        The density, and its gradient by each of the `values`.
    """

    def __init__(self, values: Sequence[Any], outputs: Sequence[Any], layout: Layout) -> None:
        self._values, self._outputs, self._layout = values, outputs, layout
        self._compiled: Any = None

    def __reduce__(self) -> tuple[type[CompiledJoint], tuple[Any, ...]]:
        return CompiledJoint, (self._values, self._outputs, self._layout)

    def _function(self, mode: str) -> Any:
        import pytensor
        import pytensor.tensor as pt
        from pytensor.graph import clone_replace

        layout, row = self._layout, pt.tensor(shape=(self._layout.size,), dtype="float64")
        parts = {
            value: row[layout.columns[name]].reshape(shape).astype(value.dtype)
            for value, (name, shape) in zip(self._values, layout.shapes.items(), strict=True)
        }
        outputs = clone_replace(lowered(self._outputs), parts)
        table = pt.concatenate([output.ravel() for output in outputs]).astype("float64")
        return pytensor.function([row], table, mode, on_unused_input="ignore", trust_input=True)

    def _compile(self, row: Array) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Numba will use object mode")
                _at(function := self._function("NUMBA"), row)
        except Exception:  # Numba cannot type every graph. An error of the model's own will recur.
            return self._function(NUMPY_MODE)
        return function

    def __call__(self, rows: Array) -> Array:
        rows, table = np.array(rows, order="C"), np.empty((len(rows), 1 + self._layout.size))
        with ONE_AT_A_TIME, np.errstate(all="ignore"):
            self._compiled = self._compiled or self._compile(rows[0])
            for index, row in enumerate(rows):
                table[index] = _at(self._compiled, row)
        return table


def _at(function: Any, row: Array) -> Any:
    try:
        return function(row)
    except DOMAIN_ERRORS:
        return np.nan
