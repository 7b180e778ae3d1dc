"""What the orchestration costs, with workers that measure nothing behind a real `submit`.

python benchmarks/fleet.py plan | rate [--cases N] | sleep [--workers N] [--case-ms MS]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

from farm.cluster.actor import WorkerSpec
from farm.model.run.fingerprint import DeviceInfo, Fingerprint, LibraryInfo
from farm.model.run.host import cpu_device_id
from farm.model.run.result import (
    Accuracy,
    Calibration,
    Kernel,
    Replicate,
    Result,
    Telemetry,
    Verification,
)
from farm.model.timeouts import TIMEOUTS
from farm.workflows._run import steps
from farm.workflows.submit import Observer, submit

# As on a GPU.
SETUPS, SAMPLES = 6, 7


class Idler:
    """Its results are as large as a GPU's, and no two are alike."""

    def __init__(self, seconds, slot):
        sku, driver, uuid = cpu_device_id(slot)
        device = DeviceInfo("cpu", sku, uuid, 1 << 30, driver)
        library = LibraryInfo("none", "0", "/lib.so", "ab12", None)
        self.stack, self.seconds = (
            Fingerprint("default", "blas", "node", device, library, "0", 1),
            seconds,
        )

    def install(self):
        pass

    def start(self):
        return [self.stack]

    def run(self, chunk, *_):
        """The sleep includes the making of results, as a real case's time does."""
        end = time.monotonic() + self.seconds * len(chunk)
        results = [self.result(entry) for entry in chunk]
        time.sleep(max(0, end - time.monotonic()))
        return results

    def result(self, entry):
        now = time.time()
        us = 3 + now * 1e3 % 1
        replicates = tuple(
            Replicate(
                tuple([us + 0.01 * (setup + sample) for sample in range(SAMPLES)]),
                *(32, 4 * us, Telemetry(1980, 40), now, Calibration(us, us)),
            )
            for setup in range(SETUPS)
        )
        verified = Verification(1.0, 1, Accuracy(us, 9.0, us, 9.0), hash(entry) % 2**63)
        kernel = Kernel(
            f"nvjet_sm90_tst_128x256_64x4_2x1_v_bz_NNT_{entry.case.m}", (4, 1, 1), (128, 1, 1)
        )
        return Result(entry, "default", self.stack, None, verified, (kernel,), replicates, us)


@dataclass(frozen=True)
class IdleSpec(WorkerSpec):
    seconds: float = 0.0

    def make_worker(self, kind, slot, sharers):
        return Idler(self.seconds, slot)


class Meter(Observer):
    def started(self, manifest, plan):
        self.began, self.processor = time.perf_counter(), time.process_time()
        self.workers, self.planned, self.rows = len(manifest.fingerprints), manifest.planned_rows, 0
        self.memory = {}

    def received(self, results):
        if results:
            self.rows += len(results)
            self.seconds = time.perf_counter() - self.began
            self.used = time.process_time() - self.processor
            tenth = -(-10 * self.rows // self.planned)
            self.memory[tenth] = max(self.memory.get(tenth, 0), megabytes("self/status", "VmRSS"))
            self.available = megabytes("meminfo", "MemAvailable")


def megabytes(file, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc", file).read_text())[1]) // 1024


def write_job(folder, cases):
    """Of `cases` rounded up to thousands."""
    job = Path(folder, "job.toml")
    job.write_text(
        '[[suite]]\nname = "s"\ndtype = ["f32", "f16"]\ntranspose = ["NN", "TN"]\n'
        "m = { start = 1, stop = 25 }\nn = { start = 1, stop = 10 }\n"
        f"k = {{ start = 1, stop = {-(-cases // 1000)} }}\n"
    )
    return job


def run(folder, cases, workers, seconds):
    meter, called = Meter(), time.perf_counter()
    # On few cores, many workers take minutes to start, and the clock must wait for all of them.
    os.environ.update(RAY_worker_register_timeout_seconds="900")
    TIMEOUTS.busy_devices = TIMEOUTS.slow_nodes = 900
    with patch.object(steps, "WorkerSpec", partial(IdleSpec, seconds=seconds)):
        job = write_job(folder, cases)
        done = submit(job, store=Path(folder, "store"), cpu_workers=workers, observer=meter)
    assert done.exit_code == 0 and meter.workers == workers, done.summary.headline
    parts = done.store.parts(done.run_id)
    print(
        f"{meter.rows:,} cases on {workers} workers in {meter.seconds:.1f} s: "
        f"{meter.rows / meter.seconds:,.0f} a second, and "
        f"{meter.used / meter.rows * 1e6:.0f} µs of the submitter's processor each.\n"
        f"Before the first case {meter.began - called:.0f} s, after the last "
        f"{time.perf_counter() - meter.began - meter.seconds:.0f} s; {len(parts)} files, "
        f"{sum(part.stat().st_size for part in parts) / meter.rows:.0f} bytes a row."
    )
    return meter


def plan(folder, _):
    command = sys.executable, "-m", "farm", "plan", write_job(folder, 10**6), "--device", "gpu"
    for _ in range(5):
        began = time.perf_counter()
        assert b"1,000,000 cases" in subprocess.check_output(command)
        print(f"{time.perf_counter() - began:.1f} s")


def rate(folder, options):
    meter = run(folder, options.cases, options.workers or 2, 0)
    print("The submitter's peak memory in each tenth of the rows, MiB:", *meter.memory.values())
    print(f"Its peak in all, the summary included: {megabytes('self/status', 'VmHWM')} MiB")


def sleep(folder, options):
    workers, seconds = options.workers or 64, options.case_ms / 1000
    meter = run(folder, round(workers * options.seconds / seconds), workers, seconds)
    print(f"Efficiency: {meter.rows * seconds / workers / meter.seconds:.1%}", end="; ")
    print(f"{meter.available:,} of {megabytes('meminfo', 'MemTotal'):,} MiB were left.")


def main():
    parts = {"plan": plan, "rate": rate, "sleep": sleep}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--case-ms", type=float, default=100)
    parser.add_argument("--seconds", type=float, default=60, help="Of sleep, for each worker.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](folder, options)


if __name__ == "__main__":
    main()
