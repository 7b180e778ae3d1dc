"""Builds a ROCm installation of test doubles, under the real CuPy and amdsmi packages."""

import fcntl
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from uv import find_uv_bin

DOUBLES = Path(__file__).parents[1] / "amd" / "doubles"

PACKAGES = ("cupy-rocm-7-0==14.2.0", "amdsmi==7.0.2")

# The fields of AMD SMI's structs that its double writes.
SMI_OFFSETS = """
import ctypes, sys
from unittest.mock import MagicMock
ctypes.CDLL = lambda path: MagicMock()
sys.path.insert(0, sys.argv[1])
import amdsmi_wrapper
for name in ("asic_info driver_info power_cap_info error_count gpu_cache_info clk_info gpu_metrics "
             "proc_info").split():
    struct = getattr(amdsmi_wrapper, f"amdsmi_{name}_t")
    print(f"-D{name.upper()}_size={ctypes.sizeof(struct)}")
    for field, *_ in struct._fields_:
        print(f"-D{name.upper()}_{field}={getattr(struct, field).offset}")
"""


def built_once(folder, build):
    """Call `build(folder)`, unless another test process has done so. Return the folder."""
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            build(folder)
            (folder / "done").touch()
    return folder


def install(folder, *packages):
    """Install wheels into a folder, without their dependencies."""
    options = "--quiet", "--no-deps", "--python", sys.executable, "--target", folder
    subprocess.run([find_uv_bin(), "pip", "install", *options, *packages], check=True)


def variables_for(rocm):
    """Return the environment variables with which a process finds this installation."""
    return {
        "ROCM_DOUBLES": "1",
        "ROCM_PATH": str(rocm),
        "ROCM_HOME": str(rocm),
        "PATH": f"{rocm}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{rocm}/lib",
        "PYTHONPATH": f"{rocm}/cupy:{rocm}/amdsmi",
        "CUPY_CACHE_DIR": f"{rocm}/cache",
        "XDG_CACHE_HOME": f"{rocm}/cache",
    }


def build_rocm(rocm):
    for package, name in zip(PACKAGES, ("cupy", "amdsmi"), strict=True):
        install(rocm / name, package)
    for name in ("bin", "lib"):
        (rocm / name).mkdir()
    (rocm / "include").symlink_to(DOUBLES / "include")
    hipcc = rocm / "bin" / "hipcc"
    hipcc.write_text(f"#!{sys.executable} -IS\n{(DOUBLES / 'hipcc.py').read_text()}")
    hipcc.chmod(0o755)
    _build_runtime(rocm)
    build_library(rocm, "rocblas.cpp", rocm / "lib" / "librocblas.so.5", "-lamdhip64")
    build_library(rocm, "hipblaslt.cpp", rocm / "lib" / "libhipblaslt.so.1", "-lamdhip64")
    _build_smi(rocm)
    # Composable Kernel's double is all in its headers.
    (rocm / "lib" / "libdevice_gemm_operations.a").write_text("!<arch>\n")


def build_library(rocm, source, library, *options):
    """Compile a double as a shared library, and link its name without a version to it."""
    compiler = ["cc"] if source.endswith(".c") else ["g++", "-std=c++20", "-fcf-protection=none"]
    flags = "-O1", "-shared", "-fPIC", f"-I{rocm}/include", f"-L{rocm}/lib"
    output = "-o", library, f"-Wl,-soname,{library.name}"
    subprocess.run([*compiler, *flags, *output, DOUBLES / source, *options], check=True)
    if (unversioned := library.with_name(f"{library.name.partition('.')[0]}.so")) != library:
        unversioned.symlink_to(library.name)


def _build_runtime(rocm):
    """Build HIP, with a function that aborts for each one that CuPy links to and it lacks."""
    modules = list((rocm / "cupy").rglob("*.so"))
    listing = subprocess.check_output(["readelf", "-W", "-d", "--dyn-syms", *modules], text=True)
    by_version = defaultdict(set)
    for name, version in re.findall(r" UND ((?:hip|roc|__hip)\w+)(?:@(\S+))?", listing):
        by_version[version].add(name)
    names = set().union(*by_version.values())
    missing = _weak_functions(rocm / "missing_hip.c", names, "assert(0);")
    versions = rocm / "versions"
    versions.write_text(
        "".join(f"{v} {{ {'; '.join(each)}; }};\n" for v, each in by_version.items() if v)
    )
    runtime = rocm / "lib" / "libamdhip64.so.7"
    build_library(rocm, "hip_runtime.cpp", runtime, missing, f"-Wl,--version-script={versions}")
    others = set(re.findall(r"\[(lib(?:hip|roc(?!blas))\S+)\]", listing))
    for name in (*others, "libhiprtc.so.7"):
        (rocm / "lib" / name).symlink_to(runtime.name)


def _build_smi(rocm):
    package = rocm / "amdsmi" / "amdsmi"
    wrapper = (package / "amdsmi_wrapper.py").read_text()
    names = set(re.findall(r"\['libamd_smi.so'\]\.(\w+)", wrapper))
    unsupported = _weak_functions(rocm / "missing_smi.c", names, "return 2;")
    offsets = subprocess.check_output([sys.executable, "-c", SMI_OFFSETS, package], text=True)
    build_library(rocm, "amd_smi.c", rocm / "lib" / "libamd_smi.so", unsupported, *offsets.split())


def _weak_functions(source, names, body):
    """Return an object file with these functions, which any other definition overrides."""
    functions = (f"__attribute__((weak)) int {name}(void) {{ {body} }}\n" for name in names)
    source.write_text(f"#include <assert.h>\n{''.join(functions)}")
    subprocess.run(["cc", "-c", "-fPIC", "-o", source.with_suffix(".o"), source], check=True)
    return source.with_suffix(".o")
