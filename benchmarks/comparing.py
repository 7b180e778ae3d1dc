"""Measures the wall time of `farm compare`, including startup, on a store of synthetic runs.

python benchmarks/comparing.py [--cases N] [--store DIR]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from farm.model.case import Case, Entry
from farm.model.run.fingerprint import DeviceInfo, Fingerprint, LibraryInfo
from farm.model.run.manifest import Manifest
from farm.model.run.plan import SuiteCount
from farm.model.run.result import Kernel, Replicate, Result, Telemetry, Verification
from farm.model.run.settings import Settings
from farm.store.location import Store
from farm.store.writer import write_run

# Rows are flushed this many at a time, as they would be by a fleet.
BATCH = 1000


def make_run(store: Store, day: int, cases: int) -> None:
    """Store one day's run. It has its own driver, and its own tenth of the cases is 20% slower."""
    random = np.random.default_rng(day)
    device = DeviceInfo("gpu", "Made-up GPU", "GPU-0", 1 << 30, f"580.{day}")
    library = LibraryInfo("madeBLAS", "1.2.3", "/lib.so", "ab12", None)
    fingerprint = Fingerprint("default", "cublas", "node", device, library, "0", 1)
    run = Manifest(
        *(f"202601{day:02}-000000-aaaaaa", datetime(2026, 1, day, tzinfo=UTC), "job", "", ""),
        *(Settings(), ("default",), [SuiteCount("dense", cases, cases)], [fingerprint], "0"),
    )
    entries = [
        Entry("dense", Case("cublas", "f16", "f16", "f32", m, 64, 64, m, 64, m))
        for m in range(1, cases + 1)
    ]

    def result(entry: Entry) -> Result:
        slow = entry.case.m % 10 == day
        times = (3 + entry.case.m / 1000) * (1.2 if slow else 1) * random.lognormal(0, 0.003, 3)
        replicates = tuple(Replicate((t,) * 7, 32, 12.0, Telemetry(1980, 40), 0.0) for t in times)
        kernel = Kernel(
            f"gemm_{'slow' if slow else 'fast'}_{entry.case.m % 50}", (4, 1, 1), (128, 1, 1)
        )
        verified = Verification(1.0, 1, digest=entry.case.m)
        return Result(entry, "default", fingerprint, None, verified, (kernel,), replicates)

    with write_run(store, run, entries) as writer:
        for start in range(0, cases, BATCH):
            writer.append(map(result, entries[start : start + BATCH]))
            writer.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--store", type=Path, help="A store to keep. Its runs are reused.")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        store = Store(arguments.store or Path(folder))
        for day in range(len(store.manifests()) + 1, 5):
            make_run(store, day, arguments.cases)
        for output in ("table", "json", "markdown", "junit"):
            command = [sys.executable, "-m", "farm", "compare", "driver=580.3", "driver=580.4"]
            command += ["--store", str(store.root), "--format", output]
            seconds = []
            for _ in range(5):
                started = time.perf_counter()
                done = subprocess.run(command, capture_output=True)
                seconds.append(time.perf_counter() - started)
                assert done.returncode == 1, done.stderr.decode()
            print(f"{output}: {', '.join(f'{each:.1f}' for each in seconds)} s")
            if output == "table":
                print(done.stdout.decode().splitlines()[-1])


if __name__ == "__main__":
    main()
