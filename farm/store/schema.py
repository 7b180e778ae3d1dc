"""The columns of the store. docs/results.md explains each."""

from dataclasses import asdict
from typing import Any

import pyarrow as pa

from farm.model.case import Case
from farm.model.columns import case_columns
from farm.model.manifest import Manifest
from farm.model.result import FAILING, Kernel, Replicate, Result, Status

__all__ = ["PLAN_SCHEMA", "RESULT_SCHEMA", "SCHEMA_VERSION", "amended_row", "result_row"]

SCHEMA_VERSION = 1

_TEXT, _WHOLE, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()


def _columns(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


_CASE = [
    *_columns(_TEXT, "case_id name suite"),
    *(
        (axis, {str: _TEXT, int: _WHOLE, float: _REAL}[kind])
        for axis, kind in Case.__annotations__.items()
    ),
    ("weight", _REAL),
]
_WRONG_ELEMENT = [("matrix", _TEXT), *_columns(_WHOLE, "row col"), *_columns(_REAL, "got expected")]
_KERNEL = [("name", _TEXT), *_columns(pa.list_(_WHOLE), "grid block")]
_REPLICATE = [
    *_columns(_REAL, "time_us host_us unix_time"),
    ("samples_us", pa.list_(_REAL)),
    *_columns(_WHOLE, "launches sm_clock_mhz temperature_c"),
    ("throttle_reasons", pa.list_(_TEXT)),
]

PLAN_SCHEMA = pa.schema(_CASE)

RESULT_SCHEMA = pa.schema(
    [
        *_columns(_TEXT, "run_id job environment"),
        *_CASE,
        *_columns(_TEXT, "status failed_check message"),
        *_columns(_FLAG, "verified timed"),
        ("wrong_count", _WHOLE),
        ("wrong_elements", pa.list_(pa.struct(_WRONG_ELEMENT))),
        ("exact_coverage", _REAL),
        ("exact_launches", _WHOLE),
        *_columns(_REAL, "max_error max_error_bound frobenius_error frobenius_error_bound"),
        *_columns(_TEXT, "digest cache"),
        *_columns(_REAL, "time_us tflops gbps noise host_us"),
        ("replicates", pa.list_(pa.struct(_REPLICATE))),
        *_columns(_REAL, "calibration_arithmetic_us calibration_memory_us"),
        ("confirmations", pa.list_(pa.struct([("visit", _WHOLE), *_REPLICATE]))),
        *_columns(_TEXT, "kernel grid"),
        ("kernels", pa.list_(pa.struct(_KERNEL))),
        *_columns(_WHOLE, "sm_clock_mhz temperature_c"),
        ("throttle_reasons", _TEXT),
        *_columns(_TEXT, "host device_kind device_name device_uuid"),
        ("device_memory", _WHOLE),
        *_columns(_TEXT, "driver_version libcuda_path cuda_runtime_version cupy_version"),
        ("vbios_version", _TEXT),
        ("power_limit_w", _REAL),
        *_columns(_FLAG, "ecc_enabled mig_enabled"),
        *_columns(_TEXT, "library_name library_version library_path library_build_id"),
        *_columns(_TEXT, "library_package packages variables python_version farm_version"),
        *_columns(_WHOLE, "method_version schema_version seed"),
        ("started_at", pa.timestamp("us", "UTC")),
        ("wall_s", _REAL),
    ]
)


def result_row(run: Manifest, result: Result) -> dict[str, Any]:
    """Columns that it leaves out are null."""
    row = case_columns(result.entry) | {
        "run_id": run.run_id,
        "job": run.job,
        "environment": result.environment,
        "status": result.status.value,
        "verified": result.verification is not None,
        "timed": result.timing is not None,
        "cache": run.settings.cache,
        "replicates": [_replicate(each) for each in result.replicates],
        "confirmations": [],
        "grid": " + ".join(_grid(kernel) for kernel in result.kernels if kernel.grid) or None,
        "kernel": " + ".join(kernel.name for kernel in result.kernels) or None,
        "kernels": [asdict(kernel) for kernel in result.kernels],
        "schema_version": SCHEMA_VERSION,
        "seed": run.settings.seed,
        "started_at": run.started_at,
        "wall_s": result.wall_s,
    }
    if setback := result.setback:
        row["failed_check"] = setback.check and setback.check.value
        row["message"] = setback.message
        row["wrong_count"] = setback.wrong_count
        row["wrong_elements"] = [asdict(element) for element in setback.wrong_elements]
    elif not run.settings.verify:
        row["message"] = "not verified (--no-verify)"
    elif not run.settings.time:
        row["message"] = "not timed (--no-time)"
    if found := result.verification:
        row["exact_coverage"], row["exact_launches"] = found.exact_coverage, found.exact_launches
        row["digest"] = None if found.digest is None else f"{found.digest:016x}"
        row |= asdict(found.accuracy) if found.accuracy else {}
    if timing := result.timing:
        row |= vars(timing) | {"throttle_reasons": ",".join(timing.throttle_reasons)}
    if fingerprint := result.fingerprint:
        row |= fingerprint.columns()
    return row


def amended_row(run: Manifest, row: dict[str, Any], again: Result, visit: int) -> dict[str, Any]:
    """A failure on a later visit takes the place of a pass, and a pass never clears a failure."""
    if row["status"] != Status.PASS:
        return row
    if again.status in FAILING:
        failed = result_row(run, again) | {key: row[key] for key in ("replicates", "confirmations")}
        return failed | {"message": f"{failed['message']} (it had passed in another process)"}
    earlier = [each for each in row["confirmations"] if each["visit"] != visit]
    later = [{"visit": visit, **_replicate(each)} for each in again.replicates]
    return row | {"confirmations": earlier + later}


def _grid(kernel: Kernel) -> str:
    return " of ".join("x".join(map(str, sizes)) for sizes in (kernel.grid, kernel.block))


def _replicate(replicate: Replicate) -> dict[str, Any]:
    return {
        "time_us": replicate.time_us,
        "host_us": replicate.host_us,
        "unix_time": replicate.unix_time,
        "samples_us": replicate.samples_us,
        "launches": replicate.launches,
        **asdict(replicate.telemetry),
    }
