"""The kinds of array that an own kernel can ask for: NumPy's or CuPy's, or PyTorch's."""

import importlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from farm.backends._arrays import address_of, array_at
from farm.model.matrix import Matrix
from farm.model.number_formats import FORMATS
from farm.model.platforms import DeviceKind

__all__ = ["NativeArrays", "TorchTensors"]


class NativeArrays:
    """NumPy arrays on a CPU, and CuPy arrays on a GPU."""

    def __init__(self, kind: DeviceKind) -> None:
        self._kind = kind
        self.module = importlib.import_module("cupy" if kind == "gpu" else "numpy")

    def view(self, x: Matrix, shape: Sequence[int], strides: Sequence[int]) -> Any:
        """Return the stored values from the matrix's first element on. Strides are in elements."""
        return array_at(self.module, x.pointer, x.format, shape, strides)

    def workspace(self, pointer: int, size: int) -> Any:
        """Return an array of bytes. On a GPU, it is the memory at `pointer`."""
        if self._kind == "cpu" or not size:
            return self.module.empty(size, "uint8")
        return array_at(self.module, pointer, FORMATS["i8"], [size], [1]).view("uint8")

    def integers(self, values: Sequence[int]) -> Any:
        """Return a new int32 array on the device."""
        return self.module.asarray(values, "int32")

    def is_array(self, value: object) -> bool:
        return isinstance(value, self.module.ndarray)

    def share_memory(self, first: Any, second: Any) -> bool:
        return bool(self.module.may_share_memory(first, second))

    def address(self, array: Any) -> int:
        return address_of(array)

    def copy_of_bytes(self, array: Any) -> Any:
        return array.flatten().view("uint8")

    def release(self) -> None:
        """Give back cached memory. The device does that for CuPy."""


class TorchTensors(NativeArrays):
    """PyTorch tensors, on either kind of device."""

    def __init__(self, kind: DeviceKind) -> None:
        self._kind = kind
        self._device = "cuda" if kind == "gpu" else "cpu"
        self.module = importlib.import_module("torch")

    def view(self, x: Matrix, shape: Sequence[int], strides: Sequence[int]) -> Any:
        from farm.backends._torch.tensors import tensor_in

        # A kernel that takes a tensor's address would not see its conjugate bit.
        return tensor_in(self._kind, replace(x, conjugated=False), shape, strides)

    def workspace(self, pointer: int, size: int) -> Any:
        from farm.backends._torch.tensors import bytes_at

        if self._kind == "gpu" and size:
            return bytes_at(self._kind, pointer, size)
        return self.module.empty(size, dtype=self.module.uint8, device=self._device)

    def integers(self, values: Sequence[int]) -> Any:
        return self.module.tensor(values, dtype=self.module.int32, device=self._device)

    def is_array(self, value: object) -> bool:
        return isinstance(value, self.module.Tensor)

    def share_memory(self, first: Any, second: Any) -> bool:
        return bool(first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr())

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def copy_of_bytes(self, array: Any) -> Any:
        copy = array.flatten().clone(memory_format=self.module.contiguous_format)
        return copy.view(self.module.uint8)

    def release(self) -> None:
        from farm.backends._torch.tensors import release_cached_memory

        release_cached_memory(self._kind)
