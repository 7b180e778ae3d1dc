"""`farm import`: creates a job from an application's logs or from tables of shapes."""

from pathlib import Path
from typing import Annotated

import typer

from farm.cli.output import print_document
from farm.model.text import counted, on_one_line
from farm.reports.document import Lines, Table

EXAMPLE = "CUBLASLT_LOG_LEVEL=2 python train.py > lt.log; farm import lt.log --out train.toml"


def command(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="The logs or tables to read.")
    ],
    out: Annotated[Path, typer.Option(metavar="JOB", help="The job file to write.")],
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The backend of every case. Default: the one in the log."
        ),
    ] = None,
    dtype: Annotated[
        str | None,
        typer.Option(
            metavar="TYPE", help="The dtype for a table that does not give one. Default: f32."
        ),
    ] = None,
) -> None:
    """Create a job from the GEMMs that an application ran.

    Each case is weighted by its number of calls. The command reads logs of cuBLAS, cuBLASLt and
    hipBLASLt; rocblas-bench and hipblaslt-bench command lines; PyTorch TunableOp tables; CUTLASS
    profiler CSV files; and any CSV file with the columns m, n and k.
    """
    from farm.workflows.importing import import_workload

    workload = import_workload(files, out, backend=backend, dtype=dtype)
    calls = counted(round(sum(workload.cases.values())), "call")
    omitted = workload.left_out.total()
    outcome = f"Wrote {on_one_line(str(out))}: {counted(len(workload.cases))}, from {calls}"
    print_document(
        [
            Table(("kind", "records"), workload.records.most_common()),
            Lines(workload.remarks),
            Lines(
                [f"{outcome}; {counted(omitted, 'GEMM')} left out." if omitted else f"{outcome}."]
            ),
        ]
    )
