"""Names for a Posterior's variables and their axes, as xarray will have them."""

from collections.abc import Iterable

from posteriori._base.errors import TargetError
from posteriori._base.types import Array
from posteriori._model.annotations import Annotations

SAMPLE_AXES = ("chain", "draw")


class ArvizNames:
    """No name may hold a slash, and no axis may share a variable's name or have two lengths."""

    def __init__(self, variables: Iterable[str], annotations: Annotations) -> None:
        names = dict.fromkeys(variables)
        if taken := [axis for axis in SAMPLE_AXES if axis in names]:
            raise TargetError(f"ArviZ keeps the name {taken[0]!r} for an axis. Choose another.")
        self._annotations, self._used = annotations, {*names, *SAMPLE_AXES}
        self.variables = {name: self._unused(name) if "/" in name else name for name in names}
        self._axes: dict[tuple[str, int], str] = {}
        self.coords: dict[str, Array] = {}

    def _unused(self, name: str) -> str:
        """The name, with underscores added until it is new."""
        name = name.replace("/", "_")
        while name in self._used:
            name += "_"
        self._used.add(name)
        return name

    def axes(self, name: str, shape: tuple[int, ...]) -> list[str]:
        """For a variable, or for its log likelihood, which lacks its last axes."""
        declared, found = self._annotations.dims.get(name, ()), []
        for i, length in enumerate(shape):
            axis = declared[i] if i < len(declared) and declared[i] not in declared[:i] else None
            found.append(self._axis(axis or f"{self.variables[name]}_dim_{i}", length))
        return found

    def _axis(self, name: str, length: int) -> str:
        if (name, length) not in self._axes:
            self._axes[name, length] = axis = self._unused(name)
            labels = self._annotations.coords.get(name)
            if labels is not None and len(labels) == length:
                self.coords[axis] = labels
        return self._axes[name, length]
