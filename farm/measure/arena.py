"""Manages the single block of memory that holds a case's operands."""

from farm.devices.base import Allocation, Device
from farm.model.matrix import ALIGNMENT, aligned

__all__ = ["MemoryArena"]

# The block grows in steps, so that a job with slowly rising sizes does not allocate for every case.
_GROWTH_STEP_BYTES = 64 << 20


class MemoryArena:
    """A block of memory that only grows, so that allocating and freeing do not disturb timing."""

    def __init__(self, device: Device, limit: int) -> None:
        self._device, self.limit = device, limit
        self._block: Allocation | None = None

    def reserve(self, size: int) -> int:
        """Return the aligned address of at least `size` bytes, whose contents are arbitrary.

        Raises MemoryError if `size` is above the limit, or if the device does not have the memory.
        """
        needs = f"the case needs {size / 2**30:,.2f} GiB"
        if size > self.limit:
            raise MemoryError(
                f"{needs}, and this environment may use {self.limit / 2**30:,.2f} GiB"
            )
        size += ALIGNMENT
        if self._block is None or self._block.size < size:
            rounded_up = min(
                -(-size // _GROWTH_STEP_BYTES) * _GROWTH_STEP_BYTES, self.limit + ALIGNMENT
            )
            try:
                self._block = self._device.allocate(rounded_up)
            except MemoryError:
                # Free the old block, and try again without rounding up.
                self._block = None
                try:
                    self._block = self._device.allocate(size)
                except MemoryError as error:
                    raise MemoryError(f"{needs}: {error}") from None
        return aligned(self._block.address)
