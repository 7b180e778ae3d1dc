"""`farm init`: writes the starter jobs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

EXAMPLE = "farm init my-jobs"


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The directory to write to.")
    ] = Path(),
) -> None:
    """Write the starter jobs. Existing files are not overwritten."""
    from farm.workflows.starters import write_starters

    for path, written in write_starters(folder).items():
        print(f"wrote {path}" if written else f"kept the existing {path}", file=sys.stderr)
