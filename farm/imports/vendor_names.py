"""Translates the names that libraries and their tools use for types, and parses numbers."""

import re
from contextlib import suppress

from farm.model.text import quoted
from farm.spec import values

__all__ = ["compute_named", "number_in", "type_named"]

_PREFIX = re.compile(r"^(cuda_|hip_|(cublas_|hipblas_)?compute_|c_(?=x?[fi]\d))|\(\d+\)$")

_TYPES = {
    "f16": ("r_16f", "f16_r", "h"),
    "bf16": ("r_16bf", "bf16_r", "b"),
    "f32": ("r_32f", "f32_r", "s"),
    "f64": ("r_64f", "f64_r", "d"),
    "c64": ("c_32f", "f32_c", "c", "cf32", "c10::complex<float>"),
    "c128": ("c_64f", "f64_c", "z", "cf64", "c10::complex<double>"),
    "i8": ("r_8i", "i8_r"),
    "i32": ("r_32i", "i32_r"),
    "e4m3": ("r_8f_e4m3", "f8_r", "fe4m3"),
    "e5m2": ("r_8f_e5m2", "bf8_r", "fe5m2"),
    "e4m3fnuz": ("r_8f_e4m3_fnuz", "f8_fnuz_r"),
    "e5m2fnuz": ("r_8f_e5m2_fnuz", "bf8_fnuz_r"),
    "e2m1": ("r_4f_e2m1", "f4_r", "fe2m1"),
    "i4": ("r_4i",),
}
_COMPUTES = {
    "f16": ("16f", *_TYPES["f16"]),
    "f32": ("32f", *_TYPES["f32"], *_TYPES["c64"]),
    "tf32": ("32f_fast_tf32", "32xf", "xf32_r", "x"),
    "f64": ("64f", *_TYPES["f64"], *_TYPES["c128"]),
    "i32": ("32i", *_TYPES["i32"]),
}
_TYPE_OF, _COMPUTE_OF = (
    {spelling: name for name, spellings in table.items() for spelling in spellings}
    for table in (_TYPES, _COMPUTES)
)


def type_named(name: str) -> str:
    """Return the dtype for a vendor's name, such as CUDA_R_16F. Raises ValueError if unknown."""
    for parse in (values.b_dtype, values.out_dtype):
        with suppress(ValueError):
            return parse(_TYPE_OF.get(_strip_affixes(name), _strip_affixes(name)))
    raise ValueError(f"the type {quoted(name)} is not supported")


def compute_named(name: str) -> str:
    """Return the compute type for a vendor's name. Raises ValueError if it is unknown."""
    try:
        return values.compute(_COMPUTE_OF.get(_strip_affixes(name), _strip_affixes(name)))
    except ValueError:
        raise ValueError(f"the compute type {quoted(name)} is not supported") from None


def number_in(text: str | None) -> float | str | None:
    """Parse a number. Other text is returned unchanged, so that its axis can report it by name."""
    try:
        return None if text is None else int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text


def _strip_affixes(name: str) -> str:
    """Return the name in lower case, without a library's prefix or a number in parentheses."""
    return _PREFIX.sub("", name.lower().removeprefix("torch."))
