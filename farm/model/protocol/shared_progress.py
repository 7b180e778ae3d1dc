"""What a child process is doing, in memory that its actor can read even after a crash."""

import mmap
import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["SharedProgress"]

# One number holds the clock, so that a reader never sees half an update. While the clock stands,
# it is the seconds spent. While it runs, it is those less the time of starting, and so negative.
_CLOCK = struct.Struct("d")
_STAGE = struct.Struct("56p")
_POSITION = struct.Struct("q")
_SIZE = _CLOCK.size + _STAGE.size + _POSITION.size


class SharedProgress:
    """The current stage, and a clock that runs only in the library under test.

    Our own fills, checks and reference can take far longer than the library, which must not time
    out on their account.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        """A new one, or the one that another process made and passed on."""
        if descriptor is None:
            descriptor = os.memfd_create("watch")
            os.ftruncate(descriptor, _SIZE)
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, _SIZE)

    @property
    def stage(self) -> str:
        return str(_STAGE.unpack_from(self._memory, _CLOCK.size)[0].decode())

    @stage.setter
    def stage(self, name: str) -> None:
        _STAGE.pack_into(self._memory, _CLOCK.size, name.encode())

    @property
    def seconds(self) -> float:
        (clock,) = _CLOCK.unpack_from(self._memory)
        return float(clock if clock >= 0 else clock + time.monotonic())

    @property
    def position(self) -> int:
        """Of the request in hand, in its series."""
        return int(_POSITION.unpack_from(self._memory, _SIZE - _POSITION.size)[0])

    def reset(self, position: int = 0, seconds: float = 0.0) -> None:
        _POSITION.pack_into(self._memory, _SIZE - _POSITION.size, position)
        _CLOCK.pack_into(self._memory, 0, seconds)
        self.stage = "placing the operands"

    @contextmanager
    def in_library(self) -> Iterator[None]:
        _CLOCK.pack_into(self._memory, 0, self.seconds - time.monotonic())
        try:
            yield
        finally:
            _CLOCK.pack_into(self._memory, 0, self.seconds)
