"""A test double of hipcc. It rewrites what is particular to HIP, and calls g++."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROCM = Path(os.environ["ROCM_PATH"])

KERNEL = re.compile(r'extern "C" __global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(')
LAUNCH = re.compile(r"(\w+)(<\w+>)?<<<(\d+), (\d+), 0, stream>>>(\(.*?\));")


def translated(source):
    """Return the source as C++. Grids are cut to one block, because their kernels loop."""
    call = r'launch_grid("\1", 1, \4, stream, [=] { \1\2\5; });'
    binders = (
        f'extern "C" std::function<void()> bind_{name}(void** x) {{ return bound({name}, x); }}\n'
        for name in KERNEL.findall(source)
    )
    return LAUNCH.sub(call, source) + "".join(binders)


def main(arguments):
    if "-E" in arguments:
        # CuPy asks for the folders of the headers in this way.
        folders = f"#include <...> search starts here:\n {ROCM}/include\nEnd of search list."
        return print(folders, file=sys.stderr)
    (source,) = (each for each in arguments if each.endswith((".hip", ".cpp")))
    options = [x for x in arguments if x != source and not x.startswith(("--offload", "-O"))]
    # Only gemm-farm's own kernels run for long enough to repay an optimizer.
    level = "-O1" if "gemm_farm_" in Path(source).read_text() else "-O0"
    command = ["g++", level, "-std=c++20", "-w", f"-I{ROCM}/include", "-xc++", "-", *options]
    command += [f"-L{ROCM}/lib", f"-Wl,-rpath,{ROCM}/lib", "-lamdhip64"]
    text = translated(Path(source).read_text())
    return subprocess.run(command, input=text, text=True).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
