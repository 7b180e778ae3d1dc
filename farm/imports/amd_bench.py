"""Command lines of rocblas-bench and hipblaslt-bench, as those libraries log their calls."""

import re
from functools import lru_cache, partial

from farm.imports.logged_call import Axes, LoggedCall, call_of, check_output
from farm.imports.vendor_names import compute_named, number_in, type_named
from farm.model.formats import FP8
from farm.model.text import quoted

__all__ = ["HIPBLASLT_BENCH", "read_bench_line"]

HIPBLASLT_BENCH = "hipblaslt-bench line"

_COMMAND = re.compile(r"""\b(rocblas|hipblaslt)-bench(?:\.exe)?["']?\s([^#|;&>`]*)""")
# As `uniq -c` writes it.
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
_FOREIGN = (
    *("grouped_gemm", "gradient", "use_e", "amaxD", "amaxScaleA", "amaxScaleB", "swizzleA"),
    *("swizzleB", "scaleAlpha_vector", "compute_input_typeA", "compute_input_typeB"),
)
# The others are vectors and blocks.
_SCALAR_SCALES = {"0", "1", "s", "true"}


def read_bench_line(line: str) -> list[LoggedCall]:
    if "-bench" not in line or line.lstrip().startswith("#"):
        return []
    calls = []
    for command in _COMMAND.finditer(line):
        if call := _call(command[1], command[2]):
            count = _COUNT.match(line, endpos=command.start())
            calls.append(call._replace(times=int(count[1]) or 1) if count else call)
    return calls


@lru_cache(1 << 12)
def _call(program: str, words: str) -> LoggedCall | None:
    pairs = _OPTION.findall(words)
    given = {_LONG_NAMES.get(key, key): value.strip("\"'") or "true" for key, value in pairs}
    source = f"{program}-bench line"
    if given.keys() & {"yaml", "data"}:
        return LoggedCall(source, None, "the command takes its calls from another file")
    if program == "rocblas" and "gemm" in given.get("function", ""):
        return call_of(source, partial(_of_rocblas, given))
    if program == "hipblaslt" and given.keys() & {"m", "n", "k"}:
        return call_of(source, partial(_of_hipblaslt, given))
    return None


def _of_rocblas(given: dict[str, str], assumed: list[str]) -> Axes:
    if not (function := _FUNCTION.fullmatch(given["function"].removeprefix("rocblas_"))):
        raise ValueError(f"no case calls {quoted(given['function'])}")
    strided, batched, extended = function.groups()
    precision = given.get("precision") or given.get("a_type", "f32_r")
    if not extended:
        # These functions have no D, and one type for everything.
        given = {key: given[key] for key in given if not key.endswith(("_type", "ldd", "_d"))}
    axes = _shared(given, precision, precision, bool(batched), assumed, has_d=bool(extended))
    if given.get("math_mode") == "1" and axes["dtype"] == "f32":
        axes["compute"] = "tf32"
    if batched and not strided:
        axes |= {"batch_mode": "pointers", "stride_a": None, "stride_b": None, "stride_c": None}
    return axes


def _of_hipblaslt(given: dict[str, str], assumed: list[str]) -> Axes:
    for option in _FOREIGN:
        if given.get(option, "0") not in _OFF:
            raise ValueError(f"no case has --{option}")
    axes = _shared(given, given.get("precision", "f16_r"), "f32_r", True, assumed, has_d=True)
    if scales := {given.get(f"scale{x}", "0") for x in "ABCD"} - _OFF:
        if not scales <= _SCALAR_SCALES or axes["dtype"] not in FP8:
            raise ValueError("only an 8-bit float has a scale, and that is one number")
        assumed.append("the scales are not given; the case has 1")
    steps = ["bias"] * (given.get("bias_vector", "0") not in _OFF)
    if steps and given.get("bias_type", "default") not in _OFF:
        axes["bias_type"] = type_named(given["bias_type"])
    steps += {given.get("activation_type", "none")} - _OFF
    axes["workspace"] = number_in(given.get("workspace"))
    return axes | {"backend": "cublaslt", "epilogue": "_".join(steps) or None}


def _shared(
    given: dict[str, str], usual: str, compute: str, batched: bool, assumed: list[str], has_d: bool
) -> Axes:
    keys = ["lda", "ldb", "ldc", *["stride_a", "stride_b", "stride_c"] * batched]
    # The programs have default sizes, but a logged line that lacks one has been cut.
    axes: Axes = {size: number_in(given[size]) for size in "mnk"}
    axes |= {key: number_in(given.get(key)) for key in keys}
    axes["batch"] = number_in(given.get("batch_count")) if batched else None
    axes["transpose"] = given.get("transA", "N") + given.get("transB", "N")
    axes |= {"alpha": _scalar(given, "alpha", "1"), "beta": _scalar(given, "beta", "0")}
    a, b, c = (type_named(given.get(f"{x}_type", usual)) for x in "abc")
    d = type_named(given["d_type"]) if "d_type" in given else c
    axes |= {"dtype": a, "b_dtype": b, "out_dtype": d}
    if has_d:
        twins = {"ldc": "ldd"} | (
            {"stride_c": "stride_d"} if axes["batch"] not in (None, 1) else {}
        )
        of_c = [c, *(axes[key] for key in twins)]
        axes |= {key: number_in(given[twin]) for key, twin in twins.items() if twin in given}
        check_output(axes["beta"], of_c, [d, *(axes[key] for key in twins)], assumed)
    return axes | {"compute": compute_named(given.get("compute_type", compute))}


def _scalar(given: dict[str, str], name: str, usual: str) -> object:
    real, imaginary = number_in(given.get(name, usual)), number_in(given.get(f"{name}i"))
    return f"{real}+{imaginary}j".replace("+-", "-") if imaginary else real
