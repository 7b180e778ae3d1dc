"""Reads the command lines of rocblas-bench and hipblaslt-bench.

rocBLAS and hipBLASLt log their calls in this form.
"""

import re
from functools import lru_cache, partial

from farm.imports.logged_call import Axes, LoggedCall, call_of, check_output
from farm.imports.logs.bench_groups import group_axes
from farm.imports.vendor_names import compute_named, number_in, type_named
from farm.model.number_formats import FP8
from farm.model.text import quoted

__all__ = ["HIPBLASLT_BENCH", "read_bench_line"]

HIPBLASLT_BENCH = "hipblaslt-bench line"

_COMMAND = re.compile(r"""\b(rocblas|hipblaslt)-bench(?:\.exe)?["']?\s([^#|;&>`]*)""")
# A count before the command, as `uniq -c` writes it.
_COUNT = re.compile(r" *(\d{1,12}) +(?:\w+=\S* +)*\S*$")
# An option, its value, and any further numbers.
_OPTION = re.compile(
    r"(?<!\S)--?([mnk](?=\d)|[A-Za-z]\w*)(?:[=\s]*(?!--?[A-Za-z])([^=\s]\S*(?: +\d+(?=\s))*))?"
)
_FUNCTION = re.compile(r"gemm(_strided)?(_batched)?(_ex)?(?:_64)?")

_LONG_NAMES = {
    **{"f": "function", "r": "precision", "sizem": "m", "sizen": "n", "sizek": "k"},
    **{"transposeA": "transA", "transposeB": "transB", "batch": "batch_count"},
}
_OFF = {"0", "false", "none", "INVALID", "non-supported", "default"}
_UNSUPPORTED_OPTIONS = (
    *("amaxD", "amaxScaleA", "amaxScaleB", "swizzleA", "swizzleB", "scaleAlpha_vector"),
    *("compute_input_typeA", "compute_input_typeB"),
)
# The scaling for each value of `--scaleA` and `--scaleB`.
_SCALINGS = {
    **dict.fromkeys((*_OFF, "1", "s", "true"), "tensor"),
    **{"2": "row", "v": "row", "3": "mx"},
}
# The epilogue for `--gradient`, by the activation and by the matrix that gives the bias gradient.
_GRADIENTS: dict[tuple[str, str | None], str] = {
    **{("gelu", None): "dgelu", ("gelu", "d"): "dgelu_bgrad"},
    **{("none", "a"): "bgrad_a", ("none", "b"): "bgrad_b"},
}


def read_bench_line(line: str) -> list[LoggedCall]:
    """Return the GEMM calls in a line, which may contain several commands or none."""
    if "-bench" not in line or line.lstrip().startswith("#"):
        return []
    calls = []
    for command in _COMMAND.finditer(line):
        if call := _call(command[1], command[2]):
            count = _COUNT.match(line, endpos=command.start())
            calls.append(call._replace(times=int(count[1]) or 1) if count else call)
    return calls


@lru_cache(1 << 12)
def _call(program: str, arguments: str) -> LoggedCall | None:
    """Return the call that one command makes, or None if it is not a GEMM."""
    pairs = _OPTION.findall(arguments)
    given = {_LONG_NAMES.get(key, key): value.strip("\"'") or "true" for key, value in pairs}
    source = f"{program}-bench line"
    if given.keys() & {"yaml", "data"}:
        return LoggedCall(source, None, "the command reads its calls from another file")
    if program == "rocblas" and "gemm" in given.get("function", ""):
        return call_of(source, partial(_rocblas_axes, given))
    if program == "hipblaslt" and given.keys() & {"m", "n", "k"}:
        listed: dict[str, list[str]] = {}
        for key, value in pairs:
            listed.setdefault(_LONG_NAMES.get(key, key), []).extend(value.split() or [""])
        return call_of(source, partial(_hipblaslt_axes, given, listed))
    return None


def _rocblas_axes(given: dict[str, str], assumed: list[str]) -> Axes:
    if not (function := _FUNCTION.fullmatch(given["function"].removeprefix("rocblas_"))):
        raise ValueError(f"the function {quoted(given['function'])} is not supported")
    strided, batched, extended = function.groups()
    precision = given.get("precision") or given.get("a_type", "f32_r")
    if not extended:
        # The functions without _ex have no D, and use one type for all matrices.
        given = {key: given[key] for key in given if not key.endswith(("_type", "ldd", "_d"))}
    axes = _common_axes(given, precision, precision, bool(batched), assumed, has_d=bool(extended))
    if given.get("math_mode") == "1" and axes["dtype"] == "f32":
        axes["compute"] = "tf32"
    if batched and not strided:
        axes |= {"batch_mode": "pointers", "stride_a": None, "stride_b": None, "stride_c": None}
    return axes | {"backend": "rocblas", "strided_call": bool(strided)}


