"""A row of a plain table of shapes, as a spreadsheet saves it."""

import re
from collections.abc import Mapping

from farm.imports.logged_call import Axes
from farm.imports.vendor_names import compute_named, number_in, type_named
from farm.model.text import quoted
from farm.spec import values

__all__ = ["COLUMNS", "calls_in", "shape_axes"]

_WHOLE = ("m", "n", "k", "lda", "ldb", "ldc", "batch", "stride_a", "stride_b", "stride_c", "count")
_WORDS = ("transpose", "layout", "epilogue", "batch_mode", "pointer_mode", "workspace")
_TYPES = ("dtype", "b_dtype", "out_dtype")
_OTHER_NAMES = {
    **{size: (f"size{size}", f"{size}size", f"{size}dim", f"dim{size}") for size in "mnk"},
    "shape": ("mnk", "mxnxk", "shapemnk", "shapemxnxk"),
    "dtype": ("type", "datatype", "precision", "atype", "inputtype"),
    "b_dtype": ("btype",),
    "out_dtype": ("ctype", "outtype", "outputtype"),
    "compute": ("computetype",),
    "transpose": ("trans",),
    "trans_a": ("at", "ta", "transposea", "opa"),
    "trans_b": ("bt", "tb", "transposeb", "opb"),
    "batch": ("batchcount", "batchsize", "batches"),
    "count": ("calls", "callcount", "numcalls", "weight", "frequency", "occurrences"),
}
COLUMNS = {
    name: key
    for key in (*_WHOLE, *_WORDS, *_TYPES, "alpha", "beta", *_OTHER_NAMES)
    for name in (key.replace("_", ""), *_OTHER_NAMES.get(key, ()))
}
"""By a heading's letters and digits, in lower case."""

_TRANSPOSES = {
    **dict.fromkeys(("n", "false", "f", "no", "0"), "N"),
    **dict.fromkeys(("t", "true", "yes", "y", "1"), "T"),
    "c": "C",
}
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\u2019_ ])\d{3}(?:\1\d{3})*(?:[.,]00?)?")


def shape_axes(row: Mapping[str, str], mark: str, dtype: str | None, assumed: list[str]) -> Axes:
    """`row` has the cells that are not empty, and `mark` is the file's likely decimal mark."""
    axes: Axes = {key: _whole(key, row[key], mark) for key in _WHOLE if key in row}
    axes |= {key: number_in(row[key]) for key in _WORDS if key in row}
    axes |= {key: number_in(row[key].replace(",", ".")) for key in ("alpha", "beta") if key in row}
    if "shape" in row and not axes.keys() >= {*"mnk"}:
        axes |= zip("mnk", values.shape(row["shape"].strip("()[]")), strict=True)
    if lacking := [size for size in "mnk" if size not in axes]:
        raise ValueError(f"{lacking[0]} is empty")
    if "transpose" not in row and row.get("layout", "").upper() in ("NN", "NT", "TN", "TT"):
        axes["transpose"] = axes.pop("layout")
    if row.keys() & {"trans_a", "trans_b"}:
        letters = "".join(_transpose(row.get(f"trans_{x}", "n")) for x in "ab")
        if str(axes.setdefault("transpose", letters)).upper() != letters:
            raise ValueError("its columns give two different transposes")
    if "dtype" not in row and not dtype:
        assumed.append("the type is not given; the case has f32, unless --dtype names another")
    types = {"dtype": dtype or "f32"} | {key: row[key] for key in _TYPES if key in row}
    if types["dtype"].lower() == "tf32":
        types["dtype"], axes["compute"] = "f32", "tf32"
    axes |= {key: type_named(name) for key, name in types.items()}
    return axes | ({"compute": compute_named(row["compute"])} if "compute" in row else {})


def calls_in(row: Mapping[str, str], mark: str) -> float:
    """For a row that gives no case."""
    try:
        return values.weight(_whole("count", row.get("count", "1"), mark))
    except ValueError:
        return 1


def _whole(key: str, cell: str, mark: str) -> object:
    if grouped := _GROUPED.fullmatch(cell):
        head, _, tail = cell.rpartition(grouped[1])
        if grouped[1] == mark and (key == "count" or tail == "000") and mark not in head:
            raise ValueError(f"{key}: {quoted(cell)} may have thousands or decimals; write digits")
        return int(head.replace(grouped[1], "") + tail[:3])
    return number_in(cell.replace(",", "."))


def _transpose(cell: str) -> str:
    if cell.lower() not in _TRANSPOSES:
        raise ValueError(f"{quoted(cell)} is no transpose; write N or T, or true or false")
    return _TRANSPOSES[cell.lower()]
