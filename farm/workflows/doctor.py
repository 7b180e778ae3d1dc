"""Checks that this machine can run jobs, and says how to fix what it finds."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

from farm import __version__
from farm.devices.cuda.checkup import check_cuda
from farm.devices.discovery import local_kind
from farm.measure.process.distributions import installed_versions
from farm.model.errors import Incomplete, UserError
from farm.model.run.checkup import NodeCheck
from farm.model.run.result import FAILING, Status
from farm.model.run.settings import DEFAULT_BACKENDS, DeviceKind
from farm.workflows.results import load_results
from farm.workflows.submit import submit

__all__ = ["doctor"]

# The packages whose versions can matter in a bug report, without any suffix for a CUDA version.
_PACKAGES = {
    *("cuda-bindings", "cupy", "ml-dtypes", "numpy", "nvidia-cublas", "nvidia-cuda-nvrtc"),
    *("nvidia-cusparselt", "nvmath-python", "pandas", "pyarrow", "ray", "scipy-openblas32"),
    *("torch", "triton"),
}
_CUDA_SUFFIX = re.compile(r"-cu(da)?\d+x?$")

# Programs that only some features need, with those features.
_PROGRAMS = {
    "cpu": {"c++": "compiling a --repro program"},
    "gpu": {"nvcc": "compiling a --repro program", "compute-sanitizer": "a `sanitizer`"},
}

_PLAIN = {"dtype": ["f64", "f32", "f16", "bf16"], "shape": ["33x17x129", "256x128x512"]}
_LT = {"backend": "cublaslt", "transpose": "TN", "shape": "256x128x512"}
_SUITES: dict[str, dict[str, dict[str, Any]]] = {
    "cpu": {"plain": _PLAIN},
    "gpu": {
        "plain": _PLAIN,
        "epilogue": _LT | {"dtype": "f16", "epilogue": "bias"},
        "fp8": _LT | {"dtype": "e4m3"},
        "sparse": {"kind": "sparse", "dtype": "f16", "shape": "64x64x64"},
    },
}
# By default, a run would wait ten minutes for a GPU on which no actor starts.
_WAIT_SECONDS = 20

_REPORT = "Run the same case in a job, and write a report with `farm replay CASE --repro DIR`."


def doctor(cpu_workers: int | None = None) -> list[NodeCheck]:
    """Check this machine's driver, GPUs, packages and programs, and run a few cases on each device.

    With `cpu_workers`, the CPU is checked instead of the GPUs. Nothing is stored or changed.
    """
    installed = installed_versions()
    names = sorted(name for name in installed if _CUDA_SUFFIX.sub("", name) in _PACKAGES)
    machine = f"{platform.platform()}, {len(os.sched_getaffinity(0))} cores"
    checks = [
        NodeCheck("gemm-farm", f"{__version__}, Python {platform.python_version()}, {machine}"),
        NodeCheck("packages", ", ".join(f"{name} {installed[name]}" for name in names)),
    ]
    try:
        kind = "cpu" if cpu_workers else local_kind()
    except UserError as error:
        fix = "If the driver was upgraded, restart the machine."
        return [*checks, NodeCheck("driver", str(error), "problem", fix)]
    if kind == "gpu":
        checks += check_cuda(installed)
    elif not cpu_workers:
        checks.append(_no_gpu(has_cupy=any(name.startswith("cupy") for name in installed)))
    checks += (_check_program(*each) for each in _PROGRAMS[kind].items())
    if any(each.state == "problem" and each.subject in ("driver", "extra") for each in checks):
        return [*checks, NodeCheck("cases", "not run", "warning", "Fix the problems above first.")]
    suites = dict(_SUITES[kind])
    if any(each.subject == "cuSPARSELt" for each in checks):
        del suites["sparse"]
    return [*checks, *_run_cases(suites, kind, cpu_workers)]


def _no_gpu(has_cupy: bool) -> NodeCheck:
    """With CuPy installed, the machine is meant to have a GPU."""
    fix = (
        "If there should be one, install the NVIDIA driver, give the container its GPUs, or unset "
        "CUDA_VISIBLE_DEVICES. Otherwise pass --cpu-workers 1."
    )
    found = "none was found, so only the CPU is checked"
    return NodeCheck("GPU", found, "problem" if has_cupy else "warning", fix)


def _check_program(name: str, use: str) -> NodeCheck:
    if path := shutil.which(name):
        return NodeCheck(name, path)
    return NodeCheck(name, "not on the PATH", "warning", f"Install it if you need it for {use}.")


def _run_cases(
    suites: dict[str, dict[str, Any]], kind: DeviceKind, cpu_workers: int | None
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
        yield from _check_rows(of_device, essential=backend == DEFAULT_BACKENDS[kind])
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
