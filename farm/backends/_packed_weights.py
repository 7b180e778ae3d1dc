"""Keeps the weights that an own kernel's `pack` function makes from B."""

from collections.abc import Callable
from typing import Any

from farm.backends._own.arrays import NativeArrays

__all__ = ["PackedWeights"]


class PackedWeights:
    """The packed form of one B. It keeps its address, because a graph reads it."""

    def __init__(self, arrays: NativeArrays, pack: Callable[[], Any]) -> None:
        self._arrays, self._pack = arrays, pack
        self._bytes: list[Any] = []
        self.value: Any = None
        """An array or a tuple of arrays, once `update` has been called."""

    def update(self) -> None:
        """Pack the values that B has now."""
        new = self._pack()
        if not all(map(self._arrays.is_array, _parts(new))):
            raise TypeError("`pack` must return an array, or a tuple of arrays")
        if self.value is None:
            self.value = new
        for kept, part in zip(_parts(self.value), _parts(new), strict=True):
            if self._arrays.address(kept) != self._arrays.address(part):
                kept[...] = part
        self._bytes = list(map(self._arrays.copy_of_bytes, _parts(self.value)))

    def has_changed(self) -> bool:
        """Return whether the weights differ from those of the last `update`."""
        now = map(self._arrays.copy_of_bytes, _parts(self.value))
        return any((new != old).any() for new, old in zip(now, self._bytes, strict=True))


def _parts(packed: Any) -> tuple[Any, ...]:
    return packed if isinstance(packed, tuple) else (packed,)
