"""NVIDIA GPUs, through CuPy and NVML. Importing this package does not load CUDA."""

__all__ = ["KERNEL_NAMES"]

# The kernels in `kernels/`.
KERNEL_NAMES = (
    *("fill", "digest", "seal", "weigh", "any_nonzero", "compare"),
    *("sweep", "churn", "stall"),
)
