"""The one block of memory that holds a case's operands."""

from farm.devices.base import Allocation, Device
from farm.model.matrix import ALIGNMENT, aligned

__all__ = ["MemoryArena"]

# Growing in steps spares a job whose sizes creep upwards an allocation a case.
_STEP = 64 << 20


class MemoryArena:
    """It only grows, so that allocating and freeing stay out of the measurements."""

    def __init__(self, device: Device, limit: int) -> None:
        self._device, self._limit = device, limit
        self._block: Allocation | None = None

    def reserve(self, size: int) -> int:
        """The address of at least `size` bytes, whose contents are arbitrary."""
        needs = f"the case needs {size / 2**30:,.2f} GiB"
        if size > self._limit:
            raise MemoryError(
                f"{needs}, and this environment may use {self._limit / 2**30:,.2f} GiB"
            )
        size += ALIGNMENT
        if self._block is None or self._block.size < size:
            stepped = min(-(-size // _STEP) * _STEP, self._limit + ALIGNMENT)
            try:
                self._block = self._device.allocate(stepped)
            except MemoryError:
                self._block = None
                try:
                    self._block = self._device.allocate(size)
                except MemoryError as error:
                    raise MemoryError(f"{needs}: {error}") from None
        return aligned(self._block.address)
