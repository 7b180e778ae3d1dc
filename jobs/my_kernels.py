"""Two example kernels for own-kernel.toml. Each computes a @ b and writes the result into c."""

from functools import cache
from typing import Any

from farm import Unsupported

SOURCE = """
// CuPy passes a Python int as a long long.
extern "C" __global__ void tiled(const float* a, const float* b, float* c, long long m, long long n,
                                 long long k, long long lda, long long ldb, long long ldc) {
    __shared__ float from_a[TILE][TILE], from_b[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.x * TILE + x, col = blockIdx.y * TILE + y;
    float sum = 0;
    for (int start = 0; start < k; start += TILE) {
        from_a[y][x] = row < m && start + y < k ? a[row + (start + y) * lda] : 0;
        from_b[y][x] = col < n && start + x < k ? b[start + x + col * ldb] : 0;
        __syncthreads();
        for (int i = 0; i < TILE; i++) sum += from_a[i][x] * from_b[y][i];
        __syncthreads();
    }
    if (row < m && col < n) c[row + col * ldc] = sum;
}
"""


@cache
def compiled(tile: int) -> Any:
    """Return the CUDA kernel for this tile size. It is compiled once per process."""
    import cupy

    return cupy.RawKernel(SOURCE, "tiled", options=(f"-DTILE={tile}",))


def gemm(
    a: Any, b: Any, c: Any, lda: int, ldb: int, ldc: int, transpose: str, layout: str, instance: int
) -> None:
    """Run the tiled CUDA kernel. `instance` is the tile size, one of `gemm.instances`."""
    if (a.dtype.name, transpose, layout) != ("float32", "NN", "col"):
        raise Unsupported("only column-major NN in f32")
    (m, n), k = c.shape, a.shape[1]
    grid = -(-m // instance), -(-n // instance)
    compiled(instance)(grid, (instance, instance), (a, b, c, m, n, k, lda, ldb, ldc))


# `farm tune` tries each of these tile sizes, and reports the fastest.
gemm.instances = [8, 16, 32]  # type: ignore[attr-defined]


def by_broadcasting(a: Any, b: Any, c: Any) -> None:
    """Multiply by broadcasting. It works with CuPy arrays on a GPU and NumPy arrays on a CPU."""
    c[...] = (a[:, :, None] * b[None]).sum(axis=1)
