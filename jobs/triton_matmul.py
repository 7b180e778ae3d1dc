"""A plain Triton GEMM for torch.toml. It shows how an own kernel takes PyTorch tensors."""

from typing import Any

import torch
import triton
import triton.language as tl

from farm import Unsupported


@triton.jit  # type: ignore[untyped-decorator]
def _tiles(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    sizes: tl.tuple,
    a_strides: tl.tuple,
    b_strides: tl.tuple,
    c_strides: tl.tuple,
    tile: tl.constexpr,
) -> None:
    """Compute one square tile of c."""
    m, n, k = sizes
    # An element's offset can exceed 32 bits.
    within = tl.arange(0, tile).to(tl.int64)
    rows = (tl.program_id(0) * tile + within)[:, None]
    cols = (tl.program_id(1) * tile + within)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, k, tile):
        across, down = (start + within)[None, :], (start + within)[:, None]
        left = tl.load(
            a + rows * a_strides[0] + across * a_strides[1], (rows < m) & (across < k), 0
        )
        right = tl.load(b + down * b_strides[0] + cols * b_strides[1], (down < k) & (cols < n), 0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * c_strides[0] + cols * c_strides[1], total, (rows < m) & (cols < n))


def gemm(a: Any, b: Any, c: Any, m: int, n: int, k: int, instance: int) -> None:
    """Write a @ b into c. `instance` is the tile size."""
    if a.dtype not in (torch.float16, torch.bfloat16):
        raise Unsupported("only f16 and bf16")
    grid = triton.cdiv(m, instance), triton.cdiv(n, instance)
    _tiles[grid](a, b, c, (m, n, k), a.stride(), b.stride(), c.stride(), instance)


gemm.arrays = "torch"  # type: ignore[attr-defined]
gemm.compiles = True  # type: ignore[attr-defined]
gemm.instances = [64, 32]  # type: ignore[attr-defined]