def _hipblaslt_axes(
    given: dict[str, str], listed: dict[str, list[str]], assumed: list[str]
) -> Axes:
    """`given` has the last value of each option, and `listed` has all of its values."""
    for option in _UNSUPPORTED_OPTIONS:
        if _is_set(given, option):
            raise ValueError(f"the option --{option} is not supported")
    is_grouped = _is_set(given, "grouped_gemm")
    if is_grouped:
        given = given | {key: each[-1] for key, each in listed.items() if each[1:] and each[-1]}
    axes = _common_axes(given, given.get("precision", "f16_r"), "f32_r", True, assumed, has_d=True)
    axes |= {"scaling": _scaling(given, axes["dtype"], assumed), "epilogue": _epilogue(given, axes)}
    if _is_set(given, "bias_vector") and _is_set(given, "bias_type"):
        axes["bias_type"] = type_named(given["bias_type"])
    axes["workspace"] = number_in(given.get("workspace"))
    return axes | (
        group_axes(listed, axes["transpose"]) if is_grouped else {"backend": "hipblaslt"}
    )


def _is_set(given: dict[str, str], option: str) -> bool:
    return given.get(option, "0") not in _OFF


def _scaling(given: dict[str, str], dtype: str, assumed: list[str]) -> str:
    a, b, c, d = (_SCALINGS.get(given.get(f"scale{x}", "0")) for x in "ABCD")
    if not a or a != b or not c == d == "tensor":
        modes = (f"--scale{x} {given[f'scale{x}']}" for x in "ABCD" if _is_set(given, f"scale{x}"))
        raise ValueError(f"the scales {quoted(' '.join(modes))} are not supported")
    if a == "tensor" and any(_is_set(given, f"scale{x}") for x in "ABCD"):
        if dtype not in FP8:
            raise ValueError("one scale per matrix is supported only for 8-bit floats")
        assumed.append("the scales are not given; the case uses 1")
    return a


def _epilogue(given: dict[str, str], axes: Axes) -> str:
    has_bias, has_aux = _is_set(given, "bias_vector"), _is_set(given, "use_e")
    activation = given["activation_type"] if _is_set(given, "activation_type") else "none"
    if has_aux and activation == "relu":
        raise ValueError("ReLU's auxiliary output is supported only as cuBLASLt's mask of bits")
    if has_aux:
        dtype = type_named(given["aux_type"]) if _is_set(given, "aux_type") else axes["out_dtype"]
        ld = axes["ldc"] or axes["m"]
        if dtype != axes["out_dtype"] or (number_in(given.get("lde")) or ld) != ld:
            raise ValueError("the auxiliary matrix differs from D in type or leading dimension")
    if not _is_set(given, "gradient"):
        steps = ["bias"] * has_bias + [activation] * (activation != "none") + ["aux"] * has_aux
        return "_".join(steps) or "none"
    source = given.get("bias_source", "d").lower() if has_bias else None
    if (activation, source) not in _GRADIENTS:
        raise ValueError("--gradient is supported for GELU, and for the bias gradient of A or B")
    return _GRADIENTS[activation, source]


def _common_axes(
    given: dict[str, str],
    default_type: str,
    default_compute: str,
    batched: bool,
    assumed: list[str],
    has_d: bool,
) -> Axes:
    """Return the axes from the options that both programs have."""
    keys = ["lda", "ldb", "ldc", *["stride_a", "stride_b", "stride_c"] * batched]
    # The programs have default sizes, but a logged line without a size must have been truncated.
    axes: Axes = {size: number_in(given[size]) for size in "mnk"}
    axes |= {key: number_in(given.get(key)) for key in keys}
    axes["batch"] = number_in(given.get("batch_count")) if batched else None
    axes["transpose"] = given.get("transA", "N") + given.get("transB", "N")
    axes |= {"alpha": _scalar(given, "alpha", "1"), "beta": _scalar(given, "beta", "0")}
    a, b, c = (type_named(given.get(f"{x}_type", default_type)) for x in "abc")
    d = type_named(given["d_type"]) if "d_type" in given else c
    axes |= {"dtype": a, "b_dtype": b, "out_dtype": d}
    if has_d:
        d_keys = {"ldc": "ldd"} | (
            {"stride_c": "stride_d"} if axes["batch"] not in (None, 1) else {}
        )
        c_description = [c, *(axes[key] for key in d_keys)]
        axes |= {key: number_in(given[d_key]) for key, d_key in d_keys.items() if d_key in given}
        is_stated = _is_set(given, "outofplace") or _is_set(given, "c_equal_d")
        d_description = [d, *(axes[key] for key in d_keys)]
        check_output(axes["beta"], c_description, d_description, [] if is_stated else assumed)
        if axes["beta"] and _is_set(given, "outofplace"):
            axes["c_input"] = "separate"
    return axes | {"compute": compute_named(given.get("compute_type", default_compute))}


def _scalar(given: dict[str, str], name: str, default: str) -> object:
    """Return alpha or beta, including the imaginary part from `--alphai` or `--betai`."""
    real, imaginary = number_in(given.get(name, default)), number_in(given.get(f"{name}i"))
    return f"{real}+{imaginary}j".replace("+-", "-") if imaginary else real
