"""Rough estimates of how long a case takes, computed from the case alone."""

from farm.model.case import EVERY_ALGO, Case
from farm.model.formats import FORMATS
from farm.model.memory.matrices import buffer_sizes
from farm.model.run.settings import DeviceKind

__all__ = ["estimated_seconds", "nominal_seconds", "quick_check_seconds"]

# Round figures for a current data-centre GPU and for one CPU core.
_FLOPS = {"gpu": 5e13, "cpu": 3e10}


_MATRIX_UNIT_FLOPS = 6e14


_BYTES_A_SECOND = {"gpu": 3e12, "cpu": 1e10}


_LAUNCH_SECONDS = 3e-6


# Verifying and timing a case take this long for nothing, for each FLOP and for each byte.
_EFFORT = {"gpu": (0.025, 2e-13, 2e-10), "cpu": (0.08, 8e-10, 5e-8)}


# cuBLASLt offers about eight instances, and then a challenger is confirmed.
_SWEEP_EFFORT = 10


# Screening a case takes this long for each element that its operands span, and for each FLOP.
_SCREENING_EFFORT = {"gpu": (1e-11, 2e-14), "cpu": (1e-7, 3e-10)}


# The same for a FLOP of the full reference.
_REFERENCE_EFFORT = {"gpu": 1e-13, "cpu": 1e-9}


# However small C is, a kernel that does not split k walks all of it: the library's, and ours.
_LIBRARY_SECONDS_A_K = 1e-8


_REFERENCE_SECONDS_A_K = 2e-7


def nominal_seconds(case: Case, kind: DeviceKind) -> float:
    """The rough time of one call."""
    on_matrix_units = kind == "gpu" and FORMATS[case.dtype].size <= 2
    rate = _MATRIX_UNIT_FLOPS if on_matrix_units else _FLOPS[kind]
    if case.compute == "tf32":
        rate = _MATRIX_UNIT_FLOPS / 2
    return _LAUNCH_SECONDS + max(case.flops / rate, case.traffic / _BYTES_A_SECOND[kind])


def estimated_seconds(case: Case, kind: DeviceKind) -> float:
    """The rough seconds that the whole case takes, for sizing chunks and telling the time left."""
    fixed, a_flop, a_byte = _EFFORT[kind]
    seconds = fixed + a_flop * case.flops + a_byte * case.traffic
    return seconds * _SWEEP_EFFORT if case.algo == EVERY_ALGO else seconds


def quick_check_seconds(case: Case, kind: DeviceKind) -> float:
    """The rough seconds of a hunt's look at the case, beyond what the smallest takes."""
    an_element, a_flop = _SCREENING_EFFORT[kind]
    operand, a_k = FORMATS[case.dtype], _LIBRARY_SECONDS_A_K
    if case.epilogue != "none" or case.scale_d != 1:
        a_flop, a_k = _REFERENCE_EFFORT[kind], _REFERENCE_SECONDS_A_K
    elements = sum(buffer_sizes(case)) / operand.part.size
    return an_element * elements + a_flop * case.flops + a_k * case.k * operand.parts**2
