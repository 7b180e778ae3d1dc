"""Converts the errors of CUDA and HIP, which use the same codes, to those of a `Device`."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import cupy

from farm.model.errors import DeviceFault

__all__ = ["CAPTURE_INVALIDATED", "device_faults"]

P = ParamSpec("P")
R = TypeVar("R")

_ERRORS = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
# The runtime API and the driver API use the same code for this error.
_OUT_OF_MEMORY = 2
# Unlike most errors, this one leaves the device usable.
CAPTURE_INVALIDATED = 901


def device_faults(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function so that it raises CuPy's errors as MemoryError or DeviceFault.

    A fault in a kernel is reported by whichever call comes next.
    """

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except _ERRORS as error:
            kind = MemoryError if error.status == _OUT_OF_MEMORY else DeviceFault
            raise kind(str(error)) from None

    return guarded
