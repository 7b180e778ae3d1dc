"""`farm import`"""

from pathlib import Path
from typing import Annotated

import typer

from farm.cli.output import print_document
from farm.model.text import counted, on_one_line
from farm.reports.document import Lines, Table

EXAMPLE = "CUBLASLT_LOG_LEVEL=2 python train.py > lt.log; farm import lt.log --out train.toml"


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Logs or tables.")],
    out: Annotated[Path, typer.Option(metavar="JOB", help="The job file to write.")],
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="For every case. Default: as logged.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help="For a table that has none. Default: f32.")
    ] = None,
) -> None:
    """Turn the GEMMs that an application ran into a job, weighted by their number of calls.

    It reads the logs of cuBLAS, cuBLASLt and hipBLASLt, rocblas-bench and hipblaslt-bench lines,
    PyTorch TunableOp tables, CUTLASS profiler CSV, and any CSV with columns m, n and k.
    """
    from farm.workflows.importing import import_workload

    workload = import_workload(files, out, backend=backend, dtype=dtype)
    calls = counted(round(sum(workload.cases.values())), "call")
    lost = workload.left_out.total()
    outcome = f"Wrote {on_one_line(str(out))}: {counted(len(workload.cases))}, from {calls}"
    print_document(
        [
            Table(("kind", "records"), workload.records.most_common()),
            Lines(workload.remarks),
            Lines([f"{outcome}; {counted(lost, 'GEMM')} left out." if lost else f"{outcome}."]),
        ]
    )
