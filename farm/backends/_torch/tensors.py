"""Wraps operands as PyTorch tensors, without copying them."""

import importlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from farm.backends._arrays import array_at
from farm.backends._torch.call import DTYPES
from farm.model.matrix import Matrix
from farm.model.memory.arrays import host_bytes
from farm.model.number_formats import FORMATS
from farm.model.platforms import DeviceKind

__all__ = ["bytes_at", "release_cached_memory", "tensor_in"]

# PyTorch keeps the memory of freed tensors. Above this amount, it is made to release it, because
# the operands of the next case may need it.
_MAX_CACHED_BYTES = 256 << 20


def bytes_at(kind: DeviceKind, pointer: int, size: int) -> Any:
    """Return a uint8 tensor of the memory at `pointer`, which the caller must keep alive."""
    if kind == "cpu":
        return torch.frombuffer(host_bytes(pointer, size), dtype=torch.uint8)
    array = array_at(importlib.import_module("cupy"), pointer, FORMATS["i8"], [size], [1])
    return torch.as_tensor(array, device="cuda").view(torch.uint8)


def tensor_in(kind: DeviceKind, x: Matrix, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """Return a tensor that starts at the matrix's first element. It applies `x.conjugated`."""
    memory = bytes_at(kind, x.start, x.stride)
    # `as_strided` would give a view, and `torch.compile` would trace its base too.
    tensor = torch.empty(0, dtype=getattr(torch, DTYPES[x.format.name]), device=memory.device)
    tensor.set_(memory.untyped_storage(), x.lead, tuple(shape), tuple(strides))
    return tensor.conj() if x.conjugated else tensor


def release_cached_memory(kind: DeviceKind) -> None:
    """Make PyTorch give back the GPU memory of freed tensors, if it holds much."""
    # After a fault of the device, the next synchronization reports it.
    with suppress(RuntimeError):
        if kind == "gpu" and torch.cuda.memory_reserved() > _MAX_CACHED_BYTES:
            torch.cuda.empty_cache()
