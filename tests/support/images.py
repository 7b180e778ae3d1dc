"""Builds a container's root folder from this machine's Python, without any download."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.metadata import distribution
from pathlib import Path

_UNUSED = shutil.ignore_patterns(
    *("site-packages", "dist-packages", "test", "tests", "idlelib", "config-*", "*.opt-?.pyc")
)


def build_root(root):
    """Fill `root` with a shell, Python, and the packages that a measuring process needs."""
    python = Path(sys.executable).resolve()
    stdlib = Path(sysconfig.get_path("stdlib"))

    # In a container, the host's temporary directory and checkout would hide a Python in them.
    prefix = Path(sys.base_prefix).resolve()
    is_hidden = any(map(prefix.is_relative_to, (tempfile.gettempdir(), Path(__file__).parents[2])))

    def inside(path):
        path = Path(os.path.normpath(path))
        if is_hidden and path.is_relative_to(prefix):
            path = "/opt/python" / path.relative_to(prefix)
        (target := root / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        return target

    shutil.copytree(stdlib, inside(stdlib), ignore=_UNUSED)
    ask = "import sysconfig; print(sysconfig.get_path('purelib'))"
    site = inside(subprocess.check_output([python, "-I", "-c", ask], text=True).strip())
    for each in map(distribution, ("numpy", "ml-dtypes", "scipy-openblas32")):
        for top in {file.parts[0] for file in each.files} - {".."}:
            shutil.copytree(each.locate_file(top), site / top, ignore=_UNUSED)
    programs = [python, "/bin/sh", shutil.which("env")]
    linked = [*programs, *stdlib.glob("lib-dynload/*.so"), *site.rglob("_multiarray_umath*.so")]
    listing = subprocess.run(["ldd", *linked], capture_output=True, text=True).stdout
    libraries = {each for each in re.findall(r"(/\S+) \(0x", listing) if str(root) not in each}
    # uv and old wheels still name these parts of the C library.
    libc = Path(next(each for each in libraries if "/libc.so" in each)).parent
    libraries |= {libc / each for each in ("librt.so.1", "libdl.so.2", "libutil.so.1")}
    for file in [*programs, *libraries, libc / "libpthread.so.0"]:
        shutil.copy(file, inside(file))
    if not (command := inside("/usr/bin/python3")).exists():
        command.symlink_to(os.path.relpath(inside(python), command.parent))
    for folder in ("dev", "proc", "sys", "tmp", "etc", "var/tmp"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    return root
