"""An own kernel that is correct, but with k = 7 also reads one element past the end of A.

That element is in a guard or in the allocation's last page, so the GPU itself never faults.
"""

import cupy

_GEMM = cupy.RawKernel(
    """
extern "C" __global__ void overreads(float* a, float* b, float* c, int m, int n, int k) {
    int i = threadIdx.x, j = blockIdx.x;
    float sum = 0;
    for (int p = 0; p < k; p++) sum += a[p * m + i] * b[j * k + p];
    if (k == 7 && __float_as_int(a[m * k]) == 0x12345678) sum = 0;
    c[j * m + i] = sum;
}
""",
    "overreads",
)


def gemm(a, b, c):
    (m, k), n = a.shape, b.shape[1]
    _GEMM((n,), (m,), (a, b, c, *map(cupy.int32, (m, n, k))))
