"""The progress of a measuring process, in shared memory that its worker can read after a crash."""

import mmap
import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["SharedProgress"]

# The clock is a single number, so that a reader never sees a partial update. While the clock is
# stopped, the number is the seconds spent. While it runs, the number is the seconds spent minus the
# time at which it was started, which is negative.
_CLOCK = struct.Struct("d")
_STAGE = struct.Struct("56p")
_POSITION = struct.Struct("q")
_SIZE = _CLOCK.size + _STAGE.size + _POSITION.size


class SharedProgress:
    """The current request and stage, and a clock that runs only inside the library under test.

    gemm-farm's own fills, checks and reference can take much longer than the library, so they must
    not count toward a case's timeout.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        """Create the shared memory, or open the file descriptor that another process passed on."""
        if descriptor is None:
            descriptor = os.memfd_create("watch")
            os.ftruncate(descriptor, _SIZE)
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, _SIZE)

    @property
    def stage(self) -> str:
        """What the process is doing, such as `the exact pass`, for crash and timeout messages."""
        return str(_STAGE.unpack_from(self._memory, _CLOCK.size)[0].decode())

    @stage.setter
    def stage(self, name: str) -> None:
        _STAGE.pack_into(self._memory, _CLOCK.size, name.encode())

    @property
    def seconds(self) -> float:
        """The time that the current case has spent in the library."""
        (clock,) = _CLOCK.unpack_from(self._memory)
        return float(clock if clock >= 0 else clock + time.monotonic())

    @property
    def position(self) -> int:
        """The position of the current request in its batch."""
        return int(_POSITION.unpack_from(self._memory, _SIZE - _POSITION.size)[0])

    def reset(self, position: int = 0, seconds: float = 0.0) -> None:
        """Start a new request, whose case has already spent `seconds` in the library."""
        _POSITION.pack_into(self._memory, _SIZE - _POSITION.size, position)
        _CLOCK.pack_into(self._memory, 0, seconds)
        self.stage = "placing the operands"

    @contextmanager
    def in_library(self) -> Iterator[None]:
        """Run the clock for the duration of a `with` block."""
        _CLOCK.pack_into(self._memory, 0, self.seconds - time.monotonic())
        try:
            yield
        finally:
            _CLOCK.pack_into(self._memory, 0, self.seconds)
