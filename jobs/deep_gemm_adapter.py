"""Runs DeepGEMM's bf16 kernel as an own kernel, for deep-gemm.toml."""

from typing import Any

import deep_gemm
import torch

from farm import Unsupported

# The GPU's tensor memory accelerator needs addresses and strides that are multiples of this.
_ALIGNMENT = 16


def gemm(a: Any, b: Any, c: Any) -> None:
    """Write a @ b into c. DeepGEMM takes b as its transpose, as a linear layer stores it."""
    if a.dtype != torch.bfloat16:
        raise Unsupported("only bf16")
    for x in (a, b.T, c):
        if x.stride(1) != 1:
            raise Unsupported("only row-major NT")
        if x.data_ptr() % _ALIGNMENT or x.stride(0) * x.element_size() % _ALIGNMENT:
            raise Unsupported(f"only rows that are aligned to {_ALIGNMENT} bytes")
    deep_gemm.bf16_gemm_nt(a, b.T, c)


gemm.arrays = "torch"  # type: ignore[attr-defined]
gemm.compiles = True  # type: ignore[attr-defined]
