"""The columns of the store. docs/results.md explains each."""

from typing import Any

import pyarrow as pa

from farm.model.case import Case

__all__ = ["PLAN_SCHEMA", "RESULT_SCHEMA", "SCHEMA_VERSION"]

# 2: a row for each target, with its attempts. 3: the axes after `batch`, algorithms and sweeps.
# Columns are only ever added.
SCHEMA_VERSION = 3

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
_WRONG_ELEMENT = [
    *(("matrix", _TEXT), *_columns(_WHOLE, "row col")),
    *(*_columns(_REAL, "got expected"), ("member", _WHOLE)),
]
_KERNEL = [("name", _TEXT), *_columns(pa.list_(_WHOLE), "grid block")]
_REPLICATE = [
    *_columns(_REAL, "time_us host_us unix_time"),
    ("samples_us", pa.list_(_REAL)),
    *_columns(_WHOLE, "launches sm_clock_mhz temperature_c"),
    ("throttle_reasons", pa.list_(_TEXT)),
]

_ATTEMPT = _columns(_TEXT, "purpose status host device_uuid message")
_ALGORITHM = [
    *(("algo_id", _WHOLE), ("algo_tile", _TEXT)),
    *(("algo_split_k", _WHOLE), ("algo_config", _TEXT)),
]
_INSTANCE = [
    *_columns(_TEXT, "algo status failed_check message kernel"),
    *(*_ALGORITHM, ("time_us", _REAL), ("same_as", _TEXT)),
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
        *_columns(_TEXT, "target recurrence"),
        ("attempts", pa.list_(pa.struct(_ATTEMPT))),
        ("other_processes", _WHOLE),
        *_ALGORITHM,
        ("speedup", _REAL),
        ("answer", _TEXT),
        ("instances", pa.list_(pa.struct(_INSTANCE))),
        ("challenger", _TEXT),
        *_columns(pa.list_(_REAL), "default_us challenger_us"),
    ]
)
