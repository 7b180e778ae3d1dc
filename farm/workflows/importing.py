"""From logs and tables to a job file."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from farm import backends
from farm.imports.scan import Scan
from farm.imports.workload import Workload
from farm.model.errors import UserError
from farm.model.text import listed
from farm.spec import values
from farm.spec.tables.toml_file import LARGEST_FILE
from farm.spec.writing.job_text import job_text
from farm.workflows._output_files import check_folder, writing_to

__all__ = ["import_workload"]

_ADVICE = (
    "A file is read as plain UTF-8 text. A table needs a header with m, n and k, or with shape; a "
    "log of cuBLASLt or hipBLASLt needs its Trace lines (CUBLASLT_LOG_LEVEL=2)."
)


def import_workload(
    files: Sequence[str | Path],
    out: str | Path,
    *,
    backend: str | None = None,
    dtype: str | None = None,
) -> Workload:
    """`backend` takes the place of each call's own. `dtype` is for tables that have none."""
    out = Path(out)
    try:
        backend = backend and values.choice("backend", dict.fromkeys(backends.catalog(), ()))(
            backend
        )
        dtype = dtype and ("tf32" if dtype.lower() == "tf32" else values.dtype(dtype))
    except ValueError as error:
        raise UserError(str(error)) from None
    _check_place(out)
    workload = Workload()
    for path in map(Path, files):
        _read(path, dtype, workload)
    if not workload.cases:
        facts = workload.remarks + [_ADVICE] * bool(workload.idle_files)
        raise UserError(" ".join(["nothing can be imported.", *facts]))
    origin = f"Imported from {listed(Path(each).name for each in files)}."
    remarks = [f"{origin} A weight is a number of calls.", *workload.remarks]
    text = job_text(remarks, {}, workload.suites(backend)).encode()
    if len(text := _seal(text) + text) > LARGEST_FILE:
        raise UserError(
            f"the job would be above the {LARGEST_FILE >> 20} MiB allowed; import a part"
        )
    with writing_to(out.parent):
        out.write_bytes(text)
    return workload


def _read(path: Path, dtype: str | None, workload: Workload) -> None:
    before = workload.records.total()
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            scan = Scan(str(path), file, dtype)
            for call in scan:
                workload.add(call, scan.name, scan.line)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    workload.unread_columns |= scan.table.unread
    if workload.records.total() == before:
        workload.idle_files.append(str(path))


def _check_place(out: Path) -> None:
    """Only what an import wrote, and nobody has edited, is written over."""
    check_folder(out.parent)
    try:
        with out.open("rb") as file:
            first, rest = file.readline(LARGEST_FILE), file.read(LARGEST_FILE)
    except FileNotFoundError:
        return
    except OSError as error:
        raise UserError(f"{out}: {error.strerror}") from None
    if first and first != _seal(rest):
        raise UserError(f"{out} exists, and is not as an import left it; name another file")


def _seal(text: bytes) -> bytes:
    digest = hashlib.blake2b(text, digest_size=4).hexdigest()
    return f"# Written by `farm import` ({digest}).\n".encode()
