"""Checks that this machine can run jobs, and says how to fix what it finds."""

import os
import platform as python
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

from farm import __version__
from farm.devices.discovery import local_platform
from farm.devices.drivers import driver_of
from farm.measure.process.distributions import installed_versions
from farm.model.errors import Incomplete, UserError
from farm.model.platforms import CPU, HIP, Platform
from farm.model.run.checkup import NodeCheck
from farm.model.run.result import FAILING, Status
from farm.workflows.results import load_results
from farm.workflows.submit import submit

__all__ = ["doctor"]

# The packages whose versions can matter in a bug report, without a suffix for CUDA or ROCm.
_PACKAGES = {
    *("cuda-bindings", "cupy", "ml-dtypes", "numpy", "nvidia-cublas", "nvidia-cuda-nvrtc"),
    *("nvidia-cusparselt", "nvmath-python", "pandas", "pyarrow", "ray", "scipy-openblas32"),
    *("torch", "triton", "amdsmi"),
}
_RUNTIME_SUFFIX = re.compile(r"-(cu(da)?\d+x?|rocm[-\d]+)$")

_PLAIN = {"dtype": ["f64", "f32", "f16", "bf16"], "shape": ["33x17x129", "256x128x512"]}
# By default, a run would wait ten minutes for a GPU on which no actor starts.
_WAIT_SECONDS = 20

_REPORT = "Run the same case in a job, and write a report with `farm replay CASE --repro DIR`."


def doctor(cpu_workers: int | None = None) -> list[NodeCheck]:
    """Check this machine's driver, GPUs, packages and programs, and run a few cases on each device.

    With `cpu_workers`, the CPU is checked instead of the GPUs. Nothing is stored or changed.
    """
    installed = installed_versions()
    names = sorted(name for name in installed if _RUNTIME_SUFFIX.sub("", name) in _PACKAGES)
    machine = f"{python.platform()}, {len(os.sched_getaffinity(0))} cores"
    checks = [
        NodeCheck("gemm-farm", f"{__version__}, Python {python.python_version()}, {machine}"),
        NodeCheck("packages", ", ".join(f"{name} {installed[name]}" for name in names)),
    ]
    try:
        platform = CPU if cpu_workers else local_platform()
    except UserError as error:
        fix = "If the driver was upgraded, restart the machine."
        return [*checks, NodeCheck("driver", str(error), "problem", fix)]
    driver = driver_of(platform)
    checks += driver.check(installed)
    if platform is CPU and not cpu_workers:
        checks.append(_no_gpu(has_cupy=any(name.startswith("cupy") for name in installed)))
    checks += (_check_program(*each) for each in driver.programs.items())
    if any(each.state == "problem" and each.subject in ("driver", "extra") for each in checks):
        return [*checks, NodeCheck("cases", "not run", "warning", "Fix the problems above first.")]
    suites = _suites(platform)
    if any(each.subject == "cuSPARSELt" for each in checks):
        del suites["sparse"]
    return [*checks, *_run_cases(suites, platform, cpu_workers)]


def _suites(platform: Platform) -> dict[str, dict[str, Any]]:
    """Return a few cases for each of the platform's libraries, by the name of their suite."""
    suites: dict[str, dict[str, Any]] = {"plain": _PLAIN}
    if platform is not CPU:
        lt = {"backend": platform.lt_backend, "transpose": "TN", "shape": "256x128x512"}
        suites["epilogue"] = lt | {"dtype": "f16", "epilogue": "bias"}
        suites["fp8"] = lt | {"dtype": ["e4m3", *["e4m3fnuz"] * (platform is HIP)]}
    for kind in platform.kind_backends:
        suites[kind] = {"kind": kind, "dtype": "f16", "shape": "64x64x64"}
    return suites


def _no_gpu(has_cupy: bool) -> NodeCheck:
    """With CuPy installed, the machine is meant to have a GPU."""
    fix = (
        "If there should be one, install its driver, give the container its GPUs, or unset "
        "CUDA_VISIBLE_DEVICES. Otherwise pass --cpu-workers 1."
    )
    if driver_of(HIP).is_installed():
        fix = f"This machine has AMD's driver. To test its GPU, use {HIP.extra}."
    found = "none was found, so only the CPU is checked"
    return NodeCheck("GPU", found, "problem" if has_cupy else "warning", fix)


def _check_program(name: str, use: str) -> NodeCheck:
    if path := shutil.which(name):
        return NodeCheck(name, path)
    return NodeCheck(name, "not on the PATH", "warning", f"Install it if you need it for {use}.")


def _run_cases(
    suites: dict[str, dict[str, Any]], platform: Platform, cpu_workers: int | None
) -> Iterator[NodeCheck]:
    """Verify and time the cases through Ray, which also compiles gemm-farm's own kernels."""
    screened = [{"name": name, "every_gpu": True, **axes} for name, axes in suites.items()]
    tables = {"name": "doctor", "fleet": {"wait_s": _WAIT_SECONDS}, "suite": screened}
    with tempfile.TemporaryDirectory() as folder:
        job, store = Path(folder, "doctor.toml"), Path(folder, "store")
        job.write_text(tomli_w.dumps(tables))
        try:
            run = submit(job, store=store, cpu_workers=cpu_workers, setups="fast")
        except (UserError, Incomplete) as error:
            yield NodeCheck("cases", f"they could not start: {error}", "problem")
            return
        rows = load_results(run.run_id, store=store)
    for (backend, *_), of_device in rows.groupby(["backend", "device_uuid"], observed=True):
        yield from _check_rows(of_device, essential=backend == platform.backend)
    for gap in (*(each.text for each in run.incidents), *filter(None, [run.stopped_by])):
        yield NodeCheck("cases", gap, "problem")


def _check_rows(rows: pd.DataFrame, essential: bool) -> Iterator[NodeCheck]:
    """Summarize the rows of one backend on one device, and list those that did not pass."""
    first, passed = rows.iloc[0], rows["status"] == Status.PASS
    subject = first["backend"]
    found = (
        f"{first['library_name']} {first['library_version']} on {first['device_name']}: "
        f"{passed.sum()} of {len(rows)} cases passed"
    )
    yield NodeCheck(subject, found, "problem" if essential and not passed.any() else "ok")
    for row in rows[~passed].itertuples():
        found = f"{row.name}: {row.status}: {row.message}"
        if row.status in FAILING:
            yield NodeCheck(subject, found, "problem", _REPORT)
        else:
            yield NodeCheck(subject, found, "ok" if row.status == Status.UNSUPPORTED else "warning")
