"""Reads the logs of cuBLASLt and hipBLASLt, which have one line per call at the Trace level."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from farm.imports.backend_choice import DEFAULT_BACKEND
from farm.imports.logged_call import Axes, LoggedCall, call_of
from farm.imports.logs.lt_operation import ALPHA_VECTOR, operation_axes
from farm.imports.vendor_names import number_in, type_named
from farm.model.text import quoted
from farm.spec import values

__all__ = ["CUBLAS_IN_LT_LOG", "HIPBLASLT", "LtLog"]

CUBLAS_IN_LT_LOG = "cuBLAS call in a cuBLASLt log"
HIPBLASLT = "hipBLASLt log"

# When cuBLAS calls cuBLASLt, the name has three letters for the types, as in cublasLtHSHMatmul.
_TRACE = re.compile(r"\[Trace\]\[(?:cublasLt([A-Z0-9]*)Matmul|(rocblaslt_matmul))\]")
_WORKSPACE_LIMIT = re.compile(
    r"\[cublasLt[A-Z0-9]+MatmulAlgoGetHeuristic\].*maxWorkspaceSizeinBytes=(\d+) "
)
_FIELD = re.compile(r"(\w+)=(\[[^]]*\]|\S+(?=\s))")
# An address without its last digit, which gives the alignment. The other digits are replaced, so
# that equal calls have equal text and can be cached.
_ADDRESS = re.compile(r"=0[xX]\w{4,}(?=\w)")
_OUTPUT_ADDRESS = re.compile(r" [CD]=(\w+)")

_ORDERS = {"ORDER_COL": "col", "ORDER_ROW": "row", "col": "col", "row": "row"}
_FLIPPED = {"N": "T", "T": "N"}


class _LoggedLayout(NamedTuple):
    """The logged descriptor of one matrix."""

    dtype: str
    rows: int
    cols: int
    ld: int
    order: str
    batch: int
    stride: int
    mode: str


class LtLog:
    """Reads a log line by line, and tracks the workspace limit that cuBLAS last passed on."""

    def __init__(self) -> None:
        self._cublas_workspace: int | None = None

    def read(self, line: str) -> Iterator[LoggedCall]:
        """Yield the calls in one line."""
        if found := _TRACE.split(line)[1:]:
            # Processes that share a file may write into each other's lines.
            for types, amd_function, text in zip(found[::3], found[1::3], found[2::3], strict=True):
                source = (
                    HIPBLASLT if amd_function else CUBLAS_IN_LT_LOG if types else "cuBLASLt log"
                )
                apart = len(set(_OUTPUT_ADDRESS.findall(text))) > 1
                yield _call(source, _ADDRESS.sub("=0x1", text), apart, self._cublas_workspace)
        elif limit := _WORKSPACE_LIMIT.search(line):
            self._cublas_workspace = int(limit[1][:20])


@lru_cache(1 << 12)
def _call(source: str, text: str, apart: bool, cublas_workspace: int | None) -> LoggedCall:
    """Return the call in a line. `apart` says whether C and D have different addresses."""
    fields = _fields(text) | ({"outofplace": "1"} if apart else {})
    return call_of(source, partial(_axes, source, fields, cublas_workspace))


def _fields(text: str) -> dict[str, str]:
    """Return the key=value pairs in the text, with the keys in lower case."""
    return {key.lower(): value for key, value in _FIELD.findall(f"{text.strip('[]')} ")}


def _axes(
    source: str, call: dict[str, str], cublas_workspace: int | None, assumed: list[str]
) -> Axes:
    if "stream" not in call:
        # A complete line ends with the stream.
        raise KeyError("end")
    a, b, c, d = (_layout(_fields(call[f"{x}desc"])) for x in "abcd")
    operation = _fields(call["computedesc"])
    axes = _geometry(a, b, d, operation)
    axes |= {"dtype": a.dtype, "b_dtype": b.dtype, "out_dtype": d.dtype}
    axes["addresses"] = {name: int(call[x], 16) for name, x in zip("abc", "abd", strict=True)}
    axes |= operation_axes(operation, axes, assumed)
    if "alphavector" in call:
        raise ValueError(ALPHA_VECTOR)
    axes |= {"alpha": number_in(call.get("alpha")), "beta": number_in(call["beta"])}
    if axes["beta"] == "?":
        # cuBLASLt logs "?" for every beta except a 0 in host memory.
        axes["beta"] = 1 if int(call["c"], 16) else 0
        assumed.append(f"beta is not given; the case uses {axes['beta']}")
    if axes["beta"] and (call.get("outofplace", "0") != "0" or c != d):
        axes["c_input"] = _c_input(c, d)
    if source == CUBLAS_IN_LT_LOG:
        # The line gives the workspace that the kernel used, not the amount that was available.
        return axes | {"backend": DEFAULT_BACKEND, "workspace": cublas_workspace}
    if sm_count := int(operation.get("smcounttarget", 0)):
        axes["sm_count"] = sm_count
    backend = "hipblaslt" if source == HIPBLASLT else "cublaslt"
    return axes | {"backend": backend, "workspace": number_in(call["workspacesizeinbytes"])}


def _c_input(c: _LoggedLayout, d: _LoggedLayout) -> str:
    """Return how a call reads a C that is not D."""
    # A leading dimension of 0 repeats one line.
    if c not in (d, d._replace(ld=0)):
        raise ValueError("C is read, and it differs from D in type or placement")
    return "separate" if c == d else "broadcast"


def _layout(fields: Mapping[str, str]) -> _LoggedLayout:
    order = fields.get("order", "col")
    if order not in _ORDERS:
        raise ValueError(f"the order {quoted(order)} is not supported")
    if fields.get("planeoffset", "0") != "0":
        raise ValueError("planar complex matrices are not supported")
    batch = int(fields.get("batchcount") or fields.get("batch_count") or 1)
    stride = int(fields.get("stridedbatchoffset") or fields.get("batch_stride") or 0)
    mode = values.batch_mode(fields.get("batchmode", "strided").removeprefix("BATCH_MODE_"))
    rows, cols, ld = (int(fields[key]) for key in ("rows", "cols", "ld"))
    dtype = type_named(fields["type"])
    return _LoggedLayout(dtype, rows, cols, ld, _ORDERS[order], batch, stride * (batch > 1), mode)


def _geometry(
    a: _LoggedLayout, b: _LoggedLayout, d: _LoggedLayout, operation: Mapping[str, str]
) -> Axes:
    """Return the sizes, transposes, layout, batch and strides of a call.

    The case uses the order of D. A matrix in the other order is treated as transposed.
    """
    sizes, transpose = [], ""
    for matrix, key in ((a, "transa"), (b, "transb")):
        letter = operation.get(key, "N").removeprefix("OP_")
        sizes += [matrix.rows, matrix.cols] if letter == "N" else [matrix.cols, matrix.rows]
        if matrix.order != d.order and letter not in _FLIPPED:
            raise ValueError("an operand is conjugated without a transpose, which is not supported")
        transpose += letter if matrix.order == d.order else _FLIPPED[letter]
    m, k, k_of_b, n = sizes
    if (m, n, k) != (d.rows, d.cols, k_of_b) or not {a.batch, b.batch} <= {1, d.batch}:
        raise ValueError("the sizes of the matrices do not agree")
    if not a.mode == b.mode == d.mode:
        raise ValueError("only some of the matrices are arrays of pointers")
    axes = {"m": m, "n": n, "k": k, "transpose": transpose, "layout": d.order}
    axes |= {"batch": d.batch, "batch_mode": d.mode}
    for name, matrix in zip("abc", (a, b, d), strict=True):
        axes[f"ld{name}"] = matrix.ld
        axes[f"stride_{name}"] = matrix.stride if d.mode == "strided" else None
    return axes
