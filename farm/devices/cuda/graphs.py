"""Captures calls in a CUDA graph, replays the graph, and lists its kernels."""

from collections.abc import Sequence
from typing import Any

import cupy
from cuda.bindings import driver

from farm.devices.cuda.driver_api import checked, kernel_name
from farm.devices.gpu.faults import CAPTURE_INVALIDATED, device_faults
from farm.model.backend import Call
from farm.model.errors import LibraryError
from farm.model.run.result import Kernel

__all__ = ["CudaGraph"]


class CudaGraph:
    """A `Graph` that is captured from a CUDA stream."""

    @device_faults
    def __init__(self, stream: Any, calls: Sequence[Call]) -> None:
        self._stream, self._call_count = stream, len(calls)
        stream.begin_capture()
        try:
            for call in calls:
                call.launch()
        finally:
            try:
                self._graph = stream.end_capture()
            except cupy.cuda.runtime.CUDARuntimeError as error:
                if error.status != CAPTURE_INVALIDATED:
                    raise
                raise LibraryError("the call cannot be captured in a CUDA graph") from None

    @device_faults
    def launch(self) -> None:
        self._graph.launch(self._stream)

    def kernels(self) -> tuple[Kernel, ...]:
        graph = driver.CUgraph(self._graph.graph)
        _, count = checked(driver.cuGraphGetNodes(graph))
        if not count:
            return ()
        nodes, _ = checked(driver.cuGraphGetNodes(graph, count))
        return tuple(_describe(node) for node in nodes[: count // self._call_count])


def _describe(node: Any) -> Kernel:
    """Describe a graph node. A node that is not a kernel is named by its type, such as memset."""
    (kind,) = checked(driver.cuGraphNodeGetType(node))
    if kind != driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL:
        return Kernel(kind.name.removeprefix("CU_GRAPH_NODE_TYPE_").lower())
    (launch,) = checked(driver.cuGraphKernelNodeGetParams(node))
    return Kernel(
        kernel_name(launch),
        grid=(launch.gridDimX, launch.gridDimY, launch.gridDimZ),
        block=(launch.blockDimX, launch.blockDimY, launch.blockDimZ),
    )
