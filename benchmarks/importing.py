"""Measures the time and peak memory of `farm import` on synthetic logs of growing size."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

_SHAPES = 2000


def lt_record(random: Random) -> str:
    """Return one line of a cuBLASLt log, with a random n and random addresses."""
    n = 1 + random.randrange(_SHAPES)
    a, b, c = (f"0X7F{random.getrandbits(32):08X}00" for _ in range(3))
    layout = "[type=R_16BF rows=4096 cols={} ld=4096]".format
    return (
        f"[2026-01-01 00:00:00][cublasLt][1][Trace][cublasLtMatmul] A={a} Adesc={layout(4096)} "
        f"B={b} Bdesc={layout(n)} C={c} Cdesc={layout(n)} D={c} Ddesc={layout(n)} "
        "computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transa=OP_T] algo=[algoId=66] "
        "workSpace=0X0 workSpaceSizeInBytes=0 beta=0 outOfPlace=0 stream=0X0\n"
    )


def cublas_record(random: Random) -> str:
    """Return one record of a cuBLAS log, with a random n and random addresses."""
    arguments = {
        **dict.fromkeys(("transa", "transb"), "CUBLAS_OP_N(0)"),
        **dict.fromkeys(("m", "k", "lda", "ldb", "ldc"), "4096"),
        "n": str(1 + random.randrange(_SHAPES)),
        **{x: f"POINTER (IN HEX:0x0x7f{random.getrandbits(32):08x}00)" for x in "ABC"},
        **dict.fromkeys(("handle", "alpha", "beta"), "POINTER (IN HEX:0x0x1000)"),
    }
    lines = "".join(f"i!  {key}: type=int; val={value}\n" for key, value in arguments.items())
    head = "I! cuBLAS (v13.1.0) function cublasStatus_t cublasSgemm_v2(cublasHandle_t) called:\n"
    return f"{head}{lines}i!Process=1; Thread=1; GPU=0; MathMode=CUBLAS_DEFAULT_MATH\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[10, 1000])
    sizes = sorted(parser.parse_args().megabytes)
    for name, record in (("cuBLASLt", lt_record), ("cuBLAS", cublas_record)):
        with tempfile.TemporaryDirectory() as directory:
            log, random = Path(directory, "calls.log"), Random(1)
            for megabytes in sizes:
                with log.open("a") as file:
                    while file.tell() < megabytes * 10**6:
                        file.write("".join(record(random) for _ in range(1000)))
                job = f"{directory}/j.toml"
                command = [sys.executable, "-m", "farm", "import", log, "--out", job]
                start = time.monotonic()
                process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
                _, status, usage = os.wait4(process.pid, 0)
                assert status == 0
                seconds, peak = time.monotonic() - start, usage.ru_maxrss / 1024
                print(f"{name}, {megabytes:,} MB: {seconds:.1f} s, {peak:.0f} MiB")


if __name__ == "__main__":
    main()
