"""What NVIDIA and AMD GPUs share: CuPy, and our kernels. Importing this package loads neither."""

from importlib.resources import files

__all__ = ["KERNEL_PREFIX", "kernel_source"]

# The names of the kernels in `kernels/` start with this, so that a sanitizer can leave them out.
KERNEL_PREFIX = "gemm_farm_"

_SOURCES = ("elements", "buffers", "checksums", "reference", "fixed")


def kernel_source(runtime: str) -> str:
    """Return the source of all kernels, for the runtime CUDA or HIP."""
    paths = [f"{runtime.lower()}/prelude.cu", *(f"gpu/kernels/{name}.cu" for name in _SOURCES)]
    return "".join(files("farm.devices").joinpath(path).read_text() for path in paths)
