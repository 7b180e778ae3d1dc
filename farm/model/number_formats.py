"""Number formats, and the combinations of formats that a GEMM can use."""

import struct
from dataclasses import dataclass
from math import ldexp

__all__ = [
    "FNUZ",
    "FNUZ_COMBINATIONS",
    "FORMATS",
    "FP8",
    "TYPE_COMBINATIONS",
    "USUAL_B",
    "USUAL_COMPUTE",
    "USUAL_OUTPUT",
    "WEIGHT_TYPES",
    "Format",
    "accumulator",
    "pack_scalar",
]


@dataclass(frozen=True, slots=True)
class Format:
    """A number format, such as f16, i8 or c64."""

    name: str
    size: int
    """The number of bytes per element, or per pair of elements of a 4-bit format."""
    precision: int
    """The number of significand bits, including the implicit bit."""
    max_exponent: int
    integer: bool = False
    parts: int = 1
    """The number of real numbers per element: 2 for a complex format, and otherwise 1."""
    packing: int = 1
    """The number of elements in `size` bytes: 2 for a 4-bit format, and otherwise 1. The first
    element of a pair is in the low four bits."""
    extra_bias: int = 0
    """How much larger the exponent's bias is than `max_exponent`."""
    has_infinity: bool = True

    @property
    def part(self) -> "Format":
        """The format of the real part. For a real format, this is the format itself."""
        return self if self.parts == 1 else FORMATS[f"f{4 * self.size}"]

    @property
    def roundoff(self) -> float:
        """The unit roundoff: the largest relative error of one rounding to nearest."""
        return ldexp(1.0, -self.precision)

    @property
    def exact_count(self) -> int:
        """The limit up to which the format represents every integer exactly."""
        return 1 << self.precision

    @property
    def smallest_normal(self) -> float:
        return ldexp(1.0, 1 - self.max_exponent - self.extra_bias)

    @property
    def largest(self) -> float:
        return ldexp(2.0 - 2.0 * self.roundoff, self.max_exponent)


FORMATS = {
    each.name: each
    for each in (
        Format("f64", 8, 53, 1023),
        Format("f32", 4, 24, 127),
        Format("tf32", 4, 11, 127),
        Format("f16", 2, 11, 15),
        Format("bf16", 2, 8, 127),
        # e4m3 also has finite values at the exponent that other formats reserve for infinity.
        # gemm-farm does not generate values that large.
        Format("e4m3", 1, 4, 7, has_infinity=False),
        Format("e5m2", 1, 3, 15),
        # The MI300's types are finite, and have one NaN in place of the negative zero.
        Format("e4m3fnuz", 1, 4, 7, extra_bias=1, has_infinity=False),
        Format("e5m2fnuz", 1, 3, 15, extra_bias=1, has_infinity=False),
        Format("e2m1", 1, 2, 2, packing=2),
        Format("i4", 1, 3, 2, integer=True, packing=2),
        Format("i8", 1, 7, 6, integer=True),
        Format("i32", 4, 31, 30, integer=True),
        Format("c64", 8, 24, 127, parts=2),
        Format("c128", 16, 53, 1023, parts=2),
    )
}

_OCP_FP8, FNUZ = ("e4m3", "e5m2"), ("e4m3fnuz", "e5m2fnuz")
FP8 = (*_OCP_FP8, *FNUZ)
# The default type of B, where it is not that of A. In training, an e5m2 gradient is multiplied by
# e4m3 weights, and no NVIDIA library multiplies two e5m2 matrices.
USUAL_B = {"e5m2": "e4m3", "e5m2fnuz": "e4m3fnuz"}
# The types of B that a 16-bit float A can be multiplied by.
WEIGHT_TYPES = ("i8", "i4", "e2m1")

# The default compute and output types for each dtype. Never change an entry, because case ids omit
# a type that is the default.
USUAL_COMPUTE = {
    **dict.fromkeys(("f32", "f16", "bf16", "c64", *FP8, "e2m1"), "f32"),
    **{"f64": "f64", "c128": "f64", "i8": "i32"},
}
USUAL_OUTPUT = {dtype: dtype for dtype in USUAL_COMPUTE} | {"i8": "i32", "e2m1": "bf16"}


def _fp8_combinations(family: tuple[str, ...]) -> frozenset[tuple[str, str, str]]:
    outputs = ("f32", "f16", "bf16", *family)
    return frozenset((dtype, output, "f32") for dtype in family for output in outputs)


# The valid combinations of (dtype, out_dtype, compute). Only AMD's GPUs have the FNUZ ones.
FNUZ_COMBINATIONS = _fp8_combinations(FNUZ)
TYPE_COMBINATIONS = frozenset(
    {
        ("f64", "f64", "f64"),
        ("f32", "f32", "f32"),
        ("f32", "f32", "tf32"),
        ("f16", "f16", "f32"),
        ("f16", "f16", "f16"),
        ("f16", "f32", "f32"),
        ("bf16", "bf16", "f32"),
        ("bf16", "f32", "f32"),
        ("i8", "i32", "i32"),
        ("i8", "i8", "i32"),
        ("c64", "c64", "f32"),
        ("c64", "c64", "tf32"),
        ("c128", "c128", "f64"),
        *_fp8_combinations(_OCP_FP8),
        *(("e2m1", output, "f32") for output in ("f32", "f16", "bf16")),
    }
)

_STRUCT_CODES = {"f64": "d", "f32": "f", "f16": "e", "i32": "i"}


def accumulator(compute: str) -> Format:
    """Return the format of the sums, and of alpha and beta, for a compute type."""
    return FORMATS["f32" if compute == "tf32" else compute]


def pack_scalar(value: complex, compute: str, parts: int = 1) -> tuple[bytes, complex]:
    """Return alpha or beta as the library receives it: its bytes, and its rounded value."""
    code = _STRUCT_CODES[accumulator(compute).name] * parts
    numbers = (int(value.real),) if compute == "i32" else (value.real, value.imag)[:parts]
    packed = struct.pack(code, *numbers)
    rounded = struct.unpack(code, packed)
    return packed, complex(*rounded) if parts == 2 else rounded[0]
