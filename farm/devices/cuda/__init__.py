"""NVIDIA GPUs, through CuPy and NVML. Importing this package does not load CUDA."""

__all__ = ["KERNEL_PREFIX"]

# The names of the kernels in `kernels/` start with this, so that a sanitizer can leave them out.
KERNEL_PREFIX = "gemm_farm_"
