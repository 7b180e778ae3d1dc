"""Rough estimates of how long a case takes, computed from the case alone."""

from farm.model.case import EVERY_ALGO, SUSTAINED, Case
from farm.model.memory.matrices import buffer_sizes
from farm.model.number_formats import FORMATS
from farm.model.platforms import DeviceKind, platform_named

__all__ = [
    "estimated_seconds",
    "least_quick_check_seconds",
    "nominal_seconds",
    "quick_check_seconds",
]

_LAUNCH_SECONDS = 3e-6

# A sweep takes this many times as long as one case. A library offers about eight instances, and the
# fastest is then measured again.
_SWEEP_FACTOR = 10

# Three replicates under sustained load take this long, with the default window.
_SUSTAINED_SECONDS = 4.5

# A kernel that does not split k loops over all of it, however small C is. These are the seconds per
# unit of k for the library's kernel and for the reference kernel.
_LIBRARY_SECONDS_PER_K = 1e-8
_REFERENCE_SECONDS_PER_K = 2e-7
# With a workspace, the matrix units' kernels mostly split a long k.
_SPLIT_SECONDS_PER_K = 2e-9


def nominal_seconds(case: Case, device_kind: DeviceKind) -> float:
    """Estimate the time of one call."""
    costs = platform_named(device_kind).costs
    rate = costs.matrix_unit_flops if FORMATS[case.dtype].size <= 2 else costs.flops
    if case.compute == "tf32":
        rate = costs.tf32_flops
    return _LAUNCH_SECONDS + max(case.flops / rate, case.traffic / costs.bytes_per_second)


def estimated_seconds(case: Case, device_kind: DeviceKind) -> float:
    """Estimate the time to verify and time a case, to size chunks and report the time left."""
    fixed, per_flop, per_byte = platform_named(device_kind).costs.case
    seconds = fixed + per_flop * case.flops + per_byte * case.traffic
    seconds += _SUSTAINED_SECONDS * (case.load == SUSTAINED)
    return seconds * _SWEEP_FACTOR if case.algo == EVERY_ALGO else seconds


def quick_check_seconds(case: Case, device_kind: DeviceKind) -> float:
    """Estimate how much longer a hunt's quick check takes for this case than for a tiny one."""
    costs = platform_named(device_kind).costs
    per_element, per_flop = costs.quick_check
    operand, per_k = FORMATS[case.dtype], _LIBRARY_SECONDS_PER_K
    if operand.size <= 2 and not operand.integer and case.workspace:
        per_k = _SPLIT_SECONDS_PER_K
    if case.epilogue != "none" or case.scale_d != 1 or case.out_dtype == "i8":
        per_flop, per_k = costs.reference_per_flop, _REFERENCE_SECONDS_PER_K
    elements = sum(buffer_sizes(case)) / operand.part.size
    return per_element * elements + per_flop * case.flops + per_k * case.k * operand.parts**2


def least_quick_check_seconds(m: int, n: int, k: int, device_kind: DeviceKind) -> float:
    """Return about the smallest `quick_check_seconds` of any case with these sizes."""
    per_element, per_flop = platform_named(device_kind).costs.quick_check
    elements = m * k + k * n + m * n
    return per_element * elements + per_flop * 2 * m * n * k + _SPLIT_SECONDS_PER_K * k
