"""The logs of cuBLASLt and hipBLASLt, whose Trace level has a line for each call."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from farm.imports.logged_call import USUAL_BACKEND, Axes, LoggedCall, call_of, check_output
from farm.imports.vendor_names import compute_named, number_in, type_named
from farm.model.formats import FP8
from farm.model.text import quoted
from farm.spec import values

__all__ = ["CUBLAS_WITHIN", "HIPBLASLT", "LtLog"]

CUBLAS_WITHIN = "cuBLAS call in a cuBLASLt log"
HIPBLASLT = "hipBLASLt log"

# cuBLAS makes its own calls under names with three letters for the types.
_TRACE = re.compile(r"\[Trace\]\[(?:cublasLt([A-Z0-9]*)Matmul|(rocblaslt_matmul))\]")
_LIMIT = re.compile(r"\[cublasLt[A-Z0-9]+MatmulAlgoGetHeuristic\].*maxWorkspaceSizeinBytes=(\d+) ")
_FIELD = re.compile(r"(\w+)=(\[[^]]*\]|\S+(?=\s))")
# Only its last digit matters, and the rest would keep equal calls from being known as such.
_ADDRESS = re.compile(r"=0[xX]\w{4,}(?=\w)")

_ORDERS = {"ORDER_COL": "col", "ORDER_ROW": "row", "col": "col", "row": "row"}
_OTHER_WAY = {"N": "T", "T": "N"}
_READ_ATTRIBUTES = {
    *("computetype", "scaletype", "transa", "transb", "epilogue", "pointermode", "smcounttarget"),
    *("biaspointer", "biastype", "biasdatatype", *(f"{x}scalepointer" for x in "abcd")),
}
_UNSET = {"0", "0x0", "0X0", "SCALAR_32F"}


class _LoggedLayout(NamedTuple):
    dtype: str
    rows: int
    cols: int
    ld: int
    order: str
    batch: int
    stride: int
    mode: str


class LtLog:
    def __init__(self) -> None:
        self._cublas_workspace: int | None = None

    def read(self, line: str) -> Iterator[LoggedCall]:
        if found := _TRACE.split(line)[1:]:
            # Processes that share a file may write into each other's lines.
            for types, of_amd, text in zip(found[::3], found[1::3], found[2::3], strict=True):
                source = HIPBLASLT if of_amd else CUBLAS_WITHIN if types else "cuBLASLt log"
                yield _call(source, _ADDRESS.sub("=0x1", text), self._cublas_workspace)
        elif limit := _LIMIT.search(line):
            self._cublas_workspace = int(limit[1][:20])


@lru_cache(1 << 12)
def _call(source: str, text: str, cublas_workspace: int | None) -> LoggedCall:
    return call_of(source, partial(_axes, source, _fields(text), cublas_workspace))


def _fields(text: str) -> dict[str, str]:
    return {key.lower(): value for key, value in _FIELD.findall(f"{text.strip('[]')} ")}


def _axes(source: str, call: dict[str, str], cublas_limit: int | None, assumed: list[str]) -> Axes:
    if "stream" not in call:
        raise KeyError("end")
    a, b, c, d = (_layout(_fields(call[f"{x}desc"])) for x in "abcd")
    operation = _fields(call["computedesc"])
    axes = _geometry(a, b, d, operation) | _arithmetic(operation, a.dtype, d.order, assumed)
    axes |= {"dtype": a.dtype, "b_dtype": b.dtype, "out_dtype": d.dtype}
    axes["addresses"] = [int(call[x], 16) for x in "abd"]
    if "alphavector" in call:
        raise ValueError("alpha is a vector")
    axes |= {"alpha": number_in(call.get("alpha")), "beta": number_in(call["beta"])}
    if axes["beta"] == "?":
        # cuBLASLt writes this for all but a 0 on the host.
        axes["beta"] = 1 if int(call["c"], 16) else 0
        assumed.append(f"beta is not given; the case has {axes['beta']}")
    if call["c"] != call["d"] or call.get("outofplace", "0") != "0" or c != d:
        check_output(axes["beta"], c, d, assumed)
    if source == CUBLAS_WITHIN:
        # The line has the workspace that the kernel took, not that which it could have had.
        return axes | {"backend": USUAL_BACKEND, "workspace": cublas_limit}
    if operation.get("smcounttarget", "0") != "0":
        assumed.append("a target for the number of SMs is set; the case may use all")
    return axes | {"backend": "cublaslt", "workspace": number_in(call["workspacesizeinbytes"])}


def _layout(fields: Mapping[str, str]) -> _LoggedLayout:
    order = fields.get("order", "col")
    if order not in _ORDERS:
        raise ValueError(f"no case has the order {quoted(order)}")
    if fields.get("planeoffset", "0") != "0":
        raise ValueError("its complex numbers are planar")
    batch = int(fields.get("batchcount") or fields.get("batch_count") or 1)
    stride = int(fields.get("stridedbatchoffset") or fields.get("batch_stride") or 0)
    mode = values.batch_mode(fields.get("batchmode", "strided").removeprefix("BATCH_MODE_"))
    rows, cols, ld = (int(fields[key]) for key in ("rows", "cols", "ld"))
    dtype = type_named(fields["type"])
    return _LoggedLayout(dtype, rows, cols, ld, _ORDERS[order], batch, stride * (batch > 1), mode)


def _geometry(
    a: _LoggedLayout, b: _LoggedLayout, d: _LoggedLayout, operation: Mapping[str, str]
) -> Axes:
    """A matrix in another order than D's is the transpose of one in that order."""
    sizes, transpose = [], ""
    for matrix, key in ((a, "transa"), (b, "transb")):
        letter = operation.get(key, "N").removeprefix("OP_")
        sizes += [matrix.rows, matrix.cols] if letter == "N" else [matrix.cols, matrix.rows]
        if matrix.order != d.order and letter not in _OTHER_WAY:
            raise ValueError("an operand is conjugated and not transposed")
        transpose += letter if matrix.order == d.order else _OTHER_WAY[letter]
    m, k, k_of_b, n = sizes
    if (m, n, k) != (d.rows, d.cols, k_of_b) or not {a.batch, b.batch} <= {1, d.batch}:
        raise ValueError("the sizes of its matrices do not agree")
    if not a.mode == b.mode == d.mode:
        raise ValueError("only some of its matrices are arrays of pointers")
    axes = {"m": m, "n": n, "k": k, "transpose": transpose, "layout": d.order}
    axes |= {"batch": d.batch, "batch_mode": d.mode}
    for name, matrix in zip("abc", (a, b, d), strict=True):
        axes[f"ld{name}"] = matrix.ld
        axes[f"stride_{name}"] = matrix.stride if d.mode == "strided" else None
    return axes


