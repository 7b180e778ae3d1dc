"""The page that goes to the vendor with the program."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from math import sqrt
from pathlib import Path
from typing import Any

from farm.analysis.kernel_names import short_name
from farm.model.case import Case
from farm.model.rules.patterns import full_version
from farm.model.run.result import FAILING
from farm.reports.document import Block, Code, Heading, Lines, Table, markdown
from farm.reports.wrong_elements import element_table
from farm.repro.program import Program

__all__ = ["report_on"]

_Row = Mapping[str, Any]

# A smaller difference between two rows may be noise, and is not called a slowdown.
_CLEAR_SLOWDOWN = 1.02

_ON_A_FAULT = "It exits with a code other than 0 if the fault shows."
_ON_A_TIME = "It checks the result and prints the time. Above a limit in us, if given, it exits 1."


def report_on(case: Case, row: _Row, program: Program, others: Sequence[_Row]) -> str:
    """`others` are the case's rows on the same SKU with other libraries, or from an earlier run."""
    return markdown(_blocks(case, row, program, others))


def _blocks(case: Case, row: _Row, program: Program, others: Sequence[_Row]) -> Iterator[Block]:
    fails = row["status"] in FAILING
    quickest = min((each["time_us"] for each in others if each["time_us"]), default=None)
    slower = quickest and row["time_us"] and row["time_us"] > _CLEAR_SLOWDOWN * quickest
    what = "fails" if fails else "is slower" if slower else "is timed"
    yield Heading(f"{_library(row)} {what} on {row['device_name']}: {case.name}")
    yield Lines([row["message"]] if fails else _time_lines(row, quickest if slower else None))
    yield Table(("", ""), [(key, value) for key, value in _facts(case, row).items() if value])
    yield element_table(case, row["wrong_elements"])
    yield Table(
        ("the same case with", "driver", "status", "time_us", "kernel"),
        [
            (
                _library(r),
                r["driver_version"],
                r["status"],
                r["time_us"],
                short_name(r["kernel"] or ""),
            )
            for r in others
        ],
    )
    yield Heading("To reproduce")
    limit = [f"{sqrt(quickest * row['time_us']):.2f}"] if slower and quickest else []
    yield Code(_commands(row, program, limit))
    names = (row["variables"] or "").rpartition(" (")[0]
    variables = [f"First set these environment variables as in the run: {names}"] if names else []
    yield Lines([_ON_A_FAULT if fails else _ON_A_TIME, *variables])


def _library(row: _Row) -> str:
    version = full_version(row["library_version"], row["library_package"])
    return f"{row['library_name']} {version}".removesuffix(" unknown")


def _time_lines(row: _Row, quickest: float | None) -> list[str]:
    if not row["time_us"]:
        return []
    against = (
        f", {row['time_us'] / quickest - 1:.1%} more than {quickest:,.2f} us" if quickest else ""
    )
    return [f"A call takes {row['time_us']:,.2f} us with a {row['cache']} cache{against}."]


def _facts(case: Case, row: _Row) -> dict[str, object]:
    types = f"A {case.dtype}, B {case.type_of_b}, C {case.out_dtype}, compute {case.compute}"
    return {
        "Library": ", ".join(dict.fromkeys([_library(row), Path(row["library_path"]).name])),
        "Build": row["library_build_id"],
        "Device": row["device_name"],
        "VBIOS": row["vbios_version"],
        "Driver": row["driver_version"],
        "CUDA runtime": row["cuda_runtime_version"],
        "Problem": f"m {case.m}, n {case.n}, k {case.k}, {case.transpose}, {case.layout}-major",
        "Types": types,
        "Scalars": "alpha {}, beta {}".format(*case.scalars),
        "Epilogue": case.epilogue if case.epilogue != "none" else None,
        "Leading dimensions": f"{case.lda}, {case.ldb}, {case.ldc}",
        "Batch": f"{case.batch}, {case.batch_mode}" if case.batch > 1 else None,
        "Workspace": f"{case.workspace} bytes" if row["device_kind"] == "gpu" else None,
        "Algorithm": row["algo_config"],
        "Kernel": row["kernel"] and short_name(row["kernel"]),
        "Grid": row["grid"],
    }


def _commands(row: _Row, program: Program, limit: list[str]) -> list[str]:
    library = Path(row["library_path"])
    if row["device_kind"] == "cpu":
        run = shlex.join(["./repro", str(library), *limit])
        return [f"c++ -O2 -std=c++17 -o repro {program.file_name} -ldl", run]
    # The toolkit's own cuBLAS may be another than the one that was tested.
    place = f"LD_LIBRARY_PATH={shlex.quote(str(library.parent))}"
    return [
        f"nvcc -O2 -std=c++17 -arch=native -o repro {program.file_name} -lcublas -lcublasLt",
        " ".join([place, "./repro", *limit]),
    ]
