"""What NVIDIA and AMD GPUs share: CuPy, and our kernels. Importing this package loads neither."""

from importlib.resources import files

__all__ = ["KERNELS", "KERNEL_PREFIX", "kernel_source"]

# The names of the kernels in `kernels/` start with this, so that a sanitizer can leave them out.
KERNEL_PREFIX = "gemm_farm_"

KERNELS = {
    "fill": ("fill",),
    "scans": ("digest", "seal", "count_non_finite"),
    "checksums": ("weigh", "any_nonzero"),
    "compare_plain": ("compare_plain",),
    "compare_general": ("compare_general",),
    "fixed": ("sweep", "churn", "stall"),
}
"""The kernels in each file. The files are compiled separately."""

_SHARED = ("elements", "buffers", "reference")


def kernel_source(runtime: str, *names: str) -> str:
    """Return the source of these files of kernels, for the runtime CUDA or HIP."""
    paths = [f"{runtime.lower()}/prelude.cu", *(f"gpu/kernels/{x}.cu" for x in (*_SHARED, *names))]
    return "".join(files("farm.devices").joinpath(path).read_text() for path in paths)
