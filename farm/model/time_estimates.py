"""Rough estimates of how long a case takes, computed from the case alone."""

from farm.model.case import EVERY_ALGO, Case
from farm.model.memory.matrices import buffer_sizes
from farm.model.number_formats import FORMATS
from farm.model.run.settings import DeviceKind

__all__ = [
    "estimated_seconds",
    "least_quick_check_seconds",
    "nominal_seconds",
    "quick_check_seconds",
]

# Approximate FLOP/s and memory bandwidth of a current data center GPU and of one CPU core.
_FLOPS = {"gpu": 5e13, "cpu": 3e10}
_MATRIX_UNIT_FLOPS = 6e14
_BYTES_PER_SECOND = {"gpu": 3e12, "cpu": 1e10}
_LAUNCH_SECONDS = 3e-6

# The seconds needed to verify and time a case: (fixed, per FLOP, per byte).
_CASE_COST = {"gpu": (0.025, 2e-13, 2e-10), "cpu": (0.08, 8e-10, 5e-8)}

# A sweep takes this many times as long as one case. cuBLASLt offers about eight instances, and the
# fastest is then measured again.
_SWEEP_FACTOR = 10

# The seconds needed for a quick check: (per element of the operands' buffers, per FLOP).
_QUICK_CHECK_COST = {"gpu": (1e-11, 2e-14), "cpu": (1e-7, 3e-10)}

# The seconds per FLOP for a quick check that needs the full reference.
_REFERENCE_COST = {"gpu": 1e-13, "cpu": 1e-9}

# A kernel that does not split k loops over all of it, however small C is. These are the seconds per
# unit of k for the library's kernel and for the reference kernel.
_LIBRARY_SECONDS_PER_K = 1e-8
_REFERENCE_SECONDS_PER_K = 2e-7
# With a workspace, the matrix units' kernels mostly split a long k.
_SPLIT_SECONDS_PER_K = 2e-9


def nominal_seconds(case: Case, device_kind: DeviceKind) -> float:
    """Estimate the time of one call."""
    on_matrix_units = device_kind == "gpu" and FORMATS[case.dtype].size <= 2
    rate = _MATRIX_UNIT_FLOPS if on_matrix_units else _FLOPS[device_kind]
    if case.compute == "tf32":
        rate = _MATRIX_UNIT_FLOPS / 2
    return _LAUNCH_SECONDS + max(case.flops / rate, case.traffic / _BYTES_PER_SECOND[device_kind])


def estimated_seconds(case: Case, device_kind: DeviceKind) -> float:
    """Estimate the time to verify and time a case, to size chunks and report the time left."""
    fixed, per_flop, per_byte = _CASE_COST[device_kind]
    seconds = fixed + per_flop * case.flops + per_byte * case.traffic
    return seconds * _SWEEP_FACTOR if case.algo == EVERY_ALGO else seconds


def quick_check_seconds(case: Case, device_kind: DeviceKind) -> float:
    """Estimate how much longer a hunt's quick check takes for this case than for a tiny one."""
    per_element, per_flop = _QUICK_CHECK_COST[device_kind]
    operand, per_k = FORMATS[case.dtype], _LIBRARY_SECONDS_PER_K
    if operand.size <= 2 and not operand.integer and case.workspace:
        per_k = _SPLIT_SECONDS_PER_K
    if case.epilogue != "none" or case.scale_d != 1 or case.out_dtype == "i8":
        per_flop, per_k = _REFERENCE_COST[device_kind], _REFERENCE_SECONDS_PER_K
    elements = sum(buffer_sizes(case)) / operand.part.size
    return per_element * elements + per_flop * case.flops + per_k * case.k * operand.parts**2


def least_quick_check_seconds(m: int, n: int, k: int, device_kind: DeviceKind) -> float:
    """Return about the smallest `quick_check_seconds` of any case with these sizes."""
    per_element, per_flop = _QUICK_CHECK_COST[device_kind]
    elements = m * k + k * n + m * n
    return per_element * elements + per_flop * 2 * m * n * k + _SPLIT_SECONDS_PER_K * k