def _arithmetic(operation: Mapping[str, str], dtype: str, order: str, assumed: list[str]) -> Axes:
    written = operation.get("epilogue", "default")
    try:
        epilogue = values.epilogue(written.removeprefix("EPILOGUE_"))
    except ValueError:
        raise ValueError(f"no case has the epilogue {quoted(written)}") from None
    for key, value in operation.items():
        # What an epilogue would write elsewhere is idle beside those that cases have.
        if key not in _READ_ATTRIBUTES and value not in _UNSET and "epilogueaux" not in key:
            raise ValueError(f"no case sets {quoted(key)}")
    if "bias" in epilogue and order == "row":
        raise ValueError("its bias runs down the columns of a row-major D")
    compute = compute_named(operation["computetype"])
    if compute_named(operation.get("scaletype", compute)) != compute.replace("tf32", "f32"):
        raise ValueError("alpha and beta are not of the compute type")
    mode = operation.get("pointermode", "HOST").rpartition("MODE_")[2]
    if mode not in ("HOST", "DEVICE"):
        raise ValueError("alpha is a vector")
    if dtype in FP8 and any("scalepointer" in key for key in operation):
        assumed.append("the scales are not given; the case has 1")
    bias = operation.get("biasdatatype") or operation.get("biastype")
    bias_type = type_named(bias) if bias and "bias" in epilogue else None
    return {"compute": compute, "epilogue": epilogue, "pointer_mode": mode, "bias_type": bias_type}
