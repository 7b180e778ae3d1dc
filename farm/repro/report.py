"""Writes report.md, which is sent to the library's vendor with the standalone program."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from math import sqrt
from pathlib import Path
from typing import Any

from farm.analysis.kernel_names import short_name
from farm.model.case import Case
from farm.model.memory.matrices import matrices_of
from farm.model.platforms import platform_of_sku
from farm.model.rules.patterns import full_version
from farm.model.run.result import FAILING, Check
from farm.model.run.software import runtime_title
from farm.model.run.variables import secret_names
from farm.reports.document import Block, Code, Heading, Lines, Table, markdown
from farm.reports.wrong_elements import element_table
from farm.repro.program import Program
from farm.repro.toolkits import build_command

__all__ = ["report_on"]

_Row = Mapping[str, Any]

# A smaller ratio between two times may be noise, so it is not reported as a slowdown.
_CLEAR_SLOWDOWN = 1.02

_FAILURE_NOTE = "The program exits with a nonzero code if it reproduces the failure."
_TIMING_NOTE = "The program checks the result and prints the time per call."
_LIMIT_NOTE = (
    "If it is given a limit in microseconds, it exits with code 1 when the time is above that "
    "limit."
)


def report_on(case: Case, row: _Row, program: Program, others: Sequence[_Row]) -> str:
    """Return the report on the case's row, as Markdown.

    `others` are the case's rows on the same SKU with other libraries, or from an earlier run.
    """
    return markdown(_blocks(case, row, program, others))


def _blocks(case: Case, row: _Row, program: Program, others: Sequence[_Row]) -> Iterator[Block]:
    fails = row["status"] in FAILING
    fastest = min((each["time_us"] for each in others if each["time_us"]), default=None)
    slower = fastest and row["time_us"] and row["time_us"] > _CLEAR_SLOWDOWN * fastest
    outcome = "fails" if fails else "is slower" if slower else "was timed"
    yield Heading(f"{_library_title(row)} {outcome} on {row['device_name']}: {case.name}")
    yield Lines([row["message"]] if fails else _time_lines(row, fastest if slower else None))
    yield Table(("", ""), [(key, value) for key, value in _details(case, row).items() if value])
    yield element_table(case, row["wrong_elements"])
    yield Table(
        ("the same case with", "driver", "status", "time_us", "kernel"),
        [
            (
                _library_title(other),
                other["driver_version"],
                other["status"],
                other["time_us"],
                short_name(other["kernel"] or ""),
            )
            for other in others
        ],
    )
    yield Heading("To reproduce")
    # The limit is the geometric mean of the two times, so that it separates them.
    limit = [f"{sqrt(fastest * row['time_us']):.2f}"] if slower and fastest else []
    is_script = program.file_name.endswith(".py")
    tool = "compute-sanitizer --error-exitcode 1 --padding 4096 " * (
        row["failed_check"] == Check.MEMCHECK
    )
    script = [f"{tool and 'PYTORCH_NO_CUDA_MEMORY_CACHING=1 '}{tool}python {program.file_name}"]
    yield Code(script if is_script else _commands(row, program, tool, limit))
    public = row["public_variables"]
    secret = secret_names(row["variables"], public) if row["variables"] else []
    names = ", ".join(filter(None, [public, *secret]))
    setup = [f"First set these environment variables as in the run: {names}"] if names else []
    if secret:
        setup.append("The values of those that the job does not list as `public` are withheld.")
    setup += ["Run the commands inside the container image."] * bool(row["image"])
    timing_note = _TIMING_NOTE if is_script else f"{_TIMING_NOTE} {_LIMIT_NOTE}"
    yield Lines([_FAILURE_NOTE if fails else timing_note, *setup])


def _library_title(row: _Row) -> str:
    version = full_version(row["library_version"], row["library_package"])
    return f"{row['library_name']} {version}".removesuffix(" unknown")


def _time_lines(row: _Row, fastest: float | None) -> list[str]:
    if not row["time_us"]:
        return []
    comparison = (
        f", {row['time_us'] / fastest - 1:.1%} more than {fastest:,.2f} us" if fastest else ""
    )
    return [f"A call takes {row['time_us']:,.2f} us with a {row['cache']} cache{comparison}."]


def _details(case: Case, row: _Row) -> dict[str, object]:
    """Return the rows of the table that describes the software, the device and the case."""
    types = f"A {case.dtype}, B {case.type_of_b}, C {case.out_dtype}, compute {case.compute}"
    has_workspace = row["device_kind"] == "gpu" and case.backend != "torch"
    return {
        "Library": ", ".join(dict.fromkeys([_library_title(row), Path(row["library_path"]).name])),
        "Build": row["library_build_id"],
        "Container image": row["image"],
        "Device": row["device_name"],
        "VBIOS": row["vbios_version"],
        "Driver": row["driver_version"],
        "Runtime": row["cuda_runtime_version"] and runtime_title(row["cuda_runtime_version"]),
        "Problem": f"m {case.m}, n {case.n}, k {case.k}, {case.transpose}, {case.layout}-major",
        "Types": types,
        "Scalars": "alpha {}, beta {}".format(*case.scalars),
        "Epilogue": case.epilogue if case.epilogue != "none" else None,
        "Scaling": case.scaling if case.has_block_scales else None,
        "Accumulation": "fast" if case.fast_accum else None,
        f"Groups along {case.ragged}": ", ".join(map(str, case.sizes_of_groups)),
        "Leading dimensions": ", ".join(str(x.ld) for x in matrices_of(case)[:3]),
        "Views": f"{case.view_a}, {case.view_b}, {case.view_c}" if case.has_views else None,
        "Compile mode": case.compile if case.compile != "off" else None,
        "Batch": f"{case.batch}, {case.batch_mode}" if case.batch > 1 else None,
        "Workspace": f"{case.workspace} bytes" if has_workspace else None,
        "SM count target": case.sm_count,
        "Earlier calls": ", ".join(each.name for each in case.earlier_calls),
        "Algorithm": row["algo_config"],
        "Kernel": row["kernel"] and short_name(row["kernel"]),
        "Grid": row["grid"],
    }


def _commands(row: _Row, program: Program, tool: str, limit: list[str]) -> list[str]:
    """Return the shell commands that build the program, and run it under `tool`."""
    library = Path(row["library_path"])
    if row["device_kind"] == "cpu":
        run = shlex.join(["./repro", str(library), *limit])
        return [f"c++ -O2 -std=c++17 -o repro {program.file_name} -ldl", run]
    # The toolkit's own library may be a different version from the one that was tested.
    search_path = f"LD_LIBRARY_PATH={shlex.quote(str(library.parent))}"
    return [
        build_command(platform_of_sku(row["device_name"]), row["backend"], program.file_name),
        " ".join([search_path, f"{tool}./repro", *limit]),
    ]
