"""Defines the columns of the store. docs/results.md explains each column."""

from typing import Any

import pyarrow as pa

from farm.model.case import Case

__all__ = ["PLAN_SCHEMA", "RESULT_SCHEMA", "SCHEMA_VERSION"]

# Version 2 added one row per target, with its attempts. Version 3 added the axes after `batch`,
# algorithms and sweeps. Version 4 added the axes from `api` onward, and the columns from
# `baseline_confirmations` onward. Version 5 added the axes from `scaling` onward, the times of
# attempts and `public_variables`. Version 6 added the axes from `sm_count` onward, and the columns
# from `k_phase` onward. Version 7 added `load` and `energy_mj`. A new version may add columns, but
# never removes or changes one.
SCHEMA_VERSION = 7

_TEXT, _INT, _FLOAT, _BOOL = pa.string(), pa.int64(), pa.float64(), pa.bool_()


def _columns(arrow_type: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, arrow_type) for name in names.split()]


_CASE = [
    *_columns(_TEXT, "case_id name suite"),
    *(
        (axis, {str: _TEXT, int: _INT, float: _FLOAT, bool: _BOOL}[python_type])
        for axis, python_type in Case.__annotations__.items()
    ),
    ("weight", _FLOAT),
]
_WRONG_ELEMENT = [
    *(("matrix", _TEXT), *_columns(_INT, "row col")),
    *(*_columns(_FLOAT, "got expected"), ("member", _INT)),
]
_KERNEL = [("name", _TEXT), *_columns(pa.list_(_INT), "grid block")]
_REPLICATE = [
    *_columns(_FLOAT, "time_us host_us unix_time"),
    ("samples_us", pa.list_(_FLOAT)),
    *_columns(_INT, "launches sm_clock_mhz temperature_c"),
    ("throttle_reasons", pa.list_(_TEXT)),
]
_CONFIRMATIONS = pa.list_(pa.struct([("visit", _INT), *_REPLICATE]))

_ATTEMPT = [
    *_columns(_TEXT, "purpose status host device_uuid message"),
    *_columns(_FLOAT, "unix_time wall_s"),
]
_ALGORITHM = [
    *(("algo_id", _INT), ("algo_tile", _TEXT)),
    *(("algo_split_k", _INT), ("algo_config", _TEXT)),
]
_INSTANCE = [
    *_columns(_TEXT, "algo status failed_check message kernel"),
    *(*_ALGORITHM, ("time_us", _FLOAT), ("same_as", _TEXT)),
]

PLAN_SCHEMA = pa.schema(_CASE)

RESULT_SCHEMA = pa.schema(
    [
        *_columns(_TEXT, "run_id job environment"),
        *_CASE,
        *_columns(_TEXT, "status failed_check message"),
        *_columns(_BOOL, "verified timed"),
        ("wrong_count", _INT),
        ("wrong_elements", pa.list_(pa.struct(_WRONG_ELEMENT))),
        ("exact_coverage", _FLOAT),
        ("exact_launches", _INT),
        *_columns(_FLOAT, "max_error max_error_bound frobenius_error frobenius_error_bound"),
        *_columns(_TEXT, "digest cache"),
        *_columns(_FLOAT, "time_us tflops gbps noise host_us"),
        ("replicates", pa.list_(pa.struct(_REPLICATE))),
        *_columns(_FLOAT, "calibration_arithmetic_us calibration_memory_us"),
        ("confirmations", _CONFIRMATIONS),
        *_columns(_TEXT, "kernel grid"),
        ("kernels", pa.list_(pa.struct(_KERNEL))),
        *_columns(_INT, "sm_clock_mhz temperature_c"),
        ("throttle_reasons", _TEXT),
        *_columns(_TEXT, "host device_kind device_name device_uuid"),
        ("device_memory", _INT),
        *_columns(_TEXT, "driver_version libcuda_path cuda_runtime_version cupy_version"),
        ("vbios_version", _TEXT),
        ("power_limit_w", _FLOAT),
        *_columns(_BOOL, "ecc_enabled mig_enabled"),
        *_columns(_TEXT, "library_name library_version library_path library_build_id"),
        *_columns(_TEXT, "library_package packages variables python_version farm_version"),
        *_columns(_INT, "method_version schema_version seed"),
        ("started_at", pa.timestamp("us", "UTC")),
        ("wall_s", _FLOAT),
        *_columns(_TEXT, "target recurrence"),
        ("attempts", pa.list_(pa.struct(_ATTEMPT))),
        ("other_processes", _INT),
        *_ALGORITHM,
        ("speedup", _FLOAT),
        ("answer", _TEXT),
        ("instances", pa.list_(pa.struct(_INSTANCE))),
        ("challenger", _TEXT),
        *_columns(pa.list_(_FLOAT), "default_us challenger_us"),
        ("baseline_confirmations", _CONFIRMATIONS),
        *_columns(_TEXT, "baseline_software distributions commit core_type image"),
        ("compile_s", _FLOAT),
        ("public_variables", _TEXT),
        ("k_phase", _INT),
        *_columns(_TEXT, "special_values earlier_calls"),
        ("energy_mj", _FLOAT),
    ]
)
