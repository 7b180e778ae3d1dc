"""Creates a job file from an application's logs, or from tables of shapes."""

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
from farm.workflows._output_files import check_directory, writing_to

__all__ = ["import_workload"]

_FORMAT_ADVICE = (
    "Files must be plain UTF-8 text. A table needs a header with m, n and k, or with shape. A "
    "cuBLASLt or hipBLASLt log needs its Trace lines (CUBLASLT_LOG_LEVEL=2)."
)


def import_workload(
    files: Sequence[str | Path],
    out: str | Path,
    *,
    backend: str | None = None,
    dtype: str | None = None,
) -> Workload:
    """Read the GEMM calls in logs or tables, and write them to the job file `out`.

    Each case is weighted by its number of calls. docs/importing.md lists the formats.

    - `out`: it is overwritten only if it is empty, or is an earlier import that was not edited.
    - `backend`: the backend of every case. By default, each call keeps the one in the log.
    - `dtype`: the dtype for tables that do not give one. The default is f32.

    Returns a `Workload`, which has the cases and says what was left out or assumed.

    Raises UserError if a file cannot be read, if no GEMM can be imported, or if `out` may not be
    written. Raises Incomplete if writing it fails.
    """
    out = Path(out)
    try:
        backend = backend and values.choice("backend", dict.fromkeys(backends.catalog(), ()))(
            backend
        )
        dtype = dtype and ("tf32" if dtype.lower() == "tf32" else values.dtype(dtype))
    except ValueError as error:
        raise UserError(str(error)) from None
    _check_output(out)
    workload = Workload()
    for path in map(Path, files):
        _read_file(path, dtype, workload)
    if not workload.cases:
        reasons = workload.remarks + [_FORMAT_ADVICE] * bool(workload.idle_files)
        raise UserError(" ".join(["nothing can be imported.", *reasons]))
    origin = f"Imported from {listed(Path(each).name for each in files)}."
    comments = [f"{origin} Each weight is a number of calls.", *workload.remarks]
    text = job_text(comments, {}, workload.suites(backend)).encode()
    if len(text := _checksum_line(text) + text) > LARGEST_FILE:
        raise UserError(
            f"the job would exceed the limit of {LARGEST_FILE >> 20} MiB; import a part of the log"
        )
    with writing_to(out.parent):
        out.write_bytes(text)
    return workload


def _read_file(path: Path, dtype: str | None, workload: Workload) -> None:
    """Add the calls in one file to the workload."""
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


def _check_output(out: Path) -> None:
    """Raise UserError unless `out` is missing, is empty, or is an import that was not edited."""
    check_directory(out.parent)
    try:
        with out.open("rb") as file:
            first, rest = file.readline(LARGEST_FILE), file.read(LARGEST_FILE)
    except FileNotFoundError:
        return
    except OSError as error:
        raise UserError(f"{out}: {error.strerror}") from None
    if first and first != _checksum_line(rest):
        raise UserError(
            f"{out} already exists, and was edited or not written by an import; name another file"
        )


def _checksum_line(text: bytes) -> bytes:
    """Return the first line of an imported job, which has a hash of the rest of the file."""
    # Never change this line or its hash: the next import compares it with the existing file's.
    digest = hashlib.blake2b(text, digest_size=4).hexdigest()
    return f"# Written by `farm import` ({digest}).\n".encode()
