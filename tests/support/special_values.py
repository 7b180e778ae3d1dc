"""The faults of special_kernel.py, for the CPU and the GPU tests."""

import sys

from tests.support.benches import make_case, measure

KERNEL = "special_kernel.py:gemm"

# Each has the fault, the axes of a case that shows it, and a part of the message.
FAULTS = [
    ("drops NaN in B", {}, "a NaN in B did not reach"),
    ("has the range of f16", {"dtype": "f16"}, "large values in A"),
    ("has the range of f16", {"dtype": "f64", "shape": (1, 1, 1)}, "large values in A"),
    ("multiplies the next row by 0", {}, "reached elements that do not depend on it"),
    ("reads the last member in the first", {"batch": 3}, "reached elements that do not depend"),
    ("saturates in one column", {}, "an infinity in A did not reach"),
]
# Each has a behavior that is allowed, and how an f32 case records it.
CHOICES = [
    (None, "inf=kept subnormal=kept"),
    ("flushes subnormals", "inf=kept subnormal=flushed/kept"),
    ("turns infinity into NaN", "inf=nan subnormal=kept"),
]


def measure_with(bench, monkeypatch, fault, **axes):
    monkeypatch.setattr(sys.modules["special_kernel"], "FAULT", fault)
    return measure(bench, make_case(**{"shape": (33, 17, 20), "backend": KERNEL} | axes))
