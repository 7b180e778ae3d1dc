"""Compiles gemm-farm's kernels for many GPUs, with the vendors' real compilers."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from farm.devices.gpu import KERNEL_PREFIX, KERNELS, kernel_source
from tests.support.rocm import install
from tests.support.tools import library

# hipRTC and NVRTC have the same functions. Each compiler runs in a process of its own.
COMPILE = """
import ctypes, sys
path, prefix, kind, *options = sys.argv[1:]
compiler, program, size = ctypes.CDLL(path), ctypes.c_void_p(), ctypes.c_size_t()

def call(name, *arguments):
    return getattr(compiler, prefix + name)(*arguments)

def text_of(name):
    call(f"Get{name}Size", program, ctypes.byref(size))
    call(f"Get{name}", program, text := ctypes.create_string_buffer(size.value))
    return text.raw

call("CreateProgram", ctypes.byref(program), sys.stdin.buffer.read(), b"kernels.cu", 0, None, None)
options = (ctypes.c_char_p * len(options))(*map(str.encode, options))
if call("CompileProgram", program, len(options), options):
    sys.exit(text_of("ProgramLog").decode())
sys.stdout.buffer.write(text_of(kind))
"""


def check_compiles(runtime, *arguments):
    source = kernel_source(runtime, *KERNELS)
    command = [sys.executable, "-IS", "-c", COMPILE, *arguments, "-std=c++17"]
    done = subprocess.run(command, input=source.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    kernels = set(re.findall(rf"{KERNEL_PREFIX}\w+", source))
    assert kernels == {KERNEL_PREFIX + name for names in KERNELS.values() for name in names}
    assert all(name.encode() in done.stdout for name in kernels)
    assert done.stdout.startswith(b"\x7fELF")
    return done.stdout


@pytest.mark.parametrize("architecture", ["gfx90a", "gfx942", "gfx1100"])
def test_the_kernels_compile_for_amd_gpus(architecture):
    # CuPy adds the second option.
    options = f"--offload-arch={architecture}", "-fcuda-flush-denormals-to-zero"
    code = check_compiles("HIP", library("libhiprtc.so"), "hiprtc", "Code", *options)
    assert f"amdgcn-amd-amdhsa--{architecture}".encode() in code


@pytest.fixture(scope="module")
def nvrtc(tmp_path_factory):
    """CUDA 12.9 is the only one that compiles for both Volta and Blackwell."""
    install(folder := tmp_path_factory.mktemp("nvrtc"), "nvidia-cuda-nvrtc-cu12==12.9.86")
    return next(Path(folder).rglob("libnvrtc.so.12"))


# These are the oldest, the newest, and the only one with code of its own.
@pytest.mark.download
@pytest.mark.parametrize("capability", [70, 90, 120])
def test_the_kernels_compile_for_nvidia_gpus(nvrtc, capability):
    check_compiles("CUDA", nvrtc, "nvrtc", "CUBIN", f"-arch=sm_{capability}", "-ftz=true")
