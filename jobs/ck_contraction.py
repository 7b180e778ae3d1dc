"""Runs Composable Kernel's batched contraction, E = A B + D, as an own kernel.

The first use on a node builds ck_contraction.cpp against that node's ROCm. Instance i is the i-th
one of Composable Kernel's library.
"""

import ctypes
import hashlib
import os
import subprocess
from pathlib import Path
from typing import Any

from farm import Unsupported

# The most modes in each group, as in ck_contraction.cpp. A missing mode gets the size 1.
MODES = {"g": 1, "m": 2, "n": 3, "k": 1}
# The instances load this many bytes at a time, and do not check the addresses.
ALIGNMENT = 16
# Their offsets are 32-bit numbers of bytes.
MAX_BYTES = 2**31 - 1


def build() -> ctypes.CDLL:
    """Return the compiled interface. It is built again when its source or the library changes."""
    source, rocm = Path(__file__).with_suffix(".cpp"), Path(os.getenv("ROCM_PATH", "/opt/rocm"))
    archive = (rocm / "lib" / "libdevice_gemm_operations.a").resolve(strict=True)
    inputs = source.read_bytes(), archive, archive.stat().st_size, archive.stat().st_mtime
    folder = Path(os.getenv("XDG_CACHE_HOME", Path.home() / ".cache"), "ck_contraction")
    library = folder / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        options = ["-O2", "-std=c++20", "-shared", "-fPIC", f"-I{rocm}/include", f"-L{rocm}/lib"]
        command = ["hipcc", *options, "-o", str(partial), str(source), "-ldevice_gemm_operations"]
        if (built := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise RuntimeError(f"hipcc cannot build {source.name}: {built.stderr}")
        partial.rename(library)
    loaded = ctypes.CDLL(str(library))
    loaded.contract.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 6]
    loaded.contract.restype = ctypes.c_bool
    return loaded


LIBRARY = build()


def contraction(
    a: Any, b: Any, c: Any, einsum: str, d: list[tuple[str, Any]], instance: int, stream: int
) -> None:
    if [operation for operation, _ in d] != ["add"] or not a.dtype == c.dtype == "float16":
        raise Unsupported("Composable Kernel's instances add one D to a contraction in f16")
    in_a, in_b, in_e = einsum.replace("->", ",").split(",")
    groups = {
        "g": [mode for mode in in_a if mode in in_b and mode in in_e],
        "m": [mode for mode in in_a if mode not in in_b],
        "n": [mode for mode in in_b if mode not in in_a],
        "k": [mode for mode in in_a if mode not in in_e],
    }
    if any(len(groups[name]) > most for name, most in MODES.items()):
        raise Unsupported("the instances take at most 1, 2, 3 and 1 modes in G, M, N and K")
    # The instances assume these orders, and do not check them.
    if [*in_a, *in_b] != [mode for name in "gmkgnk" for mode in groups[name]]:
        raise Unsupported("the instances need A in the order G, M, K, and B in the order G, N, K")
    tensors = a, b, d[0][1], c
    if any(x.data.ptr % ALIGNMENT or x.nbytes > MAX_BYTES for x in tensors):
        raise Unsupported(f"the instances need tensors below 2 GiB, aligned to {ALIGNMENT} bytes")

    layout = []
    for x, stored, order in zip(
        tensors, (in_a, in_b, in_e, in_e), ("gmk", "gnk", "gmn", "gmn"), strict=True
    ):
        steps = (stride // x.itemsize for stride in x.strides)
        sizes, strides = (
            dict(zip(stored, x.shape, strict=True)),
            dict(zip(stored, steps, strict=True)),
        )
        modes = [m for name in order for m in [*[""] * MODES[name], *groups[name]][-MODES[name] :]]
        layout += [sizes.get(m, 1) for m in modes] + [strides.get(m, x.size) for m in modes]
    numbers = (ctypes.c_int * len(layout))(*layout)
    if not LIBRARY.contract(instance, *(x.data.ptr for x in tensors), numbers, stream):
        raise Unsupported(f"Composable Kernel's instance {instance} does not support this problem")


contraction.instances = list(range(LIBRARY.instance_count()))  # type: ignore[attr-defined]
