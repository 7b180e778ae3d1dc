"""The other names by which job files and selectors may refer to each number format."""

__all__ = [
    "ACCUMULATOR_TYPES",
    "DTYPES",
    "INPUT_ONLY_TYPES",
    "UNSUPPORTED_TYPES",
    "WEIGHT_ONLY_TYPES",
]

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
    "e4m3fnuz": ("f8_fnuz", "fp8_fnuz", "e4m3_fnuz", "float8_e4m3fnuz"),
    "e5m2fnuz": ("bf8_fnuz", "e5m2_fnuz", "float8_e5m2fnuz"),
}
ACCUMULATOR_TYPES = {"i32": ("int32", "s32")}
INPUT_ONLY_TYPES = {
    "e2m1": ("fp4", "f4", "fp4_e2m1", "float4_e2m1fn", "float4_e2m1fn_x2"),
    "mxfp8": ("mxf8",),
    "mxfp4": ("mxf4",),
    "nvfp4": ("nvf4",),
}
WEIGHT_ONLY_TYPES = {"i4": ("int4", "s4")}

# Types that libraries have and gemm-farm does not. They are refused by name, so that the message
# does not suggest a type with a similar spelling.
UNSUPPORTED_TYPES = (
    *("fp6", "f6", "e2m3", "e3m2", "mxfp6", "mxint8", "e8m0", "nf4", "c32", "complex32"),
    *("u4", "uint4", "u8", "uint8", "i2", "int2", "i16", "int16", "i64", "int64"),
)
