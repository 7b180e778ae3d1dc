"""The other names by which job files and selectors may refer to each number format."""

__all__ = ["ACCUMULATOR_TYPES", "DTYPES"]

DTYPES = {
    "f32": ("fp32", "float32", "float", "single"),
    "f16": ("fp16", "float16", "half"),
    "bf16": ("bfloat16",),
    "f64": ("fp64", "float64", "double"),
    "c64": ("complex64", "cfloat"),
    "c128": ("complex128", "cdouble"),
    "i8": ("int8", "s8"),
    "e4m3": ("fp8", "f8", "fp8_e4m3", "fp8e4m3", "float8_e4m3", "float8_e4m3fn"),
    "e5m2": ("bf8", "fp8_e5m2", "fp8e5m2", "float8_e5m2"),
}
ACCUMULATOR_TYPES = {"i32": ("int32", "s32")}
