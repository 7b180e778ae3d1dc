"""The progress of a measuring process, in shared memory that its worker can read after a crash."""

import ctypes
import mmap
import os
import struct
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

__all__ = ["GUARD_PAGE_STAGE", "SharedProgress"]

# A crash in a stage whose name starts like this is an access outside an operand.
GUARD_PAGE_STAGE = "the call with an inaccessible page"

# A clock is a single number, so that a reader never sees a partial update. While the clock is
# stopped, the number is the seconds spent. While it runs, the number is the seconds spent minus the
# time at which it was started, which is negative.
_CLOCK = struct.Struct("d")
_STAGE = struct.Struct("56p")
_POSITION = struct.Struct("q")

_MFD_CLOEXEC = 1

# The offsets of the fields.
_LIBRARY_AT = 0
_COMPILE_AT = _LIBRARY_AT + _CLOCK.size
_STAGE_AT = _COMPILE_AT + _CLOCK.size
_POSITION_AT = _STAGE_AT + _STAGE.size
_SIZE = _POSITION_AT + _POSITION.size


class SharedProgress:
    """The current request and stage, and a clock that runs only inside the library under test.

    gemm-farm's own fills, checks and reference can take much longer than the library, so they must
    not count toward a case's timeout. Compiling has a clock and a limit of its own.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        """Create the shared memory, or open the file descriptor that another process passed on."""
        if descriptor is None:
            # conda's builds of Python have no `os.memfd_create`.
            descriptor = ctypes.CDLL(None).memfd_create(b"watch", _MFD_CLOEXEC)
            os.ftruncate(descriptor, _SIZE)
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, _SIZE)

    @property
    def stage(self) -> str:
        """What the process is doing, such as `the exact pass`, for crash and timeout messages."""
        return str(_STAGE.unpack_from(self._memory, _STAGE_AT)[0].decode())

    @stage.setter
    def stage(self, name: str) -> None:
        _STAGE.pack_into(self._memory, _STAGE_AT, name.encode())

    @property
    def seconds(self) -> float:
        """The time that the current case has spent in the library."""
        return self._read_clock(_LIBRARY_AT)

    @seconds.setter
    def seconds(self, seconds: float) -> None:
        _CLOCK.pack_into(self._memory, _LIBRARY_AT, seconds)

    @property
    def compile_seconds(self) -> float:
        """The time that the current request has spent compiling."""
        return self._read_clock(_COMPILE_AT)

    @property
    def position(self) -> int:
        """The position of the current request in its batch."""
        return int(_POSITION.unpack_from(self._memory, _POSITION_AT)[0])

    def reset(self, position: int = 0, seconds: float = 0.0) -> None:
        """Start a new request, whose case has already spent `seconds` in the library."""
        _POSITION.pack_into(self._memory, _POSITION_AT, position)
        self.seconds = seconds
        _CLOCK.pack_into(self._memory, _COMPILE_AT, 0.0)
        self.stage = "placing the operands"

    def in_library(self) -> AbstractContextManager[None]:
        """Run the library's clock for the duration of a `with` block."""
        return self._running(_LIBRARY_AT)

    def compiling(self) -> AbstractContextManager[None]:
        """Run the compiler's clock for the duration of a `with` block."""
        return self._running(_COMPILE_AT)

    def _read_clock(self, offset: int) -> float:
        (clock,) = _CLOCK.unpack_from(self._memory, offset)
        return float(clock if clock >= 0 else clock + time.monotonic())

    @contextmanager
    def _running(self, offset: int) -> Iterator[None]:
        _CLOCK.pack_into(self._memory, offset, self._read_clock(offset) - time.monotonic())
        try:
            yield
        finally:
            _CLOCK.pack_into(self._memory, offset, self._read_clock(offset))
