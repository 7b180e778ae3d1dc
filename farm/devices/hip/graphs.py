"""Captures calls in a HIP graph, replays the graph, and lists its kernels.

CuPy does not capture streams on HIP, so this module calls the runtime that CuPy has loaded.
"""

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p

import cupy

from farm.devices.gpu.faults import CAPTURE_INVALIDATED, device_faults
from farm.model.backend import Call
from farm.model.errors import LibraryError
from farm.model.loaded import loaded_files
from farm.model.run.result import UNNAMED_KERNEL, Kernel

__all__ = ["HipGraph"]

if not cupy.cuda.runtime.is_hip:
    raise ImportError("this CuPy is built for CUDA")

_HIP = ctypes.CDLL(loaded_files("libamdhip64.so")[0])
_HIP.hipKernelNameRef.restype = _HIP.hipKernelNameRefByPtr.restype = c_char_p

# hipStreamCaptureModeRelaxed. As with CuPy on CUDA, a library may then allocate during a capture.
_RELAXED = 2
# The first values of hipGraphNodeType.
_NODE_TYPES = ("kernel", "memcpy", "memset", "host", "graph", "empty", "wait_event", "event_record")


class _KernelNodeParams(ctypes.Structure):
    """hipKernelNodeParams"""

    _fields_ = (
        *(("blockDim", c_uint * 3), ("extra", c_void_p), ("func", c_void_p)),
        *(("gridDim", c_uint * 3), ("kernelParams", c_void_p), ("sharedMemBytes", c_uint)),
    )


def _check(status: int) -> None:
    if status:
        raise cupy.cuda.runtime.CUDARuntimeError(status)


class HipGraph:
    """A `Graph` that is captured from a HIP stream."""

    @device_faults
    def __init__(self, stream: int, calls: Sequence[Call]) -> None:
        self._stream, self._call_count = c_void_p(stream), len(calls)
        self._graph, self._executable = c_void_p(), c_void_p()
        _check(_HIP.hipStreamBeginCapture(self._stream, _RELAXED))
        try:
            for call in calls:
                call.launch()
        finally:
            status = _HIP.hipStreamEndCapture(self._stream, byref(self._graph))
            if status == CAPTURE_INVALIDATED:
                # Otherwise the next library that asks for the last error would get this one.
                _HIP.hipGetLastError()
                raise LibraryError("the call cannot be captured in a HIP graph") from None
            _check(status)
            weakref.finalize(self, _HIP.hipGraphDestroy, self._graph)
        executable = byref(self._executable)
        _check(_HIP.hipGraphInstantiate(executable, self._graph, None, None, c_size_t(0)))
        weakref.finalize(self, _HIP.hipGraphExecDestroy, self._executable)

    @device_faults
    def launch(self) -> None:
        _check(_HIP.hipGraphLaunch(self._executable, self._stream))

    @device_faults
    def kernels(self) -> tuple[Kernel, ...]:
        count = c_size_t()
        _check(_HIP.hipGraphGetNodes(self._graph, None, byref(count)))
        if not count.value:
            return ()
        nodes = (c_void_p * count.value)()
        _check(_HIP.hipGraphGetNodes(self._graph, nodes, byref(count)))
        return tuple(_describe(c_void_p(x)) for x in nodes[: count.value // self._call_count])


def _describe(node: c_void_p) -> Kernel:
    """Describe a graph node. A node that is not a kernel is named by its type, such as memset."""
    kind, launch = c_int(), _KernelNodeParams()
    _check(_HIP.hipGraphNodeGetType(node, byref(kind)))
    if kind.value:
        return Kernel(_NODE_TYPES[kind.value] if kind.value < len(_NODE_TYPES) else "other")
    _check(_HIP.hipGraphKernelNodeGetParams(node, byref(launch)))
    # `func` is either a function of the host or a hipFunction_t. Only the first call accepts both.
    function = c_void_p(launch.func)
    name = _HIP.hipKernelNameRefByPtr(function, None) or _HIP.hipKernelNameRef(function)
    return Kernel(
        name.decode() if name else UNNAMED_KERNEL, tuple(launch.gridDim), tuple(launch.blockDim)
    )
